"""Limits on one batch. They are checked first, as a small body can stand for far more memory.

Input that passes has its memory reserved, where a service supervises the reading.
"""

import math
from collections.abc import Iterable

from corestream.errors import TooLarge
from corestream.io.tables.layout import Layout
from corestream.kinds import Kind
from corestream.work import Demand, reserve

MAX_BATCH_ITEMS = 10_000_000
MAX_BATCH_NUMBERS = 2**25  # 256 MB of float64.

_PER_NUMBER = Demand(1e-8, 10)
_PER_ITEM = Demand(2e-8, 48)
# Tables and archives are read in blocks, which are then joined.
_PER_UNPACKED_BYTE = Demand(3e-9, 2)


def check_batch_size(items: int, kind: Kind) -> None:
    most = min(MAX_BATCH_ITEMS, MAX_BATCH_NUMBERS // math.prod(kind.item_shape))
    if items > most:
        raise TooLarge(f"the batch has {items} items; this stream takes at most {most} at once, so split it")
    reserve((_PER_ITEM + _PER_NUMBER * math.prod(kind.item_shape)) * items)


def check_numbers(numbers: int, most: int = MAX_BATCH_NUMBERS) -> None:
    if numbers > most:
        raise TooLarge(f"the body has {numbers} values; the limit is {most}")


def check_table_size(rows: int, layout: Layout) -> None:
    most = min(MAX_BATCH_ITEMS, MAX_BATCH_NUMBERS // len(layout.coordinates))
    if rows > most:
        raise TooLarge(
            f"the table has more than {most} rows, the most that this stream takes at once; split it"
        )
    reserve((_PER_ITEM + _PER_NUMBER * 2 * len(layout.coordinates)) * rows)


def check_unpacked(sizes: Iterable[int], most: int) -> None:
    total = 0
    for size in sizes:
        if (total := total + size) > most:
            raise TooLarge(f"the body is larger than the limit of {most >> 20} MB once unpacked; split it")
    reserve(_PER_UNPACKED_BYTE * total)
