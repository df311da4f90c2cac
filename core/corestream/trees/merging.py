"""Merging exports into a stream.

Items stay in the trees of the stream that they were first added to, their origin, however many streams they
pass through. A stream holds one state of each origin, the newest that it has been sent, so none counts twice.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from corestream.data.items import joined
from corestream.errors import Incompatible, InvalidInput
from corestream.methods.scheme import Scheme
from corestream.results import Receipt
from corestream.settings import Settings
from corestream.trees.aging import are_few_for_leaves
from corestream.trees.clock import Reading
from corestream.trees.codec import ExportedBookmark, ExportedTree, Read
from corestream.trees.deletion import Deletion
from corestream.trees.deletion_log import indices_of, log_deletions, subset_of
from corestream.trees.export_reader import ExportReader
from corestream.trees.head import NEVER, Head, LoggedDeletions, Origin, Tree
from corestream.trees.lineage import includes, shared_indices
from corestream.trees.logged_deletion import delete_logged
from corestream.trees.numbering import assign_indices
from corestream.trees.parts import NewPart, SpillingBuffer, Stage
from corestream.trees.saved import adopt_saved, put_saved
from corestream.trees.saved_parts import SavedEntry
from corestream.trees.segments import append_segment, put_segment
from corestream.trees.transaction import Transaction
from corestream.trees.tree import Leaf, build_tree
from corestream.trees.windows import Span, kept_span
from corestream.validation.checks import shown

_MOST_INDICES = 2**62


@dataclass(frozen=True, eq=False)
class _Import:
    """One export, with its trees rebuilt as trees of this stream."""

    origins: dict[str, Origin]
    trees: dict[str, list[Tree]]
    """Both by the origin's identity. This stream itself is left out, as it has its own items already."""
    deletion_log: Sequence[LoggedDeletions]
    own_lineage: bytes
    """The lineage of this stream as the source knows it. Empty unless it was merged into the source."""
    can_delete: bool
    """Whether the source has `retain`, so that a newer state of it may lack items that an older one had."""
    bookmarks: Sequence[ExportedBookmark]
    saved: Sequence[SavedEntry]

    def apply(
        self, transaction: Transaction, made: Mapping[str, NewPart], overwrite: bool
    ) -> tuple[int, bool]:
        """Returns how many items the newer origins have, and whether the stream's items changed."""
        held = self._held_origins(transaction, overwrite)
        newer = {
            identity: origin
            for identity, origin in self.origins.items()
            if (_is_newer(origin, held[identity]) if identity in held else self.trees[identity])
        }
        transaction.write_buffer.made.update(made)
        self._replace_trees(transaction, newer, held)
        deleted = self._apply_deletion_log(transaction, held)
        for identity in self.origins.keys() & held.keys():
            deleted += _apply_tombstones(transaction, self.origins[identity], held[identity])
        if self.can_delete and newer.keys() & held.keys():
            transaction.update(deletions=transaction.head.deletions + 1)
        adopt_saved(transaction, self.saved)
        transaction.recount()
        return sum(tree.count for identity in newer for tree in self.trees[identity]), bool(newer or deleted)

    def _held_origins(self, transaction: Transaction, overwrite: bool) -> dict[str, Origin]:
        """The states that the stream holds. Refuses a fork, or with `overwrite` makes the held state lose."""
        if not overwrite and not includes(transaction.head.lineage, self.own_lineage):
            raise Incompatible(
                "the source has items from another copy of this stream, or from before this one was rolled "
                "back. They cannot be merged in; to leave them out, merge with overwrite"
            )
        held = dict(transaction.origins)
        for identity, origin in self.origins.items():
            if identity not in held or not _have_forked(origin, held[identity]):
                continue
            shared = shared_indices(origin.lineage, held[identity].lineage)
            if not overwrite:  # Reduced items cannot be told apart, so the two states cannot be joined.
                raise Incompatible(
                    f"the source {identity} and the state of it that this stream holds are copies that were "
                    f"each written to from index {shared}, as a pickle or a restored Redis can be. Merging "
                    "would lose the later items of the one that is held; to accept that, merge with overwrite"
                )
            # Past the fork, the same indices mean other items, so what was deleted there is forgotten.
            tombstones = tuple(index for index in held[identity].tombstones if index < shared)
            held[identity] = replace(held[identity], stamp=-1, tombstones=tombstones)
            for entry in [each for each in transaction.deletion_log.values() if each.origin == identity]:
                del transaction.deletion_log[entry.bucket, identity]
                log_deletions(transaction.deletion_log, subset_of(entry, indices_of(entry) < shared))
        return held

    def _replace_trees(
        self, transaction: Transaction, newer: Mapping[str, Origin], held: Mapping[str, Origin]
    ) -> None:
        """Buckets that have expired at an origin stay as they are held."""
        runs, next_index = assign_indices(list(newer.values()), held, transaction.head.next_index)
        transaction.update(next_index=next_index)
        for tree in transaction.trees():
            if tree.origin in newer and tree.bucket >= newer[tree.origin].first:
                transaction.remove(tree)
        for identity, origin in newer.items():
            first = min(origin.first, held.get(identity, origin).first)
            transaction.origins[identity] = replace(origin, runs=runs[identity], first=first)
            for tree in self.trees[identity]:
                transaction.put(tree)

    def _apply_deletion_log(self, transaction: Transaction, held: Mapping[str, Origin]) -> int:
        """Deletes from the buckets that the export no longer covers. Returns how many items went."""
        deleted = 0
        for entry in self.deletion_log:
            if transaction.deletion_log.get((entry.bucket, entry.origin)) == entry:
                continue
            new = log_deletions(transaction.deletion_log, entry)
            first = self.origins[entry.origin].first if entry.origin in self.origins else NEVER
            if entry.origin in held and entry.bucket < first:
                received = subset_of(new, held[entry.origin].has_indices(indices_of(new)))
                deleted += delete_logged(transaction, received)
        return deleted


