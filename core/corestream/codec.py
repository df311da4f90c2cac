"""The byte format of everything that is stored. docs/format.md describes it.

The records below and those of head.py are the format. Records with arrays are kept apart from the classes
that the code works with, so that those can change freely while stored bytes stay readable.
"""

import struct
from typing import Annotated, Any, TypeVar, cast

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from corestream.errors import DamagedData, NewerFormat
from corestream.items import Items
from corestream.node import Cover, Node
from corestream.settings import Settings, parse_settings
from corestream.statistics import Statistics
from corestream.trees.head import Head, Ledger, Origin, Page, Shelf

FORMAT_VERSION = 1

_MAGIC = b"CSTR"
_FRAME = struct.Struct("<4sH16s")  # Magic, format version, XXH3-128 of the payload.


# An export comes from outside. Its fields are bounded so that a few bytes cannot become a large object.
_Framed = Annotated[memoryview, msgspec.Meta(min_length=64)]
_Identity = Annotated[str, msgspec.Meta(min_length=24)]
_Setting = str | int | float | bool | None | list[str] | dict[str, int | list[float]]
_LONGEST_SETTINGS = 2**24


class _Array(msgspec.Struct, array_like=True):
    shape: Annotated[tuple[int, ...], msgspec.Meta(max_length=8)]
    data: memoryview


class _Items(msgspec.Struct, tag="items", omit_defaults=True):
    values: _Array
    weights: _Array
    indices: _Array
    ids: list[str | int | None] | None
    buckets: _Array | None = None


class _Statistics(msgspec.Struct):
    count: int
    weight: float
    origin: _Array
    offset: _Array
    spread: _Array
    low: _Array
    high: _Array
    known: _Array | None = None


class _Node(msgspec.Struct, tag="node"):
    items: _Items
    inclusion: _Array
    groups: _Array
    cover: _Items
    radii: _Array
    statistics: _Statistics


class _Settings(msgspec.Struct, tag="settings"):
    settings: dict[str, Any]


class ExportedTree(msgspec.Struct, array_like=True):
    bucket: int
    origin: _Identity
    loose: bool
    count: int
    nodes: list[tuple[int, int, _Framed]]
    """The epoch, the level and the bytes of each root."""
    leaves: list[_Framed]
    """With `retain`, the bytes of each leaf's items."""


class Export(msgspec.Struct, tag="export"):
    settings: msgspec.Raw
    """For `unpacked_settings`."""
    own: Origin
    others: list[Origin]
    trees: list[ExportedTree]


Part = Node | Items | Shelf | Ledger | Page
"""What is stored under a key of its own."""

Data = bytes | bytearray | memoryview
Record = TypeVar("Record")

_Part = _Node | _Items | Shelf | Ledger | Page


def checksum_of(data: bytes) -> str:
    """The checksum that encoded bytes carry. Decoding verifies it."""
    return bytes(_FRAME.unpack_from(data)[2]).hex()


def encode_items(items: Items) -> bytes:
    return _framed(_items_record(items))


def decode_items(data: Data) -> Items:
    return _items(_unframed(data, _Items))


def encode_node(node: Node) -> bytes:
    exact = node.statistics
    arrays = (exact.origin, exact.offset, exact.spread, exact.low, exact.high, exact.known)
    return _framed(
        _Node(
            _items_record(node.items),
            _array_record(node.inclusion),
            _array_record(node.groups, "<u2"),
            _items_record(node.cover.items),
            _array_record(node.cover.radii),
            _Statistics(exact.count, exact.weight, *(_array_record(a) for a in arrays if a is not None)),
        )
    )


def decode_node(data: Data) -> Node:
    return _node(_unframed(data, _Node))


def _node(record: _Node) -> Node:
    exact = record.statistics
    arrays = (exact.origin, exact.offset, exact.spread, exact.low, exact.high, exact.known)
    node = Node(
        _items(record.items),
        _array(record.inclusion),
        _array(record.groups, "<u2").astype(np.int64),
        Cover(_items(record.cover), _array(record.radii)),
        Statistics(exact.count, exact.weight, *(_array(a) for a in arrays if a is not None)),
    )
    _check_shapes(node.items.weights.shape, node.inclusion.shape, node.groups.shape[:1])
    _check_shapes(node.cover.items.weights.shape, node.cover.radii.shape[:1])
    return node


