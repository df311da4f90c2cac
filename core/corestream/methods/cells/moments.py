"""Rows in runs, and each row's distance under the moments of its groups."""

import numpy as np

from corestream.arrays import Floats, Ints, Labels, Singles
from corestream.numerics.compiled import vector_kernel

_CHUNK = 256


@vector_kernel
def sorted_offsets(
    rows: Floats, runs: Labels, starts: Ints, anchors: Floats, scale: Floats, farthest: float
) -> Singles:
    """(row - its run's anchor) × scale, in order of run. Scattering is quicker than gathering."""
    n, d = rows.shape
    offsets, filled = np.empty((n, d), np.float32), starts.astype(np.uint64)
    for i in range(n):
        run = np.uint64(runs[i])
        place = filled[run]
        filled[run] = place + np.uint64(1)
        for c in range(d):
            offsets[place, c] = min(max((rows[i, c] - anchors[run, c]) * scale[c], -farthest), farthest)
    return offsets


@vector_kernel
def run_distances(
    offsets: Singles, starts: Ints, whiteners: Floats, groups: Ints, shifts: Floats, raw: Floats
) -> Singles:
    """(views + 1, n) the squared length of offset + shifts[run, view], whitened as in groups[run, view].

    The last is its squared length in the first view, scaled by `raw`.
    """
    (n, d), views = offsets.shape, groups.shape[1]
    distances, maps = np.zeros((views + 1, n), np.float32), np.empty((views * d, d + 1), np.float32)
    space, white_space = np.empty((d + 1) * _CHUNK, np.float32), np.empty(views * d * _CHUNK, np.float32)
    for run in range(len(starts) - 1):
        for view in range(views):
            group = groups[run, view]
            for r in range(d):
                shift = 0.0
                for c in range(d):
                    maps[view * d + r, c] = whiteners[group, r, c]
                    shift += whiteners[group, r, c] * shifts[run, view, c]
                maps[view * d + r, d] = shift
        for start in range(starts[run], starts[run + 1], _CHUNK):
            width = min(_CHUNK, starts[run + 1] - start)
            chunk, some = space[: (d + 1) * width].reshape(d + 1, width), offsets[start:]
            total = distances[views, start:]
            chunk[d] = 1
            for c in range(d):
                unit, center = np.float32(raw[c]), np.float32(raw[c] * shifts[run, 0, c])
                for i in range(width):
                    chunk[c, i] = some[i, c]
                for i in range(width):
                    value = chunk[c, i] * unit + center
                    total[i] += value * value
            white = white_space[: views * d * width].reshape(views * d, width)
            np.dot(maps, chunk, white)
            for view in range(views):
                total = distances[view, start:]
                for r in range(d):
                    line = np.uint64(view * d + r)
                    for i in range(width):
                        total[i] += white[line, i] * white[line, i]
    return distances
