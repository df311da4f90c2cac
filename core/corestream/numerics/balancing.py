"""Balanced sampling: a sample on which a pool of queries costs what it does on all items.

It is the last step of a served coreset: sample, swap rows to lower the discrepancy, and rake to the pool.
"""

from collections.abc import Callable

import numpy as np

from corestream.arrays import Floats, Floats32, Ints
from corestream.numerics.allocation import empty
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.discrepancy import estimate_discrepancy, swap_rows
from corestream.numerics.raking import rake
from corestream.numerics.sampling import Sample, inclusion_probabilities, pivotal_sample, shares

# Items are sampled by the caller's sensitivity + MAX_COST_SHARE × their largest share of any query's cost
# + DISCREPANCY_SHARE × their share of the discrepancy. Each of the three terms sums to 1 over the items.
MAX_COST_SHARE = 1.5
DISCREPANCY_SHARE = 8.0
# Ridge penalty of the raking = this × queries / sampled items.
RIDGE = 0.03
# Each sweep compares each sampled row with up to this many swap candidates. More of either gain little.
CANDIDATES = 32
SWEEPS = 3
# Outliers leave the pool if together they have more than this share of the average query's cost.
MAX_OUTLIER_SHARE = 0.75
# A query whose total is below this × its largest cost would overflow float32 when it is normalised.
_MIN_TOTAL = 1e-12
# Costs are transposed this many items at a time.
_STRIP = 128


def balanced_sample(
    costs: Floats32,
    weights: Floats,
    sensitivity: Floats,
    ordering: Callable[[Floats], Ints],
    size: int,
    rng: np.random.Generator,
) -> Sample:
    """`size` weighted rows that match the weighted sums of `costs` (queries, n), which it overwrites.

    `weights` and `sensitivity` each sum to 1. `ordering` gives the sampling order for given probabilities.
    """
    table, mean_costs, max_costs = _cost_table(costs, weights)
    outliers = weights * mean_costs * size > 2
    if weights[outliers] @ mean_costs[outliers] > MAX_OUTLIER_SHARE:
        # They are kept for certain. Left in the pool, they would round away the costs of the other items.
        costs[:, outliers] = 0
        table, mean_costs, max_costs = _cost_table(costs, weights)
        sensitivity = np.where(outliers, float(len(weights)), shares(sensitivity * ~outliers))
    sensitivity = sensitivity + MAX_COST_SHARE * shares(weights * max_costs)

    discrepancy = estimate_discrepancy(table, weights, inclusion_probabilities(sensitivity, size), size, rng)
    norms = np.sqrt(np.einsum("if,if->i", discrepancy.embedding, discrepancy.embedding, dtype=float))
    probabilities = inclusion_probabilities(sensitivity + DISCREPANCY_SHARE * shares(weights * norms), size)
    order = ordering(probabilities)
    rows = pivotal_sample(order, probabilities, weights, size, rng).rows
    candidates = _swap_candidates(order, probabilities, len(rows), rng)
    rows = swap_rows(table, discrepancy, weights, probabilities, rows, candidates)

    # The table's first column is the weight itself, which is matched with no penalty.
    ridge = np.r_[0, np.full(len(costs), RIDGE * len(costs) / size)]
    totals = (weights.astype(np.float32) @ table).astype(float)
    inclusion = probabilities[rows]
    return Sample(rows, rake(weights[rows] / inclusion, inclusion, table[rows], totals, ridge), inclusion)


def _cost_table(costs: Floats32, weights: Floats) -> tuple[Floats32, Floats32, Floats32]:
    """The cost table of `numerics/discrepancy.py`, and each item's mean and largest cost over the queries.

    Each query is scaled to a weighted sum of 1. One that float32 cannot hold is replaced by a constant.
    """
    queries, n = costs.shape
    totals = costs @ weights.astype(np.float32)
    usable = np.isfinite(totals) & (totals > _MIN_TOTAL * costs.max(1))
    costs[~usable] = 1
    table = np.empty((n, 1 + queries), np.float32)
    sums, maxima = np.zeros((2, n), np.float32)
    _fill_table(costs, np.where(usable, totals, np.float32(1)), table, sums, maxima)
    return table, sums / np.float32(queries), maxima


def _swap_candidates(order: Ints, probabilities: Floats, slots: int, rng: np.random.Generator) -> Ints:
    """(sweeps, slots, candidates) a systematic sample of each slot's unit of probability along `order`."""
    cumulative = np.cumsum(probabilities[order])
    count = int(np.clip(len(order) // slots, 2, CANDIDATES))
    positions = np.arange(slots)[:, None] + (np.arange(count) + rng.random((SWEEPS, slots, 1))) / count
    return order[np.searchsorted(cumulative[:-1], positions)]


@vector_kernel
def _fill_table(costs: Floats32, totals: Floats32, table: Floats32, sums: Floats32, maxima: Floats32) -> None:
    """Sets table[i] to (1, costs[:, i] / totals - 1), and finds each item's sum and maximum of the ratios."""
    queries, n = costs.shape
    one = np.float32(1)
    strip = empty((queries, _STRIP + 8), np.float32)  # The 8 spread its lines over the sets of the cache.
    for start in range(0, n, _STRIP):
        width = min(_STRIP, n - start)
        first = np.uint64(start)
        for q in range(queries):
            total = totals[q]
            for i in range(width):
                strip[q, i] = costs[q, first + np.uint64(i)] / total
            for i in range(width):
                item = first + np.uint64(i)
                sums[item] += strip[q, i]
                maxima[item] = max(maxima[item], strip[q, i])
        for i in range(width):
            item = first + np.uint64(i)
            table[item, 0] = one
            for q in range(queries):
                table[item, np.uint64(q + 1)] = strip[q, np.uint64(i)] - one
