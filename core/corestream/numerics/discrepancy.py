"""A sample's discrepancy, which is its error on queries outside its pool, and swaps of rows that lower it.

Raking makes a sample nearly exact on the pool, so the error that is left lies outside the pool's span. Pairs
of queries measure it. An item's cost under a pair is the lesser of its two costs, which is its cost under a
query with the centres of both. So pairs make a far larger pool, with nothing more to fit or to store.

The cost table (n, 1 + queries) has a row for each item: 1, and then its cost under each query, scaled to a
weighted mean of 1, less 1. Pair (s, q) joins query q with query q + s + 1. Arrays over the pairs have the
shape (shifts, width), where width = queries - shifts.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from corestream.arrays import Floats, Floats32, Ints
from corestream.numerics.allocation import empty, zeros
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.covariances import inverse_factor
from corestream.numerics.sampling import sample_along

# Pairs = min(PAIRS_PER_ITEM × sampled items, MAX_PAIRS). With more, errors fall slowly and time grows.
PAIRS_PER_ITEM = 8
MAX_PAIRS = 3200
# The covariances of the errors are estimated on this many items.
SUBSAMPLE = 1536
# Ridge on the covariance of the pool's errors = max(RIDGE / sampled items, _MIN_RIDGE) × its diagonal.
RIDGE = 6.0
_MIN_RIDGE = 5e-4  # Covers the rounding of sums in float32.
# Raking away an error on the pool spreads the weights, which adds to the other errors. So the pool's error
# counts RAKING_COST × (the weighted residual variance of the pairs) / sampled items.
RAKING_COST = 4.0
# With fewer columns, a small sample has so many swap candidates that one would win by a lucky projection.
EMBEDDING_DIM = 96
# A sweep swaps its slots in rounds, each against the gradient at its start. A round has this share of the
# sample's size, and at most MAX_SLOTS_PER_ROUND. Larger rounds would overshoot.
ROUND_SHARE = 1 / 64
MAX_SLOTS_PER_ROUND = 64
# For the same reason, the quadratic term of a swap's effect is multiplied by this.
DAMPING = 1.3


class Errors(NamedTuple):
    """A sample's weighted costs, less those of the items that it stands for."""

    pool: Floats32
    pairs: Floats32


@dataclass(frozen=True, eq=False)
class Discrepancy:
    """For errors e on the pool and f on the pairs: e @ pool_metric @ e + pair_weights @ (f - slopes @ e)²."""

    pool_metric: Floats32
    slopes: Floats32
    """(pairs, 1 + queries) the ridge regression of each pair on the pool."""
    pair_weights: Floats32
    """(shifts, width) 1 / √(a pair's variance × its residual variance)."""
    projection: Floats32
    """(1 + queries, EMBEDDING_DIM) the part of `embed` that is linear in the pool."""
    signs: Floats32
    """(shifts, width) each pair's factor in the count sketch."""
    slots_per_round: int

    @property
    def nbytes(self) -> int:
        return self.pool_metric.nbytes + self.slopes.nbytes + self.projection.nbytes + 2 * self.signs.nbytes

    def embed(self, table: Floats32) -> Floats32:
        """(n, EMBEDDING_DIM) a random projection of items, in which squared length is about discrepancy."""
        embedding = table @ self.projection
        _add_count_sketch(table, self.signs, embedding)
        return embedding

    def no_errors(self) -> Errors:
        return Errors(np.zeros(len(self.pool_metric), np.float32), np.zeros_like(self.pair_weights))


