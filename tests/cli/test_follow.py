"""`corestream push --follow` sends each row once, soon after it is written."""

import gzip
import os
import signal
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from processes import COMMAND, Service, environment, eventually

from corestream import InvalidInput, Stream
from corestream.io.options import TableOptions
from corestream.io.rows import concatenated
from corestream_cli import growing, inputs
from corestream_cli.follow import FileFollower
from corestream_cli.pieces import PieceReader
from corestream_cli.uploads import Destination
from corestream_client import Client, Conflict

OPTIONS = TableOptions(interface="cli")
LOG = Path("log.csv")


def csv(numbers, header="x,y\n"):
    return header + "".join(f"{i},{-i}\n" for i in numbers)


def append(text, path=LOG):
    with path.open("a") as file:
        file.write(text)


@pytest.fixture
def held(client, name):
    return lambda: client.stream(name).coreset().points[:, 0].tolist()


@pytest.fixture
def following(client, name, tmp_path, monkeypatch):
    """Follows LOG. The block gets the function that is otherwise called each second."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(growing, "STILL_SECONDS", 0.0)

    @contextmanager
    def follow(settings=None, **options):
        follower = FileFollower(
            Destination(client, name, settings or {}), str(LOG), None, replace(OPTIONS, **options)
        )
        with follower.resumed():
            yield follower.poll

    return follow


def rows_of(template, count=60):
    return "".join(template.format(i=i, set=i * i // 90) for i in range(count))


TEXTS = {
    "plain": (csv(range(60)), {}, {}),
    "no header": (rows_of("{i} {i}.5\n"), {}, {}),
    "one column": (rows_of("{i}.5\n"), {}, {}),
    "titles": ("\ufeff# logger 2\n" + "# more\n" * 20 + "x;y\r\n" + rows_of("{i},5;{i}\r\n"), {}, {}),
    "quotes": ("note,x\n" + rows_of('"é,\n{i}",{i}\n'), {"tags": ["note"]}, {}),
    "sums": ("x,y\n" + "".join(f"{2**i},{2**i}\n" for i in [0, *range(30)]), {}, {"footer_rows": 0}),
    "ndjson": (rows_of('{{"at": {{"x": {i}}}, "y": 1.5, "who": "d{set}"}}\n'), {"tags": ["who"]}, {}),
    "utf-16": (csv(range(60)), {}, {"encoding": "utf-16"}),
    "bad rows": ("x,y\n" + rows_of("{i},1\n{i},2\n{i},oops\n", 40), {}, {"skip_bad_rows": True}),
    "sets": ("s,x\n" + rows_of("{set},{i}\n"), {"kind": "point_sets", "set_size": 12}, {"set_column": "s"}),
}


@pytest.mark.parametrize("case", TEXTS)
@pytest.mark.parametrize("largest", [25, 400])
def test_text_that_is_cut_anywhere_gives_the_items_of_the_whole(case, largest, tmp_path):
    text, chosen, options = TEXTS[case]
    options = replace(OPTIONS, **options)
    data = text.encode(options.encoding or "utf-8")[: -2 if options.encoding else -1]
    (tmp_path / "whole").write_bytes(data)
    with inputs.opened(str(tmp_path / "whole"), options) as file:
        settings = inputs.settings_for(file, chosen)
        (whole,) = file.items.chunks(settings)
    reader = PieceReader(options, lambda file: inputs.settings_for(file, chosen))
    pieces = np.split(
        np.frombuffer(data, np.uint8), np.cumsum(np.random.default_rng(0).integers(1, largest, 300))
    )
    chunks = [rows for piece in pieces for rows in reader.feed(piece.tobytes())]
    assert sum(map(len, chunks)) >= len(whole) - 1 - (case == "sets")
    chunks += reader.feed(b"", ended=True)
    assert reader.settings == settings
    np.testing.assert_array_equal(concatenated([rows.values for rows in chunks]), whole.values)
    for name, tag in whole.tags.items():
        assert [value for rows in chunks for value in rows.tags[name].tolist()] == tag.tolist()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (gzip.compress(b"1,2\n"), "--follow reads CSV"),
        (b"[[1, 2],\n", "--follow reads CSV"),
        (csv(range(9)).encode() + b"1,oops\n" * 200, "200 of the 209 rows are bad"),
    ],
    ids=["gzip", "json", "mostly bad"],
)
def test_what_cannot_be_followed_is_refused(data, cause):
    reader = PieceReader(replace(OPTIONS, skip_bad_rows=True), lambda _: Stream(columns=["x", "y"]).settings)
    with pytest.raises(InvalidInput, match=cause):
        list(reader.feed(data))


def test_a_line_is_sent_once_it_is_whole(following, held):
    LOG.write_text("")
    with following() as poll:
        for text in "x,", "y\n", "1,-1\n2,-", "2\n3,-3":
            append(text)
            poll()
        assert held() == [1, 2]


def test_it_goes_on_from_a_plain_push_and_from_itself(following, held, run, name):
    LOG.write_text(csv(range(3)).rstrip())
    assert run("push", name, LOG).code == 0
    with following() as poll:
        append("\n3,-3\n4,")
        poll()
    append("-4\n5,-5\n")
    with following():
        append("6,-6\n")
    assert run("push", name, LOG, "--json").json["added"] == 1
    assert held() == list(range(7))


def test_the_rows_before_a_bad_one_are_sent_and_it_is_named(following, held):
    LOG.write_text(csv(range(40)))
    with following() as poll:
        append("40,1\n41,oops\n42,1\n")
        with pytest.raises(InvalidInput, match=r"log.csv: row 43, column 'y'"):
            poll()
    assert held() == list(range(41))


def test_a_renamed_file_is_finished_before_the_new_one(following, held):
    LOG.write_text("x,y,who\n0,0,a\n")
    with following({"tags": ["who"]}) as poll:
        old = LOG.rename("elsewhere.txt")
        poll()
        LOG.write_text("")
        append("1,1,a\n", old)
        poll()
        append("2,2,a", old)
        append("x,y,who\n3,3,b\n")
        poll()
    append("4,4,b\n")
    with following():
        assert held() == list(range(5))


@pytest.mark.parametrize("rewritten", [[], [7, 8, 9, 10, 11]], ids=["empty", "longer"])
def test_a_truncated_file_is_read_from_its_start_after_the_rest_of_its_copy(following, held, rewritten):
    LOG.write_text(csv(range(3)))
    with following() as poll:
        Path("log.csv.1").write_text(csv(range(4)))
        LOG.write_text(csv(rewritten))
        poll()
    append("20,0\n")
    with following():
        assert held() == [0, 1, 2, 3, *rewritten, 20]


def test_the_same_rows_after_a_truncation_are_new_rows(following, held):
    LOG.write_text("")
    with following() as poll:
        for text in [csv([5]), ""] * 3:
            LOG.write_text(text)
            poll()
    assert held() == [5, 5, 5]


def test_a_file_that_is_written_again_whole_gives_only_its_new_rows(following, held):
    LOG.write_text(csv(range(3)))
    with following() as poll:
        Path("new").write_text(csv(range(5)))
        Path("new").replace(LOG)
        poll()
    assert held() == list(range(5))


@pytest.mark.parametrize("kept", [range(50, 500), range(499)], ids=["trimmed", "shortened"])
def test_an_edited_file_is_refused_while_followed_and_afterwards(following, held, kept):
    LOG.write_text(csv(range(500)))
    with following() as poll:
        LOG.write_text(csv(kept))
        with pytest.raises(Conflict, match="was edited while it was followed"):
            poll()
    Path("log.csv.1").write_text(csv(range(900, 1500)))
    with pytest.raises(Conflict, match="from an earlier push"), following():
        pass
    assert held() == list(range(500))


def test_files_that_were_rotated_while_it_was_stopped_are_sent_in_order(following, held):
    LOG.write_text(csv(range(3)))
    with following():
        pass
    copies = {"log.csv.3": range(90, 99), "log.csv.2.gz": range(5), "log-2030-05-01.csv": range(5, 7)}
    for age, (copy, numbers) in enumerate(copies.items()):
        text = csv(numbers).encode()
        Path(copy).write_bytes(gzip.compress(text) if copy.endswith("gz") else text)
        os.utime(copy, (1000 + age, 1000 + age))
    LOG.write_text(csv([7]))
    for _ in range(2):
        with following():
            assert held() == list(range(8))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["a", "a"], "one input"),
        (["--source", "s"], "no record of a pipe"),
        (["a", "--footer-rows", 1], "no end"),
    ],
)
def test_flags_that_do_not_go_with_it_are_refused(run, name, words, cause):
    Path("a").write_text(csv([1]))
    ran = run("push", name, "--follow", *words)
    assert (ran.code, cause in ran.err) == (2, True)


def test_a_pipe_that_is_sent_twice_is_stored_twice(run, name, held, monkeypatch):
    for _ in range(2):
        reading, writing = os.pipe()
        os.write(writing, b'{"x": 1}\n{"x": 2}')
        os.close(writing)
        assert run("push", name, "--follow", f"/dev/fd/{reading}", "--json").json["added"] == 2
        os.close(reading)
    assert held() == [1, 2, 1, 2]


def test_a_file_and_a_pipe_outlast_a_restart_and_end_on_a_signal(tmp_path, interruptible):
    log = tmp_path / "log.csv"
    log.write_text("")
    with Service(tmp_path / "service") as service, Client(service.url) as client:
        streams = [client.create(name, columns=["x", "y"]) for name in ("file", "pipe")]
        command = [*COMMAND, "push", "--follow", "--url", service.url]
        options = {"env": environment(), "stderr": subprocess.PIPE, "text": True}
        file = subprocess.Popen([*command, "file", log], **options)
        pipe = subprocess.Popen([*command, "pipe"], stdin=subprocess.PIPE, **options)

        def write(text):
            append(text, log)
            print(text, end="", file=pipe.stdin, flush=True)

        def have(count):
            return all(stream.info().count == count for stream in streams)

        with file, pipe:
            try:
                write(csv([0]))
                eventually(lambda: have(1), 60)
                service.stop()
                write(csv([1, 2], ""))
                service.start()
                eventually(lambda: have(3), 60)
                print("3,-3\n4,-", end="", file=pipe.stdin, flush=True)
                for process in file, pipe:
                    process.send_signal(signal.SIGINT)
                assert (file.wait(30), pipe.wait(30)) == (130, 130)
            finally:
                file.kill()
                pipe.kill()
            assert "Added 3 items" in file.stderr.read()
            assert "Added 4 items" in pipe.stderr.read()
        assert [stream.coreset().points[:, 0].tolist() for stream in streams] == [[0, 1, 2], [0, 1, 2, 3]]
