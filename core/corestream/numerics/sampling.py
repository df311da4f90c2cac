"""Importance sampling without replacement: the step that every method ends in."""

import math
from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats, Ints, sums_by
from corestream.numerics.allocation import empty
from corestream.numerics.compiled import kernel, vector_kernel

# This × the mean sensitivity is added to every sensitivity, so that no inclusion probability is 0.
_SENSITIVITY_FLOOR = 1e-12
# An item's share of the total weight is raised to this, as a smaller one would underflow in the methods.
LEAST_SHARE = 1e-60


@dataclass(frozen=True, eq=False)
class Sample:
    """The m rows that a reduction keeps, each once, in the order in which it sampled them."""

    rows: Ints
    """(m,) positions in the input."""
    weights: Floats
    probabilities: Floats
    """(m,) inclusion probabilities."""
    groups: Ints | None = None
    """(m, p) each row's group in each of the p partitions to whose moments the weights were raked."""


def shares(mass: Floats) -> Floats:
    """`mass` scaled to sum to 1, or zeros if it has none."""
    total = mass.sum()
    return mass / total if total > 0 else np.zeros_like(mass)


def shares_within(labels: Ints, weights: Floats) -> Floats:
    """Each row's weight over the total weight of the rows with its label."""
    return weights / sums_by(labels, weights)[labels]


def inclusion_probabilities(sensitivity: Floats, size: int) -> Floats:
    """min(1, scale × sensitivity), with the scale at which they sum to `size`."""
    return np.ones(len(sensitivity)) if size >= len(sensitivity) else _capped_probabilities(sensitivity, size)


@vector_kernel
def _capped_probabilities(sensitivity: Floats, size: int) -> Floats:
    """Rescales the rows below 1 to fill the rest of `size`, until no further row reaches 1."""
    n = len(sensitivity)
    total = 0.0
    for i in range(n):
        total += sensitivity[i]
    floor = _SENSITIVITY_FLOOR * total / n
    scale = size / (total + n * floor)
    capped_before = 0
    while True:
        capped = 0
        uncapped_total = 0.0
        for i in range(n):
            value = sensitivity[i] + floor
            capped += value * scale >= 1
            uncapped_total += 0.0 if value * scale >= 1 else value
        if capped <= capped_before or capped >= size:
            break
        scale = (size - capped) / uncapped_total
        capped_before = capped
    probabilities = empty(n)
    for i in range(n):
        probabilities[i] = min(1.0, (sensitivity[i] + floor) * scale)
    return probabilities


def sample_along(
    order: Ints, sensitivity: Floats, weights: Floats, size: int, rng: np.random.Generator
) -> Sample:
    """`pivotal_sample`, with inclusion probabilities in proportion to `sensitivity`."""
    return pivotal_sample(order, inclusion_probabilities(sensitivity, size), weights, size, rng)


def pivotal_sample(
    order: Ints, probabilities: Floats, weights: Floats, size: int, rng: np.random.Generator
) -> Sample:
    """`size` rows, spread evenly along `order`. Each gets weight / probability, so every sum is unbiased.

    This is ordered pivotal sampling (Deville and Tillé, 1998). Rows that are neighbours in `order`
    compete for one slot, so an order that keeps similar rows together takes out most of the variance.
    """
    rows = _pivotal_rows(order, probabilities, rng.random((size + 1, 2)))[:size]
    return Sample(rows, weights[rows] / probabilities[rows], probabilities[rows])


@kernel
def _pivotal_rows(order: Ints, probabilities: Floats, uniforms: Floats) -> Ints:
    """Fills one slot for each unit of probability along `order`, with two uniform numbers.

    The first draws a survivor among the rows inside the unit and the one carried over from the last. The
    second decides a duel between the survivor and the row that straddles the unit's end. The winner takes the
    slot, and the loser is carried over with the probability that is left.
    """
    n = len(order)
    rows = empty(len(uniforms), np.int64)
    kept = 0
    survivor = -1
    carried = 0.0
    start = 0
    while start < n and kept < len(rows):
        end = start
        mass = carried
        while end < n and mass + probabilities[order[end]] < 1:
            mass += probabilities[order[end]]
            end += 1
        remaining = uniforms[kept, 0] * mass - carried
        while start < end and remaining >= 0:
            survivor = order[start]
            remaining -= probabilities[survivor]
            start += 1
        if end == n:
            carried = mass
            break
        straddler = order[end]
        probability = probabilities[straddler]
        # The survivor wins with probability (1 - p) / (2 - mass - p), where p is the straddler's.
        if survivor >= 0 and uniforms[kept, 1] * (2 - mass - probability) < 1 - probability:
            rows[kept] = survivor
            survivor = straddler
        else:
            rows[kept] = straddler
        kept += 1
        carried = mass + probability - 1
        start = end + 1
    if carried > 0.5 and kept < len(rows):  # Rounding left the last unit just short of 1.
        rows[kept] = survivor
        kept += 1
    return rows[:kept]


def draw_rows(mass: Floats, count: int, rng: np.random.Generator) -> Ints:
    """`count` draws with replacement, in proportion to `mass` (n,), or to each row of `mass` (q, n) in turn.

    A mass that is all zeros draws row 0.
    """
    mass = np.atleast_2d(mass)
    return _invert_cumulative(mass, rng.random((len(mass), count))).ravel()


@kernel
def _invert_cumulative(mass: Floats, uniforms: Floats) -> Ints:
    """`cumsum` and `searchsorted` for each row of `mass`, in a fraction of NumPy's time."""
    n = mass.shape[1]
    picks = empty(uniforms.shape, np.int64)
    cumulative = empty(n)
    for q in range(len(mass)):
        total = 0.0
        for i in range(n):
            total += mass[q, i]
            cumulative[i] = total
        # Binary searches in step, with no branch to mispredict and no load that waits for the one before.
        # Each answer is among `length` rows from its `low`.
        low = picks[q]
        for t in range(len(low)):
            low[t] = 0
        length = n
        while length > 1:
            half = length >> 1
            for t in range(len(low)):
                low[t] += half * (cumulative[np.uint64(low[t] + half - 1)] < (1 - uniforms[q, t]) * total)
            length -= half
    return picks


def normalized_weights(sample: Sample) -> Floats:
    """The sample's weights, scaled to sum to 1.

    Rows with inclusion probability 1 keep their weight, unless the others would have to halve or double.
    """
    uncertain = sample.probabilities < 1
    wanted = 1 - sample.weights[~uncertain].sum()
    actual = sample.weights[uncertain].sum()
    if actual / 2 < wanted < actual * 2:
        return shares(np.where(uncertain, sample.weights * (wanted / actual), sample.weights))
    return shares(sample.weights)


def absolute_weights(sample: Sample, weights: Floats, total: float) -> Floats:
    """The weights of a sample of shares, which were max(`weights` / `total`, LEAST_SHARE).

    Where a share was raised, the item's own weight takes the place of LEAST_SHARE × total, unless the item
    now also stands for far heavier ones.
    """
    kept = normalized_weights(sample)
    own = weights[sample.rows]
    raised = (own / total <= LEAST_SHARE) & (kept < LEAST_SHARE * 1e20)
    return np.asarray(np.maximum(kept * np.where(raised, own / LEAST_SHARE, total), math.ulp(0)))
