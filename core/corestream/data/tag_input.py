"""Checks on the tags that users send."""

from collections.abc import Collection, Mapping, Sequence, Set, Sized
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

from corestream.data.tags import Tag, Tags, TagValue, object_array
from corestream.errors import InvalidInput, shown
from corestream.limits import MAX_TAG_BYTES, MAX_TAGS

# The names of the types of the blanks that pandas puts in a column of objects.
_BLANKS = ("NoneType", "NAType", "NaTType")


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
    codes, values = _encoded(data)
    if not _are_plain(values):
        for code, value in enumerate(values):
            try:
                values[code] = checked_value(value)
            except InvalidInput as error:
                raise error.replace(
                    path=(*path, code if codes is None else np.argmax(codes == code))
                ) from None
    return Tag.of(values) if codes is None else Tag(codes, object_array(values))


def _encoded(data: Any) -> tuple[Any, list[Any]]:
    """Codes and the distinct values, in order of arrival; or None and every value."""
    if isinstance(data, list | tuple | range) or not len(data):
        return None, list(data)
    import pyarrow as pa

    try:
        if type(data) is np.ndarray and data.dtype.kind == "U" and data.itemsize:
            # As bytes of one width, which Arrow encodes ten times faster than it converts them to text.
            buffers = [None, pa.py_buffer(np.ascontiguousarray(data))]
            encoded = pa.Array.from_buffers(pa.binary(data.itemsize), len(data), buffers).dictionary_encode()
            values = np.frombuffer(encoded.dictionary.buffers()[1], data.dtype, len(encoded.dictionary))
            return encoded.indices.to_numpy(), values.tolist()
        if getattr(data, "dtype", None) is not np.dtype(object):
            is_arrow = hasattr(type(data), "__arrow_c_stream__")
            column = pa.chunked_array(data if is_arrow else [pa.array(data)])
            if pa.types.is_dictionary(column.type):
                column = column.cast(column.type.value_type)
            encoded = column.dictionary_encode(null_encoding="encode").combine_chunks()
            return encoded.indices.to_numpy(), encoded.dictionary.to_pylist()
    except (pa.ArrowException, TypeError):
        pass  # A type that Arrow cannot hash, such as lists. Its first value gets the refusal.
    return None, data.to_pylist() if hasattr(data, "to_pylist") else list(data)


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
    """NaN is null, a UUID is its text, and a Decimal is the integer that it equals. Errors have no place."""
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if isinstance(value, Decimal) and value.is_finite() and value == value.to_integral_value():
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
        remedy = "convert it to text or to an integer" if isinstance(value, float | Decimal) else None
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
