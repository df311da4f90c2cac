"""Euclidean distances from plain rows to centres.

They are summed from differences, so that a far origin costs no precision. This does what `Flats.nearest`
does, for rows that are measured only once and so would not repay a copy into blocks.
"""

import numpy as np

from corestream.arrays import Floats, Ints, Reals, widened
from corestream.numerics.allocation import empty, zeros
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.screening import PART_WORK, Screen, distance_work, repays_screening
from corestream.numerics.threads import in_parts

_BLOCK = 128
# Rows are transposed this many at a time, so that each cache line is written whole.
_TILE = 16
# Added to the length of a block's lines, so that they fall into different sets of the CPU's cache.
_PADDING = 8


def nearest_centers(rows: Reals, centers: Floats) -> tuple[Ints, Floats]:
    """For rows (n, d) and centres (k, d): each row's nearest centre, and its squared distance."""
    k, d = centers.shape
    if repays_screening(k, d):
        return Screen(centers).nearest(rows[:, None])
    most = max(_BLOCK, int(PART_WORK / distance_work(k, d, d)))
    parts = in_parts(lambda part: _nearest_by_differences(widened(rows[part]), centers), len(rows), most)
    if len(parts) == 1:
        return parts[0]
    labels, squared = zip(*parts, strict=True)
    return np.concatenate(labels), np.concatenate(squared)


@vector_kernel
def _nearest_by_differences(rows: Floats, centers: Floats) -> tuple[Ints, Floats]:
    n, d = rows.shape
    labels = empty(n, np.int64)
    distances = empty(n)
    # Two buffers take turns, because an update in place compiles to masked stores, which are slow.
    label, next_label = empty(_BLOCK, np.int64), empty(_BLOCK, np.int64)
    least, next_least = empty(_BLOCK), empty(_BLOCK)
    block = empty((d, _BLOCK + _PADDING))
    squared = zeros(_BLOCK)
    for start in range(0, n, _BLOCK):
        width = min(_BLOCK, n - start)
        for i in range(_BLOCK):
            least[i] = np.inf
            label[i] = 0
        for first in range(0, width, _TILE):
            for c in range(d):
                for i in range(first, min(first + _TILE, width)):
                    block[c, np.uint64(i)] = rows[np.uint64(start + i), c]
        for j in range(len(centers)):
            for c in range(d):
                center = centers[j, c]
                for i in range(width):
                    squared[i] += (block[c, i] - center) ** 2
            for i in range(width):
                new, old = squared[i], least[i]
                old_label = label[i]
                next_label[i] = j if new < old else old_label
                next_least[i] = new if new < old else old
                squared[i] = 0.0
            label, next_label = next_label, label
            least, next_least = next_least, least
        for i in range(width):
            labels[np.uint64(start + i)] = label[i]
            distances[np.uint64(start + i)] = least[i]
    return labels, distances
