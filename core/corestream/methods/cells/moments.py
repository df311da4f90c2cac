"""Weighted moments of groups of rows, and each row's distance under them."""

import numpy as np

from corestream.arrays import Floats, Ints, Singles
from corestream.numerics.compiled import vector_kernel

_CHUNK = 256


@vector_kernel
def run_moments(
    rows: Floats, weights: Floats, order: Ints, starts: Ints, scale: Floats, farthest: float
) -> tuple[Singles, Floats]:
    """In `order`: each row less its run's first, scaled; and each run's weighted products of (that, 1)."""
    d = rows.shape[1]
    offsets, products = np.empty((len(order), d), np.float32), np.zeros((len(starts) - 1, d + 1, d + 1))
    chunk = np.empty((_CHUNK, d + 1))
    for run in range(len(starts) - 1):
        first = rows[order[starts[run]]]
        for start in range(starts[run], starts[run + 1], _CHUNK):
            width = min(_CHUNK, starts[run + 1] - start)
            for i in range(width):
                row, root = rows[order[start + i]], np.sqrt(weights[start + i])
                for c in range(d):
                    value = min(max((row[c] - first[c]) * scale[c], -farthest), farthest)
                    offsets[start + i, c], chunk[i, c] = value, value * root
                chunk[i, d] = root
            part = np.dot(chunk[:width].T, chunk[:width])
            for r in range(d + 1):
                for c in range(d + 1):
                    products[run, r, c] += part[r, c]
    return offsets, products


@vector_kernel
def run_distances(offsets: Singles, starts: Ints, maps: Singles, groups: Ints, shifts: Floats) -> Singles:
    """(views, n): ‖maps[groups[run, view]] @ (offset + shifts[run, view])‖² for the rows of each run."""
    (n, d), views = offsets.shape, groups.shape[1]
    distances, white = np.zeros((views, n), np.float32), np.empty(d * _CHUNK, np.float32)
    for run in range(len(starts) - 1):
        for start in range(starts[run], starts[run + 1], _CHUNK):
            width = min(_CHUNK, starts[run + 1] - start)
            mapped = white[: d * width].reshape(d, width)
            for view in range(views):
                matrix = maps[groups[run, view]]
                np.dot(matrix, offsets[start : start + width].T, mapped)
                total = distances[view, start : start + width]
                for c in range(d):
                    exact = 0.0
                    for t in range(d):
                        exact += matrix[c, t] * shifts[run, view, t]
                    shift = np.float32(exact)
                    for i in range(width):
                        value = mapped[c, i] + shift
                        total[i] += value * value
    return distances
