"""Distances from items to centres, for a block of items at a time in SIMD lanes.

Items come as rows (n, m, r, d), which `flats.py` describes, and blocks are (n / 128, m, r, d, 128). They are
float64 for answers, and float32 for the estimates that guide sampling.
"""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from corestream.arrays import Floats, Ints, Reals
from corestream.numerics.allocation import empty, zeros
from corestream.numerics.compiled import vector_kernel

_BLOCK = 128


def float64_blocks(rows: Floats) -> Reals:
    """The rows as blocks. The last block is padded with zeros."""
    blocks = _allocate_blocks(rows, np.float64)
    by_item = np.moveaxis(blocks, -1, 1)
    whole, rest = divmod(len(rows), _BLOCK)
    by_item[:whole] = rows[: whole * _BLOCK].reshape(whole, _BLOCK, *rows.shape[1:])
    by_item[whole:, :rest] = rows[whole * _BLOCK :]
    return blocks


def float32_blocks(rows: Floats, origin: Floats, scale: float) -> Reals:
    """The same for (point - origin) × scale. A line is given by its point that is nearest to `origin`."""
    blocks = _allocate_blocks(rows, np.float32)
    _fill_scaled(rows, origin, scale, blocks)
    return blocks


def _allocate_blocks(rows: Floats, dtype: type[np.floating[Any]]) -> Reals:
    blocks = np.empty((-(-len(rows) // _BLOCK), *rows.shape[1:], _BLOCK), dtype)
    blocks[-1:] = 0
    return blocks


@vector_kernel
def _fill_scaled(rows: Floats, origin: Floats, scale: float, blocks: Reals) -> None:
    _, m, r, d = rows.shape
    along = empty(_BLOCK)
    for b in range(len(blocks)):
        items = rows[b * _BLOCK : (b + 1) * _BLOCK]
        for e in range(m):
            along[:] = 0.0
            for c in range(d * (r - 1)):
                for i in range(len(items)):
                    along[i] += (origin[c] - items[i, e, 0, c]) * items[i, e, 1, c]
            for c in range(d):
                for i in range(len(items) * (r - 1)):
                    blocks[b, e, 1, c, i] = items[i, e, 1, c]
                for i in range(len(items)):
                    offset = items[i, e, 0, c] - origin[c]
                    blocks[b, e, 0, c, i] = (offset + along[i] * items[i, e, r - 1, c]) * scale


def min_squared_distances(
    blocks: Reals, centers: Reals, missing_offsets: Reals | None, colors: Ints, k: int, n: int, argmin: bool
) -> tuple[NDArray[Any], Ints]:
    """(queries, n) each item's squared distance to the nearest centre of each query, which has k centres.

    `missing_offsets` is what a NaN of an item counts as, for each centre and column. It is None for lines.
    With `argmin` there is one query, and the second result (2, n) has each item's closest centre and element.
    """
    if missing_offsets is None:
        return _min_squared_distances(blocks, centers, colors, k, n, argmin, True, None, None)
    if blocks.shape[3] == 2:
        return _min_squared_distances(blocks, centers, colors, k, n, argmin, None, missing_offsets, None)
    return _min_squared_distances(blocks, centers, colors, k, n, argmin, None, None, missing_offsets)


@vector_kernel
def _min_squared_distances(
    blocks: Reals,
    centers: Reals,
    colors: Ints,
    k: int,
    n: int,
    argmin: bool,
    lines: Literal[True] | None,
    planar_missing: Reals | None,
    missing: Reals | None,
) -> tuple[NDArray[Any], Ints]:
    """One of the last three arguments is given, for lines, points in the plane or other points.

    Numba does not compile the branch of an argument that is None. The branches are not functions of their
    own, because a call for each block would double the time.
    """
    _, m, _, d, _ = blocks.shape
    distances = empty((len(centers) // k, n), blocks.dtype)
    closest = empty((2, n * argmin), np.int64)
    squared = zeros(_BLOCK, blocks.dtype)
    along = empty(_BLOCK, blocks.dtype)
    # Stored, because the compiler would otherwise subtract in an order that loses a far origin's digits.
    offsets = empty((d, _BLOCK), blocks.dtype)
    # Two buffers take turns, because an update in place compiles to masked stores, which are slow.
    least, last = empty(_BLOCK, blocks.dtype), empty(_BLOCK, blocks.dtype)
    pair, last_pair = empty(_BLOCK, np.int64), empty(_BLOCK, np.int64)
    for b in range(len(blocks)):
        start = b * _BLOCK
        width = min(_BLOCK, n - start)
        for q in range(len(distances)):
            for i in range(_BLOCK):
                least[i] = np.inf
                pair[i] = 0
            for j in range(q * k, (q + 1) * k):
                # A centre with a colour serves only the element at that position.
                for e in range(max(colors[j], 0), m if colors[j] < 0 else colors[j] + 1):
                    least, last = last, least
                    if missing is not None:
                        for c in range(d):
                            x = centers[j, c]
                            if_nan = missing[j, c] ** 2
                            for i in range(_BLOCK):
                                term = (x - blocks[b, e, 0, c, i]) ** 2
                                squared[i] += term if term == term else if_nan
                        for i in range(_BLOCK):
                            least[i] = min(last[i], squared[i])
                            squared[i] = 0
                    if planar_missing is not None:
                        x, y = centers[j, 0], centers[j, 1]
                        nan_x, nan_y = planar_missing[j, 0] ** 2, planar_missing[j, 1] ** 2
                        for i in range(_BLOCK):
                            xx, yy = (x - blocks[b, e, 0, 0, i]) ** 2, (y - blocks[b, e, 0, 1, i]) ** 2
                            least[i] = min(last[i], (xx if xx == xx else nan_x) + (yy if yy == yy else nan_y))
                    if lines is not None:
                        if d == 2:  # In two and three dimensions, a cross product takes one pass.
                            x, y = centers[j, 0], centers[j, 1]
                            for i in range(_BLOCK):
                                dx, dy = x - blocks[b, e, 0, 0, i], y - blocks[b, e, 0, 1, i]
                                cross = dx * blocks[b, e, 1, 1, i] - dy * blocks[b, e, 1, 0, i]
                                least[i] = min(last[i], cross**2)
                        elif d == 3:
                            x, y, z = centers[j, 0], centers[j, 1], centers[j, 2]
                            for i in range(_BLOCK):
                                dx, u = x - blocks[b, e, 0, 0, i], blocks[b, e, 1, 0, i]
                                dy, v = y - blocks[b, e, 0, 1, i], blocks[b, e, 1, 1, i]
                                dz, w = z - blocks[b, e, 0, 2, i], blocks[b, e, 1, 2, i]
                                norm = (
                                    (dy * w - dz * v) ** 2 + (dz * u - dx * w) ** 2 + (dx * v - dy * u) ** 2
                                )
                                least[i] = min(last[i], norm)
                        else:
                            for i in range(_BLOCK):
                                along[i] = 0
                            for c in range(d):
                                x = centers[j, c]
                                for i in range(_BLOCK):
                                    offsets[c, i] = x - blocks[b, e, 0, c, i]
                                    along[i] += offsets[c, i] * blocks[b, e, 1, c, i]
                            for c in range(d):
                                for i in range(_BLOCK):
                                    squared[i] += (offsets[c, i] - along[i] * blocks[b, e, 1, c, i]) ** 2
                            for i in range(_BLOCK):
                                least[i] = min(last[i], squared[i])
                                squared[i] = 0
                    if argmin:
                        pair, last_pair = last_pair, pair
                        this_pair = j << 32 | e
                        for i in range(_BLOCK):
                            earlier = last_pair[i]
                            pair[i] = this_pair if least[i] < last[i] else earlier
            for i in range(width):
                distances[q, np.uint64(start + i)] = least[i]
        for i in range(width * argmin):
            closest[0, np.uint64(start + i)] = pair[i] >> 32
            closest[1, np.uint64(start + i)] = pair[i] & 0xFFFFFFFF
    return distances, closest
