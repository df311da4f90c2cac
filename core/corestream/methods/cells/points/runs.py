"""Kernels over rows that are sorted into runs, as `partition.py` describes."""

import numpy as np

from corestream.arrays import Floats, Floats32, Ints, Labels
from corestream.numerics.allocation import empty, zeros
from corestream.numerics.compiled import vector_kernel

_CHUNK = 256


@vector_kernel
def sorted_offsets(
    rows: Floats, runs: Labels, starts: Ints, anchors: Floats, scale: Floats, limit: float
) -> Floats32:
    """(row - its run's anchor) × scale, clipped to ±limit, in order of run. Scattering beats gathering."""
    n, d = rows.shape
    offsets = empty((n, d), np.float32)
    cursors = starts.copy()
    for i in range(n):
        run = np.uint64(runs[i])
        target = np.uint64(cursors[run])
        cursors[run] += 1
        for c in range(d):
            offsets[target, c] = min(max((rows[i, c] - anchors[run, c]) * scale[c], -limit), limit)
    return offsets


@vector_kernel
def group_distances(
    offsets: Floats32, starts: Ints, whitenings: Floats, run_groups: Ints, run_shifts: Floats, to_raw: Floats
) -> Floats32:
    """(groupings + 1, n) each row's squared Mahalanobis distance from the mean of each of its groups.

    The last line has its squared Euclidean distance, in raw units, from the mean of its first group.
    """
    n, d = offsets.shape
    groupings = run_groups.shape[1]
    distances = zeros((groupings + 1, n), np.float32)
    # One matrix whitens (offset, 1) for all the groups of a run.
    transform = empty((groupings * d, d + 1), np.float32)
    for run in range(len(starts) - 1):
        for grouping in range(groupings):
            group = run_groups[run, grouping]
            for r in range(d):
                shift = 0.0
                for c in range(d):
                    transform[grouping * d + r, c] = whitenings[group, r, c]
                    shift += whitenings[group, r, c] * run_shifts[run, grouping, c]
                transform[grouping * d + r, d] = shift
        for start in range(starts[run], starts[run + 1], _CHUNK):
            width = min(_CHUNK, starts[run + 1] - start)
            first = np.uint64(start)
            chunk = empty((d + 1, width), np.float32)
            for i in range(width):
                chunk[d, i] = 1
            for c in range(d):
                unit = np.float32(to_raw[c])
                raw_shift = np.float32(to_raw[c] * run_shifts[run, 0, c])
                for i in range(width):
                    chunk[c, i] = offsets[first + np.uint64(i), c]
                for i in range(width):
                    value = chunk[c, i] * unit + raw_shift
                    distances[groupings, first + np.uint64(i)] += value * value
            whitened = empty((groupings * d, width), np.float32)
            np.dot(transform, chunk, whitened)
            for grouping in range(groupings):
                for r in range(d):
                    line = np.uint64(grouping * d + r)
                    for i in range(width):
                        distances[grouping, first + np.uint64(i)] += whitened[line, i] * whitened[line, i]
    return distances
