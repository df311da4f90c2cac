"""Checks on the tags that users send."""

from collections.abc import Collection, Mapping, Sequence, Set, Sized
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from corestream.data.tags import Tag, Tags, TagValue, joined_tag, object_array
from corestream.errors import InvalidInput, shown
from corestream.limits import MAX_TAG_BYTES, MAX_TAGS

# The names of the types of the blanks that pandas puts in a column of objects.
_BLANKS = ("NoneType", "NAType", "NaTType")
_FAULT = object()


@dataclass(frozen=True, eq=False)
class Faults:
    """The items whose values cannot be tags."""

    items: NDArray[np.bool_]
    first: int
    error: InvalidInput
    """About the first, without its place."""


def checked_tags(data: Any, count: int) -> Tags:
    """The tags of `count` items, from a mapping of each name to its values."""
    if data is None:
        return {}
    if not isinstance(data, Mapping) or not all(isinstance(name, str) for name in data):
        raise InvalidInput('tags must map each name to its values, as in {"carrier": ["UA", "DL"]}')
    if len(data) > MAX_TAGS:
        raise InvalidInput(f"tags has {len(data)} names; the limit is {MAX_TAGS}")
    return {name: checked_tag(name, values, count) for name, values in data.items()}


def check_tag_names(given: Collection[str], names: Sequence[str] | None) -> None:
    """Refuses a batch unless its tags are the stream's."""
    for name in given:
        check_tag_name(name, names)
    for name in names or ():
        if name not in given:
            raise InvalidInput(
                f"the batch lacks the tag {shown(name)}",
                remedy="give its value for each item under tags, with null where there is none",
            )


def check_tag_name(name: object, names: Sequence[str] | None) -> None:
    if name not in (names or ()):
        raise InvalidInput(
            f"the stream has no tag {shown(name)}",
            remedy=f"its tags are {', '.join(map(shown, names))}"
            if names
            else "it was made without the setting tags",
            code="unknown_tag",
        )


def checked_tag(name: str, data: Any, count: int) -> Tag:
    path = ("tags", name)
    ordered = isinstance(data, Sized) and not isinstance(data, str | bytes | Mapping | Set)
    if not ordered or getattr(data, "ndim", 1) != 1:
        raise InvalidInput("must be a flat list, one value per item", path=path)
    if len(data) != count:
        raise InvalidInput(f"has {len(data)} values; the batch has {count} items", path=path)
    if isinstance(data, Tag):
        return data
    tag, faults = parse_tag(data)
    if faults:
        raise faults.error.replace(path=(*path, faults.first))
    return tag


def parse_tag(data: Any) -> tuple[Tag, Faults | None]:
    """From a list, an array or a column of a table. A faulty value becomes null."""
    encoded = _dictionary_encoded(data)
    values = (
        (data.to_pylist() if hasattr(data, "to_pylist") else list(data))
        if encoded is None
        else encoded.values.tolist()
    )
    faults = None
    if not _are_plain(values):
        sent = values
        values = list(map(_checked_or_fault, sent))
        if (faulty := np.array([value is _FAULT for value in values])).any():
            faults = _faults(sent, faulty, np.arange(len(sent)) if encoded is None else encoded.codes)
            values = [None if value is _FAULT else value for value in values]
    return Tag.of(values) if encoded is None else Tag(encoded.codes, object_array(values)), faults


def _checked_or_fault(value: object) -> Any:
    try:
        return checked_value(value)
    except InvalidInput:
        return _FAULT


def _faults(values: list[Any], faulty: NDArray[np.bool_], codes: NDArray[Any]) -> Faults | None:
    items = faulty[codes]
    first = int(items.argmax())
    try:
        checked_value(values[codes[first]])
    except InvalidInput as error:
        return Faults(items, first, error)
    return None  # No item has the faulty values of the dictionary.


