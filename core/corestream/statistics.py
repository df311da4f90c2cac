"""Exact side statistics, which every node keeps beside its sample."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats
from corestream.limits import MAX_COVARIANCE_DIM
from corestream.numerics.compiled import vector_kernel

_BLOCK = 256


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
    weight, full = float(weights.sum()), rows.shape[1] <= MAX_COVARIANCE_DIM
    first = rows[weights.argmax()]
    origin = first + _mean_offset(rows, weights / weight, first)
    sums, products, low, high = _moments(rows, weights * lift(weight), origin, full)
    lifted = weight * lift(weight)
    offset = sums / lifted
    scatter = products - np.outer(sums, offset) if full else products[0] - sums * offset
    return Statistics(len(rows), weight, origin, offset, (scatter + scatter.T) / (2 * lifted), low, high)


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
def _mean_offset(rows: Floats, shares: Floats, origin: Floats) -> Floats:
    offset = np.zeros(len(origin))
    for i in range(len(rows)):
        for c in range(len(origin)):
            offset[c] += shares[i] * (rows[i, c] - origin[c])
    return offset


@vector_kernel
def _moments(
    rows: Floats, weights: Floats, origin: Floats, full: bool
) -> tuple[Floats, Floats, Floats, Floats]:
    n, d = rows.shape
    sums, products = np.zeros(d), np.zeros((d if full else 1, d))
    low, high = rows[0].copy(), rows[0].copy()
    centred, weighted = np.zeros((_BLOCK, d)), np.zeros((_BLOCK, d))
    for start in range(0, n, _BLOCK):
        width = min(_BLOCK, n - start)
        for i in range(width):
            for c in range(d):
                value = rows[start + i, c]
                low[c], high[c] = min(low[c], value), max(high[c], value)
                centred[i, c] = value - origin[c]
                weighted[i, c] = weights[start + i] * centred[i, c]
                sums[c] += weighted[i, c]
        if full:
            products += np.dot(weighted[:width].T, centred[:width])
        else:
            for i in range(width):
                for c in range(d):
                    products[0, c] += weighted[i, c] * centred[i, c]
    return sums, products, low, high
