"""Time windows: which bucket an item goes to, which buckets a read covers, and what becomes of old ones.

Bucket b holds the times from b × bucket_seconds up to the next bucket. A stream without a window has only
bucket 0, which never ages.
"""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from corestream.data.items import Batch, Items
from corestream.data.node import Node
from corestream.errors import InvalidInput
from corestream.limits import MAX_SECONDS_AHEAD
from corestream.methods.schedule import LONE_PER_NODE
from corestream.methods.scheme import Scheme
from corestream.settings import Window
from corestream.trees.forest import Draft
from corestream.trees.head import Head, Tree
from corestream.trees.parts import fetched
from corestream.validation.times import Moment, as_datetime, moment, rfc3339

# The current bucket and this many before it keep their whole trees.
_FRESH_BUCKETS = 2
# Up to this age, a bucket is as good alone as a plain stream. Older ones take most of the memory.
_RECENT_BUCKETS = 120
# A tree is shrunk only if that saves a third, so that a trickle of late rows does not resample it often.
_WORTH_SHRINKING = 1.5
# The rest wait for the next step, so that a backfill does not hold up one write for long.
_SHRINKS_PER_STEP = 32


@dataclass(frozen=True)
class Span:
    """The buckets from `first` up to, but not including, `stop`."""

    first: int = 0
    stop: int = 1
    begun: int = 1
    """The end of those of them that have begun."""

    def __contains__(self, bucket: int) -> bool:
        return self.first <= bucket < self.stop

    @property
    def tag(self) -> str:
        """Tells it from other spans, in an ETag."""
        return "" if self == Span() else f"-{self.first}.{self.begun}.{self.stop}"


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
    seconds, current = window.bucket_seconds, int(now // window.bucket_seconds)
    oldest = current - window.keep_buckets + 1
    newest = max(current + 1, int((now + MAX_SECONDS_AHEAD) // seconds))
    first = math.floor(min(max(start / seconds, oldest), newest + 1))
    stop = math.ceil(min(max(end / seconds, first), newest + 1))
    return Span(first, stop, min(max(current + 1, first), stop))


def bucketed(window: Window | None, batch: Batch, now: float) -> tuple[Items, dict[int, int]]:
    """The batch's items with their buckets, and each bucket's count with the items of weight 0."""
    if window is None or not batch.count:
        return batch.items, {0: batch.count} if batch.count else {}
    times = np.full(batch.count, now) if batch.times is None else batch.times
    buckets, live = np.floor(times / window.bucket_seconds).astype(np.int64), span_of(window, now)
    for row in (buckets.argmin(), buckets.argmax()):
        if buckets[row] not in live:
            old = buckets[row] < live.first
            edge = _text((live.first if old else live.stop) * window.bucket_seconds)
            fault = f"older than the window, which starts at {edge}"
            fault = fault if old else f"in the future: it is {_text(now)}, and times must be before {edge}"
            raise InvalidInput(f"is {_text(times[row])}, which is {fault}", path=("time", row))
    oldest = int(buckets.min())
    counts = {oldest + i: count for i, count in enumerate(np.bincount(buckets - oldest).tolist()) if count}
    return dataclasses.replace(batch.items, buckets=buckets[batch.items.indices]), counts


def is_untidy(window: Window | None, head: Head, now: float) -> bool:
    """Whether a bucket has begun since old ones were last seen to."""
    return (
        window is not None and bool(head.trees or head.shelf) and now // window.bucket_seconds > head.tidied
    )


def tidy(draft: Draft) -> None:
    """Removes the buckets that have left the window, and shrinks those that are no longer fresh."""
    window = draft.scheme.settings.window
    if window is None or not is_untidy(window, draft.head, draft.now):
        return
    live, current = span_of(window, draft.now), int(draft.now // window.bucket_seconds)
    expired = [tree for tree in draft.trees() if tree.bucket < live.first]
    if any(tree.waiting for tree in expired):
        draft.flush()
    for tree in expired:
        draft.remove(tree)
    trees = draft.trees()
    for identity in draft.origins.keys() - {tree.origin for tree in trees}:
        del draft.origins[identity]
    old = [tree for tree in trees if _is_bulky(draft.scheme, tree, current)]
    for tree in old[:_SHRINKS_PER_STEP]:
        nodes = fetched(draft.shop, Node, [entry.key for entry in tree.roots], keep=False)
        node = draft.scheme.merged(nodes, _shrunk_size(draft.scheme, tree, current))
        draft.put(replace(tree, leaves=0, entries=(draft.shop.entry(tree.origin, node, 0, 0),)))
    draft.recount()
    if len(old) <= _SHRINKS_PER_STEP:
        draft.update(tidied=current)


def _is_bulky(scheme: Scheme, tree: Tree, current: int) -> bool:
    """A tree with a ledger never is, as it keeps its raw items anyway."""
    if tree.ledger or tree.bucket >= current - _FRESH_BUCKETS:
        return False
    return sum(entry.items for entry in tree.entries) >= _WORTH_SHRINKING * _shrunk_size(
        scheme, tree, current
    )


def _shrunk_size(scheme: Scheme, tree: Tree, current: int) -> int:
    node = scheme.schedule.node(max([1, *(entry.epoch for entry in tree.entries)]))
    if tree.bucket >= current - _RECENT_BUCKETS:
        return LONE_PER_NODE * node
    return max(node // 2, min(node, 2 * scheme.schedule.served))


def _text(seconds: float) -> str:
    return rfc3339(as_datetime(seconds))
