"""Reading an export, a record at a time, with the checks that it passes before it is trusted.

A checksum only finds accidents. Kernels do not check their indices, so every shape and range is checked too.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise

import numpy as np

from corestream.arrays import Ints
from corestream.data.items import Items
from corestream.data.node import Node
from corestream.data.tag_input import check_tag_names, checked_tag
from corestream.data.tags import texts_of
from corestream.errors import DamagedData, InvalidInput, TooLarge
from corestream.limits import MAX_MAGNITUDE, MAX_OUTLINE_BYTES, MAX_SAVED, MAX_WEIGHT
from corestream.methods.schedule import LEAF_PER_NODE, LONE_PER_NODE
from corestream.methods.scheme import Scheme
from corestream.settings import Settings
from corestream.trees import codec, lineage
from corestream.trees.codec import Data, Export, ExportedDeletions, ExportedOrigin, ExportedTree, Read, Record
from corestream.trees.head import LoggedDeletions, Origin
from corestream.trees.saved import check_saved
from corestream.trees.saved_parts import Saved
from corestream.validation.checks import check_range, checked_ids

# Far more than any stream has seen, and far enough below 2^63 that merges cannot overflow an index.
_MOST_INDICES = 2**50
_MOST_PARTITIONS = 16
_LAST_EPOCH = 64
# Each part and each run counts this much toward MAX_OUTLINE_BYTES, as it takes memory beyond its own bytes.
_BYTES_PER_PART = 64
_BYTES_PER_RUN = 64


def reader_of(data: Data) -> Read:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise InvalidInput(f"a source is of type {type(data).__name__}; give a stream or its export's bytes")
    rest = memoryview(data)

    def read(size: int) -> memoryview:
        nonlocal rest
        piece, rest = rest[:size], rest[size:]
        return piece

    return read


def settings_of(data: Data) -> Settings:
    """The settings of the stream that was exported."""
    return ExportReader(reader_of(data)).settings


@contextmanager
def _as_invalid_input() -> Iterator[None]:
    """Reports any fault in an export as bad input."""
    try:
        yield
    except TooLarge:
        raise
    except (DamagedData, InvalidInput) as error:
        raise InvalidInput(f"this is not a sound export of a stream: {error}") from None


class ExportReader:
    """Reads an export in order. The export is known to be sound only once `saved` has come to its end."""

    @_as_invalid_input()
    def __init__(self, read: Read) -> None:
        self._read = read
        self._outline_bytes = 0
        self._unread = 0
        """The parts of the current tree that are still to come."""
        self._room = 0
        """How many more items its count allows."""
        self._indices: defaultdict[str, _IndexRanges] = defaultdict(_IndexRanges)
        export = self._outline(Export)
        self.settings = codec.unpacked_settings(export.settings)
        self.identity = export.identity
        self._trees = export.trees
        self._saved = export.saved
        _require(export.saved <= sum(MAX_SAVED.values()), "it has too many models and monitors")
        self.origins = {each.identity: each for each in (self._origin() for _ in range(export.origins))}
        _require(len(self.origins) == export.origins, "an origin is listed twice")
        _require(self.identity in self.origins, "its own origin is missing")
        extents = (each.runs[-1][0] + each.runs[-1][2] for each in self.origins.values() if each.runs)
        _require(sum(extents) <= _MOST_INDICES, "it has too many indices")
        self.deletion_log = [self._deletions() for _ in range(export.deletions)]
        groups = (self._outline(codec.ExportedBookmarks) for _ in range(export.bookmarks))
        self.bookmarks = [bookmark for group in groups for bookmark in group.entries]

    def trees(self) -> Iterator[ExportedTree]:
        """After each, call `nodes` or `leaves`, and then `segments`. What is not read is skipped."""
        room = {identity: sum(run[2] for run in origin.runs) for identity, origin in self.origins.items()}
        places = set()
        with _as_invalid_input():
            for _ in range(self._trees):
                tree = self._outline(ExportedTree)
                place = (tree.bucket, tree.origin, tree.from_buffer)
                _require(place not in places, "a tree is there twice")
                _require(tree.count <= room.get(tree.origin, -1), "a tree's origin or count is wrong")
                _require(tree.bucket >= self.origins[tree.origin].first, "a tree is older than its origin")
                _require(tree.leaves <= 1 or not tree.from_buffer, "a buffer has several leaves")
                places.add(place)
                room[tree.origin] -= tree.count
                self._unread = len(tree.nodes) + tree.leaves + tree.segments
                self._room = tree.count
                self._charge(_BYTES_PER_PART * self._unread)
                yield tree
                self._skip(self._unread)
            _require(all(each.are_disjoint() for each in self._indices.values()), "an item is there twice")

    def saved(self) -> Iterator[Saved]:
        """The models and monitors, which follow the trees."""
        names = set()
        with _as_invalid_input():
            for _ in range(self._saved):
                record = codec.decode_outline(self._record(codec.labelled_size(self._read)), Saved)
                check_saved(record)
                _require((record.sort, record.name) not in names, f"a {record.sort} is there twice")
                names.add((record.sort, record.name))
                self._charge(len(record.description))
                yield record
            _require(not self._read(1), "it goes on after its last record")

    def nodes(self, scheme: Scheme, tree: ExportedTree) -> Iterator[Node]:
        with _as_invalid_input():
            for _ in tree.nodes:
                node = codec.decode_node(self._part(), _most_items(scheme))
                _check_node(scheme, self.origins[tree.origin], node)
                self._count(tree, node.statistics.count, node.items.indices)
                if not scheme.settings.covariance:
                    node = replace(node, statistics=node.statistics.without_covariance())
                yield node

    def leaves(self, scheme: Scheme, tree: ExportedTree) -> Iterator[Items]:
        with _as_invalid_input():
            _require(tree.leaves > 0 or not tree.nodes, "a tree lacks its leaves")
            self._skip(len(tree.nodes))
            yield from (self._items(scheme, tree) for _ in range(tree.leaves))

    def segments(self, scheme: Scheme, tree: ExportedTree) -> Iterator[Items]:
        with _as_invalid_input():
            self._skip(self._unread - tree.segments)
            yield from (self._items(scheme, tree) for _ in range(tree.segments))

    def _items(self, scheme: Scheme, tree: ExportedTree) -> Items:
        items = codec.decode_items(self._part(), _most_items(scheme))
        _check_items(scheme, self.origins[tree.origin], items, 0)
        self._count(tree, len(items), items.indices)
        return items

    def _count(self, tree: ExportedTree, count: int, indices: Ints) -> None:
        self._room -= count
        _require(self._room >= 0, "a tree has more items than it counts")
        self._indices[tree.origin].add(indices)

    def _origin(self) -> Origin:
        sent = self._outline(ExportedOrigin)
        self._charge(_BYTES_PER_RUN * len(sent.runs) + len(sent.tombstones))
        ordered = all(a[0] + a[2] <= b[0] for a, b in pairwise(sent.runs))
        _require(ordered and all(run[2] for run in sent.runs), "its indices are in disorder")
        _require(lineage.is_sound(sent.lineage), "an origin is malformed")
        tombstones = tuple(_checked_indices(sent.tombstones).tolist())
        return Origin(sent.identity, sent.stamp, sent.first, sent.runs, tombstones, sent.lineage)

    def _deletions(self) -> LoggedDeletions:
        sent = self._outline(ExportedDeletions)
        self._charge(_BYTES_PER_PART + len(sent.indices) + len(sent.weights))
        _require(bool((np.diff(_checked_indices(sent.indices)) > 0).all()), "its deletions are in disorder")
        _require(len(sent.weights) in (0, len(sent.indices)), "a list of weights is malformed")
        weights = np.frombuffer(sent.weights, "<f8")
        _require(bool(((weights >= 0) & (weights <= MAX_WEIGHT)).all()), "a weight is out of range")
        return LoggedDeletions(sent.bucket, sent.origin, sent.indices, sent.weights)

    def _outline(self, record: type[Record]) -> Record:
        self._charge(size := codec.labelled_size(self._read))
        return codec.decode_outline(self._record(size), record)

    def _part(self) -> Data:
        self._unread -= 1
        return self._record(codec.labelled_size(self._read))

    def _record(self, size: int) -> Data:
        _require(len(data := self._read(size)) == size, "it is cut off")
        return data

    def _skip(self, parts: int) -> None:
        for _ in range(parts):
            codec.payload_of(self._part())

    def _charge(self, size: int) -> None:
        self._outline_bytes += size
        if self._outline_bytes > MAX_OUTLINE_BYTES:
            raise TooLarge(
                f"the export's list of sources, trees and deletions exceeds the limit of "
                f"{MAX_OUTLINE_BYTES >> 20} MB"
            )


class _IndexRanges:
    """A set of indices, kept as ranges of consecutive ones. A raw leaf is often a single range."""

    def __init__(self) -> None:
        self._firsts = array("q")
        self._lasts = array("q")

    def add(self, indices: Ints) -> None:
        ordered = np.sort(indices)
        breaks = np.flatnonzero(np.diff(ordered) != 1)
        self._firsts.frombytes(ordered[:1].tobytes() + ordered[breaks + 1].tobytes())
        self._lasts.frombytes(ordered[breaks].tobytes() + ordered[-1:].tobytes())

    def are_disjoint(self) -> bool:
        firsts = np.asarray(self._firsts)
        lasts = np.asarray(self._lasts)
        firsts.sort()
        lasts.sort()
        return bool((firsts[1:] > lasts[:-1]).all())


def _checked_indices(data: bytes) -> Ints:
    _require(len(data) % 8 == 0, "a list of indices is malformed")
    indices = np.frombuffer(data, "<i8")
    _require(bool(((indices >= 0) & (indices <= _MOST_INDICES)).all()), "an index is out of range")
    return indices


def _most_items(scheme: Scheme) -> int:
    """More than any leaf, segment or node of such a stream has."""
    return (4 * LEAF_PER_NODE + LONE_PER_NODE) * scheme.schedule.node(_LAST_EPOCH)


def _check_items(scheme: Scheme, origin: Origin, items: Items, least_weight: float = 5e-324) -> None:
    _require(items.values.shape[1:] == scheme.kind.item_shape, "items have the wrong shape")
    _require(items.buckets is None, "a tree's items have buckets")
    scheme.kind.values(items.values)
    check_range("weights", items.weights, least_weight, MAX_WEIGHT * _MOST_INDICES)
    if items.ids is not None:
        texts = [each for each in items.ids.tolist() if isinstance(each, str)]
        checked_ids([max(texts, key=len, default="")], 1)
    if len(items):
        check_tag_names(items.tags, scheme.settings.tags)
    for name, tag in items.tags.items():
        checked_tag(name, tag.values, len(tag.values))
    _require(bool(origin.has_indices(items.indices).all()), "an index is out of range")


def _check_node(scheme: Scheme, origin: Origin, node: Node) -> None:
    items = node.items
    cover = node.cover
    statistics = node.statistics
    for each in (items, cover.items):
        _check_items(scheme, origin, each)
        _require(len(each) > 0, "a node is empty")
    check_range("inclusion", node.inclusion, 1e-300, 1)
    _require(node.groups.ndim == 2 and node.groups.shape[1] <= _MOST_PARTITIONS, "a node's groups are wrong")
    _require(scheme.kind.is_valid_cover(cover), "a node's cover is wrong")
    example = scheme.kind.statistics(items.take(slice(1)))
    dim = scheme.settings.dim
    spreads = [(dim,), (dim, dim)] if example.known is None else [(dim,)]
    _require(statistics.spread.shape in spreads, "a node's spread is wrong")
    for name in ("origin", "offset", "low", "high", "known"):
        _require(
            np.shape(getattr(statistics, name)) == np.shape(getattr(example, name)),
            f"a node's {name} is wrong",
        )
    _require((statistics.known is None) == (example.known is None), "a node's known is wrong")
    weight = float(items.weights.sum())
    _require(
        statistics.count >= len(items) and abs(statistics.weight - weight) <= 1e-6 * weight,
        "a node's totals are wrong",
    )
    _require(all(_is_sound_tally(node, name) for name in node.tallies), "a node's tallies are wrong")
    if statistics.known is not None:
        check_range("known", statistics.known, 0, 2 * weight)
    seen = slice(None) if statistics.known is None else statistics.known > 0
    columns = np.concatenate(
        [statistics.origin, statistics.offset, statistics.low[seen], statistics.high[seen]]
    )
    check_range("statistics", columns, -4 * MAX_MAGNITUDE, 4 * MAX_MAGNITUDE)
    check_range("spread", statistics.spread, -16 * MAX_MAGNITUDE**2, 16 * MAX_MAGNITUDE**2)


def _is_sound_tally(node: Node, name: str) -> bool:
    tally = node.tallies[name]
    statistics = node.statistics
    texts = frozenset(texts_of(checked_tag(name, tally.values, len(tally.values)).values))
    return bool(
        len(texts) == len(tally.values)
        and name in node.items.tags
        and node.items.tags[name].is_in(texts).all()
        and (statistics.removed or sum(tally.counts.tolist()) == statistics.count)
        and 0 < tally.counts.min() <= tally.counts.max() <= statistics.count
        and tally.weights.min() > 0
        and abs(tally.weights.sum() - statistics.weight) <= 1e-6 * statistics.weight
    )


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise DamagedData(fault)
