"""Weighted sums of the products of columns, from which means and covariances follow."""

import numpy as np

from corestream.arrays import Floats, Ints, Reals
from corestream.numerics.compiled import vector_kernel

_CHUNK = 256


@vector_kernel
def run_products(rows: Reals, origin: Floats, weights: Floats, starts: Ints) -> Floats:
    """(runs, d + 1, d + 1) each run's weighted sum of the products of (row - origin, 1), in double precision.

    Two columns meet four at a time, and only below the diagonal. That is twice as quick as BLAS.
    """
    d = rows.shape[1]
    padded = d // 4 * 4 + 4
    products, sums = np.empty((len(starts) - 1, d + 1, d + 1)), np.empty((padded, padded))
    chunk = np.zeros((padded, _CHUNK + 8))  # The 8 keep its rows from sharing cache sets.
    chunk[d], x, y = 1, np.empty(_CHUNK), np.empty(_CHUNK)
    for run in range(len(products)):
        sums[:] = 0
        for start in range(starts[run], starts[run + 1], _CHUNK):
            width, some, weight = min(_CHUNK, starts[run + 1] - start), rows[start:], weights[start:]
            for c in range(d):
                shift = origin[c]
                for i in range(width):
                    chunk[c, i] = some[i, c] - shift
            for r in range(0, d + 1, 2):
                one, two = chunk[r], chunk[r + 1]
                for i in range(width):
                    x[i], y[i] = weight[i] * one[i], weight[i] * two[i]
                for c in range(0, r + 2, 4):
                    p, q, s, t = chunk[c], chunk[c + 1], chunk[c + 2], chunk[c + 3]
                    xp = xq = xs = xt = yp = yq = ys = yt = 0.0
                    for i in range(width):
                        xp, xq, xs, xt = (
                            xp + x[i] * p[i],
                            xq + x[i] * q[i],
                            xs + x[i] * s[i],
                            xt + x[i] * t[i],
                        )
                        yp, yq, ys, yt = (
                            yp + y[i] * p[i],
                            yq + y[i] * q[i],
                            ys + y[i] * s[i],
                            yt + y[i] * t[i],
                        )
                    for place, (upper, lower) in enumerate(((xp, yp), (xq, yq), (xs, ys), (xt, yt))):
                        sums[r, c + place] += upper
                        sums[r + 1, c + place] += lower
        for r in range(d + 1):
            for c in range(r + 1):
                products[run, r, c] = products[run, c, r] = sums[r, c]
    return products
