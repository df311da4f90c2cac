"""The commands other than `serve` and `push`."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from processes import COMMAND, environment, eventually, free_port

from corestream import Stream
from corestream.io.options import OPTIONS
from corestream_cli import main
from corestream_client import Client

ROWS = np.array([[0.0, 0.0], [2.0, 0.0], [10.0, 10.0], [12.0, 10.0]])
NAMES = (
    "serve",
    "demo",
    "push",
    "get",
    "evaluate",
    "fit",
    "list",
    "show",
    "delete",
    "delete-items",
    "export",
    "merge",
    "reduce",
)


@pytest.fixture
def stream(client, name):
    made = client.create(name, columns=["x", "y"], retain=True)
    made.add(ROWS, ids=["a", "\x1b[2J[red]", 7, "d"])
    return made


@pytest.fixture
def terminal(monkeypatch, run):
    """Runs the command as if its output were a terminal."""

    def command(*words, **options):
        with monkeypatch.context() as patch:
            patch.setattr(sys.stdout, "isatty", lambda: True)
            patch.setenv("COLUMNS", "60")
            patch.setenv("TERM", "dumb")
            return run(*words, **options)

    return command


def test_help_loads_no_heavy_library():
    script = f"""
import contextlib, sys
from corestream_cli import main
for words in [[], *([name, "--help"] for name in {NAMES})]:
    with contextlib.suppress(SystemExit):
        main(words)
sys.exit(sorted({{"numpy", "numba", "pyarrow", "pydantic", "httpx", "rich"}} & set(sys.modules)) or 0)
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert ran.stdout.count("usage: corestream") == 1 + len(NAMES)


def test_the_manual_has_every_command_and_its_own_flags(capsys):
    manual = (Path(__file__).parents[2] / "docs/cli.md").read_text("utf-8")
    manual += "".join(f"--{name.replace('_', '-')} " for name in OPTIONS)  # These have their own page.
    for name in NAMES[1:]:
        with pytest.raises(SystemExit):
            main([name, "--help"])
        assert f"corestream {name}" in manual
        assert [
            flag for flag in re.findall(r"(?<=  )--[a-z-]+", capsys.readouterr().out) if flag not in manual
        ] == []


@pytest.mark.parametrize(
    ("file", "read"),
    [
        ("a.csv", pd.read_csv),
        ("a.CSV.gz", pd.read_csv),
        ("a.parquet", pd.read_parquet),
        ("a.arrow", pd.read_feather),
        ("a.arrows", lambda path: pa.ipc.open_stream(path).read_pandas()),
    ],
)
def test_get_writes_the_format_of_the_suffix(run, stream, file, read):
    assert run("get", stream.name, "-o", file).out == f"Wrote {file}: all 4 items.\n"
    np.testing.assert_array_equal(read(file)[["x", "y"]], ROWS)


def test_get_gives_a_pipe_csv_and_a_script_json(run, stream):
    assert len(run("get", stream.name).out.splitlines()) == 5
    assert sum(run("get", stream.name, "--size", 2, "--json").json["weights"]) == pytest.approx(4)
    assert run("get", stream.name, "-o", "a.npz", "--json").json["items"] == 4


def test_a_terminal_gets_a_table_that_ids_cannot_steer_and_no_binary(terminal, stream):
    out = terminal("get", stream.name).out
    assert r"\x1b[2J[red]" in out
    assert "\x1b" not in out
    assert "The coreset has all 4 items" in out
    assert terminal("get", stream.name, "--format", "npz").code == 2


def test_a_wide_table_loses_whole_columns_and_says_so(terminal, client, name):
    client.create(name, dim=40).add(np.full((30, 40), 0.123456))
    ran = terminal("get", name)
    assert set(re.findall(r"0\.\d*", ran.out)) == {"0.123456"}
    assert "more columns" in ran.err


