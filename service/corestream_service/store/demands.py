"""Estimates of the time and memory that requests take, from sizes that are known before they start.

Memory is meant as an upper bound, which `benchmarks/demands.py` checks. Time only picks a queue, and the
scheduler corrects an estimate that is too low.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from corestream.engine.formats import DOCUMENT_VALUE, holds_points
from corestream.engine.reads import (
    MAX_DESCRIBED_NUMBERS,
    MAX_LANDMARKS,
    Fit,
    KCenterFit,
    KernelKMeansFit,
    KMeansFit,
    MixtureFit,
    View,
    extent_of,
    grown_components,
)
from corestream.engine.runtime import SECONDS_PER_WORK, Demand, parallelism, reserve
from corestream.engine.storage import (
    MAX_COLUMNS,
    Head,
    Items,
    Prepared,
    Save,
    Scheme,
    Unsave,
    WeightedBudget,
    Write,
    bytes_in_memory,
    takes_first_pass,
)
from corestream.limits import MAX_QUERY_NUMBERS
from corestream_service.config import MEGABYTE


@dataclass(frozen=True)
class _Rate:
    """The demand of a step is items × (per_item + numbers in an item × per_number)."""

    per_item: Demand
    per_number: Demand

    def of(self, items: float, scheme: Scheme, width: float = math.inf) -> Demand:
        """`width` is for a step that projects wider items to that many numbers."""
        return (self.per_item + self.per_number * min(math.prod(scheme.kind.item_shape), width)) * items


# As bytes from Redis, and decoded.
_FETCH = _Rate(Demand(5e-8, 100), Demand(1e-8, 16))
_COPY = _Rate(Demand(1e-8, 40), Demand(2e-9, 8))
_REDUCE = _Rate(Demand(5e-7, 100), Demand(6e-8, 22))
# The first pass over wide points copies only the rows that it keeps.
_SCAN = _Rate(Demand(3e-7, 300), Demand(4e-9, 8))
# Sets, and methods other than `cells`, take this many times as much.
_OTHER_METHODS_FACTOR = 1.5
# The last step of a coreset evaluates its candidates under a few hundred queries.
_BALANCE = _Rate(Demand(2e-5, 5000), Demand(5e-8, 8))
_MIN_CANDIDATES = 20_480
_CANDIDATES_PER_SERVED = 5
_BALANCE_SECONDS = 0.1
_INTERVAL = _Rate(Demand(1e-6, 250), Demand(2e-8, 0))
_SEARCH = _Rate(Demand(2e-6, 250), Demand(5e-8, 41))
_MIXTURE_SEARCH = _Rate(Demand(2e-6, 250), Demand(5e-8, 52))
_KMEANS_SEARCH = _Rate(Demand(2e-6, 250), Demand(5e-8, 25))
# A fit takes about this many passes over the items for each start.
_PASSES_PER_START = 10
# k-means and k-center search on samples, and take about this many in all.
_CENTER_PASSES = 10
_CENTER_TABLES = 192 * MEGABYTE
_BLOCK_TABLES = 40 * MEGABYTE
# Choosing among this many k takes as long as one fit, on a sample of at most this many items.
_CHOICES_PER_FIT = 10
_CHOOSING_SAMPLE = 16_384
_TARGET_SECONDS = 1.5
_TARGET_CANDIDATES = 1500
# The most kernel values that kernel k-means keeps.
_MAX_KERNEL_VALUES = 12_000_000
_ENCODE = {
    "json": _Rate(Demand(5e-7, 300), Demand(1e-7, 60)),
    "csv": _Rate(Demand(5e-7, 150), Demand(2e-7, 52)),
}
_ENCODE_BINARY = _Rate(Demand(1e-7, 100), Demand(2e-8, 24))

_DRIFT = _Rate(Demand(7e-7, 200), Demand(2e-8, 200))
_MOST_DRIFT_BYTES = 64 * MEGABYTE
_PREDICTED = Demand(1e-7, 120)
_PREDICTED_TEXT = Demand(4e-7, 240)

# A fitted number takes about 20 bytes, and a short one as few as 4.
_BYTES_PER_JSON_VALUE = 12
# Of one tag of one item, as if each had a value of its own, and without its text.
_TAG = Demand(2e-8, 100)

_BODY_BYTE = Demand(5e-9, 1)
_PLANNED_PART = Demand(2e-5, 1024)
_MERGE = Demand(0.1, 50 * MEGABYTE)


def parsing(body_bytes: int) -> Demand:
    """Of a batch. Its reader declares more once it knows how many numbers the body holds."""
    return _BODY_BYTE * body_bytes


def document(values: int) -> Demand:
    """Of parsing a query or the like."""
    return DOCUMENT_VALUE * values


def values_in(json_bytes: int) -> int:
    """About how many values a model has whose JSON is this long."""
    return 1 + json_bytes // _BYTES_PER_JSON_VALUE


def saved_record(size: int) -> Demand:
    """Of storing or fetching a saved model, which is held as a record, as bytes and as a command."""
    return _BODY_BYTE * 4 * size


def predicting(scheme: Scheme, items: int, work_per_item: float, format: str) -> Demand:
    """Of scoring a parsed batch, and writing three numbers for each item."""
    reply = _PREDICTED_TEXT if format in _ENCODE else _PREDICTED
    return _COPY.of(2 * items, scheme) + (reply + Demand(work_per_item * SECONDS_PER_WORK)) * items


def preparing(scheme: Scheme, items: Items) -> Demand:
    """Of reducing a parsed batch's leaves, several at a time."""
    demand = Demand(memory=bytes_in_memory(items))
    if scheme.settings.window is not None:
        demand += _COPY.of(len(items), scheme)
    if len(items) >= scheme.schedule.leaf:
        leaves = max(len(items) // scheme.schedule.bulk_leaf, 1)
        each = _reducing_leaf(len(items) / leaves, scheme)
        nodes = _COPY.of(_kept_of(len(items), scheme), scheme)
        demand += Demand(each.seconds * leaves, each.memory * min(leaves, parallelism())) + nodes
    return demand


def committing(scheme: Scheme, head: Head, writes: Sequence[Write], compacts: bool) -> Demand:
    """Of one step of the tree. `compacts` says that old buckets are due to be reduced or dropped."""
    if not compacts and all(isinstance(write, Save | Unsave) for write in writes):
        return saved_record(sum(write.entry.size for write in writes if isinstance(write, Save)))
    batches = [write for write in writes if isinstance(write, Prepared)]
    buffered = sum(batch.count for batch in batches if batch.count < scheme.schedule.leaf)
    bulk = sum(batch.count for batch in batches) - buffered
    # Each new part is held as arrays and as a record, and the buffer's chunk also as a command.
    stored = buffered + bulk * scheme.settings.retain + _kept_of(bulk, scheme)
    demand = _COPY.of(2 * stored + buffered, scheme)
    only_appends = len(batches) == len(writes) and head.buffered + buffered < scheme.schedule.leaf
    if isinstance(scheme.schedule, WeightedBudget):
        # A batch's leaf may be reduced again, to another size. The tree declares what its own merges take.
        flushed = 0 if only_appends else head.buffered + buffered
        again = min(bulk, 2 * scheme.schedule.bulk_leaf)
        return demand + _FETCH.of(flushed, scheme) + _reducing_leaf(max(flushed, again), scheme)
    if compacts or not only_appends or (bulk and scheme.settings.window is not None):
        reduced = max(head.buffered + buffered, min(head.count + bulk, scheme.schedule.leaf))
    else:  # Leaves that are already reduced only make nodes merge, in pairs.
        reduced = 2 * scheme.schedule.node(1) if bulk else 0
    return demand + _FETCH.of(reduced, scheme) + _reducing(reduced, scheme)


def _kept_of(items: int, scheme: Scheme) -> float:
    """The most that the leaves of a large batch keep."""
    if isinstance(scheme.schedule, WeightedBudget):
        return min(items, scheme.schedule.capacity * math.sqrt(max(items / scheme.schedule.bulk_leaf, 1)))
    return items * scheme.schedule.node(1) / scheme.schedule.leaf


def merging(scheme: Scheme, head: Head) -> Demand:
    """Of checking an export, whose records the body's own reservation covers."""
    return _MERGE + _FETCH.of(head.buffered, scheme) + _FETCH.of(2 * scheme.schedule.node(1), scheme)


def exporting(scheme: Scheme, head: Head) -> Demand:
    """It holds the buffered items, and one node or leaf at a time."""
    largest = min(
        head.count, 2 * (scheme.schedule.leaf if scheme.settings.retain else scheme.schedule.node(1))
    )
    spool = Demand(memory=min(_FETCH.of(head.count, scheme).memory, 32 * MEGABYTE))
    return spool + _FETCH.of(3 * head.buffered + largest, scheme)


def is_small_export(scheme: Scheme, head: Head) -> bool:
    """Whether it stays in memory, and so needs none of the places that bound the temporary files."""
    return _FETCH.of(head.count, scheme).memory < 4 * MEGABYTE


@dataclass(frozen=True)
class ReadSize:
    """What a read of one view goes through."""

    scheme: Scheme
    count: int
    """Items that the stream has taken."""
    stored: int
    """Items in the range's nodes and segments, and in the buffer."""
    held: int
    """Items that the read has once roll-ups are made."""
    resident: Demand
    """Of having those."""
    loading: Demand
    """What fetching them and rolling them up takes beside that, until it is done."""

    @classmethod
    def of(cls, view: View) -> "ReadSize":
        """Reserves what it takes to plan the read, which is not light if there are very many buckets."""
        scheme = view.forest.scheme
        head = view.forest.head
        trees = [tree for tree in view.forest.trees() if tree.bucket in view.span]
        sizes = [each.items for tree in trees for each in tree.readable]
        planning = _PLANNED_PART * len(sizes)
        reserve(planning)
        extent = extent_of(view.forest, trees, view.span)
        held = extent.items + head.buffered
        dim = scheme.settings.dim
        covariances = Demand(memory=8 * dim**2 * extent.parts if scheme.settings.covariance else 0)
        # The buffer is there three times: as it is cached, joined, and joined with the segments.
        resident = planning + covariances + _COPY.of(held + 2 * head.buffered, scheme)
        if tags := scheme.settings.tags:  # Only the stored bytes tell how long their values are.
            item_bytes = sum(each.bytes for tree in trees for each in tree.readable) / max(sum(sizes), 1)
            resident += (_TAG * len(tags) + Demand(memory=2 * item_bytes)) * (held + extent.rolled_at_once)
        # Roll-ups are usually cached, so their time is left out.
        rolling = _FETCH.of(extent.rolled_at_once, scheme) + _reducing(extent.rolled_at_once, scheme)
        loading = _in_turn(
            covariances + _COPY.of(held + head.buffered, scheme), Demand(memory=rolling.memory)
        )
        return cls(scheme, head.count, sum(sizes) + head.buffered, held, resident, loading)

    def narrowing(self) -> Demand:
        """What a `where` adds to any read: a copy of the matching items, and their statistics."""
        return _COPY.of(3 * self.held, self.scheme)

    def summary(self) -> Demand:
        dim = self.scheme.settings.dim
        reply = document(dim**2 if self.scheme.settings.covariance else dim)
        statistics = _COPY.of(min(self.held, self.scheme.schedule.node(1)), self.scheme)
        return self.resident + self.loading + statistics + reply

    def coreset(self, size: int | None, format: str) -> Demand:
        scheme = self.scheme
        size = min(size or scheme.schedule.served, self.held)
        steps = [_ENCODE.get(format, _ENCODE_BINARY).of(size, scheme)]
        if self.held > size:
            width = MAX_COLUMNS if _is_cells_on_points(scheme) else math.inf
            candidates = min(self.held, max(_MIN_CANDIDATES, _CANDIDATES_PER_SERVED * size))
            balancing = _BALANCE.of(candidates, scheme, width) + Demand(_BALANCE_SECONDS)
            steps.append(
                _COPY.of(self.held, scheme) + _in_turn(_reducing(self.held, scheme, width), balancing)
            )
        return self.resident + _in_turn(self.loading, _COPY.of(self.held, scheme) + _in_turn(*steps))

    def evaluation(self, values: int, by_bucket: bool = False) -> Demand:
        """Of a query with this many values. Each item is measured against each of them."""
        items = self.stored if by_bucket else self.held
        dim = self.scheme.settings.dim
        each = min(values, self.scheme.kind.geometry.distance_work(values // dim + 1))
        blocks = parallelism() * min(_BLOCK_TABLES, 4096 * values / dim + 8 * self.held * dim)
        costs = Demand(items * each * SECONDS_PER_WORK, blocks) + _INTERVAL.of(self.held, self.scheme)
        return self.resident + self.loading + document(values) + costs

    def outliers(self, values: int, top: int, format: str) -> Demand:
        """It goes through every stored item, and holds the buffer and one fetch of parts."""
        searching = Demand(self.stored * values * SECONDS_PER_WORK) + self._passing_through()
        reply = _ENCODE.get(format, _ENCODE_BINARY).of(min(top, self.stored), self.scheme)
        return self.resident + document(values) + searching + reply

    def drift(self) -> Demand:
        """It goes through the stored items twice, and declares more once it knows how many groups it has."""
        measuring = _DRIFT.of(self.stored, self.scheme)
        fetching = _in_turn(self._passing_through(), self._passing_through())
        return self.resident + fetching + Demand(measuring.seconds, min(measuring.memory, _MOST_DRIFT_BYTES))

    def _passing_through(self) -> Demand:
        """Of fetching every stored part, a few at a time."""
        fetching = _FETCH.of(self.stored, self.scheme)
        return Demand(fetching.seconds, min(3 * fetching.memory, 64 * MEGABYTE))

    def fit(self, request: Fit) -> Demand:
        numbers = math.prod(self.scheme.kind.item_shape)
        settings = self.scheme.settings
        k = min(request.largest_k(settings.k), self.held)
        values = k * numbers
        tables = 0
        if isinstance(request, MixtureFit) and request.covariance_type in ("full", "tied"):
            values = min(values * numbers, MAX_QUERY_NUMBERS)
        if isinstance(request, KernelKMeansFit):
            landmarks = min(request.n_landmarks or math.isqrt(self.count) + 2 * k, MAX_LANDMARKS, self.held)
            values = landmarks * (numbers + k)
            tables = min(self.held * landmarks, _MAX_KERNEL_VALUES) * 16 + landmarks**2 * 32
        work: float = self.held * values * request.n_init * _PASSES_PER_START
        if isinstance(request, KMeansFit | KCenterFit):
            work = self.held * self.scheme.kind.geometry.distance_work(k) * _CENTER_PASSES
        if not isinstance(request, KernelKMeansFit):
            tables = parallelism() * min(_BLOCK_TABLES, 4096 * k)  # Blocks of rows in each thread.
            # Only a search for centres has tables of distances, and only a large mixture starts with one.
            if not isinstance(request, MixtureFit) or grown_components(k, settings.dim) < k:
                tables += min(_CENTER_TABLES, 64 * self.held * k)
        if isinstance(request, KMeansFit) and (request.wants_scores or request.loss in ("huber", "tukey")):
            # A solution on a sample for each k, and on lines a search for targets.
            sample = min(self.held, _CHOOSING_SAMPLE)
            work *= 1 + len(request.choices or ()) / _CHOICES_PER_FIT
            tables += 24 * sample * len(request.choices or ())
            if self.scheme.kind.geometry.lines:
                work += _TARGET_SECONDS / SECONDS_PER_WORK
                tables += 20 * sample * min(2 * k + 256, _TARGET_CANDIDATES)
        search = Demand(work * SECONDS_PER_WORK, tables)
        rate = _MIXTURE_SEARCH if isinstance(request, MixtureFit) else _SEARCH
        if isinstance(request, KMeansFit) and holds_points(settings):
            rate = _KMEANS_SEARCH
        search += rate.of(self.held, self.scheme) + _INTERVAL.of(self.held, self.scheme) + document(values)
        # The reply has a mean and a deviation for each number of each centre.
        search += document(2 * min(k * settings.dim, MAX_DESCRIBED_NUMBERS))
        if request.columns or request.standardize or request.start:
            search += _COPY.of(2 * self.held, self.scheme)
        return self.resident + _in_turn(self.loading, search)


def _reducing(items: float, scheme: Scheme, width: float = math.inf) -> Demand:
    return _REDUCE.of(items, scheme, width) * (1 if _is_cells_on_points(scheme) else _OTHER_METHODS_FACTOR)


def _reducing_leaf(items: float, scheme: Scheme) -> Demand:
    is_scanned = takes_first_pass(scheme.settings) and holds_points(scheme.settings)
    return _SCAN.of(items, scheme) if is_scanned else _reducing(items, scheme)


def _is_cells_on_points(scheme: Scheme) -> bool:
    return scheme.settings.method == "cells" and holds_points(scheme.settings)


def _in_turn(*steps: Demand) -> Demand:
    """Of steps that each free their memory before the next."""
    return Demand(sum(step.seconds for step in steps), max(step.memory for step in steps))
