"""What `Stream.add` takes beside arrays, whole or not at all."""

import threading
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from tabular import FORMATS, written

from corestream import InvalidInput, Stream

COLUMNS = {"y": np.arange(10.0) + 10, "x": np.arange(10.0), "w": np.arange(10) + 1}
POINTS = [[x, x + 10] for x in range(10)]


@pytest.fixture(autouse=True)
def small_chunks(shorten_chunks):
    shorten_chunks(4)


class OnlyACStream:
    def __init__(self, table):
        self._table = table

    def __arrow_c_stream__(self, requested_schema=None):
        return self._table.to_reader(3).__arrow_c_stream__(requested_schema)


@pytest.fixture(params=[*FORMATS, "reader", "C stream"])
def source(request, tmp_path):
    """Makes something that is read in chunks from some columns."""

    def make(columns):
        if request.param not in FORMATS:
            return (
                pa.table(columns).to_reader(3)
                if request.param == "reader"
                else OnlyACStream(pa.table(columns))
            )
        (path := tmp_path / "table").write_bytes(written(columns, request.param))
        return path

    return make


@pytest.mark.parametrize("weights", ["w", COLUMNS["w"]], ids=["column", "values"])
def test_a_path_or_a_stream_of_batches_is_added(source, weights):
    stream = Stream(columns=["x", "y"])
    receipt = stream.add(source(COLUMNS), weights, ids=list("abcdefghij"))
    assert (receipt.accepted, receipt.count, receipt.ignored_columns) == (10, 10, ["w"] * (len(weights) > 1))
    coreset = stream.coreset()
    assert (coreset.points.tolist(), coreset.ids) == (POINTS, list("abcdefghij"))
    assert coreset.weights.tolist() == COLUMNS["w"].tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": "w"}, "column 'w' is -1"),
        ({"weights": [1] * 9}, "weights has 9 values; the batch has 10 items"),
        ({"ids": range(11)}, "ids has 11 values; the batch has 10 items"),
        ({"time": [1000] * 9 + [0]}, r"time\[9\] is .* older than the window"),
    ],
)
def test_a_fault_in_the_last_chunk_adds_nothing(source, arguments, message):
    stream = Stream(columns=["x", "y"], window={"bucket_seconds": 10, "keep_buckets": 5}, clock=lambda: 1000)
    stream.add([[0, 0]])
    before = stream.export()
    with pytest.raises(InvalidInput, match=message):
        stream.add(source(COLUMNS | {"w": [1] * 9 + [-1]}), **arguments)
    assert stream.export() == before


def test_readers_see_none_of_a_long_input_and_another_writer_loses_nothing():
    stream = Stream(columns=["x", "y"])
    other = threading.Thread(target=stream.add, args=([[7, 7]],))
    counts = []

    def batches():
        for number in range(4):
            yield pa.record_batch(COLUMNS)
            counts.append(stream.info().count)
            if number == 2:
                other.start()

    stream.add(pa.RecordBatchReader.from_batches(pa.table(COLUMNS).schema, batches()))
    other.join()
    assert (counts, stream.info().count) == ([0] * 4, 41)


def test_options_are_keywords_and_messages_spell_them_so(tmp_path):
    (path := tmp_path / "a.csv").write_text("a;b\n1.234;5\n-1;6\n")
    stream = Stream(columns=["x", "y"])
    with pytest.raises(InvalidInput, match=r"a\.csv: row 2, column 'a'.*decimal='comma'") as caught:
        stream.add(str(path), columns=["b", "a"])
    assert caught.value.source == str(path)
    assert (
        stream.add(path, columns=["b", "a"], decimal="comma", missing=[-1], skip_bad_rows=True).skipped_rows
        == 1
    )
    assert stream.coreset().points.tolist() == [[5, 1234]]
    with pytest.raises(TypeError, match="'weight'"):
        stream.add([[1, 2]], weight=[1])
    with pytest.raises(InvalidInput, match="option for tables"):
        stream.add([[1, 2]], skip_bad_rows=True)


@pytest.mark.parametrize("convert", [sparse.csr_matrix, sparse.coo_array])
def test_a_sparse_matrix_is_added(convert):
    stream = Stream(dim=2)
    stream.add(convert(np.array(POINTS)), COLUMNS["w"])
    assert (stream.coreset().points.tolist(), stream.info().total_weight) == (POINTS, 55)


@pytest.mark.parametrize("form", [lambda frame: frame, pd.DataFrame.to_numpy, pl.from_pandas])
@pytest.mark.parametrize("more", [{}, {"x": [0.5, 2]}], ids=["alone", "beside numbers"])
def test_booleans_from_get_dummies_are_zeros_and_ones(form, more):
    frame = pd.get_dummies(pd.DataFrame({"kind": ["a", "b"]} | more))
    stream = Stream(dim=frame.shape[1])
    stream.add(form(frame))
    assert stream.coreset().points.tolist() == frame.astype(float).to_numpy().tolist()


KEY = uuid.UUID(int=2**100)


@pytest.mark.parametrize(
    ("given", "ids"), [([KEY], [str(KEY)]), ([Decimal("7.0")], [7]), ([Decimal(10**30)], [str(10**30)])]
)
@pytest.mark.parametrize("frame", [None, pd.DataFrame, pl.DataFrame])
def test_uuids_and_decimals_are_ids(frame, given, ids):
    stream = Stream(columns=["x"], retain=True)
    stream.add(*((frame({"x": [1], "id": given}), None, "id") if frame else ([[1]], None, given)))
    assert stream.coreset().ids == ids
    assert stream.delete_items(given).count == 0


def test_ids_of_a_pandas_frame_may_mix_types_or_be_its_index():
    stream = Stream(columns=["x"])
    frame = pd.DataFrame({"x": [1, 2], "id": ["a", 7]})
    stream.add(frame, ids="id")
    stream.add(frame.set_index("id"), ids="id")
    assert stream.coreset().ids == ["a", 7] * 2
