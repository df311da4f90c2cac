"""A sample that prices a pool of queries as the whole does: the last step of a served coreset."""

from collections.abc import Callable

import numpy as np

from corestream.arrays import Floats, Ints, Singles
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.discrepancy import discrepancy_of, swapped
from corestream.numerics.raking import raked
from corestream.numerics.sampling import Sample, inclusion_probabilities, pivotal_sample, shares

# Beside the caller's sensitivity, which counts 1: an item's largest share of a query, and its typical error.
WORST_SHARE = 1.5
ERROR_SHARE = 8.0
# Times queries per kept item: the more there are, the less each is worth a change of weights.
RIDGE = 0.03
# More tries or sweeps gain little on new queries.
TRIES = 32
SWEEPS = 3
# The share of the average query's cost at which a few items hide all the others.
OVERWHELMING = 0.75
# Beside its largest cost, a smaller total would overflow single precision.
_LEAST_TOTAL = 1e-12
_STRIP = 128


def balanced_sample(
    costs: Singles,
    weights: Floats,
    sensitivity: Floats,
    ordering: Callable[[Floats], Ints],
    size: int,
    rng: np.random.Generator,
) -> Sample:
    """`size` rows, chosen and weighted to match the sums of `costs` (queries, n), which is overwritten.

    `weights` and `sensitivity` each sum to 1. `ordering` gives the sampling order for given probabilities.
    """
    table, means, peaks = _tabled(costs, weights)
    outliers = weights * means * size > 2
    if weights[outliers] @ means[outliers] > OVERWHELMING:
        # They are kept for certain. Left in the pool, they would round away what it says of the others.
        costs[:, outliers] = 0
        table, means, peaks = _tabled(costs, weights)
        sensitivity = np.where(outliers, float(len(weights)), shares(sensitivity * ~outliers))
    sensitivity = sensitivity + WORST_SHARE * shares(weights * peaks)

    discrepancy = discrepancy_of(table, weights, inclusion_probabilities(sensitivity, size), size, rng)
    lengths = np.sqrt(np.einsum("if,if->i", discrepancy.sketch, discrepancy.sketch, dtype=float))
    probabilities = inclusion_probabilities(sensitivity + ERROR_SHARE * shares(weights * lengths), size)
    order = ordering(probabilities)
    rows = pivotal_sample(order, probabilities, weights, size, rng).rows
    rivals = _rivals(order, probabilities, len(rows), rng)
    rows = swapped(table, discrepancy, weights, probabilities, rows, rivals)

    ridge = np.r_[0, np.full(len(costs), RIDGE * len(costs) / size)]
    totals, chances = (weights.astype(np.float32) @ table).astype(float), probabilities[rows]
    return Sample(rows, raked(weights[rows] / chances, chances, table[rows], totals, ridge), chances)


def _tabled(costs: Singles, weights: Floats) -> tuple[Singles, Singles, Singles]:
    """The table of `numerics/discrepancy.py`, and each item's mean and largest cost.

    Each query is scaled to a weighted sum of 1. One that single precision cannot hold becomes a constant.
    """
    totals = costs @ weights.astype(np.float32)
    usable = np.isfinite(totals) & (totals > _LEAST_TOTAL * costs.max(1))
    costs[~usable] = 1
    return _transposed(costs, np.where(usable, totals, np.float32(1)))


def _rivals(order: Ints, probabilities: Floats, places: int, rng: np.random.Generator) -> Ints:
    """(sweeps, places, tries) rows drawn from each place's own stretch of the order."""
    cumulative = np.cumsum(probabilities[order])
    tries = int(np.clip(len(order) // places, 2, TRIES))
    positions = np.arange(places)[:, None] + (np.arange(tries) + rng.random((SWEEPS, places, 1))) / tries
    return order[np.searchsorted(cumulative[:-1], positions)]


@vector_kernel
def _transposed(costs: Singles, totals: Singles) -> tuple[Singles, Singles, Singles]:
    queries, n = costs.shape
    table, part = np.empty((n, 1 + queries), np.float32), np.empty((queries, _STRIP + 8), np.float32)
    means, peaks = np.zeros(n, np.float32), np.zeros(n, np.float32)
    for start in range(0, n, _STRIP):
        width, mean, peak = min(_STRIP, n - start), means[start:], peaks[start:]
        for q in range(queries):
            some, out, total = costs[q, start:], part[q], totals[q]
            for i in range(width):
                out[i] = some[i] / total
            for i in range(width):
                mean[i], peak[i] = mean[i] + out[i], max(peak[i], out[i])
        for i in range(width):
            row, one = table[start + i], np.float32(1)
            row[0], mean[i] = one, mean[i] / queries
            for q in range(queries):
                row[np.uint64(q + 1)] = part[q, np.uint64(i)] - one
    return table, means, peaks
