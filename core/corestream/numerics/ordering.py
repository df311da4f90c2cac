"""Orders in which neighbours are alike."""

import numpy as np

from corestream.arrays import Floats, Ints, Singles
from corestream.numerics.compiled import kernel, vector_kernel

# The axis of a split is chosen on this many rows.
_PROBES = 12


@kernel
def runs_of(labels: Ints, count: int) -> tuple[Ints, Ints]:
    """The rows in order of label, and where each label's run starts (count + 1,)."""
    starts = np.zeros(count + 1, np.int64)
    for label in labels:
        starts[label + 1] += 1
    for label in range(count):
        starts[label + 1] += starts[label]
    order, filled = np.empty(len(labels), np.int64), starts.copy()
    for i in range(len(labels)):
        order[filled[labels[i]]] = i
        filled[labels[i]] += 1
    return order, starts


@vector_kernel
def split_order(rows: Singles, starts: Ints, probabilities: Floats, least: float) -> Ints:
    """Within each run of `starts`: the leaves of a k-d tree, split until each holds `least` probability."""
    n, d = rows.shape
    order, spare = np.arange(n), np.empty(n + 1, np.int64)
    sums, squares = np.empty(d, np.float32), np.empty(d, np.float32)
    stack = [(starts[run], starts[run + 1], np.inf) for run in range(len(starts) - 1)]
    while stack:
        start, end, mass = stack.pop()
        if mass <= least or end - start < 3:
            continue
        probes = min(_PROBES, end - start)
        stride, first = (end - start) // probes, rows[order[start]]
        sums[:], squares[:] = 0, 0
        for p in range(1, probes):
            row = rows[order[start + p * stride]]
            for c in range(d):
                offset = row[c] - first[c]
                sums[c] += offset
                squares[c] += offset * offset
        axis, widest = 0, np.float32(0)
        for c in range(d):
            spread = squares[c] * probes - sums[c] * sums[c]
            if spread > widest:
                axis, widest = c, spread
        cut = first[axis] + sums[axis] / np.float32(probes)
        low, high, below, mass = start, 0, 0.0, 0.0
        for position in range(start, end):
            index = order[position]
            side = rows[index, axis] <= cut
            order[low], spare[high] = index, index
            low, high = low + side, high + 1 - side
            below, mass = below + side * probabilities[index], mass + probabilities[index]
        for position in range(high):
            order[low + position] = spare[position]
        if start < low < end:
            stack.append((start, low, below))
            stack.append((low, end, mass - below))
    return order
