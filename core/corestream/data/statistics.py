"""Exact side statistics, which every node keeps beside its sample."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats
from corestream.limits import MAX_COVARIANCE_DIM
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.products import run_products


@dataclass(frozen=True, eq=False)
class Statistics:
    """Of at least one row of positive weight."""

    count: int
    weight: float
    origin: Floats
    """(d,) a point amid the rows, kept apart from `offset` so that it takes none of its digits."""
    offset: Floats
    """(d,) the mean less `origin`."""
    spread: Floats
    """The weighted mean of products about the mean: (d, d), or its diagonal (d,) for wide rows."""
    low: Floats
    high: Floats
    known: Floats | None = None
    """(d,) where values can be missing: the weight of each column's known values, which the rest describe."""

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
    """A power of two for weights of this total, so that their products with small values do not underflow."""
    return 2.0 ** min(max(160 - math.frexp(weight)[1], 0), 1023)


def statistics_of(rows: Floats, weights: Floats) -> Statistics:
    """The statistics of rows (n, d)."""
    weight, first = float(weights.sum()), rows[weights.argmax()]
    rough, low, high = _extents(rows, weights / weight, first)
    origin, lifted = first + rough, weights * lift(weight)
    if rows.shape[1] <= MAX_COVARIANCE_DIM:
        products = run_products(rows, origin, lifted, np.array([0, len(rows)]))[0]
        products /= products[-1, -1]
        offset = products[-1, :-1].copy()
        spread = products[:-1, :-1] - np.outer(offset, offset)
    else:
        offset, squares = _diagonal_sums(rows, lifted, origin) / lifted.sum()
        spread = squares - offset**2
    return Statistics(len(rows), weight, origin, offset, spread, low, high)


def merged_statistics(parts: Sequence[Statistics]) -> Statistics:
    """The statistics of the union of the parts, by the formulas of Chan, Golub and LeVeque."""
    d, weight = len(parts[0].origin), sum(part.weight for part in parts)
    weights = np.array([np.full(d, part.weight) if part.known is None else part.known for part in parts])
    origin, known = np.array([part.origin for part in parts])[weights.argmax(0), np.arange(d)], weights.sum(0)
    offsets = np.array([(part.origin - origin) + part.offset for part in parts])
    weights, totals = weights * lift(weight), np.where(known > 0, known * lift(weight), 1)
    offset = (weights / totals * offsets).sum(0)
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
    )


@vector_kernel
def _extents(rows: Floats, shares: Floats, origin: Floats) -> tuple[Floats, Floats, Floats]:
    """The mean less `origin`, and each column's least and greatest value."""
    offset, low, high = np.zeros(len(origin)), rows[0].copy(), rows[0].copy()
    for i in range(len(rows)):
        for c in range(len(origin)):
            offset[c] += shares[i] * (rows[i, c] - origin[c])
            low[c], high[c] = min(low[c], rows[i, c]), max(high[c], rows[i, c])
    return offset, low, high


@vector_kernel
def _diagonal_sums(rows: Floats, weights: Floats, origin: Floats) -> Floats:
    """(2, d) the weighted sums of row - origin, and of its square."""
    sums = np.zeros((2, len(origin)))
    for i in range(len(rows)):
        for c in range(len(origin)):
            centred = rows[i, c] - origin[c]
            sums[0, c] += weights[i] * centred
            sums[1, c] += weights[i] * centred * centred
    return sums
