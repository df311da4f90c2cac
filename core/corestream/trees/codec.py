"""The byte format of everything that is stored. docs/format.md describes it.

The records below and those of head.py are the format. Records with arrays are kept apart from the classes
that the code works with, so that those can change freely while stored bytes stay readable.
"""

import math
import struct
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, cast

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from corestream.data.items import Items
from corestream.data.node import Cover, Node
from corestream.data.statistics import Statistics
from corestream.errors import DamagedData, NewerFormat
from corestream.limits import MAX_DIM, MAX_LEVELS
from corestream.settings import Settings, stored_settings
from corestream.trees import tag_records
from corestream.trees.array_records import (
    FLOATS,
    Array,
    array_record,
    decode_array,
    decode_inclusion,
    decode_integers,
    decode_weights,
    inclusion_record,
    integers_record,
    packed_around,
    weight_records,
)
from corestream.trees.head import Head, IdPage, LeafIndex, Manifest
from corestream.trees.numbering import MOST_RUNS
from corestream.trees.saved_parts import Saved, SavedIndex

BOOKMARKS_PER_RECORD = 1000
FORMAT_VERSION = 2

MAGIC = b"CSTR"
_MAX_FIRST_INDEX = 2**62  # So that counting up from it cannot overflow.
_FRAME = struct.Struct("<4sH16s")  # Magic, format version, XXH3-128 of the payload.

_LABEL = struct.Struct("<4sHQ")  # Before each record of an export: magic, format version, length.

# An export comes from outside. Its fields are bounded so that a few bytes cannot become a large object.
_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
_Bucket = Annotated[int, msgspec.Meta(gt=-(2**62), lt=2**62)]
_FirstIndex = Annotated[int, msgspec.Meta(ge=0, le=_MAX_FIRST_INDEX)]
_Level = Annotated[int, msgspec.Meta(ge=0, lt=64)]
_Identity = Annotated[str, msgspec.Meta(pattern=r"\A[0-9A-Za-z]{24}\Z")]
_FEW = msgspec.Meta(max_length=MAX_DIM)
_Word = Annotated[str, msgspec.Meta(pattern=r"\A[0-9A-Za-z._-]{1,128}\Z")]
_Fields = Annotated[dict[str, msgspec.Raw], _FEW]
_Setting = str | int | float | bool | None | Annotated[list[str], _FEW] | dict[str, int | list[float]]
_MAX_LEVELS_BYTES = 9 * MAX_LEVELS + 5 * MAX_DIM  # In MessagePack: 9 for a float, and 5 to begin a list.
_NIL = msgspec.Raw(msgspec.msgpack.encode(None))


class _Items(msgspec.Struct, tag="items", omit_defaults=True):
    values: Array
    weights: Array | float
    """One number if all have it."""
    indices: Array | _FirstIndex
    """The first, if the others count up from it."""
    ids: msgspec.Raw
    buckets: Array | _Bucket | None = None
    """One number if all have it."""
    tags: tag_records.TagRecords | None = None
    wide_weights: Array | None = None
    """Those that do not fit float32, if the others are stored so."""
    first_index: _FirstIndex = 0
    """Added to an array of `indices`."""


class _Statistics(msgspec.Struct):
    count: int
    weight: float
    origin: Array
    offset: Array
    spread: Array
    low: Array
    high: Array
    known: Array | None = None
    removed: _Count | msgspec.UnsetType = msgspec.UNSET
    """Left out if it is 0."""


class _Node(msgspec.Struct, tag="node", omit_defaults=True):
    items: _Items
    inclusion: Array
    groups: Array
    cover: _Items
    radii: Array
    statistics: _Statistics
    tallies: tag_records.TallyRecords | None = None


class _Settings(msgspec.Struct, tag="settings"):
    settings: dict[str, Any]


