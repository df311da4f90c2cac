"""Tags in every format, in and out."""

import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from tabular import FORMATS, Read, written

from corestream import InvalidInput, Stream
from corestream.io.bodies import BodyReader
from corestream.io.outputs import OUTPUTS, write_coreset

TAGS = {"code": ["007", "NA", None], "floor": [3, None, -1], "open": [True, False, None]}
AS_TEXT = {"code": ["007", "NA", None], "floor": ["3", None, "-1"], "open": ["true", "false", None]}
TABLE = {"x": [1.0, 2.0, 3.0]} | TAGS


def tags_of(read):
    return {
        name: [each for rows in read.chunks for each in rows.tags[name].tolist()]
        for name in read.settings.tags
    }


def added(items, **options):
    stream = Stream(columns=["x"], tags=list(TAGS))
    stream.add(items, **options)
    return stream


def same(found, expected):
    """Unlike ==, this tells True from 1 and 3.0 from 3."""
    return json.dumps(found) == json.dumps(expected)


@pytest.mark.parametrize("format", FORMATS)
def test_a_files_tags_come_back_as_sent_and_are_no_coordinates(format):
    read = Read(written(TABLE, format), {"tags": list(TAGS)})
    assert read.settings.columns == ["x"]
    assert read.ignored == []
    assert same(tags_of(read), AS_TEXT if format == "csv" else TAGS)


@pytest.mark.parametrize(
    "frame",
    [
        pa.table(TABLE),
        pa.table({name: pa.array(values).dictionary_encode() for name, values in TABLE.items()}),
        pa.concat_tables([pa.table(TABLE)[:1], pa.table(TABLE)[1:]]),
        pd.DataFrame(TABLE),
        pd.DataFrame(TABLE).convert_dtypes(),
        pd.DataFrame(TABLE).astype({"code": "category"}).rename(columns=str.upper),
        pl.DataFrame(TABLE),
        pl.DataFrame(TABLE).cast({"code": pl.Categorical}),
    ],
)
def test_a_frame_gives_its_tags_as_columns_and_as_an_argument(frame):
    assert same(added(frame).coreset().tags, TAGS)
    names = frame.column_names if isinstance(frame, pa.Table) else frame.columns
    columns = {name.lower(): frame[name] for name in names[1:]}
    assert same(added([[1], [2], [3]], tags=columns).coreset().tags, TAGS)


def test_an_argument_gives_the_tags_that_a_table_lacks():
    table = pa.table(TABLE).drop(["floor"])
    assert added(table, tags={"floor": [1, 2, 3]}).coreset().tags == TAGS | {"floor": [1, 2, 3]}
    with pytest.raises(InvalidInput, match=r"tags.floor has 2 values; the batch has 3 items"):
        added(table, tags={"floor": [1, 2]})
    with pytest.raises(InvalidInput, match="no column 'floor', which the stream needs as a tag; it has 'x'"):
        added(table)
    with pytest.raises(InvalidInput, match="the batch lacks the tag 'code'"):
        added([[1]])


@pytest.mark.parametrize("count", [3, 30_000])
def test_short_and_long_json_batches_have_tags_and_name_a_bad_one(count):
    stream = Stream(dim=1, tags=["a b"])
    values = ([7, "7,]", None, True] * count)[:count]

    def read(text):
        return BodyReader("json", 2**24)(bytearray(text.encode()), stream).items.tags["a b"].tolist()

    def body(values):
        return json.dumps({"tags": {"a b": values}, "points": [[0]] * count})

    assert same(read(body(values)), values)
    assert same(tags_of(Read(body(values), {"tags": ["a b"]})), {"a b": values})
    for bad in (0.5, {"x": [1]}, "x" * 1025):
        with pytest.raises(InvalidInput, match=rf"tags.a b\[{count - 1}\] "):
            read(body([*values[:-1], bad]))
    with pytest.raises(InvalidInput, match=f"has {count - 1} values; the batch has {count} items"):
        read(body(values[1:]))
    with pytest.raises(InvalidInput, match="given more than once"):
        read(body(values).replace('"tags": {', '"tags": {"a b": [], '))


