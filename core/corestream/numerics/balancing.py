"""A sample that prices a pool of queries as the whole does: the last step of a served coreset."""

from collections.abc import Callable

import numpy as np

from corestream.arrays import Floats, Ints, Singles
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.raking import raked
from corestream.numerics.sampling import Sample, inclusion_probabilities, pivotal_sample, shares

# Beside the caller's sensitivity, which counts 1: an item's largest share of a query, and its typical error.
WORST_SHARE = 1.5
ERROR_SHARE = 6.0
# Directions of the pool's error with less variance than this, of a mean of 1, count for less.
MINOR_VARIANCE = 0.005
# Times queries per kept item: the more there are, the less each is worth a change of weights.
RIDGE = 0.02
# More tries or sweeps fit the pool better, and new queries no better.
TRIES = 32
SWEEPS = 2
# The pool's principal errors are estimated on this many items.
PROBES = 4096
# The share of the average query's cost at which a few items hide all the others.
OVERWHELMING = 0.75
# Beside its largest cost, a smaller total would overflow single precision.
_LEAST_TOTAL = 1e-12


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
    _scale_to_totals(costs, weights)
    typical = weights * costs.mean(0)
    outliers = typical * size > 2
    if typical[outliers].sum() > OVERWHELMING:
        # They are kept for certain. Left in the pool, they would round away what it says of the others.
        costs[:, outliers] = 0
        _scale_to_totals(costs, weights)
        sensitivity = np.where(outliers, float(len(weights)), shares(sensitivity * ~outliers))
    sensitivity = sensitivity + WORST_SHARE * shares(weights * costs.max(0))
    costs -= 1

    directions = _error_directions(costs, weights, inclusion_probabilities(sensitivity, size), rng)
    sensitivity += ERROR_SHARE * shares(
        weights * np.sqrt(np.einsum("if,if->i", directions, directions, dtype=float))
    )
    probabilities = inclusion_probabilities(sensitivity, size)
    order = ordering(probabilities)
    rows = pivotal_sample(order, probabilities, weights, size, rng).rows
    stand_for = weights / probabilities
    rivals = _rivals(order, probabilities, len(rows), rng)
    rows = _swapped(directions, weights, stand_for, probabilities, rows, rivals)

    features = np.vstack([np.ones(len(rows), np.float32), costs.take(rows, 1)]).T
    ridge = np.r_[0, np.full(len(costs), RIDGE * len(costs) / size)]
    totals = np.r_[1, costs @ weights.astype(np.float32)]
    return Sample(
        rows, raked(stand_for[rows], probabilities[rows], features, totals, ridge), probabilities[rows]
    )


def _scale_to_totals(costs: Singles, weights: Floats) -> None:
    """Makes each query's weighted sum 1. One that single precision cannot hold becomes a constant."""
    totals = costs @ weights.astype(np.float32)
    usable = np.isfinite(totals) & (totals > _LEAST_TOTAL * costs.max(1))
    costs[~usable] = 1
    costs /= np.where(usable, totals, 1)[:, None]


def _error_directions(
    costs: Singles, weights: Floats, probabilities: Floats, rng: np.random.Generator
) -> Singles:
    """(n, f) the rows' costs along the pool's principal errors, each scaled to matter about equally.

    Raking removes a large error as easily as a small one, so the choice of rows need not favour it.
    """
    some = np.sort(rng.permutation(len(weights))[:PROBES])
    spread = weights[some] * np.sqrt(1 / probabilities[some] - 0.999)
    errors = costs.take(some, 1) * (spread / spread.max()).astype(np.float32)
    covariance = (errors @ errors.T).astype(float)
    deviations = np.sqrt(covariance.diagonal() + 1e-12 * covariance.diagonal().max() + 1e-30)
    values, vectors = np.linalg.eigh(covariance / np.outer(deviations, deviations))
    whitening = vectors / np.sqrt(values.clip(0) + MINOR_VARIANCE) / deviations[:, None]
    return np.asarray(costs.T @ whitening.astype(np.float32))


def _rivals(order: Ints, probabilities: Floats, places: int, rng: np.random.Generator) -> Ints:
    """(sweeps, places, tries) rows drawn from each place's own stretch of the order."""
    cumulative = np.cumsum(probabilities[order])
    tries = int(np.clip(len(order) // places, 2, TRIES))
    positions = np.arange(places)[:, None] + (np.arange(tries) + rng.random((SWEEPS, places, 1))) / tries
    return order[np.searchsorted(cumulative[:-1], positions)]


@vector_kernel
def _swapped(
    directions: Singles, weights: Floats, stand_for: Floats, probabilities: Floats, rows: Ints, rivals: Ints
) -> Ints:
    """`rows`, with each in turn replaced by the rival that leaves the least error."""
    n, f = directions.shape
    rows, taken, error = rows.copy(), np.zeros(n, np.bool_), np.zeros(f, np.float32)
    for row in rows:
        taken[row] = True
    for i in range(n):
        excess = np.float32(taken[i] * stand_for[i] - weights[i])
        for c in range(f):
            error[c] += excess * directions[i, c]
    for sweep in range(len(rivals)):
        for place in range(len(rows)):
            best = rows[place]
            if probabilities[best] >= 1:
                continue
            taken[best], least = False, np.float32(np.inf)
            for c in range(f):
                error[c] -= np.float32(stand_for[best]) * directions[best, c]
            for attempt in range(-1, rivals.shape[2]):
                row = rivals[sweep, place, attempt] if attempt >= 0 else best
                weight, left = np.float32(stand_for[row]), np.float32(0)
                for c in range(f):
                    value = error[c] + weight * directions[row, c]
                    left += value * value
                if left < least and not taken[row]:
                    best, least = row, left
            rows[place], taken[best] = best, True
            for c in range(f):
                error[c] += np.float32(stand_for[best]) * directions[best, c]
    return rows
