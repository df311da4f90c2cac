"""Covers of points by balls."""

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.numerics.compiled import vector_kernel


@vector_kernel
def covering_balls(rows: Floats, radii: Floats, count: int) -> tuple[Ints, Floats]:
    """Up to `count` rows, and radii about them that contain the ball (row, radius) of every row."""
    n, d = rows.shape
    picks, owner, gap = np.zeros(count, np.int64), np.zeros(n, np.int64), np.full(n, np.inf)
    made = 0
    while made < count:
        picks[made] = np.argmax(gap)
        if gap[picks[made]] == 0:
            break
        for i in range(n):
            squared = 0.0
            for c in range(d):
                squared += (rows[i, c] - rows[picks[made], c]) ** 2
            if squared < gap[i]:
                owner[i], gap[i] = made, squared
        made += 1
    reach = np.zeros(made)
    for i in range(n):
        reach[owner[i]] = max(reach[owner[i]], np.sqrt(gap[i]) + radii[i])
    return picks[:made], reach
