"""`predict`, `outliers` and the commands of saved models."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

PAIR = {"type": "kmeans", "centers": [[0, 0], [9, 9]]}
FRAME = pd.DataFrame(
    {
        "zip": ["007", "123", None],
        "y": [0, 7, 3],
        "site": [1, 2, 2],
        "x": [1.0, 9.0, 0.5],
        "label": list("abc"),
    }
)
PREDICTED = {"label": [0, 1, 0], "score": [-1, -4, -9.25], "percentile": [0, 50, 100]}


@pytest.fixture
def stream(client, name):
    made = client.create(name, columns=["x", "y"], tags=["site"])
    made.add([[1, 0], [9, 7]], tags={"site": ["a", "b"]})
    made.save_model("pair", PAIR)
    return made


WRITERS = {
    "csv": lambda path: FRAME.to_csv(path, index=False),
    "csv.gz": lambda path: FRAME.to_csv(path, index=False, sep=";", decimal=","),
    "ndjson": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "json": lambda path: FRAME.to_json(path, orient="records"),
    "parquet": FRAME.to_parquet,
    "feather": FRAME.to_feather,
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_predict_keeps_a_files_columns_and_adds_three(run, stream, suffix):
    WRITERS[suffix](f"rows.{suffix}")
    assert (
        run("predict", stream.name, "pair", f"rows.{suffix}", "-o", "out.parquet", "--json").json["rows"] == 3
    )
    kept = {name: [None if pd.isna(cell) else cell for cell in cells] for name, cells in FRAME.items()}
    added = {f"predicted_{name}": cells for name, cells in PREDICTED.items()}
    assert list(parquet.read_table("out.parquet").to_pydict().items()) == list((kept | added).items())
    assert stream.info().count == 2


def test_a_pipe_gets_csv_with_the_cells_as_they_were_and_no_formula(run, stream):
    ran = run("predict", stream.name, "pair", stdin="x,y,note\n1.00,-0.0,=1+1\n\n  \n9,7,v1.10\n")
    assert ran.out == "x,y,note,label,score,percentile\n1.00,-0.0,'=1+1,0,-1,0\n9,7,v1.10,1,-4,50\n"


def test_a_bad_row_stops_predict_and_leaves_the_output_or_is_kept_without_a_prediction(run, stream):
    Path("rows.csv").write_text("x,y\n1,0\noops,1\n9,7\n")
    Path("out.csv").write_text("earlier")
    words = ("predict", stream.name, "pair", "rows.csv", "-o", "out.csv")
    failed = run(*words)
    assert (failed.code, Path("out.csv").read_text()) == (3, "earlier")
    assert "rows.csv: row 3, column 'x' is 'oops'" in failed.err
    assert "1 row got no prediction" in run(*words, "--skip-bad-rows").err
    assert Path("out.csv").read_text().splitlines()[1:] == ["1,0,0,-1,0", "oops,1,,,", "9,7,1,-4,50"]
    assert run("predict", stream.name, "absent", "rows.csv").code == 4


@pytest.mark.parametrize("suffix", ["csv", "ndjson"])
def test_a_long_file_stays_in_step_and_a_late_cell_widens_its_column(run, stream, shorten_chunks, suffix):
    shorten_chunks(7001)
    count = 60_000
    frame = pd.DataFrame(np.random.default_rng(0).normal(4, 4, (count, 2)), columns=["x", "y"])
    frame["code"] = [*range(count - 1), "late"]
    frame["amount"] = pd.Series([*range(count - 1), 0.5], dtype=object)
    frame["padding"] = "." * 50
    frame.loc[::1000, "x"] = None
    if suffix == "csv":
        frame.to_csv("rows.csv", index=False)
    else:
        frame.to_json("rows.ndjson", orient="records", lines=True)
    assert (
        run("predict", stream.name, "pair", f"rows.{suffix}", "-o", "out.arrow", "--skip-bad-rows").code == 0
    )
    table = feather.read_table("out.arrow")
    assert table["code"].num_chunks > 1
    assert (table["code"][-2:].to_pylist(), table["amount"].type) == ([str(count - 2), "late"], pa.float64())
    squared = [((frame[["x", "y"]].to_numpy() - center) ** 2).sum(1) for center in PAIR["centers"]]
    np.testing.assert_allclose(table["score"].to_numpy(), -np.min(squared, 0), atol=1e-6)


def test_each_row_of_a_set_gets_the_sets_prediction(run, client, name):
    client.create(name, columns=["x", "y"], kind="point_sets", set_size=2).save_model("pair", PAIR)
    ran = run("predict", name, "pair", "--set-column", "s", stdin="s,x,y\na,5,5\nb,9,7\na,1,0\n")
    assert ran.out.splitlines()[1:] == ["a,5,5,0,-1,", "b,9,7,1,-4,", "a,1,0,0,-1,"]


def test_an_array_gets_the_streams_columns_and_a_file_of_no_rows_only_a_header(run, stream):
    np.savez("rows.npz", points=FRAME[["x", "y"]], ids=[7, 8, 9], site=list("abc"))
    table = pd.read_csv(io.StringIO(run("predict", stream.name, "pair", "rows.npz").out)).to_dict("list")
    assert table == {"x": [1, 9, 0.5], "y": [0, 7, 3], "site": list("abc"), "id": [7, 8, 9]} | PREDICTED
    assert run("predict", stream.name, "pair", stdin="y,x\n").out == "y,x,label,score,percentile\n"


def test_models_are_saved_listed_used_and_deleted_by_name(run, stream):
    name = stream.name
    fitted = run(
        "fit", name, "--type", "kmeans", "-k", 1, "--where", "site:a", "--save", "one", "--json"
    ).json
    assert json.loads(run("models", name, "one").out) == fitted["model"]
    assert "Saved the model copy" in run("save-model", name, "copy", "-", stdin=json.dumps(fitted)).out
    listing = run("models", name).out.splitlines()
    assert [line.split()[0] for line in listing] == ["model", "copy", "one", "pair"]
    assert '{"site": ["a"]}' in listing[2]
    assert run("evaluate", name, "one", "--json").json["cost"] == 113
    assert run("outliers", name, "one", "--top", 1).out.splitlines() == [
        "x,y,site,score,weight,index",
        '9,7,"b",-113,1,1',
    ]
    assert run("outliers", name, "one", "--where", "site:a", "--json").json["indices"] == [0]
    assert [run("delete-model", name, "one").code for _ in range(2)] == [0, 4]


def test_a_drift_report_names_groups_as_where_takes_them(run, client, name):
    made = client.create(name, dim=1, tags=["side", "lot"])
    tags = {"side": ["old", "new"] * 300, "lot": [2030, True, None] * 200}
    made.add(np.random.default_rng(0).normal(size=(600, 1)), tags=tags)
    report = run("drift", name, "--reference-where", "side:old", "--where", "side:new", "--by", "lot").out
    assert {line.split()[0] for line in report.splitlines()[-3:]} == {"2030", "true", "(empty)"}
