"""Balanced sampling: a sample on which a pool of queries costs what it does on all items.

Items are sampled by importance, swapped to lower the discrepancy, and at last raked to the pool. A sample's
errors are sums, so later items can be sampled against the errors that earlier ones left.
"""

from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats, Floats32, Ints
from corestream.numerics.allocation import empty
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.discrepancy import Discrepancy, Errors, estimate_discrepancy, swap_rows
from corestream.numerics.raking import preconditioner, rake
from corestream.numerics.sampling import inclusion_probabilities, pivotal_sample, shares

# Importance = sensitivity + MAX_COST_SHARE × the largest share of any query's cost + DISCREPANCY_SHARE × the
# share of the discrepancy. Each of the three terms sums to 1 over the items that the measure was fitted on.
MAX_COST_SHARE = 5.0
DISCREPANCY_SHARE = 8.0
# Ridge penalty of the raking = this × queries / sampled items.
RIDGE = 0.03
# Each sweep compares each sampled row with up to this many swap candidates. More of either gain little.
CANDIDATES = 32
SWEEPS = 3
# Outliers leave the pool if together they have more than this share of the average query's cost.
MAX_OUTLIER_SHARE = 0.75
# Costs are clipped to this, and to this many times their query's mean, so that float32 holds their squares.
_MAX_COST = np.float32(1e30)
_MAX_RATIO = np.float32(1e12)
# Costs are transposed this many items at a time.
_STRIP = 128


@dataclass(frozen=True, eq=False)
class Measured:
    """Some items under a measure."""

    table: Floats32
    """The cost table of `numerics/discrepancy.py`."""
    embedding: Floats32

    def __len__(self) -> int:
        return len(self.table)

    def take(self, rows: Ints) -> "Measured":
        return Measured(self.table.take(rows, 0), self.embedding.take(rows, 0))


@dataclass(frozen=True, eq=False)
class Measure:
    """The scales by which items are judged: those that it was fitted on, and any later ones."""

    units: Floats32
    """(queries,) each query's mean cost."""
    discrepancy: Discrepancy
    factors: Floats
    """Of the two terms of the importance that come from the pool."""

    def apply(self, costs: Floats32) -> tuple[Measured, Floats]:
        """The items with these costs (queries, n), which it overwrites, and their terms per unit weight."""
        table, _, max_costs = _cost_table(np.fmin(costs, _MAX_COST, out=costs), self.units)
        measured = Measured(table, self.discrepancy.embed(table))
        return measured, _terms(measured, max_costs) @ self.factors


def fit_measure(
    costs: Floats32, weights: Floats, sensitivity: Floats, size: int, rng: np.random.Generator
) -> tuple[Measure, Measured, Floats]:
    """The measure for samples of `size` items, the items under it, and their importance.

    `costs` (queries, n) is overwritten. `weights` and `sensitivity` each sum to 1.
    """
    units = _mean_costs(np.fmin(costs, _MAX_COST, out=costs), weights)
    table, mean_costs, max_costs = _cost_table(costs, units)
    outliers = weights * mean_costs * size > 2
    if weights[outliers] @ mean_costs[outliers] > MAX_OUTLIER_SHARE:
        # They are kept for certain. Left in the pool, they would round away the costs of the other items.
        costs[:, outliers] = 0
        units = _mean_costs(costs, weights)
        table, _, max_costs = _cost_table(costs, units)
        sensitivity = np.where(outliers, float(len(weights)), shares(sensitivity * ~outliers))
    rough = inclusion_probabilities(sensitivity + MAX_COST_SHARE * shares(weights * max_costs), size)
    discrepancy = estimate_discrepancy(table, weights, rough, size, rng)
    measured = Measured(table, discrepancy.embed(table))
    terms = _terms(measured, max_costs)
    factors = np.array([MAX_COST_SHARE, DISCREPANCY_SHARE]) / np.maximum(weights @ terms, 1 / _MAX_COST)
    return Measure(units, discrepancy, factors), measured, sensitivity + weights * (terms @ factors)


