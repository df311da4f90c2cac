import gc
import weakref

import numpy as np
import pytest

from corestream import InvalidInput, KMeansQuery, Stream
from corestream.methods import METHODS

SHAPES = {"points": (3,), "incomplete_points": (3,), "point_sets": (2, 3), "line_sets": (2, 2, 3)}


def items_of(kind, n, rng):
    items = rng.normal(size=(n, *SHAPES[kind])) + 3 * rng.integers(3, size=(n, *[1] * len(SHAPES[kind])))
    if kind == "incomplete_points":
        items[rng.random(items.shape) < 0.2] = np.nan
    return items


def stream_of(items, kind="points", **settings):
    stream = Stream(kind=kind, dim=3, size=20, k=4, set_size=2 if "sets" in kind else None, **settings)
    stream.add(items)
    return stream


def true_cost(model, items, stream):
    return -model.score_samples(items, stream.settings).sum()


@pytest.mark.parametrize(("kind", "method"), [(kind, method) for kind in METHODS for method in METHODS[kind]])
def test_intervals_hold_and_are_not_padded(kind, method):
    rng = np.random.default_rng(0)
    items = items_of(kind, 12_288, rng)
    queries = [KMeansQuery(centers=rng.normal(3, 2, (4, 3))) for _ in range(5)]
    errors = []
    for seed in range(8):
        stream = stream_of(items, kind, method=method, seed=seed)
        for query in queries:
            reply = stream.evaluate(query)
            assert reply.bound == "confidence"
            error = true_cost(query, items, stream) - reply.cost
            errors.append(error / ((reply.upper if error > 0 else reply.lower) - reply.cost))
    assert np.mean(np.array(errors) <= 1) >= 0.85
    assert np.quantile(errors, 0.95) > 0.2


@pytest.mark.parametrize("method", ["cells", "uniform"])
def test_the_error_of_every_level_is_carried(method):
    rng = np.random.default_rng(0)
    items = items_of("points", 16 * 12_288, rng)
    queries = [KMeansQuery(centers=rng.normal(3, 2, (20, 3))) for _ in range(15)]
    streams = [stream_of(items, method=method, seed=seed) for seed in range(4)]
    truths = [true_cost(query, items, streams[0]) for query in queries]
    replies = [
        (stream.evaluate(q), truth) for stream in streams for q, truth in zip(queries, truths, strict=True)
    ]
    assert np.mean([reply.lower <= truth <= reply.upper for reply, truth in replies]) >= 0.9


@pytest.mark.parametrize(
    ("kind", "k"), [("gmm", 40), ("kmeans", 25), ("hyperplanes", 25), ("kernel_kmeans", 25)]
)
def test_the_interval_of_a_fitted_model_allows_for_its_optimism(kind, k):
    items = np.random.default_rng(0).normal(size=(30_000, 3))
    held, held_without = 0, 0
    for seed in range(4):
        stream = stream_of(items, seed=seed)
        fit = stream.fit({"type": kind, "k": k, "n_init": 1})
        truth = true_cost(fit.model, items, stream)
        held += fit.lower <= truth <= fit.upper
        held_without += truth <= stream.evaluate(fit.model.model_copy(update={"optimism": None})).upper
    assert held == 4 > held_without


@pytest.mark.parametrize("method", ["cells", "uniform"])
@pytest.mark.parametrize("seconds_apart", [0, 60])
def test_equal_batches_do_not_pass_for_independent_ones(method, seconds_apart):
    rng, held = np.random.default_rng(0), []
    for _ in range(4):
        items, window = items_of("points", 12_288, rng), {"bucket_seconds": 60, "keep_buckets": 20}
        stream = Stream(dim=3, size=20, k=4, method=method, window=window, clock=lambda: 1e9)
        for batch in range(15):
            stream.add(items, time=1e9 - seconds_apart * batch)
        for query in (KMeansQuery(centers=rng.normal(3, 2, (12, 3))) for _ in range(10)):
            reply = stream.evaluate(query)
            held.append(reply.lower <= 15 * true_cost(query, items, stream) <= reply.upper)
    assert np.mean(held) >= 0.9


def test_constant_first_columns_do_not_make_unlike_batches_pass_for_equal_ones():
    rows = np.hstack([np.zeros((4 * 12_288, 8)), items_of("points", 4 * 12_288, np.random.default_rng(0))])
    widths = []
    for items in (rows, rows[:, ::-1]):
        stream = Stream(dim=11, size=20, k=4, method="uniform", window={}, clock=lambda: 1e9)
        stream.add(items, time=1e9 - 60 * (np.arange(len(items)) // 12_288))
        reply = stream.evaluate(KMeansQuery(centers=np.zeros((1, 11))))
        widths.append(reply.cost - reply.lower)
    assert widths[0] == pytest.approx(widths[1], rel=0.2)


def test_a_far_group_that_the_sample_missed_widens_the_interval():
    items = items_of("points", 60_000, np.random.default_rng(0))
    items[:4] += 1e4
    query = KMeansQuery(centers=[[3, 3, 3]])
    streams = [stream_of(items, method="uniform", seed=seed) for seed in range(6)]
    missed = [reply for stream in streams if (reply := stream.evaluate(query)).cost < 1e7]
    assert missed
    assert all(reply.upper > true_cost(query, items, streams[0]) for reply in missed)


@pytest.mark.parametrize(("stray", "wide"), [([3, 0.1, 2], True), ([50, 90, 50], False)])
def test_costly_rows_that_were_kept_widen_the_interval_only_if_others_could_hide(stray, wide):
    rows = np.random.default_rng(0).uniform(-10, 10, (12_288, 3))
    rows[::2, 0] *= 1e-4
    rows[1::2, 2] *= 1e-4
    rows[0] = stray
    reply = stream_of(rows).evaluate({"type": "hyperplanes", "normals": np.eye(3)[::2], "offsets": [0, 0]})
    assert reply.cost == pytest.approx(true := min(stray[0], stray[2]) ** 2, rel=0.01)
    assert (reply.upper > 1.5 * true) == wide


def test_more_confidence_takes_a_wider_interval():
    stream = stream_of(items_of("points", 12_288, np.random.default_rng(0)))
    query = {"type": "kmeans", "centers": [[0, 0, 0], [5, 5, 5]]}
    low, usual, high = (
        stream.evaluate(query | more) for more in ({"confidence": 0.5}, {}, {"confidence": 0.999})
    )
    assert high.lower < usual.lower < low.lower < usual.cost < low.upper < usual.upper < high.upper
    with pytest.raises(InvalidInput, match="confidence"):
        stream.evaluate(query | {"confidence": 95})


def test_an_exact_stream_has_no_interval_and_no_optimism():
    fit = stream_of(items_of("points", 500, np.random.default_rng(0))).fit({"type": "kmeans"})
    assert (fit.lower, fit.upper, fit.bound, fit.model.optimism) == (fit.cost, fit.cost, "exact", None)


def test_what_is_cached_for_a_node_does_not_keep_it_alive():
    stream = stream_of(items_of("points", 12_288, np.random.default_rng(0)))
    stream.evaluate(KMeansQuery(centers=[[0, 0, 0]]))
    node = weakref.ref(stream.snapshot().nodes[0])
    del stream
    gc.collect()
    assert node() is None