class Export(msgspec.Struct, tag="export"):
    """The first record of an export. It differs between any two states of a stream."""

    settings: msgspec.Raw
    """For `unpacked_settings`."""
    identity: _Identity
    version: _Count
    stamp: _Count
    origins: _Count
    trees: _Count
    deletions: _Count = 0
    bookmarks: _Count = 0
    """The numbers of ExportedOrigin, ExportedTree, ExportedDeletions and ExportedBookmarks records."""
    saved: _Count = 0
    """The number of Saved records, which follow the trees."""


class ExportedOrigin(msgspec.Struct, tag="origin"):
    identity: _Identity
    stamp: _Count
    first: _Bucket
    runs: Annotated[tuple[tuple[_Count, _Count, _Count], ...], msgspec.Meta(max_length=MOST_RUNS)]
    tombstones: bytes = msgspec.field(name="erased")
    """As int64."""
    lineage: bytes


class ExportedDeletions(msgspec.Struct, tag="deletions", omit_defaults=True):
    """An entry of the deletion log."""

    bucket: _Bucket
    origin: _Identity
    indices: bytes
    weights: bytes = b""


class ExportedBookmark(msgspec.Struct, frozen=True, array_like=True):
    """How far a producer of a served stream had come."""

    name: _Word
    position: _Word
    stamp: _Count
    """Of the state that had it. Of two positions under one name, that with the later stamp is the newer."""


class ExportedBookmarks(msgspec.Struct, tag="bookmarks"):
    entries: Annotated[list[ExportedBookmark], msgspec.Meta(max_length=BOOKMARKS_PER_RECORD)]


class ExportedTree(msgspec.Struct, tag="tree"):
    """The records of its nodes follow it, then those of its leaves, and then those of its segments."""

    bucket: int
    origin: _Identity
    from_buffer: bool = msgspec.field(name="loose")
    count: _Count
    nodes: Annotated[list[tuple[_Level, _Level]], msgspec.Meta(max_length=1024)]
    """The epoch and the level of each root."""
    leaves: _Count
    segments: _Count = 0


Outline = Export | ExportedOrigin | ExportedDeletions | ExportedBookmarks | ExportedTree
"""The records of an export other than its parts."""

Part = Node | Items | Manifest | LeafIndex | IdPage | Saved | SavedIndex
"""What is stored under a key of its own."""

Data = bytes | bytearray | memoryview
Read = Callable[[int], Data]
"""Gives the next so many bytes, and fewer only at the end."""
Record = TypeVar("Record")

_Part = _Node | _Items | Manifest | LeafIndex | IdPage | Saved | SavedIndex


def checksum_of(data: bytes) -> str:
    """The checksum that encoded bytes carry. Decoding verifies it."""
    return bytes(_FRAME.unpack_from(data)[2]).hex()


class Encoded:
    """A part's record, in pieces that refer to its values. A store in memory never needs to join them."""

    def __init__(self, part: Part) -> None:
        if isinstance(part, Node):
            node = _node_record(part)
            self._pieces = packed_around(node, node.items.values)
        elif isinstance(part, Items):
            items = _items_record(part)
            self._pieces = packed_around(items, items.values)
        else:
            self._pieces = [msgspec.msgpack.encode(part)]
        digest = xxhash.xxh3_128()
        for piece in self._pieces:
            digest.update(piece)
        self._frame = _FRAME.pack(MAGIC, FORMAT_VERSION, digest.digest())
        self.checksum = digest.hexdigest()
        self.size = _FRAME.size + sum(map(len, self._pieces))

    def joined(self) -> bytes:
        return b"".join([self._frame, *self._pieces])

    def view(self) -> memoryview:
        """As `joined`, and twice as quick for a large part, since NumPy asks for huge pages."""
        return np.concatenate([np.frombuffer(each, np.uint8) for each in (self._frame, *self._pieces)]).data


def encode_items(items: Items) -> bytes:
    return encode_part(items)


def decode_items(data: Data, most_items: float = math.inf) -> Items:
    record = _decode(data, _Items)
    _check_count(record, most_items)
    return _items(record)


