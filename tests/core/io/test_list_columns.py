"""Embeddings and structs: nested columns give the same coordinates in every format."""

import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet
from tabular import Read, written

from corestream import InvalidInput, Stream, TooLarge
from corestream.io.bodies import BodyReader
from corestream.io.outputs import write_coreset

VECTORS = (np.arange(20).reshape(4, 5) / 4).tolist()
NAMES = [f"v[{element}]" for element in range(5)]
TABLE = {"id": [1, 2, 3, 4], "label": [0, 1, 1, 0], "v": VECTORS}
every_format = pytest.mark.parametrize("format", ["parquet", "arrow", "feather", "ndjson", "records", "csv"])


def saved(columns, format):
    if format == "records":
        return json.dumps(pa.table(columns).to_pylist(), indent=1)
    return pd.DataFrame(columns).to_csv(index=False) if format == "csv" else written(columns, format)


@every_format
@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({}, {}),
        ({"dim": 5}, {}),
        ({"columns": NAMES}, {}),
        ({"columns": ["V"], "dim": 5}, {}),
        ({}, {"columns": "v"}),
    ],
)
def test_a_list_column_gives_the_coordinates(format, settings, options):
    read = Read(saved(TABLE, format), settings, id_column="id", **options)
    assert (read.values, read.ignored) == (VECTORS, ["label"])
    assert settings or read.settings.columns == NAMES


@every_format
def test_elements_can_be_named_beside_other_columns(format):
    read = Read(saved(TABLE, format), columns="v[3],label,v[0]")
    assert read.values == [
        [row[3], label, row[0]] for row, label in zip(VECTORS, TABLE["label"], strict=True)
    ]
    assert read.ignored == ["id", "v[1]", "v[2]", "v[4]"]


@every_format
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([1.0], "'v' has 1 values"),
        (None, r"'v\[0\]' has no value"),
        ([1, None, 1, 1, 1], r"'v\[1\]' has no value"),
    ],
)
def test_a_bad_list_is_refused_by_its_row_or_skipped(format, bad, message):
    data = saved(TABLE | {"v": [bad, *VECTORS[1:]]}, format)
    with pytest.raises(InvalidInput, match=f"row {1 + (format == 'csv')}, column {message}"):
        Read(data)
    assert Read(data, skip_bad_rows=True).values == VECTORS[1:]


@every_format
@pytest.mark.parametrize(
    ("more", "settings", "message"),
    [
        ({"u": VECTORS}, {}, "several columns of lists.*columns="),
        ({"v": [[row] for row in VECTORS]}, {}, "column 'v' holds lists of lists"),
        ({}, {"columns": NAMES[:4]}, "lists of 5 numbers, and the stream needs 4"),
        ({}, {"columns": ["v"], "dim": 6}, "lists of 5 numbers, and the stream needs 6"),
        ({}, {"dim": 3}, "lists of 5 in 'v'"),
    ],
)
def test_lists_that_do_not_fit_are_not_passed_over(format, more, settings, message):
    with pytest.raises(InvalidInput, match=message):
        Read(saved(TABLE | more, format), settings)


@every_format
def test_lists_of_words_or_of_any_length_are_not_embeddings(format):
    read = Read(saved({"x": [1, 2, 3], "tags": [["a"]] * 3, "tokens": [[1], [1, 2], [1, 2, 3]]}, format))
    assert (read.settings.columns, read.ignored) == (["x"], ["tags", "tokens"])


@pytest.mark.parametrize("format", ["parquet", "arrow", "ndjson", "records"])
def test_fields_of_structs_can_be_named(format):
    at = [{"a": 1, "deep": {"y": 2.5}, "note": "a"}, None, {"a": 3, "deep": {"y": 4.5}, "note": "b"}]
    data = saved({"n": [7, 8, 9], "at": at, "meta": [{"size": 1}] * 3}, format)
    for options in ({"columns": "at.a,AT.deep.y"}, {"columns": "at"}):
        read = Read(data, skip_bad_rows=True, **options)
        assert (read.values, read.ignored) == ([[1, 2.5], [3, 4.5]], ["n", "at.note", "meta"])
    assert Read(data).settings.columns == ["n"]


