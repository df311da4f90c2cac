"""Reducing with Dask, on a real LocalCluster."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from brute_sets import case
from distributed import Client, LocalCluster
from forests import LEAF, QUICK, SMALL, assert_holds, assert_tight, rows, worst_error

from corestream import InvalidInput, Stream
from corestream.dask import reduce, reduce_parts
from corestream.settings import parse_settings

TUNING = {name: value for name, value in QUICK.items() if name != "dim"}


@pytest.fixture(scope="module")
def client():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as made,
    ):
        yield made


def test_an_array_gives_the_stream_of_its_rows_which_goes_on_and_merges(client):
    points, weights = rows(60_000), np.arange(60_000) % 3.0
    array = da.from_array(points[:-10], chunks=((0, 5, 2 * LEAF, *[2000] * 20, 3601), 1))
    stream = reduce(array, da.from_array(weights[:-10], 7000), np.arange(59_990), client=client, **TUNING)
    assert stream.coreset().ids == stream.coreset().indices.tolist()
    assert sum(node.items for node in stream.summary().nodes) < 8192
    stream.add(points[-10:], weights[-10:])
    assert_tight(stream)
    for each in (stream, Stream.restore(stream.export())):
        assert_holds(each, points, weights)


def test_parquet_files_are_read_by_column_name(client, tmp_path):
    points = rows(30_000)
    frame = pd.DataFrame(
        {"x": points[:, 0], "w": 2.0, "y": points[:, 1], "key": np.arange(30_000).astype(str)}
    )
    for number in range(6):
        frame[5000 * number : 5000 * (number + 1)].to_parquet(tmp_path / f"{number}.parquet")
    stream = reduce(dd.read_parquet(tmp_path), "w", "key", client=client, **TUNING)
    assert stream.settings.columns == ["x", "y"]
    assert stream.coreset().ids == list(map(str, stream.coreset().indices))
    assert_holds(stream, points, np.full(30_000, 2.0))


def test_readers_run_on_the_workers(client):
    parts = [rows(700, seed) for seed in range(5)]
    readers = [lambda scheme, part=part: map(scheme.batch, np.split(part, 2)) for part in parts]
    assert_holds(reduce_parts(readers, parse_settings(QUICK), client), np.vstack(parts))


def test_a_bad_value_is_refused_with_its_partition(client):
    points = rows(30)
    points[17, 1] = np.nan
    with pytest.raises(InvalidInput, match=r"partition 1: points\[7\]\[1\]"):
        reduce(da.from_array(points, 10), client=client, **TUNING)


def test_the_result_is_about_as_accurate_as_one_stream():
    rng, errors = np.random.default_rng(0), []
    points = np.vstack([rows(LEAF, seed, 5 * rng.normal(size=2)) for seed in range(16)])
    queries = [rng.choice(points, 3) for _ in range(8)]
    for seed in range(5):
        (one := Stream(**SMALL, seed=seed)).add(points)
        spread = reduce(da.from_array(points, (LEAF, 2)), **SMALL, seed=seed)
        errors.append([worst_error(each.coreset(), points, queries) for each in (spread, one)])
    assert np.mean(errors, 0)[0] <= 1.5 * np.mean(errors, 0)[1]


def test_sets_are_reduced_too():
    data = case("line_sets", 10_000, rng := np.random.default_rng(0))
    stream = reduce(da.from_array(data.values, 1500), **TUNING | data.settings)
    coreset, query = stream.coreset(), data.query(rng, type="kcenter")
    np.testing.assert_array_equal(coreset.values, data.values[coreset.indices])
    assert stream.evaluate(query).lower <= data.cost(query) <= stream.evaluate(query).upper


def test_windows_and_retain_survive():
    points, times = rows(90), np.datetime64("now") - np.repeat([7200, 0, 0], 30).astype("timedelta64[s]")
    stream = reduce(da.from_array(points, 20), time=times, window={}, retain=True, **TUNING)
    stream.delete_items(indices=[89])
    assert_holds(stream, points[30:89], indices=range(30, 89), since="-1h")


def test_a_frame_gives_its_numbers_and_booleans_or_its_embeddings(tmp_path):
    frame = pd.DataFrame({"name": list("abcd"), "x": [1, 2, 3, 4], "flag": [True, False] * 2})
    stream = reduce(dd.from_pandas(frame, 2), client="synchronous")
    assert stream.coreset().points.tolist() == [[1, 1], [2, 0], [3, 1], [4, 0]]
    frame.assign(v=[[x, -x] for x in frame["x"]]).to_parquet(tmp_path / "a.parquet")
    stream = reduce(dd.read_parquet(tmp_path / "a.parquet"), ids="name", client="synchronous")
    assert (stream.settings.columns, stream.coreset().points[-1].tolist()) == (["v[0]", "v[1]"], [4, -4])
