"""Merging exports into a stream.

Items stay in the trees of the stream that they were first added to, their origin, however many streams they
pass through. A stream holds one state of each origin, the newest that it has been sent, so none counts twice.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from corestream.errors import Incompatible, InvalidInput
from corestream.methods.scheme import Scheme
from corestream.results import Receipt
from corestream.settings import Settings
from corestream.trees.arrivals import Arriving
from corestream.trees.codec import ExportedTree, Read
from corestream.trees.deletion import Deletion
from corestream.trees.forest import Draft
from corestream.trees.head import Head, Origin, Tree
from corestream.trees.lineage import includes, shared_indices
from corestream.trees.numbering import numbered
from corestream.trees.parts import Dock, Made, Stage
from corestream.trees.tree import Leaf, regrown
from corestream.trees.windows import Span, span_of
from corestream.validation.checks import shown

_MOST_INDICES = 2**62


@dataclass(frozen=True, eq=False)
class _Arrival:
    """One export, as trees of this stream."""

    origins: list[Origin]
    trees: dict[str, list[Tree]]
    returning: bytes
    """The lineage of the stream's own items, if it was merged into the source. It has those already."""

    def apply(self, draft: Draft, made: Mapping[str, Made], overwrite: bool) -> tuple[int, bool]:
        """How many items the newer origins have, and whether anything changed."""
        held = dict(draft.origins)
        known = [origin for origin in self.origins if origin.identity in held]
        parted = {each.identity: each for each in known if _have_parted(each, held[each.identity])}
        if not overwrite:
            self._refuse_copies(draft, parted)
        for identity, origin in parted.items():  # Past the fork, the same indices mean other items.
            shared = shared_indices(origin.lineage, held[identity].lineage)
            erased = tuple(index for index in held[identity].erased if index < shared)
            held[identity] = replace(held[identity], stamp=-1, erased=erased)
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
        draft.shop.made.update(made)
        for identity, origin in newer.items():
            earlier = held.get(identity, origin)
            draft.origins[identity] = replace(
                origin, runs=runs[identity], first=min(origin.first, earlier.first)
            )
            for tree in self.trees[identity]:
                draft.put(tree)
        deleted = sum(_erase(draft, origin, held[origin.identity]) for origin in known)
        if newer.keys() & held.keys() and draft.scheme.settings.retain:
            draft.update(deletions=draft.head.deletions + 1)  # The origin may have deleted some.
        draft.recount()
        return sum(tree.count for identity in newer for tree in self.trees[identity]), bool(newer or deleted)

    def _refuse_copies(self, draft: Draft, parted: Mapping[str, Origin]) -> None:
        """Reduced items cannot be told apart, so neither state can be added to the other."""
        for identity, origin in parted.items():
            shared = shared_indices(origin.lineage, draft.origins[identity].lineage)
            raise Incompatible(
                f"the source {identity} and the state of it that this stream holds are copies that were each "
                f"written to from index {shared}, as a pickle or a restored Redis can be. Merging would "
                "lose the later items of the one that is held; to accept that, merge with overwrite"
            )
        if not includes(draft.head.lineage, self.returning):
            raise Incompatible(
                "the source has items from another copy of this stream, or from before this one was rolled "
                "back. They cannot be merged in; to leave them out, merge with overwrite"
            )


@dataclass(frozen=True, eq=False)
class Merge:
    arrivals: Sequence[_Arrival]
    made: Mapping[str, Made]
    """Their parts, other than those that are staged."""
    overwrite: bool

    def apply(self, draft: Draft) -> Receipt:
        outcomes = [arrival.apply(draft, self.made, self.overwrite) for arrival in self.arrivals]
        return draft.receipt(sum(count for count, _ in outcomes), any(changed for _, changed in outcomes))


def merge_for(
    scheme: Scheme,
    exports: Iterable[Read],
    head: Head,
    now: float,
    overwrite: bool = False,
    stage: Stage | None = None,
) -> Merge:
    """Checks the exports and makes their trees, none of which depends on what the stream holds."""
    if head.next_index > _MOST_INDICES:
        raise InvalidInput("the stream has used up its indices")
    dock, live = Dock(stage), span_of(scheme.settings.window, now)
    arrivals = [_arrival(scheme, dock, Arriving(read), head.identity, live) for read in exports]
    dock.unload(last=True)
    return Merge(arrivals, dock.made, overwrite)


def _arrival(scheme: Scheme, dock: Dock, export: Arriving, identity: str, live: Span) -> _Arrival:
    _check_compatible(scheme.settings, export.settings)
    if export.identity == identity:
        raise Incompatible(
            "a stream cannot be merged into itself or a copy of itself; to restore a backup, merge it into a "
            "new stream"
        )
    origins = [each for each in export.origins.values() if each.identity != identity]
    trees: dict[str, list[Tree]] = {origin.identity: [] for origin in origins}
    for sent in export.trees():
        if sent.bucket >= live.stop:
            raise InvalidInput(
                "the export has items from the future; check the clock of the machine that made it"
            )
        if sent.origin in trees and sent.bucket in live:
            tree = _tree(scheme, dock, export, sent)
            trees[sent.origin].append(replace(tree, weight=math.fsum(e.weight for e in tree.entries)))
        dock.unload()
    return _Arrival(origins, trees, export.origins[identity].lineage if identity in export.origins else b"")


def _tree(scheme: Scheme, dock: Dock, export: Arriving, sent: ExportedTree) -> Tree:
    """With `retain` it is grown again from its leaves."""

    def leaves() -> Iterator[Leaf]:
        for items in export.leaves(scheme, sent):
            yield Leaf(items)
            dock.unload()

    tree = Tree(sent.bucket, sent.origin, sent.loose, sent.count)
    if scheme.settings.retain:
        return regrown(scheme, dock, tree, leaves())
    entries = []
    for at, node in zip(sent.nodes, export.nodes(scheme, sent), strict=True):
        entries.append(dock.entry(sent.origin, node, *at))
        dock.unload()
    return replace(tree, entries=tuple(entries))


def _have_parted(one: Origin, other: Origin) -> bool:
    later, earlier = (one, other) if one.stamp > other.stamp else (other, one)
    return not includes(later.lineage, earlier.lineage)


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
