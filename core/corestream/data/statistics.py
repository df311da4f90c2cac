"""The exact count, mean, covariance and range of the columns, which every node keeps beside its sample."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from corestream.arrays import Floats, Floats32, Reals, in_either_precision
from corestream.numerics.allocation import zeros
from corestream.numerics.compiled import inlined, vector_kernel
from corestream.numerics.products import gram_matrices

# Sums about an origin that is z deviations from the mean lose log₁₀(z²) digits of the variance. Past this z,
# they are taken again about the mean.
_MOST_DEVIATIONS = 10


@dataclass(frozen=True, eq=False)
class Statistics:
    """The statistics of one or more rows of positive weight."""

    count: int
    weight: float
    origin: Floats
    """(d,) a point near the mean. Kept apart from `offset`, it spares that the rounding of a large value."""
    offset: Floats
    """(d,) mean - origin."""
    spread: Floats
    """The covariance (d, d), divided by the total weight; or only its diagonal (d,)."""
    low: Floats
    high: Floats
    known: Floats | None = None
    """(d,) for incomplete points: the weight of each column's known values. The other fields are of those."""
    removed: int = 0
    """How many items were taken out by methods/removal.py. If any, only `count` and `weight` are exact."""

    @property
    def mean(self) -> Floats:
        return self.origin + self.offset

    @property
    def covariance(self) -> Floats | None:
        return self.spread if self.spread.ndim == 2 else None

    @property
    def variance(self) -> Floats:
        return self.spread.diagonal().copy() if self.spread.ndim == 2 else self.spread

    def without_covariance(self) -> "Statistics":
        return replace(self, spread=self.variance)


def lift(weight: float) -> float:
    """A power of two that scales a total weight up to 2^160, so that weight × value² cannot underflow."""
    return 2.0 ** min(max(160 - math.frexp(weight)[1], 0), 1023)


def statistics_of(rows: Reals, weights: Floats, covariance: bool) -> Statistics:
    """The statistics of rows (n, d). Without `covariance`, they usually take one pass."""
    weight = float(weights.sum())
    lifted = weights * lift(weight)
    origin = rows[weights.argmax()].astype(np.float64)
    offset, spread, low, high = _column_statistics(rows, lifted, origin)
    if covariance:
        origin += offset
        products = gram_matrices(rows, origin, lifted, np.array([0, len(rows)]))[0]
        products /= products[-1, -1]
        offset = products[-1, :-1].copy()
        spread = products[:-1, :-1] - np.outer(offset, offset)
    elif (offset**2 > _MOST_DEVIATIONS**2 * spread).any():
        origin += offset
        offset, spread = _column_statistics(rows, lifted, origin)[:2]
    return Statistics(len(rows), weight, origin, offset, spread, low, high)


def _column_statistics(rows: Reals, weights: Floats, origin: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Each column's mean less `origin`, its variance, and its least and greatest value."""
    sums, squares, low, high = _column_sums(*in_either_precision(rows), weights, origin)
    offset = sums / weights.sum()
    return offset, squares / weights.sum() - offset**2, low, high


def merged_statistics(parts: Sequence[Statistics]) -> Statistics:
    """The statistics of the union of the parts, by the formulas of Chan, Golub and LeVeque.

    It has a covariance only if every part has.
    """
    if any(part.covariance is None for part in parts):
        parts = [part.without_covariance() for part in parts]
    d = len(parts[0].origin)
    weight = sum(part.weight for part in parts)
    # (parts, d): each part's weight in each column. A column takes the origin of its heaviest part.
    weights = np.array([np.full(d, part.weight) if part.known is None else part.known for part in parts])
    origin = np.array([part.origin for part in parts])[weights.argmax(0), np.arange(d)]
    known = weights.sum(0)
    offsets = np.array([(part.origin - origin) + part.offset for part in parts])
    weights = weights * lift(weight)
    totals = np.where(known > 0, known * lift(weight), 1)
    offset = (weights / totals * offsets).sum(0)
    # covariance = (Σ w_p covariance_p + Σ w_p (mean_p - mean)(mean_p - mean)ᵀ) / Σ w_p
    gaps = (offsets - offset) * np.sqrt(weights)
    between = gaps.T @ gaps if parts[0].spread.ndim == 2 else (gaps**2).sum(0)
    return Statistics(
        sum(part.count for part in parts),
        weight,
        origin,
        offset,
        sum((part.spread * own for part, own in zip(parts, weights, strict=True)), between) / totals,
        np.min([part.low for part in parts], 0),
        np.max([part.high for part in parts], 0),
        None if parts[0].known is None else known,
        sum(part.removed for part in parts),
    )


@vector_kernel
def _column_sums(rows64: Floats, rows32: Floats32, weights: Floats, origin: Floats) -> Floats:
    """(4, d) the weighted sums of row - origin and of its square, and the least and the greatest value."""
    totals = zeros((4, len(origin)))
    for c in range(len(origin)):
        totals[2, c] = np.inf
        totals[3, c] = -np.inf
    _add_rows(rows64, weights, origin, totals)
    _add_rows(rows32, weights, origin, totals)
    return totals


@inlined
def _add_rows(rows: Reals, weights: Floats, origin: Floats, totals: Floats) -> None:
    """Takes four rows at a time, to store less often. Past the end, the last row repeats with weight 0."""
    sums, squares, low, high = totals[0], totals[1], totals[2], totals[3]
    last = len(rows) - 1
    for i in range(0, len(rows), 4):
        i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        row0, row1, row2, row3 = rows[i], rows[i1], rows[i2], rows[i3]
        w0, w1, w2, w3 = weights[i], weights[i1] * (i1 - i), weights[i2] * (i2 - i1), weights[i3] * (i3 - i2)
        for c in range(len(origin)):
            x0, x1, x2, x3 = row0[c], row1[c], row2[c], row3[c]
            z0, z1, z2, z3 = x0 - origin[c], x1 - origin[c], x2 - origin[c], x3 - origin[c]
            sums[c] += w0 * z0 + w1 * z1 + w2 * z2 + w3 * z3
            squares[c] += w0 * z0 * z0 + w1 * z1 * z1 + w2 * z2 * z2 + w3 * z3 * z3
        for c in range(len(origin)):
            # The old value comes first. Last, it would compile to a masked store, which is slow.
            low[c] = min(min(low[c], row0[c]), min(min(row1[c], row2[c]), row3[c]))
            high[c] = max(max(high[c], row0[c]), max(max(row1[c], row2[c]), row3[c]))
