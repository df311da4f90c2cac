"""What a Parquet column will take in memory. pyarrow allocates what each page's header asks for, whatever
the file's footer says, and does not show those headers.

Field numbers are those of parquet.thrift.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from corestream.errors import TooLarge
from corestream.io.arrow.thrift import I32, I64, LIST, STRUCT, Reader, Struct

# Fields of FileMetaData, RowGroup, ColumnChunk and ColumnMetaData.
_ROW_GROUPS = (4, LIST)
_CHUNKS = (1, LIST)
_CHUNK_METADATA = (3, STRUCT)
_CHUNK_VALUES = (5, I64)
_CHUNK_BYTES = (7, I64)
_DATA_OFFSET = (9, I64)
_DICTIONARY_OFFSET = (11, I64)

# Fields of PageHeader and of the headers within it.
_UNPACKED = (2, I32)
_PACKED = (3, I32)
_DICTIONARY = (7, STRUCT)
_VALUES = (1, I32)
_ENCODINGS = {(5, STRUCT): (2, I32), (8, STRUCT): (4, I32)}  # Of each version of a data page's header.
_DELTA_BYTE_ARRAY = 7

_LEAST_PAGE_BYTES = 1024  # So that the limit on bytes also bounds the time spent here.
_MOST_HEADER_VALUES = 64
_VALUE_BYTES = 8
# Thrift can turn 3 bytes of a footer into a column chunk's record of 700 bytes, so both are bounded.
_LONGEST_FOOTER = 2**22
_LONGEST_LIST = 50_000
# Every such record has an i64 field, whose header byte has I64 in its low 4 bits. Counting those bytes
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
        if size > _LONGEST_FOOTER or np.count_nonzero(footer & 15 == I64) > _MOST_I64_BYTES:
            raise TooLarge(
                f"the Parquet footer is past the limit of {_LONGEST_FOOTER >> 20} MB, or of about 40,000 "
                "column chunks; write fewer row groups, or use corestream push"
            )
    return max(1, min(size, _LONGEST_LIST))


def column_chunks(body: pa.Buffer) -> list[list[range]]:
    """For each row group, the bytes of each column.

    pyarrow's `RowGroupMetaData.column` has these too, but aborts the process on some damaged footers.
    """
    data = memoryview(body).cast("B")
    try:
        footer = Reader(data, len(data) - 8 - int.from_bytes(data[-8:-4], "little"), _LONGEST_FOOTER).record()
        return [[_extent(each[_CHUNK_METADATA]) for each in group[_CHUNKS]] for group in footer[_ROW_GROUPS]]
    except (LookupError, TypeError):
        raise pa.ArrowInvalid("its footer cannot be read") from None


def _extent(chunk: Struct) -> range:
    start = chunk[_DATA_OFFSET]
    if 0 < chunk.get(_DICTIONARY_OFFSET, 0) < start:
        start = chunk[_DICTIONARY_OFFSET]
    return range(start, start + chunk[_CHUNK_BYTES] if chunk[_CHUNK_VALUES] else start)


def pages_of(body: pa.Buffer, chunk: range) -> Iterator[Page]:
    reader = Reader(memoryview(body).cast("B"), chunk.start, _MOST_HEADER_VALUES)
    while reader.position < chunk.stop:
        try:
            header = reader.record()
            reader.position += max(header[_PACKED], 0)
            entries = header.get(_DICTIONARY, {}).get(_VALUES, 0)
            size = max(header[_UNPACKED], entries * _VALUE_BYTES, _LEAST_PAGE_BYTES)
        except LookupError:
            raise pa.ArrowInvalid(f"the page header near byte {reader.position} cannot be read") from None
        values = max(0, *(header.get(version, {}).get(_VALUES, 0) for version in _ENCODINGS))
        encodings = [header.get(version, {}).get(field) for version, field in _ENCODINGS.items()]
        yield Page(size, values, _DICTIONARY in header, _DELTA_BYTE_ARRAY in encodings)
