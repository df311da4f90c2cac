"""What a Parquet column will take in memory. pyarrow allocates what each page's header asks for, whatever
the file's footer says, and does not show those headers.

Field numbers are those of PageHeader in parquet.thrift, in Thrift's compact protocol.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from corestream.errors import TooLarge

_UNPACKED = 2
_PACKED = 3
_DICTIONARY = 7
_DICTIONARY_VALUES = 1
_DATA_VALUES = 1
_ENCODINGS = {5: 2, 8: 4}  # Each version of a data page's header, and its field with the encoding.
_DELTA_BYTE_ARRAY = 7

# Types in the compact protocol.
_BOOLEANS = (1, 2)
_INTEGERS = (4, 5, 6)
_I64 = 6
_BINARY = 8
_STRUCT = 12

_MOST_FIELDS = 16
_DEEPEST = 3
_LEAST_PAGE_BYTES = 1024  # So that the limit on bytes also bounds the time spent here.
_VALUE_BYTES = 8
# Thrift can turn 3 bytes of a footer into a column chunk's record of 700 bytes, so both are bounded.
_LONGEST_FOOTER = 2**22
_LONGEST_LIST = 50_000
# Every such record has an i64 field, whose header byte has _I64 in its low 4 bits. Counting those bytes
# bounds the number of records. A real record has about 13 of them.
_MOST_I64_BYTES = 2**19


class Page(NamedTuple):
    size: int
    """After decompression."""
    values: int
    """Of a data page. Runs of equal values take almost no bytes."""
    is_dictionary: bool
    shares_prefixes: bool
    """Each of its values can then be as long as the whole page."""


def longest_list(body: pa.Buffer) -> int:
    """A limit on the footer's lists. Thrift allocates all the records that a list claims at once."""
    size = int.from_bytes(bytes(memoryview(body)[-8:-4]), "little")
    magic = bytes(memoryview(body)[-4:])
    if magic == b"PAR1" and size < len(body):
        footer = np.frombuffer(body, np.uint8)[-8 - size : -8]
        if size > _LONGEST_FOOTER or np.count_nonzero(footer & 15 == _I64) > _MOST_I64_BYTES:
            raise TooLarge(
                f"the Parquet footer is past the limit of {_LONGEST_FOOTER >> 20} MB, or of about 40,000 "
                "column chunks; write fewer row groups, or use corestream push"
            )
    return max(1, min(size, _LONGEST_LIST))


def pages_of(body: pa.Buffer, chunk: Any) -> Iterator[Page]:
    data = memoryview(body).cast("B")
    at = chunk.data_page_offset
    if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < at:
        at = chunk.dictionary_page_offset
    end = at + chunk.total_compressed_size if chunk.num_values else at
    while at < end:
        try:
            header, at = _struct(data, at, _DEEPEST)
            values = header.get(_DICTIONARY, {}).get(_DICTIONARY_VALUES, 0)
            at += max(header[_PACKED], 0)
            encodings = [header.get(version, {}).get(field) for version, field in _ENCODINGS.items()]
            size = max(header[_UNPACKED], values * _VALUE_BYTES, _LEAST_PAGE_BYTES)
            count = max(0, *(header.get(version, {}).get(_DATA_VALUES, 0) for version in _ENCODINGS))
            yield Page(size, count, _DICTIONARY in header, _DELTA_BYTE_ARRAY in encodings)
        except (LookupError, TypeError, AttributeError):
            raise pa.ArrowInvalid(f"the page header near byte {at} cannot be read") from None


def _struct(data: memoryview, at: int, depth: int) -> tuple[dict[int, Any], int]:
    fields: dict[int, Any] = {}
    number = 0
    for _ in range(_MOST_FIELDS if depth else 0):
        step, kind = divmod(data[at], 16)
        at += 1
        if not kind:
            return fields, at
        number, at = (number + step, at) if step else _signed(data, at)
        if kind in _INTEGERS:
            fields[number], at = _signed(data, at)
        elif kind == _BINARY:
            length, at = _unsigned(data, at)
            at += length
        elif kind == _STRUCT:
            fields[number], at = _struct(data, at, depth - 1)
        elif kind not in _BOOLEANS:
            break
    raise LookupError


def _unsigned(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for place in range(10):
        value |= (data[at + place] & 127) << 7 * place
        if data[at + place] < 128:
            return value, at + place + 1
    raise LookupError


def _signed(data: memoryview, at: int) -> tuple[int, int]:
    value, at = _unsigned(data, at)
    return (value >> 1) ^ -(value & 1), at
