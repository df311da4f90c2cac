"""One state of a stream over a range of buckets: where every read starts."""

import math
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache, cached_property
from itertools import groupby, islice

import msgspec
import numpy as np
import xxhash

from corestream.cache import Scope
from corestream.data.items import Items, by_bucket, joined, no_items
from corestream.data.node import Node
from corestream.data.where import EVERYTHING, Where
from corestream.errors import InvalidInput
from corestream.numerics.blas import serial_blas
from corestream.queries.base import SumQuery, checked_cost
from corestream.reads.group_trends import bucket_costs
from corestream.reads.narrowing import narrow
from corestream.reads.rollups import load_trees, with_indices_here
from corestream.reads.saved_models import SavedModels
from corestream.reads.snapshot import Snapshot
from corestream.results import BucketCost, Trend
from corestream.trees.forest import Forest
from corestream.trees.head import Entry, Head, Segment, Tree
from corestream.trees.parts import fetch_readable
from corestream.trees.retained import Retained
from corestream.trees.windows import Span
from corestream.validation.times import as_datetime

# A trend fetches parts in groups of about this many bytes.
_BYTES_PER_FETCH = 2**24


@dataclass(frozen=True, eq=False)
class View:
    forest: Forest
    span: Span
    cache: Scope
    """For roll-ups and costs that are derived from this stream's parts."""
    where: Where = EVERYTHING
    """Narrows `snapshot`, `buckets` and `trend`. `head` and `stored_parts` are those of the whole range."""

    @cached_property
    def head(self) -> Head:
        """The stream's head, with the totals of the range."""
        if self.forest.scheme.settings.window is None:
            return self.forest.head
        count = sum(tree.count for tree in self._trees)
        weight = math.fsum(tree.weight for tree in self._trees)
        return msgspec.structs.replace(self.forest.head, count=count, total_weight=weight)

    def snapshot(self) -> Snapshot:
        parts = load_trees(self.forest, self._trees, self.span, self.cache)
        buffered = replace(self._buffered(), buckets=None)
        whole = Snapshot(
            self.forest.scheme,
            self.head,
            nodes=tuple(part for part in parts if isinstance(part, Node)),
            unreduced=joined([*(part for part in parts if isinstance(part, Items)), buffered]),
            covered=self._covered(),
            trees=tuple(self._trees),
            buffered=buffered,
            cache=self.cache,
            # A range that reaches the present slides, and keeps its length.
            reader=self.span.begun - self.span.first if self.span.begun < self.span.stop else self.span,
            saved=self.saved,
        )
        return narrow(whole, self.where) if self.where else whole

    @property
    def saved(self) -> SavedModels:
        return SavedModels(self.forest, self.cache)

    def without_items(self) -> Retained:
        """The scheme and the totals of the range, for a read that goes through `stored_parts`."""
        scheme = self.forest.scheme
        return Retained(scheme, self.head, (), no_items(scheme.kind.item_shape), self._covered())

    @property
    def stored_items(self) -> int:
        """How many items the samples of `stored_parts` have."""
        return sum(tree.buffered + sum(each.items for each in tree.readable) for tree in self._trees)

    def stored_parts(self) -> Iterator[Node | Items]:
        """The buffer, and then every node and segment, with no roll-ups. Only a few are held at a time."""
        yield replace(self._buffered(), buckets=None)
        yield from self._parts_of(self._trees)

    @property
    def bucket_numbers(self) -> list[int]:
        """The buckets of the range that have weight, oldest first."""
        return sorted({tree.bucket for tree in self._trees if tree.weight})

    def buckets(self, only: Container[int] | None = None) -> Iterator[Retained]:
        """What is retained of each bucket of a window, newest first. Only a few are held at a time."""
        wanted = [tree for tree in self._trees if only is None or tree.bucket in only]
        parts = self._parts_of(wanted)
        nothing = no_items(self.forest.scheme.kind.item_shape)
        buffered = dict(by_bucket(self._buffered()))
        for bucket, group in groupby(reversed(wanted), lambda tree: tree.bucket):
            trees = list(group)
            own = list(islice(parts, sum(len(tree.readable) for tree in trees)))
            count = sum(tree.count for tree in trees)
            weight = math.fsum(tree.weight for tree in trees)
            whole = Retained(
                self.forest.scheme,
                msgspec.structs.replace(self.forest.head, count=count, total_weight=weight),
                tuple(part for part in own if isinstance(part, Node)),
                joined([*(part for part in own if isinstance(part, Items)), buffered.get(bucket, nothing)]),
                (self._start_of(bucket), self._start_of(bucket + 1)),
            )
            yield narrow(whole, self.where)

    @serial_blas()
    def trend(self, query: object, by: str | None = None) -> Trend:
        """A query's cost on each bucket that has weight, and with `by`, on each value of that tag."""
        model = self.saved.query(query)
        scheme = self.forest.scheme
        if scheme.settings.window is None:
            raise InvalidInput("a trend needs a stream with the setting window, and this one has none")
        if not isinstance(model, SumQuery):
            raise InvalidInput("a trend needs a query whose cost is a sum; evaluate k-center on each range")
        buffered = self._buffered()
        stored = [each for tree in self._trees for each in tree.readable]
        empty = self.without_items()
        costs_of = model.bounded_cost_function(empty, self.stored_items, "a shorter range")
        if self.where or by is not None:
            overall = {} if by is None else model.groups(self.snapshot(), cache(costs_of), by)
            fields = bucket_costs(model, costs_of, self.buckets(), by)
            return Trend(**empty.totals | fields, groups=overall.get("groups"))

        def cost_of(items: Items) -> float:
            with np.errstate(over="ignore", invalid="ignore"):
                return float(items.weights @ costs_of(items).each)

        query_name = xxhash.xxh3_128_hexdigest(model.model_dump_json().encode())
        stored_costs = self._costs_by_key(stored, query_name, cost_of)
        buffered_costs = {bucket: cost_of(items) for bucket, items in by_bucket(buffered)}
        buckets = []
        for bucket, group in groupby(self._trees, lambda tree: tree.bucket):
            trees = list(group)
            costs = (stored_costs[each.key] for tree in trees for each in tree.readable)
            cost = checked_cost(sum(costs, buffered_costs.get(bucket, 0)))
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

    def _parts_of(self, trees: Sequence[Tree]) -> Iterator[Node | Items]:
        """Newest first, as writers replace those parts soonest."""
        origins = {each: tree.origin for tree in reversed(trees) for each in reversed(tree.readable)}
        for group in _groups_to_fetch(list(origins)):
            for each, part in zip(group, fetch_readable(self.forest.source, group), strict=True):
                yield with_indices_here(part, self.forest.origins.get(origins[each]))

    def _costs_by_key(
        self, stored: Sequence[Entry | Segment], query_name: str, cost_of: Callable[[Items], float]
    ) -> dict[str, float]:
        """Each part's cost is cached, so a repeated trend reads only what is new."""
        costs = {each.key: self.cache.get((query_name, each.key)) for each in stored}
        # Newest first, as writers replace those parts soonest.
        for group in _groups_to_fetch([each for each in reversed(stored) if costs[each.key] is None]):
            for each, part in zip(group, fetch_readable(self.forest.source, group), strict=True):
                costs[each.key] = cost_of(part.items if isinstance(part, Node) else part)
                self.cache.put((query_name, each.key), costs[each.key], 0)
        return costs

    @cached_property
    def _trees(self) -> list[Tree]:
        return [tree for tree in self.forest.trees() if tree.bucket in self.span]

    def _buffered(self) -> Items:
        """The buffer's items of positive weight that lie in the range."""
        if not any(tree.buffered for tree in self._trees):
            return no_items(self.forest.scheme.kind.item_shape)
        items = joined(self.forest.source.buffer()).with_positive_weight()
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


def _groups_to_fetch(stored: Sequence[Entry | Segment]) -> Iterator[list[Entry | Segment]]:
    group = []
    size = 0
    for each in stored:
        group.append(each)
        size += each.bytes
        if size >= _BYTES_PER_FETCH:
            yield group
            group = []
            size = 0
    yield group
