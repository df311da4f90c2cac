"""Estimates of the time and memory that requests take, from sizes that are known before they start.

Memory is meant as an upper bound, which `benchmarks/demands.py` checks. Time only picks a queue, and the
scheduler corrects an estimate that is too low.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from corestream.data.items import Items
from corestream.limits import MAX_COVARIANCE_DIM, MAX_QUERY_NUMBERS
from corestream.methods.scheme import Scheme
from corestream.models.gmm import ClusterRange, MixtureFit
from corestream.models.kernel_kmeans import MAX_LANDMARKS, KernelKMeansFit
from corestream.numerics.threads import parallelism
from corestream.queries.fit import Fit
from corestream.reads.rollups import extent_of
from corestream.reads.view import View
from corestream.trees.head import Head
from corestream.trees.ingest import Prepared
from corestream.trees.parts import bytes_in_memory
from corestream.trees.step import Write
from corestream.work import SECONDS_PER_WORK, Demand, reserve
from corestream_service.config import MEGABYTE


@dataclass(frozen=True)
class _Rate:
    """The demand of a step is items × (per_item + numbers in an item × per_number)."""

    per_item: Demand
    per_number: Demand

    def of(self, items: float, scheme: Scheme) -> Demand:
        return (self.per_item + self.per_number * math.prod(scheme.kind.item_shape)) * items


# As bytes from Redis, and decoded.
_FETCH = _Rate(Demand(5e-8, 100), Demand(1e-8, 16))
_COPY = _Rate(Demand(1e-8, 40), Demand(2e-9, 8))
_REDUCE = _Rate(Demand(5e-7, 100), Demand(6e-8, 22))
# The last step of a coreset evaluates its candidates under a few hundred queries.
_BALANCE = _Rate(Demand(2e-5, 5000), Demand(5e-8, 8))
_MIN_CANDIDATES = 20_480
_CANDIDATES_PER_SERVED = 5
_BALANCE_SECONDS = 0.1
_INTERVAL = _Rate(Demand(1e-6, 250), Demand(2e-8, 0))
_SEARCH = _Rate(Demand(2e-6, 250), Demand(5e-8, 36))
# A fit takes about this many passes over the items for each start.
_PASSES_PER_START = 10
# The most kernel values that kernel k-means keeps.
_MAX_KERNEL_VALUES = 12_000_000
_ENCODE = {
    "json": _Rate(Demand(5e-7, 300), Demand(1e-7, 60)),
    "csv": _Rate(Demand(5e-7, 150), Demand(2e-7, 48)),
}
_ENCODE_BINARY = _Rate(Demand(1e-7, 100), Demand(2e-8, 24))

_BODY_BYTE = Demand(5e-9, 1)
# As a Python float in the parsed JSON, in the checked model, and in arrays.
_DOCUMENT_VALUE = Demand(3e-7, 100)
_PLANNED_PART = Demand(2e-5, 1024)
_MERGE = Demand(0.1, 50 * MEGABYTE)


def parsing(body_bytes: int) -> Demand:
    """Of a batch. Its reader declares more once it knows how many numbers the body holds."""
    return _BODY_BYTE * body_bytes


def document(values: int) -> Demand:
    """Of parsing a query or the like."""
    return _DOCUMENT_VALUE * values


def preparing(scheme: Scheme, items: Items) -> Demand:
    """Of reducing a parsed batch's leaves, several at a time."""
    demand = Demand(memory=bytes_in_memory(items))
    if scheme.settings.window is not None:
        demand += _COPY.of(len(items), scheme)
    if leaves := len(items) // scheme.schedule.leaf:
        each = _REDUCE.of(len(items) / leaves, scheme)
        nodes = _COPY.of(leaves * scheme.schedule.node(1), scheme)
        demand += Demand(each.seconds * leaves, each.memory * min(leaves, parallelism())) + nodes
    return demand


