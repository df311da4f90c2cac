"""One state of a stream over a range of buckets: where every read starts."""

import math
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from itertools import groupby

import msgspec
import numpy as np
import xxhash

from corestream.cache import Scope
from corestream.data.items import Items, by_bucket, joined, no_items
from corestream.data.node import Node
from corestream.errors import InvalidInput
from corestream.numerics.compiled import serial_blas
from corestream.queries import parse_query
from corestream.queries.base import SumQuery, checked_cost
from corestream.reads.rollups import nodes_of
from corestream.reads.snapshot import Snapshot
from corestream.results import BucketCost, Trend
from corestream.trees.forest import Forest
from corestream.trees.head import Head, Tree
from corestream.trees.parts import fetched
from corestream.trees.retained import Retained
from corestream.trees.windows import Span
from corestream.validation.times import as_datetime

_NODES_PER_TRIP = 32


@dataclass(frozen=True, eq=False)
class View:
    forest: Forest
    span: Span
    cache: Scope
    """For what is derived from this stream's nodes."""

    @cached_property
    def head(self) -> Head:
        """With the totals of the range."""
        if self.forest.scheme.settings.window is None:
            return self.forest.head
        count, weight = (
            sum(tree.count for tree in self._trees),
            math.fsum(tree.weight for tree in self._trees),
        )
        return msgspec.structs.replace(self.forest.head, count=count, total_weight=weight)

    def snapshot(self) -> Snapshot:
        nodes = nodes_of(self.forest, self._trees, self.span, self.cache)
        pending = replace(self._pending(), buckets=None)
        return Snapshot(self.forest.scheme, self.head, nodes, pending, self._covered(), tuple(self._trees))

    @serial_blas()
    def trend(self, query: object) -> Trend:
        """A query's cost on each bucket that has items."""
        model, scheme = parse_query(query), self.forest.scheme
        if scheme.settings.window is None:
            raise InvalidInput("a trend needs a stream with the setting window, and this one has none")
        if not isinstance(model, SumQuery):
            raise InvalidInput("a trend needs a query whose cost is a sum; evaluate k-center on each range")
        pending = self._pending()
        empty = Retained(scheme, self.head, (), no_items(scheme.kind.item_shape), self._covered())
        count = len(pending) + sum(entry.items for tree in self._trees for entry in tree.roots)
        price = model.bounded_pricing(empty, count, "a shorter range")

        def cost_of(items: Items) -> float:
            with np.errstate(over="ignore", invalid="ignore"):
                return float(items.weights @ price(items).each)

        name = xxhash.xxh3_128_hexdigest(model.model_dump_json().encode())
        costs = {entry.key: self.cache.get((name, entry.key)) for tree in self._trees for entry in tree.roots}
        lacking = [key for key in reversed(costs) if costs[key] is None]
        for start in range(0, len(lacking), _NODES_PER_TRIP):
            keys = lacking[start : start + _NODES_PER_TRIP]
            for key, node in zip(keys, fetched(self.forest.source, Node, keys, keep=False), strict=True):
                costs[key] = cost_of(node.items)
                self.cache.put((name, key), costs[key], 0)
        waiting, buckets = {bucket: cost_of(items) for bucket, items in by_bucket(pending)}, []
        for bucket, group in groupby(self._trees, lambda tree: tree.bucket):
            trees = list(group)
            cost = checked_cost(
                sum((costs[e.key] for tree in trees for e in tree.roots), waiting.get(bucket, 0))
            )
            if weight := math.fsum(tree.weight for tree in trees):
                buckets.append(
                    BucketCost(
                        since=self._start_of(bucket),
                        until=self._start_of(bucket + 1),
                        count=sum(tree.count for tree in trees),
                        total_weight=weight,
                        cost=cost,
                        **model.extras(cost, weight),
                    )
                )
        return Trend(**empty.totals, buckets=buckets)

    @cached_property
    def _trees(self) -> list[Tree]:
        return [tree for tree in self.forest.trees() if tree.bucket in self.span]

    def _pending(self) -> Items:
        if not any(tree.waiting for tree in self._trees):
            return no_items(self.forest.scheme.kind.item_shape)
        items = joined(self.forest.source.pending()).weighty()
        if items.buckets is None:
            return items
        return items.take(
            np.flatnonzero((self.span.first <= items.buckets) & (items.buckets < self.span.stop))
        )

    def _covered(self) -> tuple[datetime, datetime] | None:
        if self.forest.scheme.settings.window is None:
            return None
        stop = max([self.span.begun, *(tree.bucket + 1 for tree in self._trees[-1:])])
        return self._start_of(self.span.first), self._start_of(stop)

    def _start_of(self, bucket: int) -> datetime:
        assert self.forest.scheme.settings.window is not None
        return as_datetime(bucket * self.forest.scheme.settings.window.bucket_seconds)
