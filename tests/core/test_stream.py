"""What a stream of points promises, whatever is in it."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from corestream import Stream

METHODS = ["cells", "sensitivity", "uniform"]


def blobs(n, dim=3, seed=0):
    """Rows from 8 clusters of unequal size and width, and each row's cluster."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(8, n, p=2.0 ** -np.arange(8) / (2 - 2.0**-7))
    widths = rng.uniform(0.3, 2, (8, dim))
    return rng.normal(0, 8, (8, dim))[labels] + widths[labels] * rng.normal(size=(n, dim)), labels


def streamed(rows, weights=None, batch=None, **settings):
    stream, batch = Stream(dim=rows.shape[1], **{"size": 100, **settings}), batch or len(rows)
    for start in range(0, len(rows), batch):
        stream.add(rows[start : start + batch], None if weights is None else weights[start : start + batch])
    return stream


def contents(stream):
    coreset = stream.coreset()
    return stream.summary(), coreset.points.tobytes(), coreset.weights.tobytes(), coreset.indices.tobytes()


class Judge:
    """Relative errors of a coreset on seeded queries, each from a few of the rows."""

    def __init__(self, rows):
        rng = np.random.default_rng(1)
        self.centers = [rows[rng.integers(len(rows), size=6)] for _ in range(12)]
        self.variances = rng.uniform(0.02, 0.5, (12, 6, rows.shape[1])) * rows.var(0)
        self.truth = self.costs(rows, np.ones(len(rows)))

    def costs(self, rows, weights):
        exact = Stream(dim=rows.shape[1], size=len(rows))
        exact.add(rows, weights)
        mixture = {"type": "gmm", "weights": [1 / 6] * 6, "covariance_type": "diag"}
        return np.array(
            [
                (
                    exact.evaluate({"type": "kmeans", "centers": centers}).cost,
                    exact.evaluate(mixture | {"means": centers, "covariances": variances}).phi,
                )
                for centers, variances in zip(self.centers, self.variances, strict=True)
            ]
        )

    def errors(self, stream):
        """The root mean square for k-means and for mixtures."""
        coreset = stream.coreset()
        return np.sqrt(((self.costs(coreset.points, coreset.weights) / self.truth - 1) ** 2).mean(0))


def test_an_empty_stream_has_an_empty_exact_coreset_and_costs_nothing():
    stream = Stream(dim=2)
    for count in (0, 1):
        coreset = stream.coreset()
        assert (coreset.points.shape, coreset.exact, coreset.count) == ((0, 2), True, count)
        assert stream.summary().mean is None
        mixture = {"type": "gmm", "weights": [1], "means": [[0, 0]], "covariances": [np.eye(2)]}
        for query in [mixture, *({"type": name, "centers": [[0, 0]]} for name in ("kmeans", "kcenter"))]:
            answer = stream.evaluate(query)
            assert (answer.cost, answer.lower, answer.upper, answer.bound) == (0, 0, 0, "exact")
        stream.add([])
        stream.add([[1, 1]], [0])


def test_rows_that_fit_come_back_as_sent():
    rows, stream = np.array([[0.1, -0.0], [5e-324, 1e100], [0.1, -0.0]]), Stream(dim=2, size=3)
    stream.add(rows[:2], [0.3, 2], ["7", 2**64 - 1])
    stream.add([[9, 9], rows[2]], [0, 1e-9])
    coreset = stream.coreset()
    assert coreset.exact
    assert coreset.points.tobytes() == rows.tobytes()
    assert (coreset.weights.tolist(), coreset.indices.tolist()) == ([0.3, 2, 1e-9], [0, 1, 3])
    assert coreset.ids == ["7", 2**64 - 1, None]
    assert not stream.coreset(2).exact


def test_ids_stay_with_their_rows_through_the_tree():
    rows, stream = blobs(40_000)[0], Stream(dim=3, size=100)
    for start, end in [(0, 3000), (3000, 25_000), (25_000, 31_000), (31_000, 40_000)]:
        stream.add(rows[start:end], ids=None if start == 25_000 else [f"r{i}" for i in range(start, end)])
    coreset = stream.coreset()
    assert coreset.ids == [None if 25_000 <= i < 31_000 else f"r{i}" for i in coreset.indices]


