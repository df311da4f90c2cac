"""A stream's whole state as a run of records, so that neither end has to hold them all."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from corestream.data.items import Items, by_bucket, joined, no_items
from corestream.methods.scheme import Scheme
from corestream.trees import codec
from corestream.trees.codec import Export, ExportedOrigin, ExportedTree
from corestream.trees.forest import Forest
from corestream.trees.head import OWN, Origin, Tree
from corestream.trees.numbering import own_runs
from corestream.trees.parts import Source
from corestream.trees.tree import Leaf, kept_leaves
from corestream.trees.windows import Span

Piece = bytes | str
"""A record, or the key of the part that is one."""


def exported(forest: Forest, live: Span) -> bytes:
    records = (record_of(forest.source, piece) for piece in pieces_of(forest, live))
    return b"".join(each for record in records for each in (codec.label_for(record), record))


def record_of(source: Source, piece: Piece) -> bytes:
    return piece if isinstance(piece, bytes) else codec.encode_part(source.parts([piece], keep=False)[0])


def pieces_of(forest: Forest, live: Span) -> list[Piece]:
    """The records of an export, in order."""
    scheme, head = forest.scheme, forest.head
    waiting = dict(by_bucket(joined(forest.source.pending()))) if head.pending else {}
    trees = []
    for tree in reversed(forest.trees()):  # Writers replace the newest nodes soonest.
        if tree.bucket in live:
            trees.append(_tree(forest, tree))
            if tree.waiting:
                trees.append(_loose_tree(scheme, head.identity, tree.bucket, waiting[tree.bucket]))
    runs = own_runs(head.next_index, forest.origins.values())
    origins = [replace(origin, first=max(origin.first, live.first)) for origin in forest.origins.values()]
    origins.append(Origin(head.identity, head.stamp, live.first, runs, lineage=head.lineage))
    settings = codec.packed_settings(scheme.settings)
    first = Export(settings, head.identity, head.version, head.stamp, len(origins), len(trees))
    return [codec.encode_outline(first), *map(_origin, origins), *(piece for tree in trees for piece in tree)]


def _origin(origin: Origin) -> bytes:
    erased = np.array(origin.erased, "<i8").tobytes()
    return codec.encode_outline(
        ExportedOrigin(origin.identity, origin.stamp, origin.first, origin.runs, erased, origin.lineage)
    )


def _tree(forest: Forest, tree: Tree) -> Sequence[Piece]:
    shape = forest.scheme.kind.item_shape
    leaves = [kept.key or codec.encode_items(no_items(shape)) for kept in kept_leaves(forest.source, tree)]
    outline = ExportedTree(
        tree.bucket,
        forest.head.identity if tree.origin == OWN else tree.origin,
        tree.loose,
        tree.count - tree.waiting,
        [(entry.epoch, entry.level) for entry in tree.roots],
        len(leaves),
    )
    return [codec.encode_outline(outline), *(entry.key for entry in tree.roots), *leaves]


def _loose_tree(scheme: Scheme, origin: str, bucket: int, items: Items) -> Sequence[Piece]:
    node = Leaf(items).node(scheme, 1, loose=True)
    nodes = [] if node is None else [codec.encode_node(node)]
    leaves = [codec.encode_items(items)] if scheme.settings.retain else []
    outline = ExportedTree(bucket, origin, True, len(items), [(1, 0)] * len(nodes), len(leaves))
    return [codec.encode_outline(outline), *nodes, *leaves]
