"""Tags and their tallies, as they stand in the records of codec.py."""

from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from corestream.data.tags import Tag, Tags, TagValue, object_array
from corestream.data.tallies import Tallies, Tally
from corestream.errors import DamagedData
from corestream.limits import MAX_COUNTED_VALUES, MAX_TAGS


class _Tag(msgspec.Struct, array_like=True):
    values: msgspec.Raw
    """A list, which is decoded only once the number of items has been checked."""
    codes: memoryview
    """Unsigned, in the fewest of 1, 2 or 4 bytes that hold them. Empty if there is one value."""


class _Tally(msgspec.Struct, array_like=True):
    values: Annotated[list[TagValue], msgspec.Meta(min_length=1, max_length=MAX_COUNTED_VALUES)]
    counts: Annotated[
        list[Annotated[int, msgspec.Meta(ge=0, lt=2**62)]], msgspec.Meta(max_length=MAX_COUNTED_VALUES)
    ]
    weights: memoryview
    """Empty if they equal the counts."""


TagRecords = Annotated[dict[str, _Tag], msgspec.Meta(max_length=MAX_TAGS)]
TallyRecords = Annotated[dict[str, _Tally], msgspec.Meta(max_length=MAX_TAGS)]

_NOTHING = memoryview(b"")


def tag_records(tags: Tags) -> TagRecords | None:
    """A record has only the values of its own items, so that those of deleted items are gone."""
    return {name: _tag_record(tag.compacted()) for name, tag in tags.items()} or None


def _tag_record(tag: Tag) -> _Tag:
    count = len(tag.values)
    codes = tag.codes.astype(_code_type(count)).data if count > 1 else _NOTHING
    return _Tag(msgspec.Raw(msgspec.msgpack.encode(tag.values.tolist())), codes)


def decode_tags(records: TagRecords | None, count: int) -> Tags:
    """The tags of `count` items."""
    return {name: _tag(record, count) for name, record in (records or {}).items()}


def _tag(record: _Tag, count: int) -> Tag:
    distinct = list_length(record.values)
    if distinct > count:
        raise DamagedData("a tag has more values than items")
    try:
        values = object_array(msgspec.msgpack.decode(record.values, type=list[TagValue]))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamagedData(f"a tag's values are malformed: {error}") from None
    codes = _array(record.codes, _code_type(distinct), count) if distinct > 1 else np.zeros(count, np.int32)
    if count and codes.max() >= distinct:
        raise DamagedData("a tag's codes are out of range")
    return Tag(codes.astype(np.int32, copy=False), values)


def tally_records(tallies: Tallies) -> TallyRecords | None:
    def record(tally: Tally) -> _Tally:
        weights = _NOTHING if (tally.weights == tally.counts).all() else tally.weights.astype("<f8").data
        return _Tally(tally.values.tolist(), tally.counts.tolist(), weights)

    return {name: record(tally) for name, tally in tallies.items()} or None


def decode_tallies(records: TallyRecords | None) -> Tallies:
    def tally(record: _Tally) -> Tally:
        if len(record.counts) != len(record.values):
            raise DamagedData("a tally's lists disagree in length")
        counts = np.array(record.counts, np.int64)
        weights = _array(record.weights, "<f8", len(counts)) if len(record.weights) else counts
        return Tally(object_array(record.values), counts, weights.astype(np.float64))

    return {name: tally(record) for name, record in (records or {}).items()}


def list_length(value: msgspec.Raw) -> int:
    """The length in a MessagePack list's header. For any other value, the result has no meaning."""
    data = memoryview(value)
    width = {0xDC: 2, 0xDD: 4}.get(data[0])
    return data[0] & 0xF if width is None else int.from_bytes(data[1 : 1 + width])


def _code_type(values: int) -> str:
    return "u1" if values <= 2**8 else "<u2" if values <= 2**16 else "<u4"


def _array(data: memoryview, dtype: str, count: int) -> NDArray[Any]:
    if data.nbytes != count * np.dtype(dtype).itemsize:
        raise DamagedData(f"a tag's array of {count} numbers has {data.nbytes} bytes")
    return np.frombuffer(data, dtype)
