"""`corestream push` adds each row of its input once, however often it runs."""

import gzip
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from processes import COMMAND, environment, eventually

from corestream.io.rows import Rows
from corestream_cli import growing, inputs
from corestream_cli.uploads import Upload
from corestream_client import Conflict, InvalidInput, NotFound, RemoteStream, TooLarge


@pytest.fixture(autouse=True)
def _short_chunks(shorten_chunks):
    shorten_chunks(10)


def csv(numbers, header="x,y\n"):
    return header + "".join(f"{i},{-i}\n" for i in numbers)


def held(client, name):
    return client.stream(name).coreset().points[:, 0].tolist()


def test_it_makes_the_stream_from_the_numeric_columns(run, client, name):
    Path("a.csv").write_text("city;Lat;lon;people;key\nOslo;59,91;10,75;7;a\nRome;41,9;12,5;28;b\n")
    ran = run(
        "push",
        name,
        "--size",
        50,
        "a.csv",
        "--weight-column",
        "people",
        "--id-column",
        "key",
        "--decimal",
        ",",
    )
    assert (ran.code, ran.out) == (0, f"a.csv: added 2 items\nThe stream {name} has 2 items.\n")
    assert "ignored 1 column: city" in ran.err
    stream = client.stream(name)
    coreset = stream.coreset()
    assert (stream.settings.columns, stream.settings.size) == (["Lat", "lon"], 50)
    assert coreset.points.tolist() == [[59.91, 10.75], [41.9, 12.5]]
    assert (coreset.weights.tolist(), coreset.ids) == ([7, 28], ["a", "b"])


def test_it_takes_files_of_every_format_and_standard_input(run, client, name):
    frame = pd.DataFrame({"y": [0.0], "x": [1.0]})
    Path("a.csv.gz").write_bytes(gzip.compress(csv([0]).encode()))
    frame.to_parquet("b.parquet")
    (frame + 1).to_json("c.ndjson", orient="records", lines=True)
    (frame + 2).to_feather("d.arrow")
    np.save("e.npy", [[4, 0]])
    files = ["a.csv.gz", "b.parquet", "c.ndjson", "d.arrow", "e.npy", "-"]
    report = run("push", name, *files, "--json", stdin=csv([5])).json
    assert [(each["file"], each["added"]) for each in report["files"]] == [(file, 1) for file in files]
    assert (report["added"], report["count"]) == (6, 6)
    assert held(client, name) == list(range(6))


@pytest.mark.parametrize("first", [1, 10, 25])
def test_a_file_adds_nothing_when_pushed_again_and_only_its_new_rows_when_grown(run, client, name, first):
    path = Path("a.csv")
    path.write_text(csv(range(first)))
    run("push", name, path)
    assert "added nothing" in run("push", name, path.absolute()).out
    path.write_text(csv(range(47)))
    assert run("push", name, path, "--json").json["added"] == 47 - first
    assert held(client, name) == list(range(47))


def test_a_restored_stream_remembers_its_pushes_through_any_number_of_restores(run, client, name):
    for count in (25, 25, 47):
        Path("a.csv").write_text(csv(range(count)))
        assert run("push", name, "a.csv", "--json").json["count"] == count
        for words in (["export", name, "-o", "backup"], ["delete", name], ["merge", name, "backup"]):
            assert run(*words).code == 0
        assert run("push", name, "a.csv", "--json").json["added"] == 0
    assert sorted(held(client, name)) == list(range(47))


@pytest.mark.parametrize("order", [(10, 20), (20, 10)])
def test_of_two_backups_the_newer_one_says_how_far_a_file_was_pushed(run, client, name, order):
    for count in (10, 20):
        Path("a.csv").write_text(csv(range(count)))
        run("push", f"{name}-lost", "a.csv")
        run("export", f"{name}-lost", "-o", count)
    for count in order:
        assert run("merge", name, count).code == 0
    Path("a.csv").write_text(csv(range(30)))
    assert run("push", name, "a.csv", "--json").json["added"] == 10
    assert sorted(held(client, name)) == list(range(30))


