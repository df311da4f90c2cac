"""A stream's whole state as bytes, and the checks that such bytes pass before they are trusted.

A checksum only finds accidents. Kernels do not check their indices, so every shape and range is checked too.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from corestream import codec
from corestream.arrays import Ints
from corestream.codec import Export, ExportedTree
from corestream.errors import DamagedData, InvalidInput
from corestream.items import Items, by_bucket, joined, no_items
from corestream.limits import MAX_MAGNITUDE, MAX_WEIGHT
from corestream.node import Node
from corestream.scheme import Scheme
from corestream.settings import Settings
from corestream.trees.forest import Forest
from corestream.trees.head import OWN, Origin, Tree
from corestream.trees.numbering import MOST_RUNS, own_runs
from corestream.trees.parts import fetched
from corestream.trees.tree import kept_leaves
from corestream.trees.windows import Span
from corestream.validation import check_range, checked_ids

# Far more than any stream has seen, and far enough below 2^63 that merges cannot overflow an index.
_MOST_INDICES = 2**50
_MOST_PARTITIONS = 16
_MOST_LEVELS = 64


def exported(forest: Forest, live: Span) -> bytes:
    scheme, head = forest.scheme, forest.head
    waiting = dict(by_bucket(joined(forest.source.pending()))) if head.pending else {}
    trees = []
    for tree in reversed(forest.trees()):  # Writers replace the newest nodes soonest.
        if tree.bucket in live:
            trees.append(_exported_tree(forest, tree))
            if tree.waiting:
                trees.append(_loose_tree(scheme, head.identity, tree.bucket, waiting[tree.bucket]))
    own = Origin(head.identity, head.stamp, live.first, own_runs(head.next_index, forest.origins.values()))
    others = [replace(origin, first=max(origin.first, live.first)) for origin in forest.origins.values()]
    return codec.encode_export(Export(codec.packed_settings(scheme.settings), own, others, trees))


def _exported_tree(forest: Forest, tree: Tree) -> ExportedTree:
    nodes = fetched(forest.source, Node, [entry.key for entry in tree.roots], keep=False)
    empty = no_items(forest.scheme.kind.item_shape)
    leaves = [
        codec.encode_items(fetched(forest.source, Items, [kept.key], keep=False)[0] if kept.key else empty)
        for kept in kept_leaves(forest.source, tree)
    ]
    return ExportedTree(
        tree.bucket,
        forest.head.identity if tree.origin == OWN else tree.origin,
        tree.loose,
        tree.count - tree.waiting,
        [
            (e.epoch, e.level, memoryview(codec.encode_node(n)))
            for e, n in zip(tree.roots, nodes, strict=True)
        ],
        [memoryview(leaf) for leaf in leaves],
    )


def _loose_tree(scheme: Scheme, origin: str, bucket: int, items: Items) -> ExportedTree:
    node = memoryview(codec.encode_node(scheme.leaf(items, len(items))))
    leaves = [memoryview(codec.encode_items(items))] if scheme.settings.retain else []
    return ExportedTree(bucket, origin, True, len(items), [(1, 0, node)], leaves)


@contextmanager
def distrusted() -> Iterator[None]:
    """Reports any fault in an export as bad input."""
    try:
        yield
    except (DamagedData, InvalidInput) as error:
        raise InvalidInput(f"this is not a sound export of a stream: {error}") from None


def opened(data: bytes | bytearray) -> tuple[Export, Settings]:
    """An export whose outline has been checked, but not yet its nodes and leaves; and its settings."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise InvalidInput(f"a source is of type {type(data).__name__}; give a stream or its export's bytes")
    with distrusted():
        export = codec.decode_export(data)
        origins = {origin.identity: origin for origin in (*export.others, export.own)}
        _require(len(origins) == len(export.others) + 1, "an origin is listed twice")
        _require(sum(map(_checked_extent, origins.values())) <= _MOST_INDICES, "it has too many indices")
        places = {(tree.bucket, tree.origin, tree.loose) for tree in export.trees}
        _require(len(places) == len(export.trees), "a tree is listed twice")
        room = {identity: sum(run[2] for run in origin.runs) for identity, origin in origins.items()}
        for tree in export.trees:
            _require(0 <= tree.count <= room.get(tree.origin, -1), "a tree's origin or count is wrong")
            _require(tree.bucket >= origins[tree.origin].first, "a tree is older than its origin")
            _require(all(0 <= n < _MOST_LEVELS for node in tree.nodes for n in node[:2]), "a level is wrong")
            _require(len(tree.leaves) <= 1 or not tree.loose, "a loose tree has several leaves")
            room[tree.origin] -= tree.count
        return export, codec.unpacked_settings(export.settings)


