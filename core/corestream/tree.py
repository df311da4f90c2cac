"""The merge-reduce tree of Algorithm F.4, as a pure step that every store applies.

Epoch h takes 2^(h-1) leaves. Two nodes of one epoch and level are reduced to one of the next level, like
a binary carry, so each epoch ends as a single root.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Protocol

from corestream.codec import checksum_of, encode_node
from corestream.head import Entry, Head
from corestream.items import Batch, Items, joined
from corestream.node import Node
from corestream.results import Receipt
from corestream.scheme import Scheme


class Source(Protocol):
    """The stored parts that a head refers to. A step asks only for what it merges."""

    def node(self, key: str) -> Node: ...

    def pending(self) -> Sequence[Items]: ...


@dataclass(frozen=True, eq=False)
class Change:
    """What a store must write, all at once, to move from one head to the next."""

    head: Head
    made: dict[str, Node]
    dropped: tuple[str, ...]
    flushed: bool
    """Whether the stored pending items went into a leaf, and must be removed."""
    appended: Items | None
    """Items to add to the pending ones, after any flush."""
    receipts: tuple[Receipt, ...]
    """One for each batch."""


@dataclass(frozen=True, eq=False)
class Leaf:
    """A leaf's items, and their reduction once it has been made."""

    items: Items
    _nodes: dict[int, Node] = field(default_factory=dict)

    def node(self, scheme: Scheme, epoch: int) -> Node:
        size = scheme.schedule.node(epoch)
        if size not in self._nodes:
            self._nodes[size] = scheme.leaf(self.items, size)
        return self._nodes[size]


@dataclass(frozen=True, eq=False)
class Prepared:
    """A batch, with the work done that does not depend on its place in the stream."""

    batch: Batch
    leaves: tuple[Leaf, ...]
    """All of a large batch, in even parts. A small batch has none, and joins the pending items."""


def epoch_of(leaf: int) -> int:
    """The epoch of a stream's leaf, where leaves count from 0 and epochs from 1."""
    return (leaf + 1).bit_length()


def prepare(scheme: Scheme, batch: Batch, head: Head) -> Prepared:
    """Reduces a large batch's leaves. `head` may be stale: that can cost time, but changes no result."""
    total = len(batch.items)
    parts = total // scheme.schedule.leaf
    cuts = [total * part // parts for part in range(parts + 1)] if parts else []
    leaves = tuple(Leaf(batch.items.take(slice(start, end))) for start, end in pairwise(cuts))
    for number, leaf in enumerate(leaves, head.leaves):
        leaf.node(scheme, epoch_of(number))
    return Prepared(batch, leaves)


def step(scheme: Scheme, head: Head, source: Source, batches: Sequence[Prepared]) -> Change:
    """The change that adds these batches in order. Taking them one at a time gives the same tree."""
    growth = _Growth(scheme, head, source)
    receipts = tuple(growth.add(prepared) for prepared in batches)
    return growth.change(receipts)


@dataclass(frozen=True, eq=False)
class _Fresh:
    """A node made in this step. Most are merged again before it ends, and never get a key."""

    node: Node
    epoch: int
    level: int


class _Growth:
    """The working state of one step."""

    def __init__(self, scheme: Scheme, head: Head, source: Source) -> None:
        self.scheme, self.before, self.source = scheme, head, source
        self.head = head
        self.stack: list[Entry | _Fresh] = list(head.entries)
        self.appended: list[Items] = []
        self.flushed = False

    def add(self, prepared: Prepared) -> Receipt:
        batch, offset = prepared.batch, self.head.count
        for leaf in prepared.leaves:
            self._push(leaf, offset)
        if not prepared.leaves and len(batch.items):
            self._hold(batch.items.shifted(offset))
        weight = self.head.total_weight + float(batch.items.weights.sum())
        self.head = replace(
            self.head, version=self.head.version + 1, count=offset + batch.count, total_weight=weight
        )
        return Receipt(version=self.head.version, accepted=batch.count, count=self.head.count)

    def _hold(self, items: Items) -> None:
        self.appended.append(items)
        self.head = replace(self.head, pending=self.head.pending + len(items))
        if self.head.pending >= self.scheme.schedule.leaf:
            stored = [] if self.flushed else self.source.pending()
            self._push(Leaf(joined([*stored, *self.appended])), 0)
            self.appended, self.flushed, self.head = [], True, replace(self.head, pending=0)

    def _push(self, leaf: Leaf, offset: int) -> None:
        epoch, level = epoch_of(self.head.leaves), 0
        node = leaf.node(self.scheme, epoch).shifted(offset)
        while self.stack and (self.stack[-1].epoch, self.stack[-1].level) == (epoch, level):
            top = self.stack.pop()
            older = top.node if isinstance(top, _Fresh) else self.source.node(top.key)
            node, level = self.scheme.merged(older, node, self.scheme.schedule.node(epoch)), level + 1
        self.stack.append(_Fresh(node, epoch, level))
        self.head = replace(self.head, leaves=self.head.leaves + 1)

    def change(self, receipts: tuple[Receipt, ...]) -> Change:
        made, entries = {}, []
        for entry in self.stack:
            if isinstance(entry, _Fresh):
                data = encode_node(entry.node)
                made[checksum_of(data)] = entry.node
                entry = Entry(checksum_of(data), entry.epoch, entry.level, len(data))
            entries.append(entry)
        kept = {entry.key for entry in entries}
        dropped = tuple(entry.key for entry in self.before.entries if entry.key not in kept)
        appended = joined(self.appended) if self.appended else None
        return Change(
            replace(self.head, entries=tuple(entries)), made, dropped, self.flushed, appended, receipts
        )
