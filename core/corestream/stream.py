"""A stream that lives in this process."""

import threading
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from corestream import codec
from corestream.fits import Fitted
from corestream.head import Head
from corestream.items import Items, joined, no_items
from corestream.node import Node
from corestream.results import Coreset, Evaluation, Info, Receipt, Summary
from corestream.scheme import scheme_for
from corestream.settings import Settings, parse_settings
from corestream.snapshot import Snapshot, checked_size
from corestream.tree import Change, prepare, step


@dataclass
class _Memory:
    """The in-process store."""

    chunks: list[Items]
    head: Head = field(default_factory=Head)
    nodes: dict[str, Node] = field(default_factory=dict)

    def node(self, key: str) -> Node:
        return self.nodes[key]

    def pending(self) -> Sequence[Items]:
        self.chunks = [joined(self.chunks)]
        return self.chunks

    def apply(self, change: Change) -> None:
        self.head = change.head
        self.nodes.update(change.made)
        for key in change.dropped:
            del self.nodes[key]
        if change.flushed:
            self.chunks = [no_items(self.chunks[0].values.shape[1:])]
        if change.appended is not None:
            # A copy, because the caller may reuse its buffer for the next batch.
            self.chunks.append(change.appended.take(np.arange(len(change.appended))))


class Stream:
    """A coreset of everything that has been added, with no server and no Redis. Threads may share it.

    Takes the fields of `Settings`, as in `Stream(dim=10, size=2000)`.
    """

    def __init__(self, **settings: Any) -> None:
        self._scheme = scheme_for(parse_settings(settings))
        self._memory = _Memory([no_items(self._scheme.kind.item_shape)])
        self._lock = threading.Lock()
        self._last_coreset: tuple[tuple[int, int], Coreset] | None = None

    def __getstate__(self) -> tuple[bytes, bytes, list[bytes], bytes]:
        """Pickles and copies go through the byte format, so they are checksummed and share nothing."""
        now = self.snapshot()
        return (
            codec.encode_settings(self.settings),
            codec.encode_head(now.head),
            [codec.encode_node(node) for node in now.nodes],
            codec.encode_items(now.pending),
        )

    def __setstate__(self, state: tuple[bytes, bytes, list[bytes], bytes]) -> None:
        settings, head, nodes, pending = state
        Stream.__init__(self, **codec.decode_settings(settings).model_dump(exclude_none=True))
        self._memory = _Memory(
            [codec.decode_items(pending)],
            codec.decode_head(head),
            {codec.checksum_of(node): codec.decode_node(node) for node in nodes},
        )

    @property
    def settings(self) -> Settings:
        return self._scheme.settings

    def add(self, items: Any, weights: Any = None, ids: Any = None) -> Receipt:
        """Adds a batch whole, or raises InvalidInput and adds nothing."""
        prepared = prepare(self._scheme, self._scheme.batch(items, weights, ids), self._memory.head)
        with self._lock:
            change = step(self._scheme, self._memory.head, self._memory, [prepared])
            self._memory.apply(change)
        return change.receipts[0]

    def info(self) -> Info:
        head = self._memory.head
        return Info(
            settings=self.settings, version=head.version, count=head.count, total_weight=head.total_weight
        )

    def coreset(self, size: int | None = None) -> Coreset:
        """At most `size` weighted items that stand for the stream."""
        snapshot, last = self.snapshot(), self._last_coreset
        wanted = (snapshot.head.version, checked_size(self._scheme, size))
        if last is None or last[0] != wanted:
            last = self._last_coreset = (wanted, snapshot.coreset(size))
        return deepcopy(last[1])

    def summary(self) -> Summary:
        """Exact statistics, and the nodes of the tree."""
        return self.snapshot().summary()

    def evaluate(self, query: object) -> Evaluation:
        """The cost of a query, given as a query object or as the mapping that the HTTP route takes."""
        return self.snapshot().evaluate(query)

    def fit(self, request: object, stop: threading.Event | None = None) -> Fitted:
        """A model of the stream, for a request such as `{"type": "gmm", "k": 5}`.

        Other threads may add batches meanwhile, and may set `stop` to end the fit with Stopped.
        """
        return self.snapshot().fit(request, stop)

    def snapshot(self) -> Snapshot:
        """The stream as it is now. Later batches do not change it."""
        with self._lock:
            memory = self._memory
            nodes = tuple(memory.node(entry.key) for entry in memory.head.entries)
            return Snapshot(self._scheme, memory.head, nodes, joined(memory.pending()))
