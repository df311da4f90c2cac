"""Merging exports into a stream.

Items stay in the trees of the stream that they were first added to, their origin, however many streams they
pass through. A stream holds one state of each origin, the newest that it has been sent, so none counts twice.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from corestream.arrays import Ints
from corestream.codec import ExportedTree
from corestream.errors import Incompatible, InvalidInput
from corestream.results import Receipt
from corestream.scheme import Scheme
from corestream.settings import Settings
from corestream.trees.deletion import Deletion
from corestream.trees.exports import check_distinct, checked_leaves, checked_nodes, distrusted, opened
from corestream.trees.forest import Draft
from corestream.trees.head import Head, Origin, Tree
from corestream.trees.numbering import numbered
from corestream.trees.parts import Made, Workshop
from corestream.trees.tree import Leaf, pushed
from corestream.trees.windows import Span, span_of
from corestream.validation import shown

_MOST_INDICES = 2**62


@dataclass(frozen=True, eq=False)
class _Arrival:
    """One export, as trees of this stream."""

    origins: list[Origin]
    trees: dict[str, list[Tree]]
    made: dict[str, Made]

    def apply(self, draft: Draft) -> tuple[int, bool]:
        """How many items the newer origins have, and whether anything changed."""
        held = dict(draft.origins)
        newer = {
            each.identity: each
            for each in self.origins
            if (
                _age(each) > _age(held[each.identity]) if each.identity in held else self.trees[each.identity]
            )
        }
        runs, next_index = numbered(list(newer.values()), held, draft.head.next_index)
        draft.update(next_index=next_index)
        for tree in draft.trees():
            if tree.origin in newer and tree.bucket >= newer[tree.origin].first:
                draft.remove(tree)
        draft.shop.made.update(self.made)
        for identity, origin in newer.items():
            earlier = held.get(identity, origin)
            draft.origins[identity] = replace(
                origin, runs=runs[identity], first=min(origin.first, earlier.first)
            )
            for tree in self.trees[identity]:
                draft.put(tree)
        known = [origin for origin in self.origins if origin.identity in held]
        erased = sum(_erase(draft, origin, held[origin.identity]) for origin in known)
        if newer.keys() & held.keys() and draft.scheme.settings.retain:
            draft.update(deletions=draft.head.deletions + 1)  # The origin may have deleted some.
        draft.recount()
        return sum(tree.count for identity in newer for tree in self.trees[identity]), bool(newer or erased)


@dataclass(frozen=True, eq=False)
class Merge:
    arrivals: Sequence[_Arrival]

    def apply(self, draft: Draft) -> Receipt:
        outcomes = [arrival.apply(draft) for arrival in self.arrivals]
        return draft.receipt(sum(count for count, _ in outcomes), any(changed for _, changed in outcomes))


def merge_for(scheme: Scheme, exports: Iterable[bytes | bytearray], head: Head, now: float) -> Merge:
    """Checks the exports and makes their trees, none of which depends on what the stream holds."""
    if head.next_index > _MOST_INDICES:
        raise InvalidInput("the stream has used up its indices")
    return Merge([_arrival(scheme, data, head, span_of(scheme.settings.window, now)) for data in exports])


def _arrival(scheme: Scheme, data: bytes | bytearray, head: Head, live: Span) -> _Arrival:
    export, settings = opened(data)
    _check_compatible(scheme.settings, settings)
    if export.own.identity == head.identity:
        raise Incompatible(
            "a stream cannot be merged into itself; to restore a backup, merge it into a new stream"
        )
    if any(tree.bucket >= live.stop for tree in export.trees):
        raise InvalidInput(
            "the export has items from the future; check the clock of the machine that made it"
        )
    # The stream's own items come back if it was merged into the source. It has those already.
    origins = {each.identity: each for each in (*export.others, export.own) if each.identity != head.identity}
    shop = Workshop()
    trees: dict[str, list[Tree]] = {identity: [] for identity in origins}
    indices: dict[str, list[Ints]] = {identity: [] for identity in origins}
    with distrusted():
        for sent in export.trees:
            if sent.origin in origins and sent.bucket in live:
                tree, own = _tree(scheme, shop, origins[sent.origin], sent)
                trees[sent.origin].append(replace(tree, weight=math.fsum(e.weight for e in tree.entries)))
                indices[sent.origin] += own
        for own in indices.values():
            check_distinct(own)
    return _Arrival(list(origins.values()), trees, shop.made)


def _tree(scheme: Scheme, shop: Workshop, origin: Origin, sent: ExportedTree) -> tuple[Tree, list[Ints]]:
    """The tree, and the indices of its items. With `retain` it is grown again from its leaves."""
    tree = Tree(sent.bucket, sent.origin, sent.loose, sent.count)
    if scheme.settings.retain:
        leaves = checked_leaves(scheme, origin, sent)
        for items in leaves:
            tree = pushed(scheme, shop, tree, Leaf(items))
        return tree, [items.indices for items in leaves]
    nodes = checked_nodes(scheme, origin, sent)
    entries = [shop.entry(sent.origin, node, *at[:2]) for at, node in zip(sent.nodes, nodes, strict=True)]
    return replace(tree, entries=tuple(entries)), [node.items.indices for node in nodes]


def _age(origin: Origin) -> tuple[int, int]:
    return origin.stamp, len(origin.erased)


def _erase(draft: Draft, arriving: Origin, held: Origin) -> int:
    """Deletes what was deleted from either state of an origin, and returns how many items that was."""
    if not draft.scheme.settings.retain or arriving.erased == held.erased == ():
        return 0
    origin, erased = draft.origins[held.identity], {*arriving.erased, *held.erased}
    draft.origins[held.identity] = replace(origin, erased=tuple(sorted(erased)))
    return Deletion(np.array(sorted(erased), np.int64)).erase(draft, held.identity)


def _check_compatible(ours: Settings, theirs: Settings) -> None:
    def binding(settings: Settings) -> dict[str, object]:
        seconds = settings.window and settings.window.bucket_seconds
        return settings.model_dump(exclude={"seed", "window", "retain"}) | {"window.bucket_seconds": seconds}

    for (name, here), there in zip(binding(ours).items(), binding(theirs).values(), strict=True):
        if here != there:
            raise Incompatible(f"the source's {name} is {shown(there)}, but this stream's is {shown(here)}")
    if ours.retain and not theirs.retain:
        raise Incompatible("this stream has retain and the source has not, so its items could not be deleted")
