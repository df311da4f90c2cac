"""Deleting items from a stream with `retain`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace

from corestream.arrays import Ints
from corestream.data.items import Items, by_bucket
from corestream.errors import Incompatible, InvalidInput, TooLarge
from corestream.limits import MAX_DELETIONS
from corestream.results import Receipt
from corestream.settings import Settings
from corestream.trees.forest import Draft
from corestream.trees.head import OWN, Ledger, Tree
from corestream.trees.id_pages import Hashes, hashes_of, leaves_with
from corestream.trees.parts import fetched
from corestream.trees.tree import kept_leaves, rebuilt
from corestream.validation.checks import checked_ids, shown


@dataclass(frozen=True, eq=False)
class Deletion:
    """Of every item that has one of these indices or ids."""

    indices: Ints
    """Sorted."""
    ids: frozenset[str | int] = frozenset()

    def apply(self, draft: Draft) -> Receipt:
        trees = draft.trees()
        fetched(draft.shop, Ledger, [tree.ledger for tree in trees if tree.ledger])  # In one trip.
        of_origin: dict[str, list[Tree]] = {}
        for tree in trees:
            of_origin.setdefault(tree.origin, []).append(tree)
        own = self._from_trees(draft, of_origin.pop(OWN, []), self.indices) + self._from_pending(draft)
        deleted = len(own)
        if own:
            draft.stamp()
        for identity, held in of_origin.items():
            origin = draft.origins[identity]
            gone = self._from_trees(draft, held, origin.indices_there(self.indices))
            draft.origins[identity] = replace(origin, erased=tuple(sorted({*origin.erased, *gone})))
            deleted += len(gone)
        if deleted:
            draft.recount()
        return draft.receipt(deleted, deleted > 0)

    def erase(self, draft: Draft, identity: str) -> int:
        """Takes `indices` as an origin's own, and deletes them from its trees. Returns how many it found."""
        return len(self._from_trees(draft, [t for t in draft.trees() if t.origin == identity], self.indices))

    @cached_property
    def _hashes(self) -> Hashes:
        return hashes_of(self.ids)

    def _split(self, items: Items, indices: Ints) -> tuple[Items, list[int]]:
        """The items that stay, and the indices of the others."""
        hit = np.isin(items.indices, indices)
        if self.ids and items.ids is not None:
            hit |= np.fromiter(map(self.ids.__contains__, items.ids.tolist()), bool, len(items))
        return items.take(np.flatnonzero(~hit)), items.indices[hit].tolist()

    def _from_trees(self, draft: Draft, trees: Sequence[Tree], indices: Ints) -> list[int]:
        return [index for tree in trees for index in self._from_tree(draft, tree, indices)]

    def _from_tree(self, draft: Draft, tree: Tree, indices: Ints) -> list[int]:
        leaves = kept_leaves(draft.shop, tree)
        starts = indices.searchsorted([kept.first for kept in leaves])
        ends = indices.searchsorted([kept.last for kept in leaves], "right")
        suspects = {*np.flatnonzero(starts < ends).tolist(), *leaves_with(draft.shop, leaves, self._hashes)}
        changed, gone = {}, []
        for number in sorted(suspects):
            rest, found = self._split(
                fetched(draft.shop, Items, [leaves[number].key], keep=False)[0], indices
            )
            if found:
                changed[number] = rest
                gone += found
        if changed:
            _settle(draft, rebuilt(draft.scheme, draft.shop, tree, changed), len(gone))
        return gone

    def _from_pending(self, draft: Draft) -> list[int]:
        if not draft.head.pending:
            return []
        rest, gone = self._split(draft.pending(), self.indices)
        if gone:
            draft.clear_pending()
            if len(rest):
                draft.hold(rest)
            left = {bucket: len(items) for bucket, items in by_bucket(rest)}
            for tree in draft.trees():
                if tree.waiting > (waiting := left.get(tree.bucket, 0)):
                    _settle(draft, replace(tree, waiting=waiting), tree.waiting - waiting)
        return gone


def _settle(draft: Draft, tree: Tree, deleted: int) -> None:
    """Stores a tree that has lost items, with the weight of those that remain."""
    weights = [entry.weight for entry in tree.entries]
    if tree.waiting:
        pending = draft.pending()
        weights.append(
            pending.weights[... if pending.buckets is None else pending.buckets == tree.bucket].sum()
        )
    draft.put(replace(tree, count=tree.count - deleted, weight=math.fsum(weights)))
    draft.update(deletions=draft.head.deletions + 1)


def deletion_for(settings: Settings, ids: Any = None, indices: Any = None) -> Deletion:
    """A user's request, checked."""
    if not settings.retain:
        raise Incompatible("items can be deleted only from a stream that was made with the setting retain")
    if (ids is None) == (indices is None):
        raise InvalidInput("give either ids or indices")
    name, given = ("indices", indices) if ids is None else ("ids", ids)
    if (
        isinstance(given, str | bytes | dict)
        or not hasattr(given, "__len__")
        or getattr(given, "ndim", 1) != 1
    ):
        raise InvalidInput(f"{name} is {shown(given)}; it must be a flat list")
    if len(given) > MAX_DELETIONS:
        raise TooLarge(f"{name} has {len(given)} values; the limit for one deletion is {MAX_DELETIONS}")
    if ids is not None:
        checked = checked_ids(list(ids), len(ids))
        return Deletion(np.empty(0, np.int64), frozenset([] if checked is None else checked.tolist()))
    for i, index in enumerate(indices):
        if not isinstance(index, int | np.integer) or isinstance(index, bool) or not 0 <= index < 2**63:
            raise InvalidInput(f"indices[{i}] is {shown(index)}; it must be an integer from 0")
    return Deletion(np.unique(np.array(list(indices), np.int64)))
