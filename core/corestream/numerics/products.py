"""Weighted Gram matrices, from which means and covariances follow."""

import numpy as np

from corestream.arrays import Floats, Floats32, Ints, Reals, in_either_precision
from corestream.numerics.allocation import empty, zeros
from corestream.numerics.compiled import vector_kernel

_CHUNK = 256
# Added to the length of a chunk's lines, so that they fall into different sets of the CPU's cache.
_PADDING = 8


def gram_matrices(rows: Reals, origin: Floats, weights: Floats, starts: Ints) -> Floats:
    """(runs, d + 1, d + 1) Σ weight × z zᵀ over each run of rows, with z = (row - origin, 1), in float64."""
    return _gram_matrices(*in_either_precision(rows), origin, weights, starts)


@vector_kernel
def _gram_matrices(rows64: Floats, rows32: Floats32, origin: Floats, weights: Floats, starts: Ints) -> Floats:
    """Sums the lower triangle in tiles of two rows (a, b) and four columns: twice as quick as BLAS."""
    d = len(origin)
    padded = d // 4 * 4 + 4
    grams = empty((len(starts) - 1, d + 1, d + 1))
    chunk = zeros((padded, _CHUNK + _PADDING))
    for i in range(_CHUNK):
        chunk[d, i] = 1
    a, b = empty(_CHUNK), empty(_CHUNK)
    for run in range(len(grams)):
        sums = zeros((padded, padded))
        for start in range(starts[run], starts[run + 1], _CHUNK):
            width = min(_CHUNK, starts[run + 1] - start)
            chunk_weights = weights[start:]
            for c in range(d):
                shift = origin[c]
                for i in range(width):
                    row = np.uint64(start + i)
                    chunk[c, i] = (rows64[row, c] if len(rows64) else rows32[row, c]) - shift
            for r in range(0, d + 1, 2):
                column_a, column_b = chunk[r], chunk[r + 1]
                for i in range(width):
                    a[i], b[i] = chunk_weights[i] * column_a[i], chunk_weights[i] * column_b[i]
                for c in range(0, r + 2, 4):
                    z0, z1, z2, z3 = chunk[c], chunk[c + 1], chunk[c + 2], chunk[c + 3]
                    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = 0.0
                    for i in range(width):
                        a0 += a[i] * z0[i]
                        a1 += a[i] * z1[i]
                        a2 += a[i] * z2[i]
                        a3 += a[i] * z3[i]
                        b0 += b[i] * z0[i]
                        b1 += b[i] * z1[i]
                        b2 += b[i] * z2[i]
                        b3 += b[i] * z3[i]
                    tile_a, tile_b = (a0, a1, a2, a3), (b0, b1, b2, b3)
                    for t in range(4):
                        sums[r, c + t] += tile_a[t]
                        sums[r + 1, c + t] += tile_b[t]
        for r in range(d + 1):
            for c in range(r + 1):
                grams[run, r, c] = grams[run, c, r] = sums[r, c]
    return grams