def committing(scheme: Scheme, head: Head, writes: Sequence[Write], compacts: bool) -> Demand:
    """Of one step of the tree. `compacts` says that old buckets are due to be reduced or dropped."""
    batches = [write for write in writes if isinstance(write, Prepared)]
    buffered = sum(batch.count for batch in batches if batch.count < scheme.schedule.leaf)
    bulk = sum(batch.count for batch in batches) - buffered
    # Each new part is held as arrays, as a record and as a command.
    stored = buffered + bulk * (scheme.settings.retain + scheme.schedule.node(1) / scheme.schedule.leaf)
    demand = _COPY.of(3 * stored, scheme)
    only_appends = len(batches) == len(writes) and head.buffered + buffered < scheme.schedule.leaf
    if bulk or compacts or not only_appends:
        leaf = max(head.buffered + buffered, min(head.count + bulk, scheme.schedule.leaf))
        demand += _FETCH.of(leaf, scheme) + _REDUCE.of(leaf, scheme)
    return demand


def merging(scheme: Scheme, head: Head) -> Demand:
    """Of checking an export, whose records the body's own reservation covers."""
    return _MERGE + _FETCH.of(head.buffered, scheme) + _FETCH.of(2 * scheme.schedule.node(1), scheme)


def exporting(scheme: Scheme, head: Head) -> Demand:
    """It holds the buffered items, and one node or leaf at a time."""
    largest = min(head.count, 2 * scheme.schedule.leaf if scheme.settings.retain else scheme.schedule.node(1))
    spool = Demand(memory=min(_FETCH.of(head.count, scheme).memory, 32 * MEGABYTE))
    return spool + _FETCH.of(2 * head.buffered + largest, scheme)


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
    loading: Demand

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
        covariances = Demand(memory=16 * dim**2 * extent.parts if dim <= MAX_COVARIANCE_DIM else 0)
        # Roll-ups are usually cached, so their time is left out.
        rolling = Demand(memory=_REDUCE.of(extent.rolled_at_once, scheme).memory)
        loading = planning + covariances + rolling + _FETCH.of(held + extent.rolled_at_once, scheme)
        return cls(scheme, head.count, sum(sizes) + head.buffered, held, loading)

    def summary(self) -> Demand:
        dim = self.scheme.settings.dim
        return self.loading + document(dim**2 if dim <= MAX_COVARIANCE_DIM else dim)

    def coreset(self, size: int | None, format: str) -> Demand:
        size = min(size or self.scheme.schedule.served, self.held)
        steps = [_ENCODE.get(format, _ENCODE_BINARY).of(size, self.scheme)]
        if self.held > size:
            candidates = min(self.held, max(_MIN_CANDIDATES, _CANDIDATES_PER_SERVED * size))
            steps.append(_REDUCE.of(self.held, self.scheme))
            steps.append(_BALANCE.of(candidates, self.scheme) + Demand(_BALANCE_SECONDS))
        in_turn = Demand(sum(step.seconds for step in steps), max(step.memory for step in steps))
        return self.loading + _COPY.of(self.held, self.scheme) + in_turn

    def evaluation(self, values: int, by_bucket: bool = False) -> Demand:
        """Of a query with this many values. Each item is measured against each of them."""
        items = self.stored if by_bucket else self.held
        costs = Demand(items * values * SECONDS_PER_WORK)
        return self.loading + document(values) + _INTERVAL.of(self.held, self.scheme) + costs

    def fit(self, request: Fit) -> Demand:
        numbers = math.prod(self.scheme.kind.item_shape)
        k = min(_largest_k(request) or self.scheme.settings.k, self.held)
        values = k * numbers
        tables = 0
        if isinstance(request, MixtureFit) and request.covariance_type in ("full", "tied"):
            values = min(values * numbers, MAX_QUERY_NUMBERS)
        if isinstance(request, KernelKMeansFit):
            landmarks = min(request.n_landmarks or math.isqrt(self.count) + 2 * k, MAX_LANDMARKS, self.held)
            values = landmarks * (numbers + k)
            tables = min(self.held * landmarks, _MAX_KERNEL_VALUES) * 16 + landmarks**2 * 32
        search = Demand(self.held * values * request.n_init * _PASSES_PER_START * SECONDS_PER_WORK, tables)
        return self.evaluation(values) + _SEARCH.of(self.held, self.scheme) + search


def _largest_k(request: Fit) -> int | None:
    k: int | list[int] | ClusterRange | None = request.k
    if isinstance(request, MixtureFit) and request.init is not None:
        return len(request.init.means)
    if isinstance(k, ClusterRange):
        return k.max
    return max(k) if isinstance(k, list) else k