def _dictionary_encoded(data: Any) -> Tag | None:
    """The values, still unchecked, with few repeats. None for values of unusual types."""
    if (
        isinstance(data, list | tuple | range)
        or not len(data)
        or getattr(data, "dtype", None) is np.dtype(object)
    ):
        values = data.tolist() if hasattr(data, "tolist") else data
        types = set(map(type, values))
        return Tag.of(values, types) if types <= {str, int, bool, type(None)} else None
    import pyarrow as pa

    if type(data) is np.ndarray and data.dtype.kind == "U" and data.itemsize:
        # As bytes of one width, which Arrow encodes ten times faster than it converts them to text.
        buffers = [None, pa.py_buffer(np.ascontiguousarray(data))]
        encoded = pa.Array.from_buffers(pa.binary(data.itemsize), len(data), buffers).dictionary_encode()
        values = np.frombuffer(encoded.dictionary.buffers()[1], data.dtype, len(encoded.dictionary))
        return Tag(encoded.indices.to_numpy(), values.astype(object))
    try:
        if not isinstance(data, pa.Array | pa.ChunkedArray):
            data = data.to_arrow() if hasattr(data, "to_arrow") else pa.array(data)
        chunks = data.chunks if isinstance(data, pa.ChunkedArray) else [data]
        if len(chunks) > 1 and not pa.types.is_dictionary(data.type):
            chunks = [data.dictionary_encode().combine_chunks()]
        return joined_tag([_from_dictionary(chunk.dictionary_encode()) for chunk in chunks if len(chunk)])
    except (pa.ArrowException, TypeError, OverflowError):
        return None  # A type that Arrow cannot hash, such as UUIDs or lists.


def _from_dictionary(array: Any) -> Tag:
    import pyarrow as pa

    dictionary = array.dictionary
    indices = array.indices.cast(pa.int32()) if array.indices.type != pa.int32() else array.indices
    if len(dictionary) > len(array):  # A slice keeps the dictionary of the whole column.
        used = indices.dictionary_encode()
        dictionary = dictionary.take(used.dictionary)
        indices = used.indices
    is_simple = pa.types.is_integer(dictionary.type) or dictionary.type in (pa.string(), pa.large_string())
    is_quick = is_simple and not dictionary.null_count
    values = dictionary.to_numpy(zero_copy_only=False).tolist() if is_quick else dictionary.to_pylist()
    if indices.null_count:
        indices = indices.fill_null(len(values))
        values.append(None)
    return Tag(indices.to_numpy(), object_array(values))


def _are_plain(values: list[Any]) -> bool:
    """A quick test that most lists of good values pass."""
    types = set(map(type, values)) - {type(None)}
    if types == {str}:
        texts = list(filter(None, values))
        return max(map(len, texts), default=0) <= MAX_TAG_BYTES and all(map(str.isascii, texts))
    if types == {int}:
        numbers = list(filter(None, values))
        return bool(min(numbers, default=0) >= -(2**63) and max(numbers, default=0) < 2**64)
    return types <= {bool}


def checked_value(value: object) -> TagValue:
    """NaN is null, and a UUID is its text. Errors have no place.

    A whole number is an integer, since pandas makes floats of a column of integers that has a blank.
    """
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if isinstance(value, Decimal) and value.is_finite() and value == value.to_integral_value():
        value = int(value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if type(value).__name__ in _BLANKS or (isinstance(value, float) and np.isnan(value)):
        return None
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, bool):
        return value
    if isinstance(value, int):
        if not -(2**63) <= value < 2**64:
            raise InvalidInput("does not fit 64 bits", remedy="send it as text")
        return int(value)
    if not isinstance(value, str):
        remedy = None if isinstance(value, Collection) else "convert the column to text"
        raise InvalidInput(
            f"is {shown(value)}; a tag must be text, an integer, a boolean or null", remedy=remedy
        )
    try:
        size = len(encoded := value.encode())
    except UnicodeEncodeError:
        raise InvalidInput("is not valid Unicode") from None
    if size > MAX_TAG_BYTES:
        raise InvalidInput(f"has {size} bytes of text; the limit for a tag is {MAX_TAG_BYTES}")
    return encoded.decode()  # A plain str, even from an enum.
