"""Limits on one batch. They are checked first, as a small body can stand for far more memory."""

import math

from corestream import TooLarge
from corestream.kinds import Kind

MAX_BATCH_ITEMS = 10_000_000
MAX_BATCH_NUMBERS = 2**25  # 256 MB of float64.


def check_batch_size(items: int, kind: Kind) -> None:
    most = min(MAX_BATCH_ITEMS, MAX_BATCH_NUMBERS // math.prod(kind.item_shape))
    if items > most:
        raise TooLarge(f"the batch has {items} items; this stream takes at most {most} at once, so split it")


def check_numbers(numbers: int, most: int = MAX_BATCH_NUMBERS) -> None:
    if numbers > most:
        raise TooLarge(f"the body has {numbers} values; the limit is {most}")
