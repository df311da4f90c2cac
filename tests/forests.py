"""What the tests of merging, windows and deletion share."""

import msgspec
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from corestream.trees import codec
from corestream.trees.export_reader import reader_of
from corestream.trees.tree import keys_in

# A capacity of 8,192 items. With a window or `retain`, leaves of as many and nodes of 1,024.
SMALL = {"dim": 2, "size": 50, "k": 3}
QUICK = SMALL | {"method": "uniform"}
LEAF = 8192
NOON = 1_900_000_800.0  # The start of an hour.


class Clock:
    def __init__(self, now=NOON):
        self.now = now

    def __call__(self):
        return self.now


def rows(n, seed=0, shift=0.0):
    return np.random.default_rng(seed).normal(size=(n, 2)) + shift


def records_in(export):
    """As plain values."""
    read, records, left = reader_of(export), [], len(export)
    while left:
        record = read(codec.labelled_size(read))
        records.append(msgspec.msgpack.decode(codec.payload_of(record)))
        left -= len(codec.label_for(record)) + len(record)
    return records


def export_with(records):
    return b"".join(codec.label_for(framed) + framed for framed in map(codec._encode, records))


def kmeans_cost(points, weights, centers):
    return weights @ cdist(centers, points, "sqeuclidean").min(0)


def worst_error(coreset, points, queries):
    ones = np.ones(len(points))
    return max(
        abs(kmeans_cost(coreset.points, coreset.weights, q) / kmeans_cost(points, ones, q) - 1)
        for q in queries
    )


def assert_holds(stream, points, weights=None, indices=None, **span):
    """The reads of `stream` are those of just these points, which have these indices."""
    weights = np.ones(len(points)) if weights is None else weights
    indices = np.arange(len(points)) if indices is None else np.asarray(indices)
    summary, coreset = stream.summary(**span), stream.coreset(**span)
    assert summary.count == coreset.count == len(points)
    for total in (summary.total_weight, coreset.weights.sum(), sum(node.weight for node in summary.nodes)):
        assert total == pytest.approx(weights.sum(), rel=1e-9)
    counted = points[weights > 0]
    assert (summary.min, summary.max) == (counted.min(0).tolist(), counted.max(0).tolist())
    np.testing.assert_allclose(summary.mean, np.average(points, 0, weights), rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(summary.covariance, np.cov(points.T, ddof=0, aweights=weights), 1e-9, 1e-12)

    assert len(set(coreset.indices)) == len(coreset)
    at = dict(zip(indices.tolist(), range(len(points)), strict=True))
    np.testing.assert_array_equal(coreset.points, points[[at[index] for index in coreset.indices]])
    reply = stream.evaluate({"type": "kcenter", "centers": [[0.5, 0.5]]}, **span)
    radius = np.linalg.norm(counted - 0.5, axis=1).max()
    assert reply.lower <= radius * (1 + 1e-12)
    assert radius * (1 - 1e-12) <= reply.upper <= 2 * radius


def assert_tight(stream):
    """The stream stores every part that its head leads to, and no other."""
    forest = stream._view().forest
    needed = {key for tree in forest.trees() for key in keys_in(forest.source, tree)}
    assert set(forest.source.stored) == needed | set(forest.manifest)
    assert sum(tree.buffered for tree in forest.trees()) == forest.head.buffered
    assert sum(map(len, forest.source.buffer())) == forest.head.buffered
