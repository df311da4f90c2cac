"""`outliers` lists real, distinct, undeleted items of the range, worst first."""

import numpy as np
import pytest

from corestream import InvalidInput, Stream
from corestream.io.outputs import write_coreset

ORIGIN = {"type": "kmeans", "centers": [[0, 0]]}
NOW = 1e9


def test_an_unreduced_stream_gives_exactly_its_worst_items():
    stream = Stream(dim=2, tags=["site"])
    stream.add([[1, 0], [0, 5], [9, 9], [3, 0]], [1, 2, 0, 4], list("abcd"), tags={"site": [1, 2, 3, 4]})
    found = stream.outliers(ORIGIN, top=2)
    assert (found.points.tolist(), found.scores.tolist()) == ([[0, 5], [3, 0]], [-25, -9])
    assert (found.indices.tolist(), found.ids, found.tags) == ([1, 3], ["b", "d"], {"site": [2, 4]})
    assert (found.weights.tolist(), found.exact, found.count) == ([2, 4], True, 4)
    assert len(stream.outliers(ORIGIN)) == 3
    assert len(Stream(dim=2).outliers(ORIGIN)) == 0


def test_covers_keep_the_worst_rows_that_a_uniform_sample_loses():
    rows = np.random.default_rng(0).standard_t(3, size=(60_000, 2))
    stream = Stream(dim=2, size=50, method="uniform")
    stream.add(rows[:-100])
    stream.add(rows[-100:])
    found = stream.outliers(ORIGIN, top=300)
    assert not found.exact
    assert len(set(found.indices)) == 300
    assert np.array_equal(found.points, rows[found.indices])
    assert found.indices[:10].tolist() == np.argsort(-(rows**2).sum(1))[:10].tolist()


def test_a_long_stream_keeps_its_worst_rows_even_where_tails_are_light():
    rows = np.random.default_rng(0).normal(size=(300_000, 12))
    stream = Stream(dim=12, size=250)
    stream.add(rows)
    found = stream.outliers({"type": "kmeans", "centers": [[0] * 12]})
    assert not found.exact
    assert np.isin(np.argsort(-(rows**2).sum(1))[:100], found.indices).sum() >= 90


def test_a_long_window_loses_nothing_to_roll_ups():
    rows = np.random.default_rng(0).normal(size=(64, 500, 2))
    stream = Stream(dim=2, size=10, method="uniform", window={"bucket_seconds": 10}, clock=lambda: NOW)
    stream.add(rows.reshape(-1, 2), time=np.repeat(NOW - 10 * np.arange(64), 500))
    assert not stream.snapshot().exact
    costs = (rows**2).sum(2).ravel()
    assert stream.outliers(ORIGIN, 2000).indices.tolist() == np.argsort(-costs)[:2000].tolist()
    assert stream.outliers(ORIGIN, since="-15s").indices.tolist() == np.argsort(-costs[:1500])[:100].tolist()


def test_deleted_items_are_never_listed_here_or_where_they_were_merged():
    rows = np.random.default_rng(0).standard_t(3, size=(30_000, 2))
    edge = Stream(dim=2, size=20, retain=True)
    edge.add(rows, ids=np.arange(len(rows)))
    centre = Stream(dim=2, size=20)
    centre.add([[0, 0]] * 5)
    centre.merge(edge)
    worst = edge.outliers(ORIGIN, 20).ids
    assert centre.outliers(ORIGIN, 20).indices.tolist() == [index + 5 for index in worst]
    edge.delete_items(ids=worst)
    centre.merge(edge)
    for stream in (edge, centre):
        assert not set(stream.outliers(ORIGIN, 10_000).ids) & set(worst)


@pytest.mark.parametrize("top", [0, 10_001, 2.5, True])
def test_top_must_be_a_count_within_the_limit(top):
    with pytest.raises(InvalidInput, match="from 1 to 10000"):
        Stream(dim=2).outliers(ORIGIN, top)


def test_an_npz_of_outliers_can_be_scored_again(tmp_path):
    stream = Stream(dim=2)
    stream.add(np.arange(20.0).reshape(10, 2))
    stream.save_model("origin", {"type": "kmeans", "centers": [[0, 0]]})
    found = stream.outliers("origin", top=3)
    (path := tmp_path / "worst.npz").write_bytes(write_coreset(found, stream.settings, "npz"))
    assert stream.predict("origin", path).scores.tolist() == found.scores.tolist()
