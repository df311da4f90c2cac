"""Float32 items take half the bytes, and give the results that the same numbers give as float64."""

import io
import json
import pickle

import dask.array
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from corestream import InvalidInput, Stream
from corestream.dask import reduce
from corestream.io.outputs import write_coreset

KINDS = {
    "points": ({"dim": 3}, (3,)),
    "wide points": ({"dim": 200}, (200,)),
    "incomplete_points": ({"dim": 3, "kind": "incomplete_points"}, (3,)),
    "point_sets": ({"dim": 3, "kind": "point_sets", "set_size": 2}, (2, 3)),
    "line_sets": ({"dim": 3, "kind": "line_sets", "set_size": 1}, (1, 2, 3)),
}
ROWS = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)


def holding(*batches, **settings):
    stream = Stream(**settings)
    for batch in batches:
        stream.add(batch)
    return stream


def without_sizes(summary):
    return summary.model_dump(exclude={"nodes"})


@pytest.mark.parametrize("kind", KINDS)
def test_the_width_changes_no_result_far_from_the_origin(kind):
    settings, shape = KINDS[kind]
    values = (1e4 + np.random.default_rng(1).normal(size=(9100, *shape))).astype(np.float32)
    narrow, wide = (
        holding(each[:9000], each[9000:], size=20, k=2, **settings) for each in (values, values.astype(float))
    )
    assert narrow.coreset().values.dtype == np.float32
    assert np.array_equal(narrow.coreset().values, values[wide.coreset().indices])
    assert without_sizes(narrow.summary()) == without_sizes(wide.summary())
    assert len(narrow.export()) < len(wide.export())
    for model in ["kmeans", "kcenter", *(["gmm", "hyperplanes", "kernel_kmeans"] * (kind == "points"))]:
        request = {"type": model, "k": 2, "n_init": 1}
        assert narrow.fit(request) == wide.fit(request)


@pytest.mark.parametrize("order", [1, -1])
def test_a_stream_that_gets_both_widths_keeps_every_digit(order):
    batches = [ROWS, ROWS.astype(float) / 3][::order]
    stream = holding(*batches, dim=3)
    for copy in stream, Stream.restore(stream.export()), pickle.loads(pickle.dumps(stream)):
        assert np.array_equal(copy.coreset().points, np.vstack(batches))


@pytest.mark.parametrize(
    "items",
    [
        ROWS,
        ROWS.astype(">f4"),
        pd.DataFrame(ROWS),
        pa.table(dict(zip("abc", ROWS.T, strict=True))),
        pa.table({"v": list(ROWS)}),
    ],
    ids=["array", "big-endian", "pandas", "arrow", "list column"],
)
def test_float32_stays_float32_through_an_export(items):
    values = Stream.restore(holding(items, dim=3).export()).coreset().values
    assert values.dtype == np.float32
    assert np.array_equal(values, ROWS)


def test_a_float32_column_of_weights_is_summed_in_float64():
    stream = Stream(columns=["x"])
    stream.add(pa.table({"x": np.float32([1, 2]), "w": np.float32([2**24, 1])}), "w")
    assert stream.info().total_weight == 2**24 + 1


def test_typed_files_have_float32_and_text_is_read_back_as_the_same_numbers():
    stream = holding(ROWS, columns=["a", "b", "c"])

    def written(format):
        return io.BytesIO(write_coreset(stream.coreset(), stream.settings, format))

    assert stream.coreset().points.dtype == np.float64
    assert np.load(written("npz"))["points"].dtype == np.float32
    assert parquet.read_schema(written("parquet")).field("a").type == pa.float32()
    assert json.load(written("json"))["points"] == ROWS.tolist()
    assert np.loadtxt(written("csv"), delimiter=",", skiprows=1)[:, :3].tolist() == ROWS.tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_infinity_is_refused_in_float32(kind):
    settings, shape = KINDS[kind]
    values = np.ones((3, *shape), np.float32)
    values[2].flat[0] = np.inf
    with pytest.raises(InvalidInput, match=r"\[2\].* is inf"):
        holding(values, **settings)


def test_the_client_and_its_writer_send_float32_as_it_is(client, name):
    rows = np.random.default_rng(2).normal(size=(6, 200)).astype(np.float32)
    stream = client.create(name, dim=200)
    stream.add(rows[:3])
    with stream.writer() as writer:
        writer.add(rows[3])
    assert stream.coreset().values.dtype == np.float32
    with stream.writer() as writer:
        writer.add(rows[4])
        writer.add(rows[5].astype(float) / 3)
    assert np.array_equal(stream.coreset().points, np.vstack([rows[:5], rows[5].astype(float) / 3]))


def test_the_command_keeps_a_parquet_list_column_as_float32(run, name):
    parquet.write_table(pa.table({"v": list(ROWS)}), "rows.parquet")
    assert run("push", name, "rows.parquet").code == 0
    assert run("get", name, "-o", "coreset.parquet").code == 0
    column = parquet.read_table("coreset.parquet")["v"]
    assert (column.type.value_type, column.to_pylist()) == (pa.float32(), ROWS.tolist())


def test_dask_keeps_float32():
    with dask.config.set(scheduler="synchronous"):
        values = reduce(dask.array.from_array(ROWS, chunks=15)).coreset().values
    assert (values.dtype, values.tolist()) == (np.float32, ROWS.tolist())