def _node_record(node: Node) -> _Node:
    statistics = node.statistics
    arrays = {name: array_record(array) for name, array in _arrays_of(statistics).items()}
    removed = statistics.removed or msgspec.UNSET
    return _Node(
        _items_record(node.items),
        inclusion_record(node.inclusion),
        integers_record(node.groups),
        _items_record(node.cover.items),
        array_record(node.cover.radii),
        _Statistics(statistics.count, statistics.weight, removed=removed, **arrays),
        tag_records.tally_records(node.tallies),
    )


def _arrays_of(statistics: Statistics | _Statistics) -> dict[str, Any]:
    names = ("origin", "offset", "spread", "low", "high", "known")
    return {name: array for name in names if (array := getattr(statistics, name)) is not None}


def decode_node(data: Data, most_items: float = math.inf) -> Node:
    record = _decode(data, _Node)
    _check_count(record.items, most_items)
    _check_count(record.cover, most_items)
    return _node(record)


def _node(record: _Node) -> Node:
    statistics = record.statistics
    arrays = {name: decode_array(array) for name, array in _arrays_of(statistics).items()}
    node = Node(
        _items(record.items),
        decode_inclusion(record.inclusion),
        decode_integers(record.groups),
        Cover(_items(record.cover), decode_array(record.radii)),
        Statistics(statistics.count, statistics.weight, removed=statistics.removed or 0, **arrays),
        tag_records.decode_tallies(record.tallies),
    )
    _check_shapes(node.items.weights.shape, node.inclusion.shape, node.groups.shape[:1])
    _check_shapes(node.cover.items.weights.shape, node.cover.radii.shape[:1])
    return node


def encode_part(part: Part) -> bytes:
    return Encoded(part).joined()


def decode_part(data: Data) -> Part:
    record = _decode(data, cast(type[_Part], _Part))
    if isinstance(record, _Node):
        return _node(record)
    return _items(record) if isinstance(record, _Items) else record


def encode_head(head: Head) -> bytes:
    return _encode(head)


def decode_head(data: Data) -> Head:
    return _decode(data, Head)


def encode_outline(record: Outline) -> bytes:
    return _encode(record)


def decode_outline(data: Data, record: type[Record]) -> Record:
    return _decode(data, record)


def label_for(record: Data) -> bytes:
    """What precedes a record in an export."""
    return _LABEL.pack(MAGIC, FORMAT_VERSION, len(record))


def labelled_size(read: Read) -> int:
    """The length of an export's next record."""
    label = read(_LABEL.size)
    if label[: len(MAGIC)] != MAGIC[: len(label)]:
        raise DamagedData("the bytes are not in corestream's format")
    if len(label) < _LABEL.size:
        raise DamagedData("it is cut off")
    _, version, size = _LABEL.unpack(label)
    _check_version(version)
    return int(size)


def packed_settings(settings: Settings) -> msgspec.Raw:
    return msgspec.Raw(msgspec.msgpack.encode(settings.model_dump(exclude_none=True)))


def unpacked_settings(data: msgspec.Raw) -> Settings:
    fields = _record(data, _Fields)
    for name, value in fields.items():
        if _is_map(value) and sum(map(len, _record(value, _Fields).values())) > _MAX_LEVELS_BYTES:
            raise DamagedData(f"the setting {name} has too many values")
    if fields.keys() - Settings.model_fields.keys():
        raise DamagedData("it has unknown settings")
    return stored_settings({name: _record(value, _Setting) for name, value in fields.items()})


def encode_settings(settings: Settings) -> bytes:
    return _encode(_Settings(settings.model_dump(exclude_none=True)))


def decode_settings(data: bytes) -> Settings:
    return stored_settings(_decode(data, _Settings).settings)


def payload_of(data: Data) -> memoryview:
    """Raises DamagedData unless the frame is sound."""
    if len(data) < _FRAME.size or data[: len(MAGIC)] != MAGIC:
        raise DamagedData("the bytes are not in corestream's format")
    _, version, checksum = _FRAME.unpack_from(data)
    payload = memoryview(data)[_FRAME.size :]
    _check_version(version)
    if xxhash.xxh3_128_digest(payload) != checksum:
        raise DamagedData("the bytes do not match their checksum")
    return payload


