"""The tree of Algorithm F.4 with node sizes that follow weight, so that bytes go where the stream is.

The carry is that of tree.py, but it is lazy. The union of two nodes is a coreset too, so a union that is not
much too large stays as its parts: entries with one epoch and level. When the tree outgrows its capacity, its
nodes, which have all grown light since they were made, are shrunk together into a new root. Wide rows
are costly to rewrite, so of those only the oldest nodes are, which have the most to lose.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise, starmap

import numpy as np
from msgspec.structs import replace

from corestream.kinds import holds_points
from corestream.methods.schedule import WeightedBudget, takes_first_pass
from corestream.methods.scheme import Scheme
from corestream.numerics.scan import SCAN_BYTES
from corestream.numerics.threads import together
from corestream.trees.head import Entry, Segment, Tree
from corestream.trees.parts import WriteBuffer, fetch_readable
from corestream.trees.segments import append_segment
from corestream.trees.tree import Leaf, epoch_of
from corestream.work import Demand, reserve

# A leaf is stored as it was sent unless it has this many times the items of its node.
_WORTH_REDUCING = 1.5
# A union is reduced if that frees this share of the root size, or half of the items of many parts. Wide nodes
# are not oversampled and free nothing, so they are joined only to bound their number.
_WORTH_FREEING = 0.3
_MANY_PARTS = 16
_MOST_PARTS = 32
# A reduction's working memory for each item: this many bytes, and its scan or this many copies.
_WORKING_BYTES_PER_ITEM = 256
_WORKING_COPIES = 4


def leaf_size(budget: WeightedBudget, tree: Tree, leaf: Leaf) -> int | None:
    """The size of the leaf's node, or None if it stays raw. The tree's totals include the leaf."""
    count = len(leaf.items)
    share = share_in(tree, float(leaf.items.weights.sum()), count)
    # A batch with the share s leaves the rest (1 - s)² of the variance, and adds s / fill of it.
    fill = max(budget.leaf_fill, 1 / (2 - min(leaf.of_batch * share, 1)))
    size = budget.size_for(fill * share)
    return size if tree.count >= budget.first_reduced and count >= _WORTH_REDUCING * size else None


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
    held = sum(_counted_items(budget, part) for part in tree.readable)
    return tree if held < budget.capacity else _shrink_to_root(scheme, budget, write_buffer, tree)


def _counted_items(budget: WeightedBudget, part: Entry | Segment) -> int:
    """The lightest nodes are not counted, or a very long stream would keep resampling its root."""
    return 0 if isinstance(part, Entry) and part.items <= budget.lightest else part.items


def _carry(scheme: Scheme, budget: WeightedBudget, write_buffer: WriteBuffer, tree: Tree, new: Entry) -> Tree:
    # The leaf completes a node whose level is the number of trailing ones in its position within its epoch.
    position = tree.leaves + 1 - 2 ** (new.epoch - 1)
    level = (position ^ (position + 1)).bit_length() - 1
    older = [entry for entry in tree.entries if entry.epoch != new.epoch or entry.level >= level]
    union = [replace(entry, level=level) for entry in (*tree.entries[len(older) :], new)]
    size = budget.size_for(sum(_share_of(tree, entry) for entry in union))
    excess = sum(entry.items for entry in union) - size
    is_crowded = len(union) >= (_MANY_PARTS if excess >= size else _MOST_PARTS)
    if len(union) > 1 and (excess >= _WORTH_FREEING * budget.root or is_crowded):
        union = _reduce(scheme, write_buffer, tree, [(union, size)], new.epoch, level)
    return replace(tree, leaves=tree.leaves + 1, entries=(*older, *union))


def _shrink_to_root(scheme: Scheme, budget: WeightedBudget, write_buffer: WriteBuffer, tree: Tree) -> Tree:
    parts = sorted(tree.readable, key=lambda part: part.last)
    shares = [_share_of(tree, part) for part in parts]
    count = _oldest_to_shrink(budget, parts, shares) if budget.is_rolling else len(parts)
    own_budget = dataclasses.replace(
        budget, root=math.ceil(budget.root * (sum(shares[:count]) / sum(shares)))
    )
    runs = [(parts[run], size) for run, size in plan_root(own_budget, shares[:count])]
    # Half of a first pass is on one core, so two at a time keep two cores busy.
    step = 2 if takes_first_pass(scheme.settings) else 1
    entries = []
    for start in range(0, len(runs), step):
        entries += _reduce(scheme, write_buffer, tree, runs[start : start + step], 0, 0)
    kept = {part.key for part in parts[count:]}
    entries += [entry for entry in tree.entries if entry.key in kept]
    return replace(tree, entries=tuple(entries), segments=tuple(s for s in tree.segments if s.key in kept))


def _oldest_to_shrink(
    budget: WeightedBudget, parts: Sequence[Entry | Segment], shares: Sequence[float]
) -> int:
    """The fewest parts, from the oldest, that must shrink to their shares to leave the tree a root's size."""
    sizes = budget.root * np.cumsum(shares) / sum(shares)
    held = np.cumsum([_counted_items(budget, part) for part in parts])
    is_enough = sizes + held[-1] - held <= budget.root
    is_enough[-1] = True
    return int(is_enough.argmax()) + 1


def plan_root(budget: WeightedBudget, shares: Sequence[float]) -> Iterator[tuple[slice, int]]:
    """How parts with these shares become a root: for each of its nodes, a run of them and a size."""
    sizes = budget.root * np.array(shares) / sum(shares)
    # Each part joins the node in whose stretch of the stream its middle lies.
    numbers = (sizes.cumsum() - sizes / 2) * budget.root_nodes // budget.root
    cuts = np.flatnonzero(np.diff(numbers.clip(max=budget.root_nodes - 1))) + 1
    for run in starmap(slice, pairwise([0, *cuts.tolist(), len(sizes)])):
        yield run, min(max(round(sizes[run].sum()), budget.lightest), budget.largest)


def _reduce(
    scheme: Scheme,
    write_buffer: WriteBuffer,
    tree: Tree,
    runs: Sequence[tuple[Sequence[Entry | Segment], int]],
    epoch: int,
    level: int,
) -> list[Entry]:
    """A node for each run of parts, with the size that stands beside it."""
    parts = [part for run, _ in runs for part in run]
    # Earlier parts of this write are held as arrays and records; these as records, arrays and a sample.
    held = 2 * write_buffer.made_bytes + 3 * sum(part.bytes for part in parts)
    is_scanned = takes_first_pass(scheme.settings) and holds_points(scheme.settings)
    working = _WORKING_BYTES_PER_ITEM + (SCAN_BYTES if is_scanned else _WORKING_COPIES * scheme.item_bytes)
    reserve(Demand(memory=held + working * sum(part.items for part in parts)))
    nodes = together(
        [partial(scheme.combined, fetch_readable(write_buffer, run), size) for run, size in runs]
    )
    return [write_buffer.put_node(tree.origin, node, epoch, level) for node in nodes]


def _share_of(tree: Tree, part: Entry | Segment) -> float:
    return share_in(tree, part.weight, part.items if isinstance(part, Segment) else part.count)


def share_in(tree: Tree, weight: float, count: int) -> float:
    """The mean of a part's shares of the weight and of the count.

    By weight alone, a few very heavy items would leave no room for the rest, which may carry all the cost.
    Entries of format version 1 have no count.
    """
    by_weight = weight / tree.weight
    return (by_weight + count / tree.count) / 2 if count else by_weight