@dataclass(frozen=True, eq=False)
class Merge:
    imports: Sequence[_Import]
    made: Mapping[str, NewPart]
    """The parts of their trees, other than those that are staged."""
    overwrite: bool

    @property
    def bookmarks(self) -> list[ExportedBookmark]:
        """Those of the sources. They are no part of the trees, so it is for a store to keep them."""
        return [bookmark for each in self.imports for bookmark in each.bookmarks]

    def apply(self, transaction: Transaction) -> Receipt:
        outcomes = [each.apply(transaction, self.made, self.overwrite) for each in self.imports]
        accepted = sum(count for count, _ in outcomes)
        return transaction.receipt(accepted, any(changed for _, changed in outcomes))


def merge_for(
    scheme: Scheme,
    exports: Iterable[Read],
    head: Head,
    reading: Reading,
    overwrite: bool = False,
    stage: Stage | None = None,
) -> Merge:
    """Checks the exports and makes their trees, none of which depends on what the stream holds."""
    if head.next_index > _MOST_INDICES:
        raise InvalidInput("the stream has used up its indices")
    write_buffer = SpillingBuffer(stage)
    live = kept_span(scheme.settings.window, head, reading)
    imports = [
        _read_export(scheme, write_buffer, ExportReader(read), head.identity, live) for read in exports
    ]
    write_buffer.spill(last=True)
    return Merge(imports, write_buffer.made, overwrite)


def _read_export(
    scheme: Scheme, write_buffer: SpillingBuffer, export: ExportReader, own_identity: str, live: Span
) -> _Import:
    _check_compatible(scheme.settings, export.settings)
    if export.identity == own_identity:
        raise Incompatible(
            "a stream cannot be merged into itself or a copy of itself; to restore a backup, merge it into a "
            "new stream"
        )
    origins = dict(export.origins)
    own = origins.pop(own_identity, None)
    trees: dict[str, list[Tree]] = {identity: [] for identity in origins}
    for sent in export.trees():
        if sent.bucket >= live.stop:
            raise InvalidInput(
                "the export has items from the future; check the clock of the machine that made it"
            )
        if sent.origin in trees and sent.bucket in live:
            trees[sent.origin].append(_read_tree(scheme, write_buffer, export, sent))
        write_buffer.spill()
    saved = []
    for record in export.saved():
        saved.append(put_saved(write_buffer, record))
        write_buffer.spill()
    own_lineage = own.lineage if own else b""
    return _Import(
        origins, trees, export.deletion_log, own_lineage, export.settings.retain, export.bookmarks, saved
    )


