"""The merge-reduce tree of Algorithm F.4.

Epoch h takes 2^(h-1) leaves. Two nodes of one epoch and level are reduced to one of the next level, like a
binary carry, so each epoch ends as a single root. With `retain`, a leaf index keeps every leaf and node.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from msgspec.structs import replace

from corestream.data.items import Items
from corestream.data.node import Node
from corestream.methods.scheme import Scheme
from corestream.trees.head import Entry, LeafIndex, StoredLeaf, Tree
from corestream.trees.id_pages import put_id_pages
from corestream.trees.parts import Source, WriteBuffer, fetch


@dataclass(frozen=True, eq=False)
class Leaf:
    """A leaf's items. It remembers their reduction, so that a commit that is retried does not repeat it."""

    items: Items
    of_batch: int = 1
    """The number of leaves that its batch was cut into."""
    _nodes: dict[int, Node] = field(default_factory=dict)

    def node(self, scheme: Scheme, size: int) -> Node | None:
        """None if no item has weight."""
        if size not in self._nodes and len(weighted := self.items.with_positive_weight()):
            self._nodes[size] = scheme.leaf(weighted, size)
        return self._nodes.get(size)


def epoch_of(leaf: int) -> int:
    """The epoch of a tree's leaf, where leaves count from 0 and epochs from 1."""
    return (leaf + 1).bit_length()


def split_into_leaves(scheme: Scheme, items: Items) -> list[Leaf]:
    """As many even parts as there are full leaves in the items, and at least one."""
    parts = max(len(items) // scheme.schedule.bulk_leaf, 1)
    cuts = [len(items) * part // parts for part in range(parts + 1)]
    return [Leaf(items.take(slice(start, end)), parts) for start, end in pairwise(cuts)]


def push_leaf(scheme: Scheme, write_buffer: WriteBuffer, tree: Tree, leaf: Leaf, offset: int = 0) -> Tree:
    """The tree with one more leaf. `offset` is added to the indices of its items."""
    grown, stored = _carry(scheme, write_buffer, tree, leaf, offset)
    if not stored:
        return grown
    return _put_leaf_index(write_buffer, grown, [*stored_leaves(write_buffer, tree), *stored])


def build_tree(scheme: Scheme, write_buffer: WriteBuffer, empty: Tree, leaves: Iterable[Leaf]) -> Tree:
    """As `push_leaf` for each leaf, but the leaf index is written only once."""
    tree = empty
    every: list[StoredLeaf] = []
    for leaf in leaves:
        tree, stored = _carry(scheme, write_buffer, tree, leaf, 0)
        every += stored
    return _put_leaf_index(write_buffer, tree, every) if every else tree


def replace_leaves(
    scheme: Scheme, write_buffer: WriteBuffer, tree: Tree, changed: Mapping[int, Items]
) -> Tree:
    """The tree with other items in some leaves. Only the paths from those to their roots are built again."""
    leaves = list(stored_leaves(write_buffer, tree))
    rebuilt = set()  # (the node's newest leaf, its level)
    for number in range(min(changed), len(leaves)):
        epoch = epoch_of(number)
        nodes = list(leaves[number].nodes)
        if number in changed:
            node = Leaf(changed[number]).node(scheme, scheme.schedule.node(epoch))
            nodes[0] = write_buffer.put_node(tree.origin, node, epoch, 0)
            leaves[number] = _put_leaf(write_buffer, tree, changed[number], nodes)
            rebuilt.add((number, 0))
        for level in range(len(nodes) - 1):
            sibling = number - 2**level
            if (sibling, level) in rebuilt or (number, level) in rebuilt:
                older = write_buffer.node(leaves[sibling].nodes[level])
                parent = _parent(scheme, older, write_buffer.node(nodes[level]), epoch)
                nodes[level + 1] = write_buffer.put_node(tree.origin, parent, epoch, level + 1)
                rebuilt.add((number, level + 1))
        leaves[number] = replace(leaves[number], nodes=tuple(nodes))
    roots = []
    covered = 0
    for entry in tree.entries:
        covered += 2**entry.level
        roots.append(leaves[covered - 1].nodes[entry.level])
    return _put_leaf_index(write_buffer, replace(tree, entries=tuple(roots)), leaves)


def stored_leaves(source: Source, tree: Tree) -> Sequence[StoredLeaf]:
    return fetch(source, LeafIndex, [tree.leaf_index])[0].leaves if tree.leaf_index else ()


def keys_in(source: Source, tree: Tree) -> set[str]:
    """The keys of all the tree's parts."""
    keys = {tree.leaf_index, *(entry.key for entry in tree.entries)}
    for segment in tree.segments:
        keys.update([segment.key], segment.pages)
    for leaf in stored_leaves(source, tree):
        keys.update([leaf.key], leaf.pages, [entry.key for entry in leaf.nodes])
    return keys - {""}


def _carry(
    scheme: Scheme, write_buffer: WriteBuffer, tree: Tree, leaf: Leaf, offset: int
) -> tuple[Tree, list[StoredLeaf]]:
    """The tree with the leaf's node carried into its roots, and with `retain` what its leaf index gains."""
    epoch = epoch_of(tree.leaves)
    roots = list(tree.entries)
    node = leaf.node(scheme, scheme.schedule.node(epoch))
    path = [node and node.shifted(offset)]  # By level, the nodes from the leaf up to the new root.
    while roots and (roots[-1].epoch, roots[-1].level) == (epoch, len(path) - 1):
        path.append(_parent(scheme, write_buffer.node(roots.pop()), path[-1], epoch))
    levels = range(0 if scheme.settings.retain else len(path) - 1, len(path))
    nodes = [write_buffer.put_node(tree.origin, path[level], epoch, level) for level in levels]
    grown = replace(tree, leaves=tree.leaves + 1, entries=(*roots, nodes[-1]))
    if not scheme.settings.retain:
        return grown, []
    return grown, [_put_leaf(write_buffer, tree, leaf.items.copied().shifted(offset), nodes)]


def _parent(scheme: Scheme, older: Node | None, newer: Node | None, epoch: int) -> Node | None:
    if older is None or newer is None:
        return older or newer
    return scheme.merged([older, newer], scheme.schedule.node(epoch))


def _put_leaf(write_buffer: WriteBuffer, tree: Tree, items: Items, nodes: Sequence[Entry]) -> StoredLeaf:
    if not len(items):
        return StoredLeaf(nodes=tuple(nodes))
    key = write_buffer.put(tree.origin, items)
    pages = put_id_pages(write_buffer, tree.origin, key, items)
    return StoredLeaf(key, int(items.indices.min()), int(items.indices.max()), pages, tuple(nodes))


def _put_leaf_index(write_buffer: WriteBuffer, tree: Tree, leaves: Sequence[StoredLeaf]) -> Tree:
    index = LeafIndex(tree.bucket, tree.from_buffer, tuple(leaves))
    return replace(tree, leaf_index=write_buffer.put(tree.origin, index))
