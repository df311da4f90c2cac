"""Which items were deleted from which bucket, kept after the bucket has expired.

A deletion normally reaches a centre inside the source's newer tree. If the bucket expires at the source
first, no newer tree comes, and a centre with a longer window would keep the item. So exports of a stream
with a window carry this log, and the centre deletes by it. The log holds indices and weights, and no
values or ids.
"""

from collections.abc import Container, Iterable, MutableMapping

import numpy as np
from numpy.typing import NDArray

from corestream.arrays import Floats, Ints
from corestream.limits import MAX_BUCKETS
from corestream.trees.head import LoggedDeletions

# Of the buckets that the stream no longer holds, the newest are remembered, up to this many items.
_MOST_EXPIRED_ITEMS = 1_000_000


def indices_of(entry: LoggedDeletions) -> Ints:
    return np.frombuffer(entry.indices, "<i8")


def weights_of(entry: LoggedDeletions) -> Floats:
    return np.frombuffer(entry.weights, "<f8") if entry.weights else np.ones(len(indices_of(entry)))


def make_entry(bucket: int, origin: str, indices: Ints, weights: Floats) -> LoggedDeletions:
    """An index that is given twice keeps its first weight."""
    distinct, firsts = np.unique(indices, return_index=True)
    stored_weights = b"" if (weights[firsts] == 1).all() else weights[firsts].astype("<f8").tobytes()
    return LoggedDeletions(bucket, origin, distinct.astype("<i8").tobytes(), stored_weights)


def subset_of(entry: LoggedDeletions, chosen: NDArray[np.bool_]) -> LoggedDeletions:
    return make_entry(entry.bucket, entry.origin, indices_of(entry)[chosen], weights_of(entry)[chosen])


def log_deletions(
    log: MutableMapping[tuple[int, str], LoggedDeletions], entry: LoggedDeletions
) -> LoggedDeletions:
    """Adds the entry's items to the log, and returns those that it did not have."""
    known = log.get((entry.bucket, entry.origin), LoggedDeletions(entry.bucket, entry.origin, b""))
    new = subset_of(entry, ~np.isin(indices_of(entry), indices_of(known)))
    if new.indices:
        indices = np.concatenate([indices_of(known), indices_of(new)])
        weights = np.concatenate([weights_of(known), weights_of(new)])
        log[entry.bucket, entry.origin] = make_entry(entry.bucket, entry.origin, indices, weights)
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