def test_an_npz_has_an_array_for_each_tag():
    np.savez(file := io.BytesIO(), points=np.ones((2, 1)), code=np.array(["a", "b"]), floor=np.array([1, 2]))
    settings = {"dim": 1, "tags": ["code", "floor"]}
    assert tags_of(Read(file.getvalue(), settings)) == {"code": ["a", "b"], "floor": [1, 2]}
    batch = BodyReader("npz", 2**20)(bytearray(file.getvalue()), Stream(**settings))
    assert batch.items.tags["code"].tolist() == ["a", "b"]


def test_json_records_keep_mixed_values_and_an_absent_field_is_null():
    rows = [{"x": 1, "a": 7}, {"x": 2, "a": "7"}, {"x": 3}, {"x": 4, "a": False}]
    for text in (json.dumps(rows), "\n".join(map(json.dumps, rows))):
        assert same(tags_of(Read(text, {"tags": ["a"]})), {"a": [7, "7", None, False]})


@pytest.mark.parametrize(
    ("format", "cells", "message"),
    [
        *((format, ["a", "b" * 1025, "c"], "column 'a' has 1025 bytes of text") for format in FORMATS),
        *((format, [1.0, 2.5, 3.0], "row 2, column 'a' is 2.5; a tag must") for format in FORMATS[1:]),
    ],
)
def test_a_bad_cell_is_named_or_skipped(format, cells, message):
    data = written({"x": [1, 2, 3], "a": cells}, format)
    with pytest.raises(InvalidInput, match=message):
        Read(data, {"tags": ["a"]})
    read = Read(data, {"tags": ["a"]}, skip_bad_rows=True)
    assert (read.skipped, tags_of(read)) == (1, {"a": cells[::2]})


@pytest.mark.parametrize("format", FORMATS[1:])
def test_a_nested_column_is_no_tag(format):
    with pytest.raises(InvalidInput, match=r"column 'a' .*(as it is a tag|a tag must be)"):
        Read(written({"x": [1], "a": [["b"]]}, format), {"tags": ["a"]})


def test_the_rows_of_a_set_share_one_value():
    settings = {"kind": "point_sets", "set_size": 2, "tags": ["a"]}
    assert tags_of(Read("s,x,a\n1,1,p\n2,2,q\n1,3,p\n", settings, set_column="s")) == {"a": ["p", "q"]}
    with pytest.raises(InvalidInput, match="row 4, column 'a' differs from row 2"):
        Read("s,x,a\n1,1,p\n2,2,q\n1,3,q\n", settings, set_column="s")


@pytest.mark.parametrize("format", OUTPUTS)
def test_a_saved_coreset_reads_back_with_its_tags(format):
    stream = added(pa.table(TABLE))
    read = Read(write_coreset(stream.coreset(), stream.settings, format), stream.settings.model_dump())
    assert same(tags_of(read), AS_TEXT if format == "csv" else TAGS)


def test_a_spreadsheet_runs_no_tag_as_a_formula():
    stream = Stream(dim=1, tags=["=name"])
    stream.add([[1], [2], [3]], tags={"=name": ["=1+1", "@SUM(A1)", -3]})
    lines = write_coreset(stream.coreset(), stream.settings, "csv").decode().splitlines()
    assert [line.split(",")[1].strip('"') for line in lines] == ["'=name", "'=1+1", "'@SUM(A1)", "-3"]


def test_a_coreset_becomes_a_table_with_its_tags_types():
    stream = Stream(columns=["x"], tags=[*TAGS, "weight"])
    stream.add(pa.table(TABLE | {"weight": ["a", "b", "c"]}))
    table = stream.coreset().to_arrow()
    assert table.column_names == ["x", *TAGS, "weight", "coreset_weight", "index"]
    assert same(table.select(list(TABLE)).to_pydict(), TABLE)
    assert stream.coreset().to_pandas()["floor"].tolist() == [3, pd.NA, -1]


def test_a_column_of_times_is_no_tag():
    with pytest.raises(InvalidInput, match=r"column 'a' has the type timestamp\[s\]; it must hold text"):
        Stream(dim=1, tags=["a"]).add(pa.table({"x": [1], "a": pa.array([10**18], pa.timestamp("s"))}))
