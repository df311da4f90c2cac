"""Euclidean distances, from differences, so that a far origin costs no precision."""

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.numerics.compiled import vector_kernel

_BLOCK = 128


@vector_kernel
def nearest_centers(rows: Floats, centers: Floats) -> tuple[Ints, Floats]:
    """For rows (n, d) and centres (k, d): each row's nearest centre, and its squared distance."""
    n, d = rows.shape
    labels, best = np.zeros(n, np.int64), np.full(n, np.inf)
    block, squared = np.empty((d, _BLOCK)), np.empty(_BLOCK)
    for start in range(0, n, _BLOCK):
        width = min(_BLOCK, n - start)
        label, least = labels[start : start + width], best[start : start + width]
        for i in range(width):
            for c in range(d):
                block[c, i] = rows[start + i, c]
        for j in range(len(centers)):
            squared[:] = 0.0
            for c in range(d):
                column, center = block[c], centers[j, c]
                for i in range(width):
                    squared[i] += (column[i] - center) ** 2
            for i in range(width):
                closer = squared[i] < least[i]
                label[i] = j if closer else label[i]
                least[i] = squared[i] if closer else least[i]
    return labels, best