def _read_tree(
    scheme: Scheme, write_buffer: SpillingBuffer, export: ExportReader, sent: ExportedTree
) -> Tree:
    read_nodes = _rebuild_from_leaves if scheme.settings.retain else _copy_roots
    tree = read_nodes(scheme, write_buffer, export, sent)
    segments = list(tree.segments)
    for items in export.segments(scheme, sent):
        if len(stored := items if scheme.settings.retain else items.with_positive_weight()):
            segments.append(put_segment(scheme, write_buffer, sent.origin, stored))
        write_buffer.spill()
    tree = replace(tree, segments=tuple(segments))
    return replace(tree, weight=math.fsum(each.weight for each in tree.readable))


def _copy_roots(
    scheme: Scheme, write_buffer: SpillingBuffer, export: ExportReader, sent: ExportedTree
) -> Tree:
    """A node that was never reduced becomes a segment, which is smaller."""
    tree = Tree(sent.bucket, sent.origin, sent.from_buffer, sent.count)
    for (epoch, level), node in zip(sent.nodes, export.nodes(scheme, sent), strict=True):
        if node.exact:
            tree = append_segment(scheme, write_buffer, tree, node.items)
        else:
            entry = write_buffer.put_node(sent.origin, node, epoch, level)
            tree = replace(tree, entries=(*tree.entries, entry))
        write_buffer.spill()
    return tree


def _rebuild_from_leaves(
    scheme: Scheme, write_buffer: SpillingBuffer, export: ExportReader, sent: ExportedTree
) -> Tree:
    """A stream with `retain` needs every inner node, which exports do not carry."""

    def leaves() -> Iterator[Leaf]:
        for items in export.leaves(scheme, sent):
            yield Leaf(items)
            write_buffer.spill()

    tree = Tree(sent.bucket, sent.origin, sent.from_buffer, sent.count)
    if sent.from_buffer or are_few_for_leaves(scheme, sent.count):
        parts = [items for items in export.leaves(scheme, sent) if len(items)]
        return append_segment(scheme, write_buffer, tree, joined(parts)) if parts else tree
    return build_tree(scheme, write_buffer, tree, leaves())


def _have_forked(one: Origin, other: Origin) -> bool:
    later, earlier = (one, other) if one.stamp > other.stamp else (other, one)
    return not includes(later.lineage, earlier.lineage)


def _is_newer(arriving: Origin, held: Origin) -> bool:
    return (arriving.stamp, len(arriving.tombstones)) > (held.stamp, len(held.tombstones))


def _apply_tombstones(transaction: Transaction, arriving: Origin, held: Origin) -> int:
    """Deletes what was deleted from either state of an origin, and returns how many items that was."""
    tombstones = sorted({*arriving.tombstones, *held.tombstones})
    if not (transaction.scheme.settings.retain and tombstones):
        return 0
    identity = held.identity
    transaction.origins[identity] = replace(transaction.origins[identity], tombstones=tuple(tombstones))
    trees = [tree for tree in transaction.trees() if tree.origin == identity]
    indices = np.array(tombstones, np.int64)
    return len(Deletion(indices).delete_from(transaction, trees, indices))


def _check_compatible(ours: Settings, theirs: Settings) -> None:
    def must_agree(settings: Settings) -> dict[str, object]:
        seconds = settings.window and settings.window.bucket_seconds
        may_differ = {"seed", "window", "retain", "covariance"}
        return settings.model_dump(exclude=may_differ) | {"window.bucket_seconds": seconds}

    for (name, here), there in zip(must_agree(ours).items(), must_agree(theirs).values(), strict=True):
        if here != there:
            raise Incompatible(f"the source's {name} is {shown(there)}, but this stream's is {shown(here)}")
    if ours.retain and not theirs.retain:
        raise Incompatible("this stream has retain and the source has not, so its items could not be deleted")