def test_a_saved_fit_evaluates_to_its_own_cost(run, stream):
    fitted = run("fit", stream.name, "--type", "kmeans", "-k", 2, "-o", "model.json", "--json")
    assert fitted.json["cost"] == 4
    assert run("evaluate", stream.name, "model.json", "--json").json["cost"] == 4
    table = run("evaluate", stream.name, "-", stdin=fitted.out).out
    assert re.search(r"cost +4 \(exact\)", table)
    assert re.search(r"0\.5 +11 +10\n", table)


def test_fit_joins_its_flags_to_a_request(run, stream):
    Path("request.json").write_text('{"covariance_type": "diag", "k": 9}')
    fitted = run("fit", stream.name, "--request", "request.json", "-k", "1-2", "--json").json
    assert (fitted["model"]["covariance_type"], [each["k"] for each in fitted["scores"]]) == ("diag", [1, 2])
    assert re.search(r"share +100.0%\nx +6.0 ± 5.1\n", run("fit", stream.name, "-k", 1).out)


def test_fit_shows_its_clusters_in_round_numbers_and_keeps_text_as_text(run, name):
    firms = ["[red]=1+1", "\x1b[2J"]
    rows = [f"{100 * (i % 4 > 0) + i % 7},{1000 * (i % 9)},{firms[i % 4 > 0]},t{i}\n" for i in range(252)]
    run("push", name, "--tags", "firm", "--id-column", "trip", stdin="km,cents,firm,trip\n" + "".join(rows))
    assert "Note: column 'cents' decides" in run("fit", name, "--type", "kmeans", "-k", 2).err
    flags = ["--type", "kmeans", "--columns", "km", "--standardize"]
    table = run("fit", name, *flags, "-k", "2-4").out
    assert re.search(r"k +2, chosen from 2 to 4\n", table)
    assert re.search(r"share +75.0% +25.0%\nkm +103.0 ± 2.0 +3.0 ± 2.0\ncents +4,000 ± 2,582", table)
    assert re.search(r"firm +\\x1b\[2J 100% +\[red\]=1\+1 100%\ntypical item +t\d+ +t\d+\n", table)
    many = run("fit", name, *flags, "-k", 6, "--loss", "huber", "--scale", "auto").out
    assert re.search(r"\nscale +0\.\d+\n(.*\n)+cluster +share +km +cents +firm +typical item", many)


def test_list_show_and_delete(run, stream):
    assert re.search(rf"{stream.name} +points +2 +2,000 +4 +4 +1\n", run("list").out)
    assert re.search(r"\ny +5 +5 +0 +10\n", run("show", stream.name).out)
    assert run("show", stream.name, "--json").json["mean"] == [6, 5]
    assert run("delete", stream.name).code == 0
    assert stream.name not in [each["name"] for each in run("list", "--json").json["streams"]]


def test_items_are_deleted_by_id_and_index(run, stream):
    assert run("delete-items", stream.name, "--ids", -5, "a", 7, "--json").json["deleted"] == 2
    assert run("delete-items", stream.name, "--indices", 1).out.startswith("Deleted 1 item.")
    assert stream.coreset().ids == ["d"]


def test_a_window_is_filled_from_a_time_column_and_read_by_range(run, name):
    text = "x,at\n" + "".join(f"{hours},{time.time() - 3600 * hours}\n" for hours in (0, 5, 10))
    assert run("push", name, "--time-column", "at", "--bucket-seconds", "1h", stdin=text).code == 0
    assert run("get", name, "--since", "-7h", "--until", "-2h", "--json").json["points"] == [[5]]
    query = json.dumps({"type": "kmeans", "centers": [[0]]})
    costs = [line.split()[-1] for line in run("evaluate", name, "-", "--trend", stdin=query).out.splitlines()]
    assert costs == ["cost", "100", "25", "0"]


def test_exports_reduced_files_and_streams_merge_once(run, stream, name):
    Path("a.csv").write_text("x,y\n1,2\n")
    run("reduce", "a.csv", "--retain", "-o", "a.corestream")
    run("export", name, "-o", "b.corestream")
    for _ in range(2):
        assert (
            run("merge", f"{name}-all", "a.corestream", "b.corestream", "--from", name, "--json").json[
                "count"
            ]
            == 5
        )
    assert run("merge", name, "--from", name).code == 5
    assert run("merge", f"{name}-none", "a.csv").code == 3