def encode_part(part: Part) -> bytes:
    if isinstance(part, Node):
        return encode_node(part)
    return encode_items(part) if isinstance(part, Items) else _framed(part)


def decode_part(data: Data) -> Part:
    record = _unframed(data, cast(type[_Part], _Part))
    if isinstance(record, _Node):
        return _node(record)
    return _items(record) if isinstance(record, _Items) else record


def encode_head(head: Head) -> bytes:
    return _framed(head)


def decode_head(data: Data) -> Head:
    return _unframed(data, Head)


def encode_export(export: Export) -> bytes:
    return _framed(export)


def decode_export(data: Data) -> Export:
    return _unframed(data, Export)


def packed_settings(settings: Settings) -> msgspec.Raw:
    return msgspec.Raw(msgspec.msgpack.encode(settings.model_dump(exclude_none=True)))


def unpacked_settings(data: msgspec.Raw) -> Settings:
    if len(data) > _LONGEST_SETTINGS:
        raise DamagedData(f"the settings take {len(data)} bytes")
    return parse_settings(_record(memoryview(data), dict[str, _Setting]))


def encode_settings(settings: Settings) -> bytes:
    return _framed(_Settings(settings.model_dump(exclude_none=True)))


def decode_settings(data: bytes) -> Settings:
    return parse_settings(_unframed(data, _Settings).settings)


def _framed(record: msgspec.Struct) -> bytes:
    payload = msgspec.msgpack.encode(record)
    return _FRAME.pack(_MAGIC, FORMAT_VERSION, xxhash.xxh3_128_digest(payload)) + payload


def _unframed(data: Data, record: type[Record]) -> Record:
    if len(data) < _FRAME.size or data[: len(_MAGIC)] != _MAGIC:
        raise DamagedData("the bytes are not in corestream's format")
    (_, version, checksum), payload = _FRAME.unpack_from(data), memoryview(data)[_FRAME.size :]
    if version > FORMAT_VERSION:
        raise NewerFormat(
            f"the bytes have format version {version}; this release reads up to {FORMAT_VERSION}"
        )
    if version < 1 or xxhash.xxh3_128_digest(payload) != checksum:
        raise DamagedData("the bytes do not match their checksum")
    return _record(payload, record)


def _record(payload: memoryview, record: type[Record]) -> Record:
    try:
        return msgspec.msgpack.decode(payload, type=record)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise DamagedData(f"the bytes do not hold the expected record: {error}") from None


def _array_record(array: NDArray[Any], dtype: str = "<f8") -> _Array:
    return _Array(array.shape, np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8).data)


def _array(record: _Array, dtype: str = "<f8") -> NDArray[Any]:
    try:
        # The copy is aligned and writable, which is the one layout that the kernels are compiled for.
        return np.frombuffer(record.data, dtype).reshape(record.shape).astype(dtype[1:])
    except (ValueError, OverflowError):
        raise DamagedData(f"an array of shape {record.shape} has {len(record.data)} bytes") from None


def _items_record(items: Items) -> _Items:
    ids = None if items.ids is None else items.ids.tolist()
    indices = _array_record(items.indices, "<i8")
    buckets = None if items.buckets is None else _array_record(items.buckets, "<i8")
    return _Items(_array_record(items.values), _array_record(items.weights), indices, ids, buckets)


def _items(record: _Items) -> Items:
    ids = None if record.ids is None else np.array(record.ids, object)
    buckets = None if record.buckets is None else _array(record.buckets, "<i8")
    items = Items(_array(record.values), _array(record.weights), _array(record.indices, "<i8"), ids, buckets)
    columns = (items.weights, items.indices, ids, buckets)
    _check_shapes(items.values.shape[:1], *(column.shape for column in columns if column is not None))
    return items


def _check_shapes(*shapes: tuple[int, ...]) -> None:
    """Kernels do not check their indices, so arrays that run side by side must be equally long."""
    if len(set(shapes)) > 1:
        raise DamagedData(f"the arrays of a record disagree in length: {shapes}")
