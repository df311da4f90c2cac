"""Orders of rows in which neighbours are alike.

A run is a range of consecutive rows. `starts` (runs + 1,) has where each run begins, and then the total.
"""

import numpy as np
from numpy.typing import NDArray

from corestream.arrays import Floats, Floats32, Ints, Labels, Reals
from corestream.numerics.allocation import empty, zeros
from corestream.numerics.compiled import kernel, vector_kernel
from corestream.numerics.threads import by_halves

# A k-d split is chosen from this many evenly spaced rows of the node.
_SUBSAMPLE = 12


def sort_by_label(labels: Ints | Labels, count: int) -> tuple[Ints, Ints]:
    """A stable sort of labels below `count`: the order, and the `starts` of the labels' runs."""
    return _counting_sort(np.ascontiguousarray(labels, np.int32), int(count))


@kernel
def _counting_sort(labels: Labels, count: int) -> tuple[Ints, Ints]:
    # Label j is counted at j + 2, so the place j + 1 moves from the start of its run to the end.
    cursors = zeros(count + 2, np.int64)
    for i in range(len(labels)):
        cursors[np.uint64(labels[i] + 2)] += 1
    for label in range(count):
        cursors[label + 2] += cursors[label + 1]
    order = empty(len(labels), np.int64)
    for i in range(len(labels)):
        place = np.uint64(labels[i] + 1)
        order[np.uint64(cursors[place])] = i
        cursors[place] += 1
    return order, cursors[: count + 1]


def largest_rows(values: Reals, count: int) -> Ints:
    """The positions of the `count` largest values, in no order, or of all if there are no more."""
    if count >= len(values):
        return np.arange(len(values))
    if not count:
        return np.arange(0)
    # The maxima of `count` columns are that many values, so nothing below the least of them is needed.
    bound = values[len(values) % count :].reshape(-1, count).max(0).min()
    candidates = np.flatnonzero(~(values < bound))
    return candidates.take(np.argpartition(values.take(candidates), -count)[-count:])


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

        # A stable partition. Each row is written to both sides, since a branch would be mispredicted.
        threshold = rows[first, axis] + sums[axis]
        middle = start
        above = np.uint64(0)
        for position in range(count):
            row = order[start + np.uint64(position)]
            is_below = np.uint64(rows[row, axis] <= threshold)
            order[middle] = spare[above] = row
            middle += is_below
            above += np.uint64(1) - is_below
        for position in range(above):
            order[middle + np.uint64(position)] = spare[position]
        if start < middle < end:
            ends[depth + 1] = middle
            depth += 2
            end = start
