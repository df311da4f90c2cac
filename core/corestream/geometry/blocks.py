"""Distances from flats to centres, for a block of items at a time in SIMD lanes.

Both kernels serve float64, for answers, and float32, for the estimates that guide sampling.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from corestream.arrays import Floats, Ints, Reals
from corestream.numerics.compiled import vector_kernel

_BLOCK = 128


def blocked(rows: Floats) -> Reals:
    """Rows (n, m, r, d) as (blocks, m, r, d, lanes)."""
    return _filled(rows, np.zeros(rows.shape[3]), 1.0, False, _empty(rows, np.float64))


def single_blocked(rows: Floats, origin: Floats, scale: float) -> Reals:
    """The same in float32, less `origin` and times `scale`. A line is given by its point nearest `origin`."""
    return _filled(rows, origin, scale, rows.shape[2] == 2, _empty(rows, np.float32))


def _empty(rows: Floats, dtype: type[np.floating[Any]]) -> Reals:
    blocks = np.empty((-(-len(rows) // _BLOCK), *rows.shape[1:], _BLOCK), dtype)
    blocks[-1:] = 0
    return blocks


@vector_kernel
def _filled(rows: Floats, origin: Floats, scale: float, slide: bool, blocks: Reals) -> Reals:
    m, r, d = rows.shape[1:]
    along = np.empty(_BLOCK)
    for b in range(len(blocks)):
        part = rows[b * _BLOCK : (b + 1) * _BLOCK]
        for e in range(m):
            along[:] = 0.0
            for c in range(d * slide):
                for i in range(len(part)):
                    along[i] += (origin[c] - part[i, e, 0, c]) * part[i, e, 1, c]
            for c in range(d):
                for i in range(len(part) * (r - 1)):
                    blocks[b, e, 1, c, i] = part[i, e, 1, c]
                for i in range(len(part)):
                    offset = part[i, e, 0, c] - origin[c]
                    blocks[b, e, 0, c, i] = (offset + along[i] * part[i, e, r - 1, c]) * scale
    return blocks


@vector_kernel
def closest(
    blocks: Reals, centers: Reals, gaps: Reals, colors: Ints, group: int, n: int, named: bool
) -> tuple[NDArray[Any], Ints]:
    """Each item's squared distance to the nearest of each run of `group` centres, from differences.

    NaN in an item counts as the centre's gap in that column. If `named`, there is one run, and the second
    result (2, n) has the centre and the element that are closest.
    """
    count, m, r, d = blocks.shape[:4]
    table = np.empty((len(centers) // group, n), blocks.dtype)
    pairs = np.empty((2, n * named), np.int64)
    along, squared = np.empty(_BLOCK, blocks.dtype), np.zeros(_BLOCK, blocks.dtype)
    # A minimum in place compiles to masked stores, which are slow, so two buffers take turns.
    low, last = np.empty(_BLOCK, blocks.dtype), np.empty(_BLOCK, blocks.dtype)
    pair, last_pair = np.empty(_BLOCK, np.int64), np.empty(_BLOCK, np.int64)
    for b in range(count):
        start, width = b * _BLOCK, min(_BLOCK, n - b * _BLOCK)
        for q in range(len(table)):
            for i in range(_BLOCK):
                low[i], pair[i] = np.inf, 0
            for j in range(q * group, (q + 1) * group):
                for e in range(max(colors[j], 0), m if colors[j] < 0 else colors[j] + 1):
                    low, last = last, low
                    if r == 2 and d == 2:  # The plane, and lines in space, take one pass.
                        x, y = centers[j, 0], centers[j, 1]
                        for i in range(_BLOCK):
                            dx, dy = x - blocks[b, e, 0, 0, i], y - blocks[b, e, 0, 1, i]
                            low[i] = min(
                                last[i], (dx * blocks[b, e, 1, 1, i] - dy * blocks[b, e, 1, 0, i]) ** 2
                            )
                    elif r == 2 and d == 3:
                        x, y, z = centers[j, 0], centers[j, 1], centers[j, 2]
                        for i in range(_BLOCK):
                            dx, u = x - blocks[b, e, 0, 0, i], blocks[b, e, 1, 0, i]
                            dy, v = y - blocks[b, e, 0, 1, i], blocks[b, e, 1, 1, i]
                            dz, w = z - blocks[b, e, 0, 2, i], blocks[b, e, 1, 2, i]
                            cross = (dy * w - dz * v) ** 2 + (dz * u - dx * w) ** 2 + (dx * v - dy * u) ** 2
                            low[i] = min(last[i], cross)
                    elif d == 2:
                        x, y, gap_x, gap_y = centers[j, 0], centers[j, 1], gaps[j, 0] ** 2, gaps[j, 1] ** 2
                        for i in range(_BLOCK):
                            xx, yy = (x - blocks[b, e, 0, 0, i]) ** 2, (y - blocks[b, e, 0, 1, i]) ** 2
                            low[i] = min(last[i], (xx if xx == xx else gap_x) + (yy if yy == yy else gap_y))
                    else:
                        if r == 1:
                            for c in range(d):
                                x, gap = centers[j, c], gaps[j, c] ** 2
                                for i in range(_BLOCK):
                                    term = (x - blocks[b, e, 0, c, i]) ** 2
                                    squared[i] += term if term == term else gap
                        else:
                            for i in range(_BLOCK):
                                along[i] = 0
                            for c in range(d):
                                x = centers[j, c]
                                for i in range(_BLOCK):
                                    along[i] += (x - blocks[b, e, 0, c, i]) * blocks[b, e, 1, c, i]
                            for c in range(d):
                                x = centers[j, c]
                                for i in range(_BLOCK):
                                    squared[i] += (
                                        x - blocks[b, e, 0, c, i] - along[i] * blocks[b, e, 1, c, i]
                                    ) ** 2
                        for i in range(_BLOCK):
                            low[i], squared[i] = min(last[i], squared[i]), 0
                    if named:
                        pair, last_pair, this = last_pair, pair, j << 32 | e
                        for i in range(_BLOCK):
                            earlier = last_pair[i]
                            pair[i] = this if low[i] < last[i] else earlier
            for i in range(width):
                table[q, start + i] = low[i]
        for i in range(width * named):
            pairs[0, start + i], pairs[1, start + i] = pair[i] >> 32, pair[i] & 0xFFFFFFFF
    return table, pairs
