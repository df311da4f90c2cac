"""The last step of a served coreset, and the pilot that finds thin shapes."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from corestream import Stream
from corestream.numerics import balancing
from corestream.numerics.discrepancy import estimate_discrepancy, swap_rows
from corestream.numerics.ordering import kd_order
from corestream.numerics.sampling import inclusion_probabilities

ROWS = 4000
WEIGHTS = np.full(ROWS, 1 / ROWS)


def kmeans_costs(rows, queries, rng):
    costs = np.array([cdist(rows, rng.choice(rows, 8), "sqeuclidean").min(1) for _ in range(queries)])
    return (costs / costs.mean(1, keepdims=True)).astype(np.float32)


@pytest.fixture(scope="module")
def measured():
    """A table, its discrepancy, and each item as a vector whose plain length is that measure."""
    rng = np.random.default_rng(0)
    table = np.column_stack(
        [np.ones(ROWS, np.float32), kmeans_costs(rng.random((ROWS, 3)), 60, rng).T - 1]
    ).copy()
    measure = estimate_discrepancy(table, WEIGHTS, np.full(ROWS, 0.1), 400, rng)
    shifts, width = measure.pair_weights.shape
    pairs = np.hstack(
        [np.minimum(table[:, 1:], np.roll(table, -2 - s, 1)[:, :-1])[:, :width] for s in range(shifts)]
    )
    left = (pairs - table @ measure.slopes.T) * np.sqrt(measure.pair_weights.ravel())
    return table, measure, np.hstack([table @ np.linalg.cholesky(measure.pool_metric.astype(float)), left])


def test_the_embedding_keeps_the_distances_of_the_discrepancy(measured):
    table, measure, vectors = measured
    ratios = pdist(measure.embed(table[:200])) / pdist(vectors[:200])
    assert 0.65 < ratios.min() < ratios.max() < 1.35


def test_swaps_lower_the_discrepancy_and_keep_each_row_once(measured):
    table, measure, vectors = measured
    rows = np.arange(0, ROWS, 10)
    candidates = np.random.default_rng(1).integers(ROWS, size=(3, ROWS // 10, 10))
    probabilities = np.full(ROWS, 0.1)
    after, errors = swap_rows(
        table, measure.embed(table), measure, WEIGHTS, probabilities, rows, candidates, measure.no_errors()
    )
    assert np.allclose(errors.pool, table[after].mean(0) - table.mean(0), atol=1e-4)
    assert len(set(after)) == len(rows)
    before, now = (np.square(vectors[each].mean(0) - vectors.mean(0)).sum() for each in (rows, after))
    assert now < before / 3


def test_swaps_help_on_queries_outside_the_pool(monkeypatch):
    def error(seed):
        rng = np.random.default_rng(seed)
        rows = rng.random((ROWS, 4))
        pool, others = kmeans_costs(rows, 100, rng), kmeans_costs(rows, 100, rng)

        measure, items, importance = balancing.fit_measure(pool, WEIGHTS, WEIGHTS, 500, rng)
        chances = inclusion_probabilities(importance, 500)
        order = kd_order(rows.astype(np.float32), np.array([0, ROWS]), chances, 0.5)
        discrepancy = measure.discrepancy
        kept, errors = balancing.balanced_rows(
            discrepancy, items, WEIGHTS, chances, order, discrepancy.no_errors(), rng
        )
        weights = balancing.raked_weights(
            items.table[kept], (WEIGHTS / chances)[kept], chances[kept], errors.pool
        )
        return np.std(others[:, kept] @ weights)

    with_swaps = np.mean([error(seed) for seed in range(3)])
    monkeypatch.setattr(balancing, "SWEEPS", 0)
    assert with_swaps < np.mean([error(seed) for seed in range(3)]) / 1.4


def test_a_leaf_keeps_most_rows_that_stray_from_crossing_slabs():
    kept = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        rows = rng.uniform(-1, 1, (64_000, 9))
        rows[:, 0] = rng.normal(0, 1e-3, len(rows))
        rows[:100, 0] = rng.choice([-0.1, 0.1], 100)
        slab = rng.choice(4, len(rows), p=[0.4, 0.3, 0.2, 0.1])
        for j in range(4):
            rows[slab == j] = rows[slab == j] @ np.linalg.qr(rng.normal(size=(9, 9)))[0]
        stream = Stream(dim=9, seed=seed)
        stream.add(rows)
        kept.append((stream.snapshot().items().indices < 100).sum())
    assert np.mean(kept) > 75  # By chance alone it would be 12.
