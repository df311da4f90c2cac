"""Taking items out of a reduced node, when only their indices and weights are known.

What remains of a sample is a sample of what remains, so it only needs scaling to the new total weight.
Sums cannot give back a row that nobody knows, and a minimum or maximum may be that row's own value. So the
statistics and tallies are made again from the rows that the node still has, and are marked as estimates.
"""

import math
from dataclasses import replace

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.data.items import Items, joined
from corestream.data.node import Cover, Node, joined_covers
from corestream.data.tags import group_labels
from corestream.data.tallies import tallies_of
from corestream.kinds import Kind
from corestream.numerics.blas import serial_blas
from corestream.numerics.repeats import group_copies

# A difference of weights below this share of the larger has lost its digits to rounding.
_ROUNDING = 1e-12


@serial_blas()
def node_without(kind: Kind, node: Node, indices: Ints, weights: Floats) -> Node | None:
    """The node of the other items. None if it keeps the row of none of them. `indices` are sorted."""
    is_deleted = np.isin(node.cover.items.indices, indices)
    outermost = node.cover.items.take(np.flatnonzero(~is_deleted))
    sample = _with_copies_in_place(node.items, outermost, indices, weights)
    rows = np.flatnonzero(~np.isin(sample.indices, indices))
    if len(rows):
        items, inclusion, groups = sample.take(rows), node.inclusion[rows], node.groups[rows]
    elif len(outermost):
        items = outermost.take(np.unique(outermost.indices, return_index=True)[1])
        inclusion = np.full(len(items), len(items) / node.statistics.count)
        groups = np.empty((len(items), 0), np.int64)
    else:
        return None

    weight = node.statistics.weight - math.fsum(weights)
    if not node.exact and weight > _ROUNDING * node.statistics.weight:
        shares = items.weights / items.weights.sum()
        items = replace(items, weights=np.maximum(shares * weight, math.ulp(0)))
    known = joined([items, outermost])
    extent = kind.statistics(known)
    statistics = replace(
        kind.statistics(items),
        count=len(items) if node.exact else max(node.statistics.count - len(indices), len(items)),
        low=extent.low,
        high=extent.high,
        removed=0 if node.exact else node.statistics.removed + len(indices),
    )

    # A region may be centred on its item's row. It cannot be dropped, as it may hold other items.
    covers = [Cover(outermost, node.cover.radii[~is_deleted])]
    if is_deleted.any():
        covers.append(kind.recenter_regions(node.cover.radii[is_deleted], known))
    left = Node(items, inclusion, groups, joined_covers(covers), statistics)
    tallies = tallies_of(items, np.maximum(left.multiplicities, 1))
    return replace(left, tallies={name: tally for name, tally in tallies.items() if name in node.tallies})


def _with_copies_in_place(sample: Items, others: Items, indices: Ints, weights: Floats) -> Items:
    """The sample, in which one of `others` replaces each deleted item that has the same row and tags.

    One sampled item can stand for all the copies of its row, and those must keep their weight.
    """
    rows = np.flatnonzero(np.isin(sample.indices, indices))
    own_weights = weights[indices.searchsorted(sample.indices[rows])]
    others = others.take(np.flatnonzero(~np.isin(others.indices, sample.indices)))
    if not (len(rows) and len(others)):
        return sample
    both = joined([sample.take(rows), others])
    labels = group_copies(np.column_stack([both.values.reshape(len(both), -1), *group_labels(both.tags)]))[
        1
    ].tolist()
    copy_of = {label: position for position, label in enumerate(labels[len(rows) :], len(sample))}
    chosen = np.arange(len(sample))
    new_weights = sample.weights.copy()
    for row, label, own in zip(rows, labels, own_weights, strict=False):
        if label in copy_of and sample.weights[row] * (1 - _ROUNDING) > own:
            chosen[row] = copy_of.pop(label)
            new_weights[row] -= own
    return replace(joined([sample, others]).take(chosen), weights=new_weights)
