"""Orders of rows in which neighbours are alike.

A run is a range of consecutive rows. `starts` (runs + 1,) has where each run begins, and then the total.
"""

import numpy as np
from numpy.typing import NDArray

from corestream.arrays import Floats, Floats32, Ints
from corestream.numerics.allocation import empty, zeros
from corestream.numerics.compiled import inlined, kernel, vector_kernel
from corestream.numerics.threads import by_halves

# A k-d split is chosen from this many evenly spaced rows of the node.
_SUBSAMPLE = 12


@kernel
def sort_by_label(labels: Ints, count: int) -> tuple[Ints, Ints]:
    """A stable counting sort of labels below `count`: the order, and the `starts` of the labels' runs."""
    # Label j is counted at j + 2, so that after the sum, starts[j + 1] is where its next row goes.
    starts = zeros(count + 2, np.int64)
    for i in range(len(labels)):
        starts[np.uint64(labels[i] + 2)] += 1
    for label in range(count):
        starts[label + 1] += starts[label]
    order = empty(len(labels), np.int64)
    for i in range(len(labels)):
        cursor = np.uint64(labels[i] + 1)
        order[np.uint64(starts[cursor])] = i
        starts[cursor] += 1
    return order, starts[:-1]


def kd_order(rows: Floats32, starts: Ints, probabilities: Floats, leaf_mass: float) -> Ints:
    """Sorts each run into the leaves of a k-d tree, whose probabilities each sum to about `leaf_mass`."""

    def order_half(_: slice, half: slice, half_starts: Ints) -> Ints:
        order = np.arange(half_starts[-1])
        # Unsigned positions spare a test for negative indices in the innermost loops.
        _kd_sort(order.view(np.uint64), rows[half], half_starts, probabilities[half], leaf_mass)
        return np.asarray(order + half.start)

    return np.concatenate(by_halves(order_half, starts))


@vector_kernel
def _kd_sort(
    order: NDArray[np.uint64], rows: Floats32, starts: Ints, probabilities: Floats, leaf_mass: float
) -> None:
    """Splits each node at the mean of its widest column, with rows weighted by their probability."""
    n, d = rows.shape
    sums = empty(d, np.float32)
    squares = empty(d, np.float32)
    spare = empty(n + 1, np.uint64)
    # A stack of the ends of the nodes that are left. Each node starts where the one before it ends.
    ends = empty(n + len(starts), np.uint64)
    depth = len(starts) - 1
    for run in range(depth):
        ends[run] = starts[depth - run]
    end = np.uint64(0)
    while depth:
        depth -= 1
        start = end
        end = ends[depth]
        count = end - start
        if count < 3:
            continue
        sampled = min(np.uint64(_SUBSAMPLE), count)
        stride = count // sampled
        first = order[start]
        mass = 0.0
        for p in range(sampled):
            mass += probabilities[order[start + np.uint64(p) * stride]]
        if mass * count <= leaf_mass * sampled:
            continue

        # Moments are taken about the first row, so that little cancels.
        for c in range(d):
            sums[c] = squares[c] = 0
        for p in range(1, sampled):
            row = order[start + np.uint64(p) * stride]
            share = np.float32(probabilities[row] / mass)
            for c in range(d):
                offset = rows[row, c] - rows[first, c]
                sums[c] += share * offset
                squares[c] += share * offset * offset
        axis = np.uint64(0)
        largest = np.float32(0)
        for c in range(d):
            variance = squares[c] - sums[c] * sums[c]
            axis = np.uint64(c) if variance > largest else axis
            largest = max(variance, largest)

        middle = _partition(order, spare, start, count, rows, axis, rows[first, axis] + sums[axis])
        if start < middle < end:
            ends[depth + 1] = middle
            depth += 2
            end = start


@inlined
def _partition(
    order: NDArray[np.uint64],
    spare: NDArray[np.uint64],
    start: np.uint64,
    count: np.uint64,
    rows: Floats32,
    axis: np.uint64,
    threshold: np.float32,
) -> np.uint64:
    """Moves the rows up to `threshold` to the front of a node, stably, and returns where the others begin."""
    low = start
    high = np.uint64(0)
    for position in range(count):
        row = order[start + np.uint64(position)]
        below = np.uint64(rows[row, axis] <= threshold)
        # The row is written to both sides and only one advances, since a branch would be mispredicted.
        order[low] = spare[high] = row
        low += below
        high += np.uint64(1) - below
    for position in range(high):
        order[low + np.uint64(position)] = spare[position]
    return low
