"""The merge-reduce tree of Algorithm F.4.

Epoch h takes 2^(h-1) leaves. Two nodes of one epoch and level are reduced to one of the next level, like
a binary carry, so each epoch ends as a single root. With `retain` a ledger keeps every leaf and node.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from msgspec.structs import replace

from corestream.data.items import Items
from corestream.data.node import Node
from corestream.methods.scheme import Scheme
from corestream.trees.head import Entry, Kept, Ledger, Tree
from corestream.trees.id_pages import pages_of
from corestream.trees.parts import Source, Workshop, fetched


@dataclass(frozen=True, eq=False)
class Leaf:
    """A leaf's items, and their reduction once it has been made."""

    items: Items
    _nodes: dict[int, Node] = field(default_factory=dict)

    def node(self, scheme: Scheme, epoch: int, loose: bool = False) -> Node | None:
        size = len(self.items) if loose else scheme.schedule.node(epoch)
        if size not in self._nodes and len(weighty := self.items.weighty()):
            self._nodes[size] = scheme.leaf(weighty, size)
        return self._nodes.get(size)


def epoch_of(leaf: int) -> int:
    """The epoch of a tree's leaf, where leaves count from 0 and epochs from 1."""
    return (leaf + 1).bit_length()


def leaves_of(scheme: Scheme, items: Items) -> list[Leaf]:
    """All the items, in even parts that are each at least a full leaf, if there are that many."""
    parts = max(len(items) // scheme.schedule.leaf, 1) if len(items) else 0
    cuts = [len(items) * part // parts for part in range(parts + 1)] if parts else []
    return [Leaf(items.take(slice(start, end))) for start, end in pairwise(cuts)]


def pushed(scheme: Scheme, shop: Workshop, tree: Tree, leaf: Leaf, offset: int = 0) -> Tree:
    """The tree with one more leaf, whose indices are `offset` more than its items say."""
    grown, kept = _grown(scheme, shop, tree, leaf, offset)
    return _with_ledger(shop, grown, [*kept_leaves(shop, tree), *kept]) if kept else grown


def regrown(scheme: Scheme, shop: Workshop, tree: Tree, leaves: Iterable[Leaf]) -> Tree:
    """An empty tree with these leaves. Its ledger is made once."""
    every: list[Kept] = []
    for leaf in leaves:
        tree, kept = _grown(scheme, shop, tree, leaf, 0)
        every += kept
    return _with_ledger(shop, tree, every) if every else tree


def _grown(scheme: Scheme, shop: Workshop, tree: Tree, leaf: Leaf, offset: int) -> tuple[Tree, list[Kept]]:
    """The tree, and with `retain` what its ledger must gain."""
    epoch, stack = epoch_of(tree.leaves), list(tree.entries)
    node = leaf.node(scheme, epoch, tree.loose)
    chain = [node and node.shifted(offset)]
    while stack and (stack[-1].epoch, stack[-1].level) == (epoch, len(chain) - 1):
        chain.append(_parent(scheme, shop.node(stack.pop()), chain[-1], epoch))
    levels = range(0 if scheme.settings.retain else len(chain) - 1, len(chain))
    nodes = [shop.entry(tree.origin, chain[level], epoch, level) for level in levels]
    grown = replace(tree, leaves=tree.leaves + 1, entries=(*stack, nodes[-1]))
    if not scheme.settings.retain:
        return grown, []
    return grown, [_kept(shop, tree, leaf.items.copied().shifted(offset), nodes)]


def rebuilt(scheme: Scheme, shop: Workshop, tree: Tree, changed: Mapping[int, Items]) -> Tree:
    """The tree with other items in some leaves. Only the paths from those to their roots are made again."""
    leaves, stale = list(kept_leaves(shop, tree)), set()
    for number in range(min(changed), len(leaves)):
        epoch, nodes = epoch_of(number), list(leaves[number].nodes)
        if number in changed:
            nodes[0] = shop.entry(
                tree.origin, Leaf(changed[number]).node(scheme, epoch, tree.loose), epoch, 0
            )
            leaves[number] = _kept(shop, tree, changed[number], nodes)
            stale.add((number, 0))
        for below in range(len(nodes) - 1):
            left = number - 2**below
            if (left, below) in stale or (number, below) in stale:
                node = _parent(scheme, shop.node(leaves[left].nodes[below]), shop.node(nodes[below]), epoch)
                nodes[below + 1] = shop.entry(tree.origin, node, epoch, below + 1)
                stale.add((number, below + 1))
        leaves[number] = replace(leaves[number], nodes=tuple(nodes))
    entries, end = [], 0
    for entry in tree.entries:
        end += 2**entry.level
        entries.append(leaves[end - 1].nodes[entry.level])
    return _with_ledger(shop, replace(tree, entries=tuple(entries)), leaves)


def kept_leaves(source: Source, tree: Tree) -> Sequence[Kept]:
    return fetched(source, Ledger, [tree.ledger])[0].leaves if tree.ledger else ()


def keys_in(source: Source, tree: Tree) -> set[str]:
    """Of all the tree's parts."""
    keys = {tree.ledger, *(entry.key for entry in tree.entries)}
    for kept in kept_leaves(source, tree):
        keys.update([kept.key], kept.pages, [entry.key for entry in kept.nodes])
    return keys - {""}


def _parent(scheme: Scheme, older: Node | None, newer: Node | None, epoch: int) -> Node | None:
    if older is None or newer is None:
        return older or newer
    return scheme.merged([older, newer], scheme.schedule.node(epoch))


def _kept(shop: Workshop, tree: Tree, items: Items, nodes: Sequence[Entry]) -> Kept:
    if not len(items):
        return Kept(nodes=tuple(nodes))
    key = shop.put(tree.origin, items)
    pages = tuple(shop.put(tree.origin, page) for page in pages_of(key, items))
    return Kept(key, int(items.indices.min()), int(items.indices.max()), pages, tuple(nodes))


def _with_ledger(shop: Workshop, tree: Tree, leaves: Sequence[Kept]) -> Tree:
    return replace(tree, ledger=shop.put(tree.origin, Ledger(tree.bucket, tree.loose, tuple(leaves))))