def balanced_rows(
    discrepancy: Discrepancy,
    items: Measured,
    weights: Floats,
    probabilities: Floats,
    order: Ints,
    errors: Errors,
    rng: np.random.Generator,
    strata: Ints | None = None,
) -> tuple[Ints, Errors]:
    """Rows that stand for all, each with weight / probability, and `errors` with theirs added.

    `probabilities` sum to a whole number, which may be 0. Rows that are near in `order` compete for a slot.
    A row is swapped only for one in the same of the `strata`, so that each keeps its number of rows.
    """
    order = order[probabilities[order] > 0]
    rows = pivotal_sample(order, probabilities, weights, round(probabilities.sum()), rng).rows
    count = int(np.clip(len(order) // max(len(rows), 1), 2, CANDIDATES))
    # A slot's swap candidates are a systematic sample of its unit of probability.
    positions = (
        np.arange(len(rows))[:, None] + (np.arange(count) + rng.random((SWEEPS, len(rows), 1))) / count
    )
    candidates = order[np.searchsorted(np.cumsum(probabilities[order])[:-1], positions)]
    if strata is not None:
        candidates = np.where(strata[candidates] == strata[rows, None], candidates, rows[:, None])
    return swap_rows(
        items.table, items.embedding, discrepancy, weights, probabilities, rows, candidates, errors
    )


def raking_factor(table: Floats32, weights: Floats, inclusion: Floats) -> Floats:
    """A preconditioner for `raked_weights`, of any sample like this one."""
    return preconditioner(weights, inclusion, table, _ridge(table))


def raked_weights(
    table: Floats32, weights: Floats, inclusion: Floats, errors: Floats32, factor: Floats | None = None
) -> Floats:
    """The weights of a sample with these errors on the pool, changed so that little of them is left."""
    raked = weights.copy()
    free = np.flatnonzero(inclusion < 1)  # The others have no error, and their costs may be huge.
    if len(free):
        features = table[free]
        totals = weights[free] @ features - errors
        raked[free] = rake(weights[free], inclusion[free], features, totals, _ridge(table), factor)
    return raked


def _ridge(table: Floats32) -> Floats:
    """The table's first column is the weight itself, which is matched with no penalty."""
    queries = table.shape[1] - 1
    return np.asarray(np.r_[0, np.full(queries, RIDGE * queries / len(table))])


def _terms(items: Measured, max_costs: Floats32) -> Floats:
    squares = np.einsum("if,if->i", items.embedding, items.embedding, dtype=float)
    return np.column_stack([max_costs, np.sqrt(squares)])


def _mean_costs(costs: Floats32, weights: Floats) -> Floats32:
    least = np.maximum(costs.max(1) / _MAX_RATIO, 1 / _MAX_COST)
    return np.asarray(np.maximum(costs @ weights.astype(np.float32), least))


def _cost_table(costs: Floats32, units: Floats32) -> tuple[Floats32, Floats32, Floats32]:
    """The cost table, and each item's mean and largest cost over the queries."""
    queries, n = costs.shape
    table = np.empty((n, 1 + queries), np.float32)
    sums, maxima = np.zeros((2, n), np.float32)
    _fill_table(costs, units, table, sums, maxima)
    return table, sums / np.float32(queries), maxima


@vector_kernel
def _fill_table(costs: Floats32, units: Floats32, table: Floats32, sums: Floats32, maxima: Floats32) -> None:
    """Sets table[i] to (1, costs[:, i] / units - 1), and finds each item's sum and maximum of the ratios."""
    queries, n = costs.shape
    one = np.float32(1)
    strip = empty((queries, _STRIP + 8), np.float32)  # The 8 spread its lines over the sets of the cache.
    for start in range(0, n, _STRIP):
        width = min(_STRIP, n - start)
        first = np.uint64(start)
        for q in range(queries):
            unit = units[q]
            most = min(unit, _MAX_COST / _MAX_RATIO) * _MAX_RATIO
            for i in range(width):
                strip[q, i] = min(costs[q, first + np.uint64(i)], most) / unit
            for i in range(width):
                item = first + np.uint64(i)
                sums[item] += strip[q, i]
                maxima[item] = max(maxima[item], strip[q, i])
        for i in range(width):
            item = first + np.uint64(i)
            table[item, 0] = one
            for q in range(queries):
                table[item, np.uint64(q + 1)] = strip[q, np.uint64(i)] - one
