"""Time windows: which bucket an item goes to, and which buckets a read covers.

Bucket b holds the times from b × bucket_seconds up to the next bucket. A stream without a window has only
bucket 0, which never ages.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from corestream.data.items import Batch, Items
from corestream.errors import InvalidInput
from corestream.limits import MAX_SECONDS_AHEAD
from corestream.settings import Window
from corestream.trees.clock import Reading, trusted_time
from corestream.trees.head import Head
from corestream.validation.times import Moment, as_datetime, moment, rfc3339


@dataclass(frozen=True)
class Span:
    """The buckets from `first` up to, but not including, `stop`."""

    first: int = 0
    stop: int = 1
    begun: int = 1
    """The buckets from this one up to `stop` lie in the future. Senders whose clocks are ahead reach them."""

    def __contains__(self, bucket: int) -> bool:
        return self.first <= bucket < self.stop

    @property
    def tag(self) -> str:
        """Tells this span from others in an ETag."""
        return "" if self == Span() else f"-{self.first}.{self.begun}.{self.stop}"


def bucket_at(window: Window | None, time: float) -> int:
    return 0 if window is None else int(time // window.bucket_seconds)


def span_of(window: Window | None, now: float, since: Moment = None, until: Moment = None) -> Span:
    """The buckets that are in the window now, and overlap the range."""
    if window is None:
        if since is not None or until is not None:
            raise InvalidInput("since and until need a stream with the setting window, and this one has none")
        return Span()
    start = -math.inf if since is None else moment("since", since, now)
    end = math.inf if until is None else moment("until", until, now)
    if start >= end:
        raise InvalidInput(f"since is {_text(start)}, which is not before until, {_text(end)}")
    current = bucket_at(window, now)
    oldest = current - window.keep_buckets + 1
    newest = max(current + 1, bucket_at(window, now + MAX_SECONDS_AHEAD))
    first = math.floor(min(max(start / window.bucket_seconds, oldest), newest + 1))
    stop = math.ceil(min(max(end / window.bucket_seconds, first), newest + 1))
    return Span(first, stop, min(max(current + 1, first), stop))


def kept_span(window: Window | None, head: Head, reading: Reading) -> Span:
    """The window, with the buckets that only an untrusted jump of the clock has pushed out of it.

    Exports and merges cover this span, since what they leave out is lost to the stream that merges.
    """
    return replace(span_of(window, reading.now), first=span_of(window, trusted_time(head, reading)).first)


def assign_buckets(window: Window | None, batch: Batch, now: float) -> tuple[Items, dict[int, int]]:
    """The batch's items with their buckets, and each bucket's count, which includes items of weight 0."""
    if window is None or not batch.count:
        return batch.items, {0: batch.count} if batch.count else {}
    times = np.full(batch.count, now) if batch.times is None else batch.times
    buckets = np.floor(times / window.bucket_seconds).astype(np.int64)
    live = span_of(window, now)
    for row in (buckets.argmin(), buckets.argmax()):
        if buckets[row] not in live:
            start = live.first * window.bucket_seconds
            end = live.stop * window.bucket_seconds
            if buckets[row] < live.first:
                fault = f"older than the window, which starts at {_text(start)}"
            else:
                fault = f"in the future: it is {_text(now)}, and times must be before {_text(end)}"
            reason = f"is {_text(times[row])}, which is {fault}"
            raise InvalidInput(reason, path=("time", row), code="outside_window", allowed=(start, end))
    oldest = int(buckets.min())
    counts = {oldest + i: count for i, count in enumerate(np.bincount(buckets - oldest).tolist()) if count}
    return replace(batch.items, buckets=buckets[batch.items.indices]), counts


def _text(seconds: float) -> str:
    return rfc3339(as_datetime(seconds))