def test_a_merge_leaves_the_streams_own_memory_of_a_push_alone(run, client, name):
    for target, numbers in ((name, range(5)), (f"{name}-edge", range(100, 120))):
        assert run("push", target, "--source", "meter", stdin=csv(numbers)).code == 0
    assert run("merge", name, "--from", f"{name}-edge").code == 0
    assert run("push", name, "--source", "meter", "--json", stdin=csv(range(7))).json["added"] == 2


def test_the_position_of_a_push_is_the_one_that_release_0_1_0_stored(run, client, name):
    text = "x,y,w,key\n1.5,2,3,a\n4,5,0.5,7\n"
    assert run("push", name, "--weight-column", "w", "--id-column", "key", stdin=text).code == 0
    assert (
        client.stream(name).bookmark("push.7658ed9bcb610f7a0202367b10f03feb")
        == "2.4444dda0fee2568507f23b93cbc02fac"
    )


def test_the_memory_of_a_push_outlasts_the_idempotency_keys(run, client, service, name):
    Path("a.csv").write_text(csv(range(25)))
    run("push", name, "a.csv")
    with service.redis() as redis:
        assert redis.delete(*(f"corestream:{{{name}}}:{key}" for key in ("receipts", "expiries"))) == 2
    assert run("push", name, "a.csv", "--json").json["count"] == 25


@pytest.mark.parametrize(
    "changed",
    [[99, *range(1, 40)], [*range(24), 99, *range(25, 40)], range(24), range(1, 40), []],
    ids=["first row", "last pushed row", "shorter", "first row gone", "emptied"],
)
def test_a_changed_file_is_refused_until_it_is_given_a_new_label(run, client, name, changed):
    Path("a.csv").write_text(csv(range(25)))
    run("push", name, "a.csv")
    Path("a.csv").write_text(csv(changed))
    ran = run("push", name, "a.csv")
    assert ran.code == 5
    assert "a.csv: the stream has 25 items from an earlier push" in ran.err
    assert held(client, name) == list(range(25))
    for _ in range(2):
        assert run("push", name, "a.csv", "--source", "monday").code == 0
    assert held(client, name) == [*range(25), *changed]


@pytest.fixture
def while_waiting(monkeypatch):
    """Appends bytes to a file at the moment when push waits to see whether it grows."""

    def arrange(path, data):
        def grows(*arguments):
            monkeypatch.setattr(growing, "_grows", real)
            with open(path, "ab") as file:
                file.write(data)
            return real(*arguments)

        real = growing._grows
        monkeypatch.setattr(growing, "_grows", grows)

    return arrange


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("x,y\n1,5\n2,10|0|0\n", "utf-8"),
        ("x,y\r\n1,5\r\n2,|1|000\r\n", "utf-8"),
        ("x,y\r1,5\r2,10|0|0\r", "utf-8"),
        ("x,y\n1,5\n2,10|0|0\n", "utf-16-le"),
        ("x,y\n1,5\n2,10|0|0\n", "utf-16-be"),
        ('{"x":1,"y":5}\n{"x":2,"y":10|0|0}\n', "utf-8"),
    ],
)
def test_a_line_that_is_being_written_is_left_for_the_next_push(
    run, client, name, while_waiting, text, encoding
):
    first, meanwhile, last = (part.encode(encoding) for part in text.split("|"))
    options = [] if encoding == "utf-8" else ["--encoding", encoding]
    Path("a").write_bytes(first)
    while_waiting("a", meanwhile)
    ran = run("push", name, "a", *options)
    assert (ran.code, held(client, name)) == (0, [1]), ran.err
    assert "still growing" in ran.err
    Path("a").write_bytes(first + meanwhile + last)
    assert run("push", name, "a", *options).code == 0
    assert client.stream(name).coreset().points.tolist() == [[1, 5], [2, 1000]]


def test_a_set_that_is_being_written_is_left_for_the_next_push(run, client, name, while_waiting):
    words = ["push", name, "a.csv", "--kind", "point_sets", "--set-column", "s", "--set-size", 3]
    Path("a.csv").write_text("s,x\na,1\nb,2\n")
    while_waiting("a.csv", b"b,3\n")
    assert run(*words, "--json").json["added"] == 1
    Path("a.csv").write_text("s,x\na,1\nb,2\nb,3\nb,4\n")
    os.utime("a.csv", (0, 0))
    assert run(*words, "--json").json["added"] == 1
    assert client.stream(name).coreset().point_sets[1].ravel().tolist() == [2, 3, 4]