def test_reduce_gives_the_coreset_of_a_stream_in_process(run):
    rows, local = np.random.default_rng(0).normal(size=(30_000, 2)), Stream(dim=2, size=20, k=2)
    pd.DataFrame(rows[:20_000], columns=["x", "y"]).to_csv("a.csv", index=False)
    pd.DataFrame(rows[20_000:], columns=["x", "y"])[["y", "x"]].to_parquet("b.parquet")
    report = run("reduce", "a.csv", "b.parquet", "--size", 20, "-k", 2, "-o", "out.npz", "--json").json
    assert (report["count"], [each["items"] for each in report["files"]]) == (30_000, [20_000, 10_000])
    local.add(rows[:20_000])
    local.add(rows[20_000:])
    with np.load("out.npz") as saved:
        np.testing.assert_array_equal(saved["points"], local.coreset().points)
        np.testing.assert_array_equal(saved["weights"], local.coreset().weights)


def test_reduce_on_a_cluster_counts_every_file(run):
    distributed = pytest.importorskip("distributed")
    for number in range(3):
        Path(f"{number}.csv").write_text(f"x\n{number}\n")
    options = {"n_workers": 1, "processes": False, "dashboard_address": None, "protocol": "inproc"}
    with distributed.LocalCluster(**options) as cluster:
        ran = run("reduce", "0.csv", "1.csv", "2.csv", "--scheduler", cluster.scheduler_address, "--json")
    assert ran.json["points"] == [[0], [1], [2]]


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["reduce", "a.csv", "-o", "./a.csv"], 2, "is an input"),
        (["reduce", "a.csv", "-o", "out.txt"], 3, "tells no format"),
        (["reduce", "a.csv", "-o", "absent/out.csv"], 4, "absent/out.csv: No such file"),
        (["evaluate", "any", "a.csv"], 3, "a.csv: "),
        (["get", "no-such-stream"], 4, "there is no stream named no-such-stream\n"),
        (["get", "a b"], 3, "letters"),
        (["list", "--url", "localhost"], 3, "not the address"),
        (["list", "--url", "http://127.0.0.1:{port}", "--retry-seconds", "0"], 7, "corestream serve"),
    ],
)
def test_a_failure_has_its_own_exit_code_and_one_line(run, words, code, message):
    Path("a.csv").write_text("x\n1\n")
    ran = run(*(word.format(port=free_port()) for word in words))
    assert (ran.code, ran.out, ran.err.count("\n")) == (code, "", 1)
    assert message in ran.err
    assert Path("a.csv").read_text() == "x\n1\n"


def test_a_reader_that_stops_early_causes_no_noise(service, client, name):
    client.create(name, dim=20).add(np.random.default_rng(0).normal(size=(2000, 20)))
    command, pipe = [*COMMAND, "get", name, "--url", service.url], subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, env=environment()) as get:
        get.stdout.close()
        assert (get.stderr.read(), get.wait()) == (b"", 141)


def test_the_demo_grows_streams_of_points_and_lines_and_leaves_nothing(tmp_path):
    variables = environment(TMPDIR=str(tmp_path))
    with subprocess.Popen(
        [*COMMAND, "demo", "--port", "0"], stdout=subprocess.PIPE, text=True, env=variables
    ) as demo:
        try:
            url = next(found[0] for line in demo.stdout if (found := re.search(r"http://[^/]+", line)))
            with Client(url) as client:
                eventually(lambda: all(each.version >= 2 for each in client.streams()), 200)
                assert {each.settings.kind for each in client.streams()} == {"points", "line_sets"}
        finally:
            demo.terminate()
        assert demo.wait(60) == 0
    assert list(tmp_path.iterdir()) == []
