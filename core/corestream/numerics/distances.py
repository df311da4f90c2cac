"""Euclidean distances, from differences, so that a far origin costs no precision.

This is `Flats.nearest` for plain points that are measured once. It spares them the copy into blocks.
"""

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.numerics.compiled import vector_kernel

_BLOCK = 128
# Rows are turned this many at a time, so that each line of the cache is written whole.
_TILE = 16
# Without it, every fourth column of a block would compete for one set of the cache.
_PADDING = 8


@vector_kernel
def nearest_centers(rows: Floats, centers: Floats) -> tuple[Ints, Floats]:
    """For rows (n, d) and centres (k, d): each row's nearest centre, and its squared distance."""
    n, d = rows.shape
    labels, best = np.empty(n, np.int64), np.empty(n)
    # Two buffers, because an update in place compiles to masked stores, which some CPUs run slowly.
    label, next_label = np.empty(_BLOCK, np.int64), np.empty(_BLOCK, np.int64)
    least, next_least = np.empty(_BLOCK), np.empty(_BLOCK)
    block, squared = np.empty((d, _BLOCK + _PADDING)), np.empty(_BLOCK)
    for start in range(0, n, _BLOCK):
        width = min(_BLOCK, n - start)
        least[:], label[:] = np.inf, 0
        for first in range(0, width, _TILE):
            tile = rows[start + first : start + min(first + _TILE, width)]
            for c in range(d):
                column = block[c, first:]
                for i in range(len(tile)):
                    column[i] = tile[i, c]
        for j in range(len(centers)):
            squared[:] = 0.0
            for c in range(d):
                column, center = block[c], centers[j, c]
                for i in range(width):
                    squared[i] += (column[i] - center) ** 2
            for i in range(width):
                value, old, was = squared[i], least[i], label[i]
                next_label[i], next_least[i] = j if value < old else was, value if value < old else old
            label, next_label, least, next_least = next_label, label, next_least, least
        for i in range(width):
            labels[start + i], best[start + i] = label[i], least[i]
    return labels, best