def estimate_discrepancy(
    table: Floats32, weights: Floats, probabilities: Floats, size: int, rng: np.random.Generator
) -> Discrepancy:
    """The discrepancy for samples of `size` items that are drawn with about these inclusion probabilities."""
    queries = table.shape[1] - 1
    shifts = min(queries // 2, -(-min(MAX_PAIRS, PAIRS_PER_ITEM * size) // queries))

    # An item adds w² (1/p - 1) × its products of costs to the covariance of the errors. The 0.001 keeps
    # that positive where every p is 1.
    variance_weights = weights**2 * (1 / probabilities - 0.999)
    subsample = sample_along(
        np.arange(len(table)), probabilities * (1.001 - probabilities), variance_weights, SUBSAMPLE, rng
    )
    roots = np.sqrt(subsample.weights)
    pool = table[subsample.rows] * (roots / roots.max()).astype(np.float32)[:, None]
    pairs = _pair_costs(pool, shifts)

    covariance = (pool.T @ pool).astype(float)
    cross_covariance = pairs.T @ pool
    variances = covariance.diagonal() + 1e-12 * covariance.diagonal().max()
    whitening = inverse_factor(covariance + np.diag(max(RIDGE / size, _MIN_RIDGE) * variances))
    precision = (whitening.T @ whitening).astype(np.float32)
    slopes = cross_covariance @ precision

    pair_variances = np.einsum("pq,pq->q", pairs, pairs) + np.float32(1e-12 * variances.max())
    explained = np.einsum("qf,qf->q", slopes, cross_covariance)
    residual_variances = np.maximum(pair_variances - explained, 1e-6 * pair_variances)
    pair_weights = 1 / (np.sqrt(pair_variances) * np.sqrt(residual_variances))
    pool_weight = RAKING_COST * float(pair_weights @ residual_variances) / size
    pair_weights = pair_weights.reshape(shifts, -1)

    # The embedding is a Gaussian projection of the pool's term, plus a count sketch of the pairs' residuals,
    # in which pair j goes to column j % EMBEDDING_DIM with a random sign.
    signs = np.sqrt(pair_weights) * rng.choice(np.array([-1, 1], np.float32), pair_weights.shape)
    count_sketch = signs.ravel() * (
        np.arange(signs.size) % EMBEDDING_DIM == np.arange(EMBEDDING_DIM)[:, None]
    )
    gaussian = np.sqrt(pool_weight / EMBEDDING_DIM) * rng.standard_normal((EMBEDDING_DIM, queries + 1))
    projection = (gaussian @ whitening - count_sketch @ slopes).astype(np.float32).T
    slots = int(np.clip(ROUND_SHARE * size, 1, MAX_SLOTS_PER_ROUND))
    return Discrepancy(np.float32(pool_weight) * precision, slopes, pair_weights, projection, signs, slots)


def swap_rows(
    table: Floats32,
    embedding: Floats32,
    discrepancy: Discrepancy,
    weights: Floats,
    probabilities: Floats,
    rows: Ints,
    candidates: Ints,
    errors: Errors,
) -> tuple[Ints, Errors]:
    """A local search from the sample `rows`, which has one row in each slot. Weights may be negative.

    Each sweep gives each slot to the best of its row and its `candidates` (sweeps, slots, candidates). What
    it lowers, and returns with the rows, is the sum of `errors` and the sample's own.
    """
    rows = rows.copy()
    sampled = np.zeros(len(table), np.bool_)
    sampled[rows] = True
    sample_weights = weights / np.where(probabilities > 0, probabilities, 1)
    embedding = embedding * np.float32(DAMPING**0.5)
    errors = Errors(errors.pool.copy(), errors.pairs.copy())
    _add_costs(table, np.arange(len(table)), sampled * sample_weights - weights, *errors)

    movable = np.flatnonzero(probabilities[rows] < 1)
    rounds = -(-len(movable) // discrepancy.slots_per_round)
    for sweep in candidates:
        for first in range(rounds):
            gradient = _gradient(
                discrepancy.pool_metric, discrepancy.slopes, discrepancy.pair_weights, *errors
            )
            slots = movable[first::rounds]
            old = rows[slots]
            new = _best_candidates(table, embedding, sample_weights, *gradient, old, sweep[slots], sampled)
            rows[slots] = new
            removed, added = old[old != new], new[old != new]
            _add_costs(table, added, sample_weights[added], *errors)
            _add_costs(table, removed, -sample_weights[removed], *errors)
    return rows, errors


def _pair_costs(table: Floats32, shifts: int) -> Floats32:
    """(n, shifts × width) each item's cost under each pair."""
    width = table.shape[1] - 1 - shifts
    partners = sliding_window_view(table[:, 2:], width, axis=1)
    return np.minimum(table[:, None, 1 : 1 + width], partners, order="C").reshape(len(table), -1)


@vector_kernel
def _add_count_sketch(table: Floats32, signs: Floats32, embedding: Floats32) -> None:
    """Adds signs[j] × each item's cost under pair j to column j % EMBEDDING_DIM of its embedding."""
    shifts, width = signs.shape
    # The pairs of one shift are written without wrapping around, and the laps are added up afterwards.
    laps = width // EMBEDDING_DIM + 2
    unwrapped = zeros(laps * EMBEDDING_DIM, np.float32)
    for i in range(len(table)):
        for s in range(shifts):
            first = np.uint64(s * width % EMBEDDING_DIM)
            for q in range(width):
                pair_cost = min(table[i, np.uint64(1 + q)], table[i, np.uint64(2 + s + q)])
                unwrapped[first + np.uint64(q)] += signs[s, q] * pair_cost
        for lap in range(laps):
            for c in range(embedding.shape[1]):
                position = np.uint64(lap * EMBEDDING_DIM + c)
                embedding[i, c] += unwrapped[position]
                unwrapped[position] = 0


@vector_kernel
def _add_costs(
    table: Floats32, rows: Ints, weights: Floats, pool_errors: Floats32, pair_errors: Floats32
) -> None:
    """Adds the weighted costs of `rows` to the errors on the pool and on the pairs."""
    shifts, width = pair_errors.shape
    for r in range(len(rows)):
        row = table[rows[r]]
        weight = np.float32(weights[r])
        for q in range(len(row)):
            pool_errors[q] += weight * row[q]
        for s in range(shifts):
            for q in range(width):
                pair_errors[s, q] += weight * min(row[np.uint64(1 + q)], row[np.uint64(2 + s + q)])


@vector_kernel
def _gradient(
    pool_metric: Floats32,
    slopes: Floats32,
    pair_weights: Floats32,
    pool_errors: Floats32,
    pair_errors: Floats32,
) -> tuple[Floats32, Floats32]:
    """Half the discrepancy's gradient, with respect to the errors on the pool and on the pairs."""
    shifts, width = pair_weights.shape
    pool_gradient = empty(len(pool_errors), np.float32)
    pair_gradient = empty((shifts, width), np.float32)
    np.dot(pool_metric, pool_errors, pool_gradient)
    for s in range(shifts):
        for pair in range(width):
            slope = slopes[s * width + pair]
            residual = pair_errors[s, pair]
            for q in range(len(pool_errors)):
                residual -= slope[q] * pool_errors[q]
            pair_gradient[s, pair] = weighted = residual * pair_weights[s, pair]
            for q in range(len(pool_errors)):
                pool_gradient[q] -= weighted * slope[q]
    return pool_gradient, pair_gradient


@vector_kernel
def _best_candidates(
    table: Floats32,
    embedding: Floats32,
    sample_weights: Floats,
    pool_gradient: Floats32,
    pair_gradient: Floats32,
    rows: Ints,
    candidates: Ints,
    sampled: NDArray[np.bool_],
) -> Ints:
    """For each of `rows`: itself, or the unsampled candidate that lowers the discrepancy most in its place.

    Up to a constant, a swap changes the discrepancy by 2 × the candidate's weighted costs · gradient, plus
    the squared distance between the two weighted embeddings. `sampled` is kept up to date.
    """
    shifts, width = pair_gradient.shape
    winners = empty(len(rows), np.int64)
    for slot in range(len(rows)):
        current = winners[slot] = rows[slot]
        current_weight = np.float32(sample_weights[current])
        sampled[current] = False
        previous = -1
        least = np.float32(np.inf)
        for attempt in range(-1, candidates.shape[1]):  # Attempt -1 is the current row.
            candidate = candidates[slot, attempt] if attempt >= 0 else current
            if sampled[candidate] or candidate == previous or (attempt >= 0 and candidate == current):
                continue
            previous = candidate
            row = table[candidate]
            weight = np.float32(sample_weights[candidate])
            linear = quadratic = np.float32(0)
            for q in range(len(row)):
                linear += pool_gradient[q] * row[q]
            for s in range(shifts):
                for q in range(width):
                    linear += pair_gradient[s, q] * min(row[np.uint64(1 + q)], row[np.uint64(2 + s + q)])
            for c in range(embedding.shape[1]):
                quadratic += (weight * embedding[candidate, c] - current_weight * embedding[current, c]) ** 2
            change = 2 * weight * linear + quadratic
            if change < least:
                winners[slot] = candidate
                least = change
        sampled[winners[slot]] = True
    return winners
