"""Deleting items from a stream with `retain`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from corestream.arrays import Floats, Ints
from corestream.data.items import Items, by_bucket
from corestream.errors import Incompatible, InvalidInput, TooLarge
from corestream.limits import MAX_DELETIONS
from corestream.results import Receipt
from corestream.settings import Settings
from corestream.trees.deletion_log import log_deletions, make_entry
from corestream.trees.head import OWN, LeafIndex, Segment, StoredLeaf, Tree
from corestream.trees.id_pages import Hashes, hashes_of, positions_with_ids
from corestream.trees.parts import WriteBuffer, bytes_in_memory, fetch, reserve_for_rewrite
from corestream.trees.segments import put_segment, unpack_leaves
from corestream.trees.transaction import Transaction
from corestream.trees.tree import replace_leaves, stored_leaves
from corestream.validation.checks import checked_ids, shown


@dataclass(frozen=True, eq=False)
class Deletion:
    """The deletion of every item that has one of these indices or ids."""

    indices: Ints
    """Sorted."""
    ids: frozenset[str | int] = frozenset()

    def apply(self, transaction: Transaction) -> Receipt:
        trees = transaction.trees()
        # One round trip brings all the leaf indexes into the store's cache.
        fetch(transaction.source, LeafIndex, [tree.leaf_index for tree in trees if tree.leaf_index])
        by_origin: dict[str, list[Tree]] = {}
        for tree in trees:
            by_origin.setdefault(tree.origin, []).append(tree)
        deleted = len(self.delete_from(transaction, by_origin.pop(OWN, []), self.indices))
        deleted += self._delete_from_buffer(transaction)
        if deleted:
            transaction.advance_stamp()
        for identity, merged in by_origin.items():
            origin = transaction.origins[identity]
            found = self.delete_from(transaction, merged, origin.indices_there(self.indices))
            tombstones = tuple(sorted({*origin.tombstones, *found}))
            transaction.origins[identity] = replace(origin, tombstones=tombstones)
            deleted += len(found)
        if deleted:
            transaction.recount()
        return transaction.receipt(deleted, deleted > 0)

    def delete_from(self, transaction: Transaction, trees: Sequence[Tree], indices: Ints) -> list[int]:
        """Deletes from raw leaves and segments, and returns the indices of the items that it found.

        The trees are of one origin, and both `indices` and the result are that origin's own.
        """
        return [index for tree in trees for index in self._delete_from_tree(transaction, tree, indices)]

    @cached_property
    def _hashes(self) -> Hashes:
        return hashes_of(self.ids)

    def _matches(self, items: Items, indices: Ints) -> NDArray[np.bool_]:
        """For each item, whether it is to be deleted."""
        matches = np.isin(items.indices, indices)
        if self.ids and items.ids is not None:
            matches |= np.fromiter(map(self.ids.__contains__, items.ids.tolist()), bool, len(items))
        return matches

    def _search(
        self, write_buffer: WriteBuffer, candidates: Sequence[StoredLeaf | Segment], indices: Ints
    ) -> tuple[dict[int, Items], dict[int, float]]:
        """What remains of each candidate that loses items, by position; and the lost weights, by index."""
        starts = indices.searchsorted([candidate.first for candidate in candidates])
        ends = indices.searchsorted([candidate.last for candidate in candidates], "right")
        in_range = np.flatnonzero(starts < ends).tolist()
        remaining = {}
        found: dict[int, float] = {}
        rewritten_bytes = write_buffer.made_bytes
        for position in sorted({*in_range, *positions_with_ids(write_buffer, candidates, self._hashes)}):
            (items,) = fetch(write_buffer, Items, [candidates[position].key], cache=False)
            if (matches := self._matches(items, indices)).any():
                remaining[position] = items.take(np.flatnonzero(~matches))
                rewritten_bytes += bytes_in_memory(items)
                reserve_for_rewrite(rewritten_bytes)
                found.update(zip(items.indices[matches].tolist(), items.weights[matches], strict=True))
        return remaining, found

    def _delete_from_tree(self, transaction: Transaction, tree: Tree, indices: Ints) -> list[int]:
        scheme = transaction.scheme
        write_buffer = transaction.write_buffer
        leaves, in_leaves = self._search(write_buffer, stored_leaves(write_buffer, tree), indices)
        if leaves and tree.from_buffer:  # Its leaf was never reduced, and must not be now.
            transaction.put(tree := unpack_leaves(scheme, write_buffer, tree))
            return self._delete_from_tree(transaction, tree, indices)
        if leaves:
            tree = replace_leaves(scheme, write_buffer, tree, leaves)
        changed, in_segments = self._search(write_buffer, tree.segments, indices)
        segments = [
            put_segment(scheme, write_buffer, tree.origin, changed[i]) if i in changed else segment
            for i, segment in enumerate(tree.segments)
            if i not in changed or len(changed[i])
        ]
        if found := in_leaves | in_segments:
            tree = replace(tree, segments=tuple(segments))
            _put_tree_without(transaction, tree, np.array([*found]), np.array([*found.values()]))
        return list(found)

    def _delete_from_buffer(self, transaction: Transaction) -> int:
        if not transaction.head.buffered:
            return 0
        matches = self._matches(transaction.buffered_items(), self.indices)
        if not matches.any():
            return 0
        items = transaction.take_buffer()
        if not matches.all():
            transaction.append_to_buffer(items.take(np.flatnonzero(~matches)))
        for bucket, deleted in by_bucket(items.take(np.flatnonzero(matches))):
            tree = transaction.tree((bucket, OWN, False))
            tree = replace(tree, buffered=tree.buffered - len(deleted))
            _put_tree_without(transaction, tree, deleted.indices, deleted.weights)
        return int(matches.sum())


def _put_tree_without(transaction: Transaction, tree: Tree, indices: Ints, weights: Floats) -> None:
    """Stores a tree that has lost the items with these indices and weights, and logs them."""
    put_smaller_tree(transaction, tree, len(indices))
    if transaction.scheme.settings.window is not None:
        origin = tree.origin or transaction.head.identity
        log_deletions(transaction.deletion_log, make_entry(tree.bucket, origin, indices, weights))


def put_smaller_tree(transaction: Transaction, tree: Tree, lost: int) -> None:
    """Stores a tree that has lost this many items, with the totals of those that remain."""
    weights = [each.weight for each in tree.readable]
    if tree.buffered:
        buffered = transaction.buffered_items()
        own = ... if buffered.buckets is None else buffered.buckets == tree.bucket
        weights.append(buffered.weights[own].sum())
    transaction.put(replace(tree, count=tree.count - lost, weight=math.fsum(weights)))
    transaction.update(deletions=transaction.head.deletions + 1)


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