@pytest.mark.parametrize("age", [3600, 0, -3600])
def test_a_still_files_last_line_needs_no_line_end(run, client, name, monkeypatch, age):
    monkeypatch.setattr(growing, "STILL_SECONDS", 0.1)
    Path("a.csv").write_text(csv([1, 2]).rstrip())
    os.utime("a.csv", (time.time() - age,) * 2)
    assert run("push", name, "a.csv").code == 0
    assert held(client, name) == [1, 2]


def test_what_is_appended_while_a_file_is_read_is_not_read(run, client, name, monkeypatch):
    def opened(*arguments):
        with open("a.csv", "a") as file:
            file.write("2,10")
        return real(*arguments)

    real = inputs.opened
    monkeypatch.setattr(inputs, "opened", opened)
    Path("a.csv").write_text(csv([1]))
    assert run("push", name, "a.csv").code == 0
    assert held(client, name) == [1]


def test_a_late_row_stops_a_push_or_is_skipped_alone(run, client, name):
    words = ["push", name, "a.csv", "--time-column", "t", "--bucket-seconds", 60]
    Path("a.csv").write_text("x,t\n" + "".join(f"{i},{1e9 if i == 13 else time.time()}\n" for i in range(25)))
    ran = run(*words)
    assert ran.code == 3
    assert "time[13]" in ran.err
    assert "--skip-bad-rows" in ran.err
    [report] = run(*words, "--skip-bad-rows", "--json").json["files"]
    assert (report["added"], report["skipped_rows"]) == (14, 1)
    assert run(*words, "--json").json["added"] == 0
    assert held(client, name) == [i for i in range(25) if i != 13]


@pytest.mark.parametrize(("offset", "cause"), [(-1e8, "every item is older"), (1e8, "in the future")])
def test_skipping_hides_neither_a_file_of_late_rows_nor_a_row_from_the_future(run, name, offset, cause):
    Path("a.csv").write_text(f"x,t\n1,{time.time() + offset}\n")
    ran = run("push", name, "a.csv", "--time-column", "t", "--bucket-seconds", 60, "--skip-bad-rows")
    assert ran.code == 3
    assert cause in ran.err


def test_other_weights_or_ids_count_as_a_change(run, name):
    Path("a.csv").write_text("x,w\n1,2\n")
    assert run("push", name, "a.csv", "--columns", "x").code == 0
    assert run("push", name, "a.csv", "--weight-column", "w").code == 5
    assert run("push", name, "a.csv", "--id-column", "w").code == 5


def test_equal_files_are_separate_inputs_and_a_deleted_stream_forgets_them(run, client, name):
    Path("a.csv").write_text(csv([1]))
    shutil.copy("a.csv", "b.csv")
    for _ in range(2):
        assert run("push", name, "a.csv", "b.csv", "a.csv", "--json").json["added"] == 2
        client.delete(name)


def test_a_pipe_is_known_by_its_first_rows_or_by_its_label(run, client, name):
    for numbers in (range(25), range(25), range(40), range(100, 103)):
        assert run("push", name, stdin=csv(numbers)).code == 0
    for numbers in ([200], [200, 201]):
        run("push", name, "--source", "meter", stdin=csv(numbers))
    assert held(client, name) == [*range(40), 100, 101, 102, 200, 201]


def test_a_wide_pipe_is_known_by_the_same_rows_as_in_the_shorter_chunks_of_release_0_1_0(client, name):
    stream = client.create(name, dim=4096, size=2, k=1, method="uniform")
    rows = np.zeros((520, 4096), np.float32)
    Upload(stream, "-", None).take(Rows(rows[:512]))
    Upload(stream, "-", None).take(Rows(rows))
    assert stream.info().count == 520


