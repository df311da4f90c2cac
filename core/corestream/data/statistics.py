"""The exact count, mean, covariance and range of the columns, which every node keeps beside its sample."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats
from corestream.limits import MAX_COVARIANCE_DIM
from corestream.numerics.allocation import zeros
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.products import gram_matrices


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
    """The covariance (d, d), divided by the total weight; or only its diagonal (d,) for wide rows."""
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


def lift(weight: float) -> float:
    """A power of two that scales a total weight up to 2^160, so that weight × value² cannot underflow."""
    return 2.0 ** min(max(160 - math.frexp(weight)[1], 0), 1023)


def statistics_of(rows: Floats, weights: Floats) -> Statistics:
    """The statistics of rows (n, d)."""
    weight = float(weights.sum())
    heaviest = rows[weights.argmax()]
    rough_offset, low, high = _extents(rows, weights / weight, heaviest)
    origin = heaviest + rough_offset
    lifted = weights * lift(weight)
    if rows.shape[1] <= MAX_COVARIANCE_DIM:
        products = gram_matrices(rows, origin, lifted, np.array([0, len(rows)]))[0]
        products /= products[-1, -1]
        offset = products[-1, :-1].copy()
        spread = products[:-1, :-1] - np.outer(offset, offset)
    else:
        offset, squares = _diagonal_sums(rows, lifted, origin) / lifted.sum()
        spread = squares - offset**2
    return Statistics(len(rows), weight, origin, offset, spread, low, high)


def merged_statistics(parts: Sequence[Statistics]) -> Statistics:
    """The statistics of the union of the parts, by the formulas of Chan, Golub and LeVeque."""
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
def _extents(rows: Floats, shares: Floats, origin: Floats) -> tuple[Floats, Floats, Floats]:
    """The mean less `origin`, and each column's least and greatest value."""
    offset = zeros(len(origin))
    low = rows[0].copy()
    high = rows[0].copy()
    for i in range(len(rows)):
        for c in range(len(origin)):
            offset[c] += shares[i] * (rows[i, c] - origin[c])
            low[c] = min(low[c], rows[i, c])
            high[c] = max(high[c], rows[i, c])
    return offset, low, high


@vector_kernel
def _diagonal_sums(rows: Floats, weights: Floats, origin: Floats) -> Floats:
    """(2, d) the weighted sums of row - origin, and of its square."""
    sums = zeros((2, len(origin)))
    for i in range(len(rows)):
        for c in range(len(origin)):
            centred = rows[i, c] - origin[c]
            sums[0, c] += weights[i] * centred
            sums[1, c] += weights[i] * centred * centred
    return sums
