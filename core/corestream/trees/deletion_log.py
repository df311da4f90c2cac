"""Which items were deleted from which bucket, kept after the bucket has expired.

A deletion normally reaches a centre inside the source's newer tree. If the bucket expires at the source
first, no newer tree comes, and a centre with a longer window would keep the item. So exports of a stream
with a window carry this log, and the centre deletes by it. The log holds indices, and nothing of the items.
"""

from collections.abc import Container, Iterable, MutableMapping

import numpy as np

from corestream.arrays import Ints
from corestream.limits import MAX_BUCKETS
from corestream.trees.head import LoggedDeletions

# Of the buckets that the stream no longer holds, the newest are remembered, up to this many items.
_MOST_EXPIRED_ITEMS = 1_000_000


def indices_of(entry: LoggedDeletions) -> Ints:
    return np.frombuffer(entry.indices, "<i8")


def log_deletions(
    log: MutableMapping[tuple[int, str], LoggedDeletions], bucket: int, origin: str, indices: Ints
) -> Ints:
    """Adds the indices to the log. Returns, sorted, those that it did not have."""
    known = indices_of(log.get((bucket, origin), LoggedDeletions(bucket, origin, b"")))
    new = np.setdiff1d(indices, known)
    if len(new):
        log[bucket, origin] = LoggedDeletions(bucket, origin, np.union1d(known, new).astype("<i8").tobytes())
    return new


def prune_log(
    log: Iterable[LoggedDeletions], held: Container[tuple[int, str]], current: int
) -> list[LoggedDeletions]:
    """The entries to keep. `held` has the (bucket, origin) of each of the stream's trees."""
    kept = []
    room = _MOST_EXPIRED_ITEMS
    for entry in sorted(log, key=lambda entry: (entry.bucket, entry.origin), reverse=True):
        if (entry.bucket, entry.origin) not in held:
            room -= len(indices_of(entry))
            if room < 0 or entry.bucket + MAX_BUCKETS <= current:  # No window is longer than that.
                continue
        kept.append(entry)
    return kept
