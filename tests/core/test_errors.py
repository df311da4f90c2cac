"""Errors carry their place and their remedy as fields."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

from corestream import InvalidInput, Stream


def refusal(stream, *batch, **named):
    with pytest.raises(InvalidInput) as caught:
        stream.add(*batch, **named)
    return caught.value


def test_an_error_about_an_array_has_the_item_and_the_path():
    error = refusal(Stream(dim=2), [[1, 2], [3, np.nan]])
    assert (error.item, error.path, error.code) == (1, ("points", 1, 1), "missing_value")
    assert str(error.shifted(10)).startswith("points[11][1] is nan;")


def test_an_error_about_a_table_has_the_row_and_the_column():
    error = refusal(Stream(columns=["x"]), pa.table({"x": [1, 2], "w": [1, -1]}), weights="w")
    assert (error.item, error.row, error.column) == (1, 1, "w")


def test_fields_and_notes_survive_pickling():
    error = InvalidInput("is bad", source="a.csv", path=("ids", 3), row=5, column="id", remedy="mend it")
    error.add_note("Nothing was added.")
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), copy.fields(), copy.__notes__) == (InvalidInput, error.fields(), error.__notes__)
    assert str(copy) == "a.csv: row 5, column 'id' is bad; mend it"
