"""Limits on tables, and on one request's batch. A small body can stand for far more memory than its size.

Input that passes has its memory reserved, where a service supervises the reading.
"""

import math
from collections.abc import Iterable

from corestream.errors import TooLarge
from corestream.work import Demand, reserve

MAX_BATCH_ITEMS = 10_000_000
MAX_BATCH_NUMBERS = 2**25  # 256 MB of float64.
MAX_COLUMNS = 20_000
MAX_ROW_BYTES = 2**24
# Of a batch's tags in memory: 4 bytes for each cell, and about 64 and its text for each distinct value.
MAX_BATCH_TAG_BYTES = 2**28

_PER_NUMBER = Demand(1e-8, 10)
_PER_ITEM = Demand(2e-8, 48)
# Tables and archives are read in blocks, which are then joined.
_PER_UNPACKED_BYTE = Demand(3e-9, 2)


def check_batch_size(items: int, item_shape: tuple[int, ...]) -> None:
    most = min(MAX_BATCH_ITEMS, MAX_BATCH_NUMBERS // math.prod(item_shape))
    if items > most:
        raise TooLarge(f"the batch has {items} items; this stream takes at most {most} at once, so split it")
    reserve((_PER_ITEM + _PER_NUMBER * math.prod(item_shape)) * items)


def check_numbers(numbers: int, most: int = MAX_BATCH_NUMBERS) -> None:
    if numbers > most:
        raise TooLarge(f"the input has {numbers} values; the limit is {most}")


def check_table_size(rows: int, coordinates: int) -> None:
    most = min(MAX_BATCH_ITEMS, MAX_BATCH_NUMBERS // coordinates)
    if rows > most:
        raise TooLarge(
            f"the table has more than {most} rows, the most that this stream takes at once", remedy="split it"
        )
    reserve((_PER_ITEM + _PER_NUMBER * 2 * coordinates) * rows)


def check_tag_size(size: int, items: int, numbers: int) -> None:
    """`size` is the memory of the tags of this many items, which have this many numbers each."""
    if size > MAX_BATCH_TAG_BYTES:
        raise TooLarge(
            f"the batch's tags take more than the limit of {MAX_BATCH_TAG_BYTES >> 20} MB", remedy="split it"
        )
    reserve((_PER_ITEM + _PER_NUMBER * 2 * numbers) * items + _PER_UNPACKED_BYTE * size)


def check_unpacked(sizes: Iterable[int], most: int) -> None:
    total = 0
    for size in sizes:
        if (total := total + size) > most:
            raise TooLarge(
                f"the body is larger than the limit of {most >> 20} MB once unpacked", remedy="split it"
            )
    reserve(_PER_UNPACKED_BYTE * total)


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise TooLarge(f"the table has {columns} columns; the limit is {MAX_COLUMNS}")


def check_row_length(size: int, row: int) -> None:
    if size > MAX_ROW_BYTES:
        raise TooLarge(f"is longer than the limit of {MAX_ROW_BYTES >> 20} MB", row=row)
