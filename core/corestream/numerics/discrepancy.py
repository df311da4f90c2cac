"""How badly a sample would price queries that are not in its pool, and swaps that lessen that.

Raking makes a sample exact on the pool, so what is left is its error on all that the pool does not span. The
lesser of two queries' costs is the cost of a query with the parts of both. Such pairs make a far larger pool
at no cost in fitting or memory, and their errors, less what the pool explains of them, measure what is left.

A `table` (n, 1 + queries) has a row for each item: 1, and then each query's cost less its mean of 1.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from corestream.arrays import Floats, Ints, Singles
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.covariances import inverse_factor
from corestream.numerics.sampling import sample_along

# Each query is paired with its next few. With more pairs, errors fall slowly and time grows.
PAIRS_PER_ITEM = 8
MOST_PAIRS = 3200
# The pool's covariances are estimated on this many items.
PROBES = 1536
# Directions of the pool's error with less variance than this over the size, of a mean of 1, count for less.
MINOR_VARIANCE = 6.0
# Raking out an error of the pool unsettles the weights, and so adds to the other errors in this proportion.
RAKING_COST = 4.0
# Small samples need this many columns: they have so many rivals that a lucky projection would win.
SKETCH = 96
# Places are swapped in rounds, each against the error at its start. Larger rounds would overshoot.
ROUNDS = 64
LARGEST_ROUND = 64
# For the same reason, the length of a move counts this much more than it would alone.
CAUTION = 1.3
# Covers the rounding of covariances that are summed in single precision.
_LEAST_VARIANCE = 5e-4


@dataclass(frozen=True, eq=False)
class Discrepancy:
    """For errors e on the pool and f on its pairs: e @ metric @ e + units @ (f - slopes @ e)²."""

    metric: Singles
    slopes: Singles
    units: Singles
    """(shifts, width) for the pair of query q and query q + shift + 1."""
    sketch: Singles
    """(n, SKETCH) a random projection of the items that keeps their distances under this measure."""


def discrepancy_of(
    table: Singles, weights: Floats, probabilities: Floats, size: int, rng: np.random.Generator
) -> Discrepancy:
    """The measure for samples of `size` items that are drawn with about these probabilities."""
    queries = table.shape[1] - 1
    shifts = min(queries // 2, -(-min(MOST_PAIRS, PAIRS_PER_ITEM * size) // queries))
    variance = weights**2 * (1 / probabilities - 0.999)
    probes = sample_along(
        np.arange(len(table)), probabilities * (1.001 - probabilities), variance, PROBES, rng
    )
    some, spread = probes.rows, np.sqrt(probes.weights)
    pool = table[some] * (spread / spread.max()).astype(np.float32)[:, None]
    pairs = _pairs(pool, shifts)
    covariance, cross = (pool.T @ pool).astype(float), pairs.T @ pool
    variances = covariance.diagonal() + 1e-12 * covariance.diagonal().max()
    whitener = inverse_factor(covariance + np.diag(max(MINOR_VARIANCE / size, _LEAST_VARIANCE) * variances))
    precision = (whitener.T @ whitener).astype(np.float32)
    slopes = cross @ precision

    whole = np.einsum("pq,pq->q", pairs, pairs) + np.float32(1e-12 * variances.max())
    left = np.maximum(whole - np.einsum("qf,qf->q", slopes, cross), 1e-6 * whole)
    units = 1 / (np.sqrt(whole) * np.sqrt(left))
    part = RAKING_COST * float(units @ left) / size

    units = units.reshape(shifts, -1)
    signs = np.sqrt(units) * rng.choice(np.array([-1, 1], np.float32), units.shape)
    folding = signs.ravel() * (np.arange(signs.size) % SKETCH == np.arange(SKETCH)[:, None])
    own = np.sqrt(part / SKETCH) * rng.standard_normal((SKETCH, queries + 1)) @ whitener
    sketch = table @ (own - folding @ slopes).astype(np.float32).T
    _add_folded(table, signs, sketch)
    return Discrepancy(np.float32(part) * precision, slopes, units, sketch)


def swapped(
    table: Singles, discrepancy: Discrepancy, weights: Floats, probabilities: Floats, rows: Ints, rivals: Ints
) -> Ints:
    """`rows`, with each replaced by the best of its `rivals` (sweeps, places, tries), once in each sweep."""
    metric, slopes, units = discrepancy.metric, discrepancy.slopes, discrepancy.units
    rows, taken, stand_for = rows.copy(), np.zeros(len(table), np.bool_), weights / probabilities
    taken[rows], sketch = True, discrepancy.sketch * np.float32(CAUTION**0.5)
    errors, pair_errors = np.zeros(len(metric), np.float32), np.zeros_like(units)
    _add_rows(table, np.arange(len(table)), taken * stand_for - weights, errors, pair_errors)
    free = np.flatnonzero(probabilities[rows] < 1)
    rounds = max(min(ROUNDS, len(free)), -(-len(free) // LARGEST_ROUND))
    for sweep in rivals:
        for first in range(rounds):
            gradient = _gradient(metric, slopes, units, errors, pair_errors)
            places = free[first::rounds]
            old = rows[places]
            rows[places] = new = _best_rivals(table, sketch, stand_for, gradient, old, sweep[places], taken)
            old, new = old[old != new], new[old != new]
            _add_rows(table, new, stand_for[new], errors, pair_errors)
            _add_rows(table, old, -stand_for[old], errors, pair_errors)
    return rows


@vector_kernel
def _pairs(table: Singles, shifts: int) -> Singles:
    width = table.shape[1] - 1 - shifts
    pairs = np.empty((len(table), shifts * width), np.float32)
    for i in range(len(table)):
        for s in range(shifts):
            one, other, out = table[i, 1:], table[i, 2 + s :], pairs[i, s * width :]
            for q in range(width):
                out[q] = min(one[q], other[q])
    return pairs


@vector_kernel
def _add_folded(table: Singles, signs: Singles, sketch: Singles) -> None:
    """Adds each item's pairs, times `signs`, to the columns of its sketch in turn."""
    shifts, width = signs.shape
    columns = sketch.shape[1]
    sums = np.zeros((width // columns + 2, columns), np.float32)
    flat = sums.ravel()
    for i in range(len(table)):
        flat[:] = 0
        for s in range(shifts):
            one, other, sign, out = table[i, 1:], table[i, 2 + s :], signs[s], flat[s * width % columns :]
            for q in range(width):
                out[q] += sign[q] * min(one[q], other[q])
        for part in range(len(sums)):
            for c in range(columns):
                sketch[i, c] += sums[part, c]


@vector_kernel
def _add_rows(table: Singles, rows: Ints, weights: Floats, errors: Singles, pair_errors: Singles) -> None:
    shifts, width = pair_errors.shape
    for r in range(len(rows)):
        row, weight = table[rows[r]], np.float32(weights[r])
        for q in range(len(row)):
            errors[q] += weight * row[q]
        for s in range(shifts):
            one, other, out = row[1:], row[2 + s :], pair_errors[s]
            for q in range(width):
                out[q] += weight * min(one[q], other[q])


@vector_kernel
def _gradient(
    metric: Singles, slopes: Singles, units: Singles, errors: Singles, pair_errors: Singles
) -> tuple[Singles, Singles]:
    """Half the discrepancy's gradient, by the errors on the pool and on its pairs."""
    (shifts, width), pull, pair_pull = units.shape, np.dot(metric, errors), np.empty(units.shape, np.float32)
    for s in range(shifts):
        for pair in range(width):
            slope, left = slopes[s * width + pair], pair_errors[s, pair]
            for q in range(len(errors)):
                left -= slope[q] * errors[q]
            pair_pull[s, pair] = left = left * units[s, pair]
            for q in range(len(errors)):
                pull[q] -= left * slope[q]
    return pull, pair_pull


@vector_kernel
def _best_rivals(
    table: Singles,
    sketch: Singles,
    stand_for: Floats,
    gradient: tuple[Singles, Singles],
    holders: Ints,
    rivals: Ints,
    taken: NDArray[np.bool_],
) -> Ints:
    """For each holder, itself or the free rival whose swap lessens the discrepancy most."""
    pull, pair_pull = gradient
    (shifts, width), winners = pair_pull.shape, holders.copy()
    for place in range(len(holders)):
        holder, last, least = holders[place], -1, np.float32(np.inf)
        held = np.float32(stand_for[holder])
        taken[holder] = False
        for attempt in range(-1, rivals.shape[1]):
            rival = rivals[place, attempt] if attempt >= 0 else holder
            if taken[rival] or rival == last or (attempt >= 0 and rival == holder):
                continue
            row, weight, last = table[rival], np.float32(stand_for[rival]), rival
            along = apart = np.float32(0)
            for q in range(len(row)):
                along += pull[q] * row[q]
            for s in range(shifts):
                one, other, factors = row[1:], row[2 + s :], pair_pull[s]
                for q in range(width):
                    along += factors[q] * min(one[q], other[q])
            for c in range(sketch.shape[1]):
                apart += (weight * sketch[rival, c] - held * sketch[holder, c]) ** 2
            if 2 * weight * along + apart < least:
                winners[place], least = rival, 2 * weight * along + apart
        taken[winners[place]] = True
    return winners
