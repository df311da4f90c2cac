"""Weighted items of any kind, and the batch in which they arrive."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import msgspec
import numpy as np
import xxhash

from corestream.arrays import Floats, Ints, Objects, Reals, widened
from corestream.data.tags import Tag, Tags, joined_tags, take_tags


@dataclass(frozen=True, eq=False)
class Items:
    """Real items of a stream. Arrays are C-ordered and never written to."""

    values: Reals
    """(n, *item shape), as sent: float32 or float64."""
    weights: Floats
    """(n,), positive. With `retain`, items outside nodes may have 0, so that deletions find them."""
    indices: Ints
    """(n,) arrival positions."""
    ids: Objects | None = None
    """(n,) strings, integers, or None for an item that came without one."""
    buckets: Ints | None = None
    """(n,) for items of a stream with a window, until they join the tree of their bucket."""
    tags: Tags = field(default_factory=dict)
    """Each of the stream's tags, unless there are no items."""

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def checksum(self) -> bytes:
        """A name for caches: items with the same one are the same in everything but their buckets."""
        tags = sorted(self.tags.items())
        labels = [
            self.values.shape,
            self.values.itemsize,
            [(name, tag.values.tolist()) for name, tag in tags],
        ]
        digest = xxhash.xxh3_128(msgspec.json.encode([labels, self.ids is not None and self.ids.tolist()]))
        for array in (self.values, self.weights, self.indices, *(tag.codes for _, tag in tags)):
            digest.update(array.ravel().data)
        return digest.digest()

    def take(self, rows: Ints | slice) -> "Items":
        ids = None if self.ids is None else self.ids[rows]
        buckets = None if self.buckets is None else self.buckets[rows]
        tags = take_tags(self.tags, rows)
        # `take` copies rows several times as quickly as indexing does.
        values = self.values[rows] if isinstance(rows, slice) else self.values.take(rows, 0)
        return Items(values, self.weights[rows], self.indices[rows], ids, buckets, tags)

    def tag(self, name: str) -> Tag:
        """One of the stream's tags, even of no items."""
        return self.tags[name] if len(self) else Tag.null(0)

    def with_positive_weight(self) -> "Items":
        return self if self.weights.all() else self.take(np.flatnonzero(self.weights))

    def copied(self) -> "Items":
        ids = None if self.ids is None else self.ids.copy()
        buckets = None if self.buckets is None else self.buckets.copy()
        tags = {name: Tag(tag.codes.copy(), tag.values) for name, tag in self.tags.items()}
        return Items(self.values.copy(), self.weights.copy(), self.indices.copy(), ids, buckets, tags)

    @property
    def values64(self) -> Floats:
        return widened(self.values)

    def widened(self) -> "Items":
        """The same items with float64 values."""
        return self if self.values.dtype == np.float64 else replace(self, values=self.values64)

    def shifted(self, offset: int) -> "Items":
        """The same items, arriving `offset` places later."""
        return replace(self, indices=self.indices + offset)


def no_items(item_shape: tuple[int, ...]) -> Items:
    return Items(np.empty((0, *item_shape)), np.empty(0), np.empty(0, np.int64))


def joined(parts: Sequence[Items]) -> Items:
    """The items of one or more parts, in order. Their values are float32 only if all items' are."""
    if len(parts) == 1:
        return parts[0]
    ids = None
    if any(part.ids is not None for part in parts):
        ids = np.concatenate([np.full(len(part), None) if part.ids is None else part.ids for part in parts])
    return Items(
        np.concatenate([part.values for part in parts if len(part)] or [parts[0].values]),
        np.concatenate([part.weights for part in parts]),
        np.concatenate([part.indices for part in parts]),
        ids,
        np.concatenate(buckets) if (buckets := [p.buckets for p in parts if p.buckets is not None]) else None,
        joined_tags([part.tags for part in parts]),
    )


def by_bucket(items: Items) -> Iterator[tuple[int, Items]]:
    """The items of each bucket that has some, in their order and without `buckets`."""
    if not len(items):
        return
    if items.buckets is None:
        yield 0, items
        return
    buckets = items.buckets
    bare = replace(items, buckets=None)
    if (np.diff(buckets) < 0).any():
        order = np.argsort(buckets, kind="stable")
        buckets = buckets[order]
        bare = bare.take(order)
    for start, end in pairwise([0, *(np.flatnonzero(np.diff(buckets)) + 1).tolist(), len(buckets)]):
        yield int(buckets[start]), bare.take(slice(start, end))


@dataclass(frozen=True, eq=False)
class Batch:
    """Checked input."""

    items: Items
    """Those that are stored, indexed from the start of the batch."""
    count: int
    """How many were sent, with those of weight 0."""
    times: Floats | None = None
    """(count,) in Unix seconds, if they were given."""
