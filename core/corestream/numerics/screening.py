"""Nearest centres by matrix products in float32, with the answers that float64 differences give.

‖x - c‖² = ‖x‖² - 2 x·c + ‖c‖² takes one product for a whole table, but loses digits. So it only gives lower
bounds, on centred rows and with room for its rounding. The centre with the least bound is then measured
exactly, and so is any other whose bound is below that distance. Usually there is none. Tight clusters that
lie far apart have more of them, which costs time and no precision.

Elements are (n, r, d): a point (r = 1), which may have NaN for missing values, or a point and a unit
direction (r = 2).
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from corestream.arrays import Floats, Floats32, Ints, Reals, in_either_precision
from corestream.numerics.allocation import empty
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.threads import in_parts

# The origin is the median of at most this many centres, so that no far one sets it.
_ORIGIN_CENTERS = 15
# Scaled coordinates are clipped to this, so that no product overflows. Clipping lengthens no distance
# between points.
_REACH = 1e15
# A product of f terms errs by at most f × this × the sum of their sizes, and by _UNDERFLOW.
_ROUNDING = 2.0**-24
_UNDERFLOW = 1e-30
# Rounding the factors to float32, and adding the products up, count as this many more terms.
_EXTRA_TERMS = 8
# An estimate that could be off by more than this share is measured exactly.
_ESTIMATE_ERROR = 0.01
# A block has about this many coordinates, or bounds, to stay in the cache; and at least _LEAST_BLOCK rows.
_BLOCK_NUMBERS = 2**19
_LEAST_BLOCK = 256
# A product makes about this many multiply-adds in one unit of work.
_PRODUCT_SPEED = 16
# The work of comparing one distance with the least so far.
_COMPARISON_WORK = 2
# Distances by differences are shared among threads in parts of this much work.
PART_WORK = 2e7


def repays_screening(k: int, d: int) -> bool:
    """Whether products are quicker than differences, for k centres of d columns."""
    return d >= 8 and (k + 16) * d >= 1500


def distance_work(k: int, d: int, numbers: int) -> float:
    """The work of finding the nearest of k centres of d columns, for an item of this many numbers."""
    if repays_screening(k, d):
        return k * (numbers / _PRODUCT_SPEED + _COMPARISON_WORK) + 2 * numbers
    return k * (numbers + _COMPARISON_WORK)


class Screen:
    """Centres (k, d), ready to measure elements against.

    `missing` (k, d) is the offset that a NaN counts as. Without it, the elements have no NaN.
    """

    def __init__(self, centers: Floats, missing: Floats | None = None) -> None:
        k, d = centers.shape
        self._centers = np.ascontiguousarray(centers)
        self._missing = np.empty((0, d)) if missing is None else np.ascontiguousarray(missing)
        some = centers[:: math.ceil(k / _ORIGIN_CENTERS)]
        self._origin = np.sort(some, 0)[len(some) // 2]
        spread = float(np.sort(np.abs(some - self._origin).max(1))[len(some) // 2])
        self._scale = 1 / spread if spread > 1e-150 else 1.0
        self._rounding = (d + _EXTRA_TERMS) * _ROUNDING

        # The last column multiplies the elements' column of ones.
        self._factors, norms = self._centered(self._centers[:, None])
        self._clipped = norms.max() >= _REACH**2
        self._slacks = 4 * self._rounding * norms + _UNDERFLOW
        if missing is not None:
            offsets = (missing * self._scale).clip(-_REACH, _REACH) ** 2
            self._if_missing = (offsets - self._factors[:, :d] ** 2).astype(np.float32)
            self._slacks += self._rounding * offsets.sum(1)
        self._factors *= -2
        self._factors[:, d] = norms - self._slacks

    def nearest(self, elements: Reals) -> tuple[Ints, Floats]:
        """Each element's nearest centre, the first of any that tie, and its squared distance."""
        labels = np.empty(len(elements), np.int64)
        squared = np.empty(len(elements))

        def fill(part: slice) -> None:
            labels[part], squared[part] = self._nearest_in_block(np.ascontiguousarray(elements[part]))

        self._in_blocks(fill, len(elements))
        return labels, squared

    def estimates(self, elements: Reals) -> Floats:
        """(k, n) squared distances that steer a search. Each is within 1%, so that 0 stays 0."""
        table = np.empty((len(self._centers), len(elements)))
        self._in_blocks(partial(self._fill_estimates, elements, table), len(elements))
        return table

    def _in_blocks(self, work: Callable[[slice], None], n: int) -> None:
        in_parts(work, n, max(_LEAST_BLOCK, _BLOCK_NUMBERS // max(self._centers.shape)))

    def _nearest_in_block(self, block: Reals) -> tuple[Ints, Floats]:
        bounds, norms = self._bounds(block)
        rows = np.arange(len(block))
        labels = bounds.argmin(1)
        squared = self._measure(block, rows, labels)
        with np.errstate(over="ignore"):
            limits = squared * self._scale**2 - (1 - self._rounding) * norms
        bounds[rows, labels] = np.inf
        unsure = np.flatnonzero(bounds[rows, bounds.argmin(1)] <= limits)
        if len(unsure):
            places, others = np.divmod(
                np.flatnonzero(bounds[unsure] <= limits[unsure, None]), bounds.shape[1]
            )
            table = np.full((len(unsure), bounds.shape[1]), np.inf)
            table[places, others] = self._measure(block, unsure[places], others)
            table[rows[: len(unsure)], labels[unsure]] = squared[unsure]
            labels[unsure] = table.argmin(1)
            squared[unsure] = table.min(1)
        return labels, squared

    def _fill_estimates(self, elements: Reals, table: Floats, part: slice) -> None:
        block = np.ascontiguousarray(elements[part])
        bounds, norms = self._bounds(block)
        bounds += self._slacks.astype(np.float32)
        bounds += norms.astype(np.float32)[:, None]
        np.multiply(bounds.T, self._scale**-2, out=table[:, part], dtype=np.float64)
        bounds -= (self._slacks / _ESTIMATE_ERROR).astype(np.float32)
        least = np.where(
            self._clipped | (norms >= _REACH**2), np.inf, norms * self._rounding / _ESTIMATE_ERROR
        )
        rows, labels = np.divmod(np.flatnonzero(bounds < least.astype(np.float32)[:, None]), len(table))
        table[labels, part.start + rows] = self._measure(block, rows, labels)

    def _bounds(self, block: Reals) -> tuple[Floats32, Floats]:
        """A table (m, k) and the elements' squared lengths (m,), both centred and scaled.

        An entry plus (1 - rounding) × its element's squared length is at most their squared distance.
        """
        if block.shape[1] == 2:
            return self._bounds_of_lines(block)
        centered, norms = self._centered(block)
        bounds = centered @ self._factors.T
        if len(self._missing):
            bounds += np.isnan(block[:, 0]).astype(np.float32) @ self._if_missing.T
        return bounds, norms

    def _bounds_of_lines(self, block: Reals) -> tuple[Floats32, Floats]:
        """With p for a line's point that is nearest to the origin, the distance is ‖p - c‖² - (u·c)²."""
        offsets = block[:, 0] - self._origin  # Centred first, or p would be rounded at a far origin.
        directions = block[:, 1]
        offsets -= np.einsum("nd,nd->n", offsets, directions)[:, None] * directions
        centered, norms = _center_and_scale(
            *in_either_precision(offsets[:, None]), np.zeros_like(self._origin), self._scale
        )
        bounds = centered @ self._factors.T
        bounds -= (directions.astype(np.float32) / 2 @ self._factors[:, :-1].T) ** 2
        bounds[self._clipped | (norms >= _REACH**2)] = -np.inf
        return bounds, norms

    def _centered(self, block: Reals) -> tuple[Floats32, Floats]:
        return _center_and_scale(*in_either_precision(block), self._origin, self._scale)

    def _measure(self, block: Reals, rows: Ints, labels: Ints) -> Floats:
        return _paired_distances(*in_either_precision(block), rows, self._centers, self._missing, labels)


@vector_kernel
def _center_and_scale(
    elements64: Floats, elements32: Floats32, origin: Floats, scale: float
) -> tuple[Floats32, Floats]:
    """(n, d + 1) each (point - origin) × scale, with 0 for NaN and then a 1; and their squared lengths."""
    n = len(elements64) + len(elements32)
    d = len(origin)
    centered = empty((n, d + 1), np.float32)
    norms = empty(n)
    for i in range(n):
        for c in range(d):
            value = elements64[i, 0, c] if len(elements64) else elements32[i, 0, c]
            scaled = np.float32((value - origin[c]) * scale)
            held = min(max(scaled, np.float32(-_REACH * 1.01)), np.float32(_REACH * 1.01))
            centered[i, c] = held if scaled == scaled else np.float32(0)
        norm = 0.0
        for c in range(d):
            norm += np.float64(centered[i, c]) ** 2
        centered[i, d] = 1
        norms[i] = norm
    return centered, norms


@vector_kernel
def _paired_distances(
    elements64: Floats, elements32: Floats32, rows: Ints, centers: Floats, missing: Floats, labels: Ints
) -> Floats:
    """The squared distance of each of `rows` to the centre of its label, from differences in float64."""
    d = centers.shape[1]
    squared = empty(len(rows))
    offset = empty(d)
    for pair in range(len(rows)):
        i = np.uint64(rows[pair])
        j = np.uint64(labels[pair])
        for c in range(d):
            offset[c] = centers[j, c] - (elements64[i, 0, c] if len(elements64) else elements32[i, 0, c])
        if len(missing):
            for c in range(d):
                if_missing = missing[j, c]
                offset[c] = offset[c] if offset[c] == offset[c] else if_missing
        if elements64.shape[1] == 2:
            along = 0.0
            for c in range(d):
                along += offset[c] * elements64[i, 1, c]
            for c in range(d):
                offset[c] -= along * elements64[i, 1, c]
        total = 0.0
        for c in range(d):
            total += offset[c] ** 2
        squared[pair] = total
    return squared