ARRAY = np.array(VECTORS, np.float32)
FRAMES = {
    "pandas lists": lambda: pd.DataFrame(TABLE),
    "pandas arrays": lambda: pd.DataFrame(TABLE | {"v": list(ARRAY)}),
    "pandas mixed arrays": lambda: pd.DataFrame(TABLE | {"v": [*ARRAY[:2], *ARRAY[2:].astype(float)]}),
    "pandas on Arrow": lambda: pa.table(TABLE).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas series": lambda: pd.DataFrame(TABLE)["v"],
    "Polars lists": lambda: pl.DataFrame(TABLE),
    "Polars arrays": lambda: pl.DataFrame(TABLE | {"v": ARRAY}),
    "Polars lazy": lambda: pl.DataFrame(TABLE).lazy(),
    "tensor": lambda: pa.table({"v": pa.FixedShapeTensorArray.from_numpy_ndarray(ARRAY)}),
    "list view": lambda: pa.table({"v": pa.array(VECTORS, pa.list_view(pa.float32()))}),
    "sliced chunks": lambda: pa.concat_tables([pa.table(TABLE)[:1], pa.table(TABLE)[1:]]),
    "reader": lambda: pa.table(TABLE).to_reader(3),
}


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("settings", [{"dim": 5}, {"columns": NAMES}], ids=["unnamed", "named"])
def test_frames_with_embeddings_are_added(frame, settings):
    stream = Stream(**settings)
    stream.add(FRAMES[frame]())
    assert stream.coreset().points.tolist() == VECTORS


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_fields_of_a_frames_structs_can_be_named(frame):
    stream = Stream(columns=["at.y", "at.x"])
    stream.add(frame({"at": [{"x": 1, "y": 2, "key": "a"}]}), ids="at.key")
    assert (stream.coreset().points.tolist(), stream.coreset().ids) == ([[2, 1]], ["a"])


@pytest.mark.parametrize("format", ["arrow", "parquet", "csv"])
def test_a_coreset_has_its_list_column_again_and_can_be_read_back(format):
    stream = Stream(columns=["label", *NAMES])
    stream.add(pa.table(TABLE))
    data = write_coreset(stream.coreset(), stream.settings, format, f"coreset.{format}")
    if format != "csv":
        frame = (pd.read_feather if format == "arrow" else pd.read_parquet)(io.BytesIO(data))
        assert (list(frame), np.stack(frame["v"]).tolist()) == (["label", "v", "weight", "index"], VECTORS)
    assert Read(data, columns="v").values == VECTORS


def test_lines_take_a_list_for_the_point_and_one_for_the_direction():
    read = Read(
        written({"v": [[1, 2]], "direction_v": [[3, 4]]}, "parquet"), {"kind": "line_sets", "set_size": 1}
    )
    assert (read.settings.columns, read.values) == (NAMES[:2], [[[[1, 2], [3, 4]]]])


def test_a_parquet_body_of_endless_lists_is_refused_before_it_is_unpacked():
    body = io.BytesIO()
    row = pa.table({"v": pa.ListArray.from_arrays([0, 10**6], np.zeros(10**6, np.int8))})
    with parquet.ParquetWriter(body, row.schema) as writer:
        for _ in range(34):
            writer.write_table(row)
    assert len(body.getvalue()) < 20_000
    with pytest.raises(TooLarge, match="values; the limit"):
        BodyReader("parquet", 2**28)(bytearray(body.getvalue()), Stream(dim=5))


@pytest.mark.parametrize(
    "cell", ["[ 1.5 -2.\n  3. ]", "{1.5,-2,3}", "[np.float32(1.5), np.float32(-2.0), np.int64(3)]"]
)
def test_csv_may_have_lists_as_numpy_and_postgresql_write_them(cell):
    assert Read(f'label,v\n7,"{cell}"\n').values == [[1.5, -2, 3]]