def settings_of(data: bytes) -> Settings:
    """The settings of the stream that was exported."""
    return opened(data)[1]


def checked_leaves(scheme: Scheme, origin: Origin, tree: ExportedTree) -> list[Items]:
    leaves = [_checked_items(scheme, origin, codec.decode_items(data)) for data in tree.leaves]
    _require(sum(map(len, leaves)) <= tree.count, "a tree has more items than it counts")
    _require(bool(leaves) or not tree.nodes, "a tree lacks its leaves")
    return leaves


def checked_nodes(scheme: Scheme, origin: Origin, tree: ExportedTree) -> list[Node]:
    nodes = [_checked_node(scheme, origin, codec.decode_node(data)) for _, _, data in tree.nodes]
    _require(
        sum(node.statistics.count for node in nodes) <= tree.count, "a tree has more items than it counts"
    )
    return nodes


def check_distinct(indices: Sequence[Ints]) -> None:
    ordered = np.sort(np.concatenate([np.empty(0, np.int64), *indices]))
    _require(bool(np.diff(ordered).all()), "an item is there twice")


def _checked_extent(origin: Origin) -> int:
    identity, runs = origin.identity, origin.runs
    _require(len(identity) == 24 and identity.isascii() and identity.isalnum(), "an identity is malformed")
    numbers = [origin.stamp, abs(origin.first), *origin.erased, *(number for run in runs for number in run)]
    _require(all(0 <= number < 2**62 for number in numbers), "a number is out of range")
    ordered = all(a[0] + a[2] <= b[0] for a, b in pairwise(runs))
    _require(
        ordered and len(runs) <= MOST_RUNS and all(run[2] for run in runs), "its indices are in disorder"
    )
    return runs[-1][0] + runs[-1][2] if runs else 0


def _checked_items(scheme: Scheme, origin: Origin, items: Items) -> Items:
    _require(items.values.shape[1:] == scheme.kind.item_shape, "items have the wrong shape")
    _require(items.buckets is None, "a tree's items have buckets")
    scheme.kind.values(items.values)
    check_range("weights", items.weights, 5e-324, MAX_WEIGHT * _MOST_INDICES)
    if items.ids is not None:
        texts = [each for each in items.ids.tolist() if isinstance(each, str)]
        checked_ids([max(texts, key=len, default="")], 1)
    starts, _, lengths = np.array([(-(2**63), 0, 0), *origin.runs]).T
    run = starts.searchsorted(items.indices, "right") - 1
    _require(bool((items.indices < (starts + lengths)[run]).all()), "an index is out of range")
    return items


def _checked_node(scheme: Scheme, origin: Origin, node: Node) -> Node:
    items, cover, exact = node.items, node.cover, node.statistics
    for each in (items, cover.items):
        _require(len(_checked_items(scheme, origin, each)) > 0, "a node is empty")
    check_range("inclusion", node.inclusion, 1e-300, 1)
    _require(node.groups.ndim == 2 and node.groups.shape[1] <= _MOST_PARTITIONS, "a node's groups are wrong")
    _require(scheme.kind.is_sound(cover), "a node's cover is wrong")
    model = scheme.kind.statistics(items.take(slice(1)))
    for name in ("origin", "offset", "spread", "low", "high", "known"):
        _require(
            np.shape(getattr(exact, name)) == np.shape(getattr(model, name)), f"a node's {name} is wrong"
        )
    _require((exact.known is None) == (model.known is None), "a node's known is wrong")
    weight = float(items.weights.sum())
    _require(
        exact.count >= len(items) and abs(exact.weight - weight) <= 1e-6 * weight, "a node's totals are wrong"
    )
    if exact.known is not None:
        check_range("known", exact.known, 0, 2 * weight)
    seen = slice(None) if exact.known is None else exact.known > 0
    columns = np.concatenate([exact.origin, exact.offset, exact.low[seen], exact.high[seen]])
    check_range("statistics", columns, -4 * MAX_MAGNITUDE, 4 * MAX_MAGNITUDE)
    check_range("spread", exact.spread, -16 * MAX_MAGNITUDE**2, 16 * MAX_MAGNITUDE**2)
    return node


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise DamagedData(fault)