def test_light_rows_add_to_a_heavy_one_exactly():
    stream = Stream(dim=1, size=10)
    stream.add([[0]], [2**24])
    for row in range(1000):
        stream.add([[row]], np.ones(1, np.float32))
    assert stream.info().total_weight == 16_778_216
    assert stream.coreset().weights.sum() == pytest.approx(16_778_216, abs=1e-6)


def test_a_far_row_of_weight_zero_changes_only_the_count():
    rows = blobs(20_000)[0]
    plain = streamed(rows)
    padded = streamed(np.vstack([[[1e9] * 3], rows]), np.r_[0, np.ones(len(rows))])
    np.testing.assert_array_equal(padded.coreset().indices, plain.coreset().indices + 1)
    np.testing.assert_array_equal(padded.coreset().weights, plain.coreset().weights)
    # The sample's indices now start at 1, which its record notes in a field of 13 bytes.
    nodes = [node.model_copy(update={"bytes": node.bytes + 13}) for node in plain.summary().nodes]
    assert padded.summary() == plain.summary().model_copy(update={"count": len(rows) + 1, "nodes": nodes})
    query = {"type": "kcenter", "centers": rows[:3]}
    assert padded.evaluate(query).upper == plain.evaluate(query).upper < 1000
    query = {"type": "kmeans", "centers": rows[:3]}
    assert padded.evaluate(query).cost == plain.evaluate(query).cost


@pytest.mark.parametrize("place", [0, 499_998, 1_000_000])
def test_five_far_rows_among_a_million_keep_their_weight(place):
    rng = np.random.default_rng(place)
    rows = np.insert(rng.normal(size=(1_000_000, 2)), place, 1e4 + rng.normal(size=(5, 2)), 0)
    coreset = streamed(rows, batch=100_000, size=200).coreset()
    assert coreset.weights[coreset.points[:, 0] > 9000].sum() == pytest.approx(5, rel=0.1)


def test_a_far_row_just_after_the_tree_shrinks_to_a_root_shows_in_the_next_read():
    stream, rng = Stream(dim=2, size=50), np.random.default_rng(0)
    while [(node.epoch, node.level) for node in stream.summary().nodes] != [(0, 0)]:
        assert stream.add(rng.normal(size=(1024, 2))).version < 1000
    stream.coreset()
    count = stream.add([[1e4, 0]]).count
    assert stream.coreset().indices[-1] == count - 1
    assert stream.evaluate({"type": "kcenter", "centers": [[0, 0]]}).cost == 1e4


@pytest.fixture(scope="module")
def judged():
    """Rows, their clusters, their judge, and the typical errors of a uniform sample."""
    rows, labels = blobs(30_000)
    judge = Judge(rows)
    uniform = np.mean([judge.errors(streamed(rows, method="uniform", seed=seed)) for seed in range(8)], 0)
    return rows, labels, judge, uniform


@pytest.mark.parametrize(
    ("order", "batch"),
    [("shuffled", None), ("shuffled", 1000), ("shuffled", 1), ("sorted", 1000), ("clustered", 1000)],
)
def test_cells_is_far_more_accurate_than_uniform_in_any_order_and_batch_size(judged, order, batch):
    rows, labels, judge, uniform = judged
    keys = {"shuffled": np.arange(len(rows)), "sorted": rows[:, 0], "clustered": labels}
    ordered = rows[np.argsort(keys[order])]
    errors = np.mean([judge.errors(streamed(ordered, batch=batch, seed=seed)) for seed in range(3)], 0)
    assert (errors < uniform / 10).all()


def test_unix_times_beside_small_columns_cost_no_accuracy():
    standard = blobs(30_000)[0]
    rows = standard * [3600, 1e-3, 1e-3] + [1.7e9, 0, 0]
    error, plain = (Judge(table).errors(streamed(table)).max() for table in (rows, standard))
    assert error < 3 * plain


@pytest.mark.parametrize("method", ["sensitivity", "uniform"])
def test_the_samplers_are_unbiased(method):
    rng = np.random.default_rng(0)
    rows, weights = rng.exponential(size=(300, 1)), rng.uniform(1, 3, 300)
    weights[rows[:, 0] > 1] *= 3
    coresets = [streamed(rows, weights, size=60, method=method, seed=seed).coreset() for seed in range(200)]
    sums = [coreset.weights @ coreset.points[:, 0] for coreset in coresets]
    assert np.mean(sums) == pytest.approx(weights @ rows[:, 0], rel=0.02)


