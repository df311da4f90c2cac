"""The tree of Algorithm F.4 with node sizes that follow weight, so that bytes go where the stream is.

The carry is that of tree.py, but it is lazy. The union of two nodes is a coreset too, so a union that is not
much too large stays as its parts: entries with one epoch and level. When the tree outgrows its capacity, its
nodes, which have all grown light since they were made, are shrunk together into a new root.
"""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np
from msgspec.structs import replace

from corestream.methods.schedule import WeightedBudget, takes_first_pass
from corestream.methods.scheme import Scheme
from corestream.trees.head import Entry, Segment, Tree
from corestream.trees.parts import WriteBuffer, fetch_readable, reserve_for_rewrite
from corestream.trees.segments import append_segment
from corestream.trees.tree import Leaf, epoch_of

# A leaf is stored as it was sent unless it has this many times the items of its node.
_WORTH_REDUCING = 1.5
# A union is reduced if that frees this share of the root size, or once it has this many parts.
_WORTH_FREEING = 1 / 5
_MOST_PARTS = 16
# Wide rows are dear to write again, and gain nothing from being raked together.
_MOST_WIDE_PARTS = 64


def leaf_size(budget: WeightedBudget, tree: Tree, leaf: Leaf) -> int | None:
    """The size of the leaf's node, or None if it stays raw. The tree's totals include the leaf."""
    count = len(leaf.items)
    size = budget.size_for(_share(tree, float(leaf.items.weights.sum()), count))
    return size if tree.count >= budget.capacity and count >= _WORTH_REDUCING * size else None


def push_within_budget(
    scheme: Scheme, write_buffer: WriteBuffer, tree: Tree, leaf: Leaf, offset: int
) -> Tree:
    """The tree with one more leaf, which its totals include. `offset` is added to the leaf's indices."""
    budget = scheme.schedule
    assert isinstance(budget, WeightedBudget)
    size = leaf_size(budget, tree, leaf)
    if size is None:
        tree = append_segment(scheme, write_buffer, tree, leaf.items.shifted(offset))
    else:
        node = leaf.node(scheme, size)
        entry = write_buffer.put_node(tree.origin, node and node.shifted(offset), epoch_of(tree.leaves), 0)
        tree = _carry(scheme, budget, write_buffer, tree, entry)
    # The floor under light nodes is not counted. Else a very long stream would keep resampling its root.
    held = sum(max(entry.items - budget.lightest, 0) for entry in tree.roots)
    held += sum(segment.items for segment in tree.segments)
    return tree if held < budget.capacity else _shrink_to_root(scheme, budget, write_buffer, tree)


def _carry(scheme: Scheme, budget: WeightedBudget, write_buffer: WriteBuffer, tree: Tree, new: Entry) -> Tree:
    # The leaf completes a node whose level is the number of trailing ones in its position within its epoch.
    position = tree.leaves + 1 - 2 ** (new.epoch - 1)
    level = (position ^ (position + 1)).bit_length() - 1
    older = [entry for entry in tree.entries if entry.epoch != new.epoch or entry.level >= level]
    union = [replace(entry, level=level) for entry in (*tree.entries[len(older) :], new)]
    size = budget.size_for(sum(_share_of(tree, entry) for entry in union))
    excess = sum(entry.items for entry in union) - size
    most_parts = _MOST_WIDE_PARTS if takes_first_pass(scheme.settings) else _MOST_PARTS
    if len(union) > 1 and (excess >= _WORTH_FREEING * budget.root or len(union) >= most_parts):
        union = [_reduce(scheme, write_buffer, tree, union, size, new.epoch, level)]
    return replace(tree, leaves=tree.leaves + 1, entries=(*older, *union))


def _shrink_to_root(scheme: Scheme, budget: WeightedBudget, write_buffer: WriteBuffer, tree: Tree) -> Tree:
    """Reduces all the tree's parts to `budget.root` items: in one node, or in several if one is too small."""
    parts = sorted(tree.readable, key=lambda part: part.last)
    shares = np.array([_share_of(tree, part) for part in parts])
    sizes = budget.root * shares / shares.sum()
    # Each part joins the node in whose stretch of the stream its middle lies.
    nodes = math.ceil(budget.root / budget.largest)
    numbers = ((sizes.cumsum() - sizes / 2) * nodes // budget.root).clip(max=nodes - 1)
    entries = []
    for _, run in groupby(range(len(parts)), numbers.__getitem__):
        members = list(run)
        size = min(max(round(sizes[members].sum()), budget.lightest), budget.largest)
        entries.append(_reduce(scheme, write_buffer, tree, [parts[i] for i in members], size, 0, 0))
    return replace(tree, entries=tuple(entries), segments=())


def _reduce(
    scheme: Scheme,
    write_buffer: WriteBuffer,
    tree: Tree,
    parts: Sequence[Entry | Segment],
    size: int,
    epoch: int,
    level: int,
) -> Entry:
    reserve_for_rewrite(sum(part.bytes for part in parts))
    node = scheme.combined(fetch_readable(write_buffer, parts), size)
    return write_buffer.put_node(tree.origin, node, epoch, level)


def _share_of(tree: Tree, part: Entry | Segment) -> float:
    return _share(tree, part.weight, part.items if isinstance(part, Segment) else part.count)


def _share(tree: Tree, weight: float, count: int) -> float:
    """The mean of a part's shares of the weight and of the count.

    By weight alone, a few very heavy items would leave no room for the rest, which may carry all the cost.
    Entries of format version 1 have no count.
    """
    by_weight = weight / tree.weight
    return (by_weight + count / tree.count) / 2 if count else by_weight
