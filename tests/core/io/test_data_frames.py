"""pandas, Polars and Arrow tables are matched to a stream by name."""

import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from corestream import InvalidInput, Stream

COLUMNS = {"note": ["a", "b"], "Y": [2, 4], "x": [0.1, 0.3], "w": [1.0, 2.5], "id": ["007", "8"]}
every_library = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])


@every_library
def test_columns_match_by_name(frame):
    stream = Stream(columns=["x", "y"])
    assert stream.add(frame(COLUMNS), "w", "id").ignored_columns == ["note"]
    stream.add(frame(COLUMNS), [3, 4], [5, 6], time="2030-01-01")
    coreset = stream.coreset()
    assert coreset.points.tolist() == [[0.1, 2], [0.3, 4]] * 2
    assert (coreset.weights.tolist(), coreset.ids) == ([1, 2.5, 3, 4], ["007", "8", 5, 6])


@every_library
def test_a_stream_without_names_takes_the_numeric_columns_in_order(frame):
    stream = Stream(dim=2)
    stream.add(frame(COLUMNS), weights="w")
    assert stream.coreset().points.tolist() == [[2, 0.1], [4, 0.3]]
    with pytest.raises(InvalidInput, match="3 numeric columns"):
        stream.add(frame(COLUMNS))


@every_library
def test_sets_are_grouped_by_a_column(frame):
    stream = Stream(kind="point_sets", columns=["x"], set_size=2)
    stream.add(frame({"x": [1, 2, 3], "set": [7.0, 5.0, 7.0]}), ids="set", sets="set")
    assert np.array_equal(stream.coreset().point_sets, [[[1], [3]], [[2], [np.nan]]], equal_nan=True)
    assert stream.coreset().ids == [7, 5]


def test_nullable_categorical_and_decimal_columns_are_read_exactly():
    frame = pd.DataFrame({"x": pd.array([1, None], "Int64"), "y": [Decimal("0.3"), Decimal("1.1")]})
    frame["id"], frame["anything"] = pd.Categorical(["b", "a"]), [object(), 1]
    stream = Stream(kind="incomplete_points", columns=["x", "y"])
    stream.add(frame, ids="id")
    assert np.array_equal(stream.coreset().points, [[1, 0.3], [np.nan, 1.1]], equal_nan=True)
    assert stream.coreset().ids == ["b", "a"]
    with pytest.raises(InvalidInput, match="row 1, column 'x' has no value"):
        Stream(columns=["x", "y"]).add(frame)


def test_arrays_need_no_table_library():
    code = "import corestream, sys; sys.exit(bool({'pyarrow', 'pandas', 'polars'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_only_columns_of_numbers_are_numeric_whatever_their_storage():
    stream = Stream(dim=1)
    assert stream.add(
        pd.DataFrame({"x": [1], "day": pd.period_range("2030", periods=1)})
    ).ignored_columns == ["day"]
    stream.add(pl.DataFrame({"x": pl.Series([2], dtype=pl.Int128), "note": ["a"]}))
    assert stream.coreset().points.tolist() == [[1], [2]]


def test_reading_files_loads_no_compiler(tmp_path):
    (tmp_path / "a.json").write_text('{"points": [' + "[1, 2]," * 20_000 + "[1, 2]]}")
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    code = """
import sys
from corestream.io.inputs import Input
from corestream.settings import Settings
for name, unloaded in (("a.json", {"numba", "scipy", "pyarrow"}), ("a.csv", {"numba", "scipy"})):
    assert list(Input(name, Settings(dim=2), None, None, None, None, {}))
    assert not unloaded & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)