def _check_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise NewerFormat(
            f"the bytes have format version {version}; this release reads up to {FORMAT_VERSION}"
        )
    if version < 1:
        raise DamagedData("the bytes have no format version")


def _encode(record: msgspec.Struct) -> bytes:
    payload = msgspec.msgpack.encode(record)
    return _FRAME.pack(MAGIC, FORMAT_VERSION, xxhash.xxh3_128_digest(payload)) + payload


def _decode(data: Data, record: type[Record]) -> Record:
    return cast(Record, _record(payload_of(data), record))


def _record(payload: memoryview | msgspec.Raw, record: Any) -> Any:
    try:
        return msgspec.msgpack.decode(payload, type=record)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise DamagedData(f"the bytes do not hold the expected record: {error}") from None


def _is_map(value: msgspec.Raw) -> bool:
    marker = memoryview(value)[0]
    return marker >> 4 == 0x8 or marker in (0xDE, 0xDF)


def _items_record(items: Items) -> _Items:
    ids = _NIL if items.ids is None else msgspec.Raw(msgspec.msgpack.encode(items.ids.tolist()))
    buckets = None if items.buckets is None else _buckets_record(items.buckets)
    equal_weights = len(items) > 1 and items.weights.min() == items.weights.max()
    consecutive = (
        len(items) > 1 and 0 <= items.indices[0] <= _MAX_FIRST_INDEX and (np.diff(items.indices) == 1).all()
    )
    weights, unfit = (float(items.weights[0]), None) if equal_weights else weight_records(items.weights)
    first = int(items.indices.min()) if len(items) > 1 else 0
    first = first if 0 <= first <= _MAX_FIRST_INDEX else 0
    return _Items(
        values=array_record(items.values, f"<f{items.values.itemsize}"),
        weights=weights,
        indices=first if consecutive else integers_record(items.indices - first),
        ids=ids,
        buckets=buckets,
        tags=tag_records.tag_records(items.tags),
        wide_weights=unfit,
        first_index=0 if consecutive else first,
    )


def _buckets_record(buckets: NDArray[np.int64]) -> Array | int:
    return int(buckets[0]) if len(buckets) and buckets.min() == buckets.max() else integers_record(buckets)


def _items(record: _Items) -> Items:
    values = decode_array(record.values, FLOATS)
    count = len(values) if values.ndim and values.size else 0  # Empty rows could claim any number.
    if isinstance(record.weights, Array):
        weights = decode_weights(record.weights, record.wide_weights)
    else:
        weights = np.full(count, record.weights)
    if isinstance(record.indices, Array):
        indices = decode_integers(record.indices) + record.first_index
    else:
        indices = np.arange(count) + record.indices
    buckets: NDArray[Any] | None
    if isinstance(record.buckets, int):
        buckets = np.full(count, record.buckets)
    else:
        buckets = None if record.buckets is None else decode_integers(record.buckets)
    _check_shapes(values.shape[:1], *(each.shape for each in (weights, indices, buckets) if each is not None))
    tags = tag_records.decode_tags(record.tags, count)
    if record.ids == _NIL:
        return Items(values, weights, indices, None, buckets, tags)
    _check_shapes(weights.shape, (tag_records.list_length(record.ids),))
    ids = np.array(_record(record.ids, list[str | int | None]), object)
    return Items(values, weights, indices, ids, buckets, tags)


def _check_count(record: _Items, most: float) -> None:
    """Checked before the items are decoded, when each can take ten times its stored bytes."""
    if not 0 <= (count := sum(record.values.shape[:1])) <= most:
        raise DamagedData(f"a record has {count} items")


def _check_shapes(*shapes: tuple[int, ...]) -> None:
    """Kernels do not check their indices, so arrays that run side by side must be equally long."""
    if len(set(shapes)) > 1:
        raise DamagedData(f"the arrays of a record disagree in length: {shapes}")