@pytest.mark.parametrize("method", METHODS)
def test_the_coreset_depends_on_the_seed_and_not_on_reads(method):
    rows, read = blobs(30_000)[0], Stream(dim=3, size=100, method=method)
    for batch in np.split(rows, 6):
        read.add(batch)
        read.coreset(7)
        read.summary()
        read.evaluate({"type": "kmeans", "centers": batch[:2]})
    assert contents(read) == contents(streamed(rows, batch=5000, method=method))
    assert contents(read) != contents(streamed(rows, batch=5000, method=method, seed=1))


@pytest.mark.parametrize("retain", [False, True])
def test_ten_times_the_rows_add_only_a_few_nodes(retain):
    def count(nodes):  # Where sizes follow weight, a node may be stored as parts, with one epoch and level.
        return len(nodes if retain else {(node.epoch, node.level) for node in nodes})

    rows = blobs(1_000_000, dim=1)[0]
    short, long = (
        streamed(rows[:n], method="uniform", retain=retain).summary().nodes for n in (100_000, 1_000_000)
    )
    assert count(long) <= count(short) + 8
    assert sum(node.bytes for node in long) < 4 * sum(node.bytes for node in short)


@pytest.mark.parametrize("batch", [10, 3000, 20_000])
def test_the_caller_may_reuse_its_buffers_and_change_its_results(batch):
    rows, weights = blobs(3 * batch)[0], np.arange(1.0, 3 * batch + 1)
    stream, buffers = (
        Stream(dim=3, size=100),
        (np.empty((batch, 3)), np.empty(batch), np.empty(batch, object)),
    )
    for start in range(0, len(rows), batch):
        sent = [column[start : start + batch] for column in (rows, weights, np.arange(len(rows)))]
        for buffer, column in zip(buffers, sent, strict=True):
            buffer[:] = column
        stream.add(*buffers)
        for buffer, column in zip(buffers, sent, strict=True):
            np.testing.assert_array_equal(buffer, column)
            buffer[:] = -1
        coreset = stream.coreset()
        for array in (coreset.points, coreset.weights, coreset.indices):
            array[:] = -1
        coreset.ids.clear()
    expected = streamed(rows, weights, batch)
    assert contents(stream)[1:] == contents(expected)[1:]
    assert stream.summary().covariance == expected.summary().covariance
    assert stream.coreset().ids == expected.coreset().indices.tolist()


def test_a_snapshot_does_not_see_later_batches():
    rows = blobs(40_000)[0]
    stream = streamed(rows[:20_000], batch=1000)
    snapshot, before = stream.snapshot(), contents(stream)
    for batch in np.split(rows[20_000:], 20):
        stream.add(batch)
    assert contents(snapshot) == before


def test_threads_that_share_a_stream_get_what_one_thread_would_in_the_same_order():
    batches = [blobs(n, seed=seed)[0] for seed, n in enumerate([1, 900, 3000, 9000] * 6)]
    shared, alone = Stream(dim=3, size=20), Stream(dim=3, size=20)

    def add_and_read(batch):
        receipt, summary = shared.add(batch), shared.summary()
        assert summary.version >= receipt.version
        assert sum(node.weight for node in summary.nodes) == pytest.approx(summary.count, rel=1e-12)
        assert receipt.version % 4 or shared.coreset().version >= receipt.version
        return receipt

    with ThreadPoolExecutor(4) as pool:
        receipts = list(pool.map(add_and_read, batches))
    for number in np.argsort([receipt.version for receipt in receipts]):
        assert alone.add(batches[number]) == receipts[number]
    assert contents(shared) == contents(alone)


@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))])
def test_a_copy_carries_on_as_the_original_would_and_apart_from_it(copied):
    rows = blobs(45_000)[0]
    original = streamed(rows[:20_000], batch=5000)
    original.add(rows[:5])
    twin, before = copied(original), contents(original)
    for batch in np.split(rows[20_000:], 5):
        twin.add(batch)
    assert contents(original) == before
    for batch in np.split(rows[20_000:], 5):
        original.add(batch)
    assert contents(twin) == contents(original)
