"""Orders in which neighbours are alike."""

import numpy as np

from corestream.arrays import Floats, Ints, Singles
from corestream.numerics.compiled import kernel, vector_kernel
from corestream.numerics.threads import by_halves

# A split is at the mean of the widest column, as seen on this many rows that count by their probability.
_PROBES = 12


@kernel
def runs_of(labels: Ints, count: int) -> tuple[Ints, Ints]:
    """The rows in order of label, and where each label's run starts (count + 1,)."""
    starts = np.zeros(count + 1, np.int64)
    for label in labels:
        starts[np.uint64(label + 1)] += 1
    for label in range(count):
        starts[label + 1] += starts[label]
    order, filled = np.empty(len(labels), np.int64), starts.copy()
    for i in range(len(labels)):
        run = np.uint64(labels[i])
        order[np.uint64(filled[run])] = i
        filled[run] += 1
    return order, starts


def split_order(rows: Singles, starts: Ints, probabilities: Floats, least: float) -> Ints:
    """Within each run of `starts`: the leaves of a k-d tree, each with about `least` probability."""

    def ordered(_: slice, some: slice, cuts: Ints) -> Ints:
        return np.asarray(_split(rows[some], cuts, probabilities[some], least) + some.start)

    return np.concatenate(by_halves(ordered, starts))


@vector_kernel
def _split(rows: Singles, starts: Ints, probabilities: Floats, least: float) -> Ints:
    n, d = rows.shape
    # Unsigned positions spare a test for negative indices in the innermost loops.
    order, spare, one = np.arange(n).view(np.uint64), np.empty(n + 1, np.uint64), np.uint64(1)
    sums, squares = np.empty(d, np.float32), np.empty(d, np.float32)
    stack = [(np.uint64(starts[run]), np.uint64(starts[run + 1])) for run in range(len(starts) - 1)]
    while stack:
        start, end = stack.pop()
        count = end - start
        if count < 3:
            continue
        probes = min(np.uint64(_PROBES), count)
        stride, first, mass = count // probes, order[start], 0.0
        for p in range(probes):
            mass += probabilities[order[start + np.uint64(p) * stride]]
        if mass * count <= least * probes:
            continue
        for c in range(d):
            sums[c] = squares[c] = 0
        for p in range(1, probes):
            row = order[start + np.uint64(p) * stride]
            share = np.float32(probabilities[row] / mass)
            for c in range(d):
                offset = rows[row, c] - rows[first, c]
                sums[c] += share * offset
                squares[c] += share * offset * offset
        axis, widest = np.uint64(0), np.float32(0)
        for c in range(d):
            spread = squares[c] - sums[c] * sums[c]
            axis, widest = np.uint64(c) if spread > widest else axis, max(spread, widest)
        cut = rows[first, axis] + sums[axis]
        low, high = start, np.uint64(0)
        for position in range(count):
            row = order[start + np.uint64(position)]
            below = np.uint64(rows[row, axis] <= cut)
            order[low], spare[high] = row, row
            low, high = low + below, high + one - below
        for position in range(high):
            order[low + np.uint64(position)] = spare[position]
        if start < low < end:
            stack.append((start, low))
            stack.append((low, end))
    return order.view(np.int64)
