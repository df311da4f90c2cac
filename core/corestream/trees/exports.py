"""Writing an export: a stream's whole state as a run of records, so that neither end has to hold them all."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import astuple, replace

from corestream.data.items import Items, by_bucket, joined, no_items
from corestream.trees import codec
from corestream.trees.codec import (
    Export,
    ExportedBookmark,
    ExportedBookmarks,
    ExportedDeletions,
    ExportedOrigin,
    ExportedTree,
)
from corestream.trees.forest import Forest
from corestream.trees.head import Origin, Tree
from corestream.trees.numbering import own_runs
from corestream.trees.parts import Source
from corestream.trees.saved import saved_index
from corestream.trees.tree import stored_leaves
from corestream.trees.windows import Span

RecordOrKey = bytes | str
"""An encoded record, or the key of the stored part that is one."""


def export_bytes(forest: Forest, live: Span) -> bytes:
    records = (load_record(forest.source, each) for each in export_records(forest, live))
    return b"".join(each for record in records for each in (codec.label_for(record), record))


def load_record(source: Source, record: RecordOrKey) -> bytes:
    return record if isinstance(record, bytes) else codec.encode_part(source.parts([record], cache=False)[0])


def export_records(
    forest: Forest, live: Span, bookmarks: Sequence[ExportedBookmark] = ()
) -> list[RecordOrKey]:
    """The records of an export of the buckets in `live`, in order. Only a served stream has bookmarks."""
    head = forest.head
    buffered = dict(by_bucket(joined(forest.source.buffer()))) if head.buffered else {}
    trees = [
        _tree_records(forest, tree, buffered[tree.bucket] if tree.buffered else None)
        for tree in reversed(forest.trees())  # Newest first, as writers replace those parts soonest.
        if tree.bucket in live
    ]
    origins = [replace(origin, first=max(origin.first, live.first)) for origin in forest.origins.values()]
    runs = own_runs(head.next_index, forest.origins.values())
    origins.append(Origin(head.identity, head.stamp, live.first, runs, lineage=head.lineage))
    deletions = [ExportedDeletions(*astuple(entry)) for entry in forest.deletion_log.values()]
    step = codec.BOOKMARKS_PER_RECORD
    groups = [ExportedBookmarks(list(bookmarks[i : i + step])) for i in range(0, len(bookmarks), step)]
    saved = [entry.key for entry in saved_index(forest).entries]
    first = Export(
        codec.packed_settings(forest.scheme.settings),
        head.identity,
        head.version,
        head.stamp,
        origins=len(origins),
        trees=len(trees),
        deletions=len(deletions),
        bookmarks=len(groups),
        saved=len(saved),
    )
    outline: list[codec.Outline] = [first, *map(_exported_origin, origins), *deletions, *groups]
    return [*map(codec.encode_outline, outline), *(record for tree in trees for record in tree), *saved]


def _exported_origin(origin: Origin) -> ExportedOrigin:
    tombstones = np.array(origin.tombstones, "<i8").tobytes()
    return ExportedOrigin(
        origin.identity, origin.stamp, origin.first, origin.runs, tombstones, origin.lineage
    )


def _tree_records(forest: Forest, tree: Tree, buffered: Items | None) -> Sequence[RecordOrKey]:
    """The tree's buffered items go as its last segment."""
    shape = forest.scheme.kind.item_shape
    leaves = [leaf.key or codec.encode_items(no_items(shape)) for leaf in stored_leaves(forest.source, tree)]
    segments: list[RecordOrKey] = [segment.key for segment in tree.segments]
    if buffered is not None:
        segments.append(codec.encode_items(buffered))
    outline = ExportedTree(
        tree.bucket,
        tree.origin or forest.head.identity,
        tree.from_buffer,
        tree.count,
        [(entry.epoch, entry.level) for entry in tree.roots],
        len(leaves),
        len(segments),
    )
    return [codec.encode_outline(outline), *(entry.key for entry in tree.roots), *leaves, *segments]
