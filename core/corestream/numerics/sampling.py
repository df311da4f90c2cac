"""Importance sampling without replacement: the step that every method ends in."""

from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats, Ints, sums_by
from corestream.numerics.compiled import kernel, vector_kernel

# Every item keeps at least this part of the mean sensitivity, so that no probability is 0.
_SENSITIVITY_FLOOR = 1e-12


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows of its input that a reduction keeps, each once, in the order in which it sampled."""

    rows: Ints
    weights: Floats
    probabilities: Floats
    """The chance that each had of being kept."""
    groups: Ints | None = None
    """(m, v) each row's group in each of the v partitions whose moments the weights were raked to."""


def shares(mass: Floats) -> Floats:
    """`mass` scaled to sum to 1, or zeros if it has none."""
    total = mass.sum()
    return mass / total if total > 0 else np.zeros_like(mass)


def shares_within(labels: Ints, weights: Floats) -> Floats:
    """Each row's part of the weight under its label."""
    return weights / sums_by(labels, weights)[labels]


@vector_kernel
def inclusion_probabilities(sensitivity: Floats, size: int) -> Floats:
    """Probabilities in proportion to `sensitivity`, capped at 1, that sum to `size`."""
    n = len(sensitivity)
    if size >= n:
        return np.ones(n)
    total = 0.0
    for i in range(n):
        total += sensitivity[i]
    floor = _SENSITIVITY_FLOOR * total / n
    scale, capped = size / (total + n * floor), 0
    while True:
        certain, rest = 0, 0.0
        for i in range(n):
            value = sensitivity[i] + floor
            certain += value * scale >= 1
            rest += 0.0 if value * scale >= 1 else value
        if certain <= capped or certain >= size:
            break
        scale, capped = (size - certain) / rest, certain
    probabilities = np.empty(n)
    for i in range(n):
        probabilities[i] = min(1.0, (sensitivity[i] + floor) * scale)
    return probabilities


def sample_along(
    order: Ints, sensitivity: Floats, weights: Floats, size: int, rng: np.random.Generator
) -> Sample:
    """`pivotal_sample`, with probabilities in proportion to `sensitivity`."""
    return pivotal_sample(order, inclusion_probabilities(sensitivity, size), weights, size, rng)


def pivotal_sample(
    order: Ints, probabilities: Floats, weights: Floats, size: int, rng: np.random.Generator
) -> Sample:
    """`size` rows, spread evenly along `order`, weighted so that every sum is unbiased.

    This is ordered pivotal sampling (Deville and Tillé, 1998). Rows that are neighbours in `order`
    compete for one place, so an order that keeps similar rows together takes out most of the variance.
    """
    rows = _pivotal(order, probabilities, rng.random((size + 1, 2)))[:size]
    return Sample(rows, weights[rows] / probabilities[rows], probabilities[rows])


@kernel
def _pivotal(order: Ints, probabilities: Floats, draws: Floats) -> Ints:
    """The duels within one unit of probability come to one weighted draw, so each place takes two draws."""
    n = len(order)
    rows, kept = np.empty(min(n, len(draws)), np.int64), 0
    holder, held, start = -1, 0.0, 0
    while start < n and kept < len(rows):
        end, mass = start, held
        while end < n and mass + probabilities[order[end]] < 1:
            mass += probabilities[order[end]]
            end += 1
        left = draws[kept, 0] * mass - held
        for position in range(start, end):
            if left < 0:
                break
            holder, left = order[position], left - probabilities[order[position]]
        if end == n:
            held = mass
            break
        rival, chance = order[end], probabilities[order[end]]
        if holder >= 0 and draws[kept, 1] * (2 - mass - chance) < 1 - chance:
            rows[kept], holder = holder, rival
        else:
            rows[kept] = rival
        kept, held, start = kept + 1, mass + chance - 1, end + 1
    if held > 0.5 and kept < len(rows):  # Rounding left the last place just short of 1.
        rows[kept] = holder
        kept += 1
    return rows[:kept]


def drawn(mass: Floats, count: int, rng: np.random.Generator) -> Ints:
    """`count` independent draws of a row by `mass` (n,), or by each of (q, n) in turn. Zeros draw row 0."""
    mass = np.atleast_2d(mass)
    return _drawn(mass, rng.random((len(mass), count))).ravel()


@kernel
def _drawn(mass: Floats, draws: Floats) -> Ints:
    n = mass.shape[1]
    picks, totals = np.empty(draws.shape, np.int64), np.empty(n)
    for q in range(len(mass)):
        total = 0.0
        for i in range(n):
            total += mass[q, i]
            totals[i] = total
        for t in range(draws.shape[1]):
            low, high, target = 0, n - 1, (1 - draws[q, t]) * total
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if totals[middle] < target else (low, middle)
            picks[q, t] = low
    return picks


def whole_weights(sample: Sample) -> Floats:
    """The sample's weights, scaled to sum to 1. Rows that were kept for certain keep theirs if they can."""
    sampled = sample.probabilities < 1
    room, claimed = 1 - sample.weights[~sampled].sum(), sample.weights[sampled].sum()
    if claimed / 2 < room < claimed * 2:
        return shares(np.where(sampled, sample.weights * (room / claimed), sample.weights))
    return shares(sample.weights)