def test_after_a_bad_row_is_mended_the_push_goes_on_from_where_it_stopped(run, client, name):
    rows = np.arange(90.0).reshape(45, 2)
    np.save("a.npy", np.where(rows == 66, np.nan, rows))
    ran = run("push", name, "a.npy")
    assert ran.code == 3
    assert "a.npy: points[33][0] is nan" in ran.err
    assert "at least 30 items of a.npy" in ran.err
    np.save("a.npy", rows)
    assert run("push", name, "a.npy").code == 0
    assert held(client, name) == rows[:, 0].tolist()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_push_that_is_stopped_and_run_again_doubles_no_row(service, client, name, how, interruptible):
    count, stream = 600_000, client.create(name, dim=1, size=8, k=2)
    text, command = (
        "".join(f"{i}.000000000000000000000000\n" for i in range(count)).encode(),
        [*COMMAND, "push", name, "--url", service.url],
    )
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, env=environment()) as push:
        try:
            push.stdin.write(text)  # The pipe stays open, so the last rows cannot be sent.
            eventually(lambda: stream.info().count)
        finally:
            push.send_signal(how)
        assert push.wait(30) == (130 if how == signal.SIGINT else -how)
        assert b"Traceback" not in push.stderr.read()
    assert stream.info().count < count
    subprocess.run(command, input=text, check=True, capture_output=True, env=environment())
    summary = stream.summary()
    assert (summary.count, summary.mean) == (count, [pytest.approx((count - 1) / 2, rel=1e-12)])


def test_two_pushes_of_one_input_cannot_both_add_a_row(client, name):
    stream, rows = client.create(name, dim=1), np.arange(6.0)[:, None]
    first, twin, longer = (Upload(stream, "-", "label") for _ in range(3))
    first.take(Rows(rows[:4]))
    twin.take(Rows(rows[:4]))
    with pytest.raises(Conflict, match="another producer"):
        longer.take(Rows(rows))
    with pytest.raises(InvalidInput, match="Bookmark header"):
        stream.post(Rows(rows), "key", "two words")
    assert held(client, name) == [0, 1, 2, 3]


def test_batches_shrink_to_what_the_service_takes(run, client, name, monkeypatch):
    def limited(stream, rows, **headers):
        if len(rows) > 3:
            raise TooLarge("the body is larger than the limit")
        return post(stream, rows, **headers)

    post = RemoteStream.post
    monkeypatch.setattr(RemoteStream, "post", limited)
    Path("a.csv").write_text(csv(range(25)))
    for _ in range(2):
        assert run("push", name, "a.csv").code == 0
    assert held(client, name) == list(range(25))


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["good.csv", "absent.csv"], 4, "absent.csv: No such file"),
        (["."], 1, "Is a directory"),
        (["gap.csv"], 3, "--skip-bad-rows"),
        (["good.csv", "--kind", "pints"], 3, "pints"),
        (["good.csv", "--id-column", "z"], 3, "good.csv: "),
    ],
)
def test_a_push_that_cannot_start_leaves_no_stream(run, client, name, words, code, message):
    Path("good.csv").write_text(csv([1]))
    Path("gap.csv").write_text("x,y\n1,2\n3,\n")
    ran = run("push", name, *words)
    assert (ran.code, ran.out) == (code, "")
    assert message in ran.err
    with pytest.raises(NotFound):
        client.stream(name)


def test_a_setting_that_differs_from_the_streams_is_refused(run, client, name):
    client.create(name, columns=["x", "y"], size=50)
    assert "its size is 50, not 60" in run("push", name, "--size", 60, stdin=csv([1])).err
    assert run("push", name, "--size", 50, "--json", stdin=csv([1])).json["count"] == 1


def test_a_file_in_place_of_the_name_makes_no_stream(run, client):
    for path in ("a.csv", "b.csv"):
        Path(path).write_text(csv(range(3)))
    ran = run("push", "a.csv", "b.csv")
    assert ran.code == 2
    assert "name first" in ran.err
    with pytest.raises(NotFound):
        client.stream("a.csv")


def test_without_a_set_column_each_line_is_a_set(run, client, name):
    assert run("push", name, "--kind", "line_sets", stdin="x,direction_x\n1,2\n3,4\n").code == 0
    assert client.stream(name).coreset().line_sets.shape == (2, 1, 2, 1)


def test_a_missing_value_in_an_array_names_the_kind_that_takes_it(run, name):
    np.save("a.npy", [[1, np.nan]])
    assert "--kind=incomplete_points" in run("push", name, "a.npy").err
