"""The reads of one version of a stream. None of them changes anything."""

import threading
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cache
from numbers import Integral
from typing import Any

import numpy as np

from corestream.arrays import Floats
from corestream.cache import Scope
from corestream.data.items import Items
from corestream.data.where import Filter, checked_where
from corestream.errors import EmptyStream, InvalidInput
from corestream.methods.scheme import Scheme
from corestream.numerics.blas import serial_blas
from corestream.queries import Fitted, parse_fit
from corestream.queries.groups import check_by
from corestream.reads.live import live_coreset
from corestream.reads.narrowing import narrow
from corestream.reads.saved_models import SavedModels
from corestream.reprs import short_repr
from corestream.results import Coreset, Evaluation, NodeInfo, Summary, TagCount
from corestream.trees.head import Entry, Tree
from corestream.trees.retained import Retained
from corestream.trees.tree import epoch_of
from corestream.validation.checks import shown
from corestream.work import Demand, Work, reserve

_PER_TAG_BYTE = Demand(1e-8, 4)


def checked_size(scheme: Scheme, size: object) -> int:
    """The coreset size that a reader asked for. None asks for the stream's own."""
    most = scheme.schedule.served
    if size is None:
        return most
    if not isinstance(size, Integral) or isinstance(size, bool) or not 1 <= int(size) <= most:
        raise InvalidInput(
            f"size is {shown(size)}; it must be an integer from 1 to the stream's size, {most}"
        )
    return int(size)


def coreset_of(retained: Retained, kept: Items, exact: bool) -> Coreset:
    """The reply that has these items."""
    if kept.tags:  # A long value is held once, but a reply has it for each item.
        reserve(_PER_TAG_BYTE * sum(tag.expanded_bytes for tag in kept.tags.values()))
    return Coreset(
        **retained.totals,
        exact=exact,
        key=retained.scheme.kind.key,
        values=kept.values,
        weights=kept.weights,
        indices=kept.indices,
        ids=None if kept.ids is None else kept.ids.tolist(),
        tags={name: kept.tag(name).tolist() for name in retained.scheme.settings.tags or ()} or None,
        settings=retained.scheme.settings,
    )


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot(Retained):
    trees: tuple[Tree, ...] = field(kw_only=True)
    """The trees as they are stored. Where there are many, `nodes` has roll-ups of them."""
    buffered: Items = field(kw_only=True)
    """Those of the `unreduced` items that are in the buffer."""
    cache: Scope = field(kw_only=True)
    reader: Hashable = field(kw_only=True)
    """The same for the snapshots that one repeated read takes as the stream grows."""
    saved: SavedModels = field(kw_only=True)

    def __repr__(self) -> str:
        return short_repr("Snapshot", self.totals.items())

    def where(self, where: Filter) -> "Snapshot":
        """The same version, with only the items whose tags match."""
        return narrow(self, checked_where(where, self.scheme.settings))

    def coreset(self, size: int | None = None) -> Coreset:
        size = checked_size(self.scheme, size)
        is_whole = sum(map(len, self.parts)) <= size
        kept = (
            self.items()
            if is_whole
            else live_coreset(self, size, self.cache, (self.reader, self.selection and self.selection.where))
        )
        return coreset_of(self, kept.take(np.argsort(kept.indices)), exact=self.exact and is_whole)

    @serial_blas()
    def summary(self) -> Summary:
        exact = self.statistics
        if exact is None:
            return Summary(**self.totals | self._tag_fields(), estimated=not self.exact, nodes=[])
        covariance = exact.covariance
        known = exact.known

        def columns(values: Floats) -> list[float | None]:
            return [value if known is None or known[c] else None for c, value in enumerate(values.tolist())]

        return Summary(
            **self.totals | self._tag_fields(),
            mean=columns(exact.mean),
            variance=columns(exact.variance),
            covariance=None if covariance is None else covariance.tolist(),
            min=columns(exact.low),
            max=columns(exact.high),
            known=None if known is None else (known / exact.weight).clip(0, 1).tolist(),
            estimated=not self.exact if self.selection else exact.removed > 0,
            nodes=self._node_infos(),
        )

    @serial_blas()
    def evaluate(self, query: object, by: str | None = None) -> Evaluation:
        model = self.saved.query(query)
        if not self.exact:
            self._require_matches()
        return model.evaluate(self, by)

    @serial_blas()
    def fit(self, request: object, stop: threading.Event | None = None, by: str | None = None) -> Fitted:
        """Raises Stopped soon after `stop` is set."""
        wanted = parse_fit(self.saved.with_start(request))
        self._require_matches()
        if by is None:
            return wanted.run(self, Work(stop))
        check_by(self, by)
        fitted = wanted.run(self, Work(stop))
        costs_of = cache(fitted.model.matched_cost_function(self.scheme))
        return fitted.model_copy(update=fitted.model.groups(self, costs_of, by))

    def _require_matches(self) -> None:
        if self.selection is None or any(map(len, self.parts)):
            return
        if self.exact:
            raise EmptyStream("no item matches where", remedy="the summary lists the values of each tag")
        raise EmptyStream(
            "no retained item matches where, though some of those that were summarised may",
            remedy="choose more values, or fewer tags",
        )

    def _tag_fields(self) -> dict[str, Any]:
        """The summary's `tags`, and with a `where` its `estimates`."""
        names = self.scheme.settings.tags or ()
        tags: dict[str, list[TagCount] | None] = {name: None if self.statistics else [] for name in names}
        for name, tally in self.tallies.items():
            columns = zip(tally.values, tally.counts.tolist(), tally.weights.tolist(), strict=True)
            tags[name] = [
                TagCount(value=value, count=count, weight=weight) for value, count, weight in columns
            ]
        if self.selection is None or self.exact:
            return {"tags": tags or None}
        estimates = [*(self.estimates or ()), "mean", "variance", "covariance", "min", "max", "known"]
        estimates += [f"tags.{name}" for name in self.tallies if not self.has_exact_tally(name)]
        return {"tags": tags, "estimates": estimates}

    def _node_infos(self) -> list[NodeInfo]:
        """A segment is listed as a leaf of its tree's current epoch, and the buffer at level -1."""
        infos = []
        for tree in self.trees:
            for each in tree.readable:
                epoch, level = (
                    (each.epoch, each.level) if isinstance(each, Entry) else (epoch_of(tree.leaves), 0)
                )
                infos.append(
                    NodeInfo(epoch=epoch, level=level, items=each.items, weight=each.weight, bytes=each.bytes)
                )
        if count := len(self.buffered):
            epoch = epoch_of(max(tree.leaves for tree in self.trees if tree.buffered))
            weight = self.buffered.weights.sum()
            size = count * self.scheme.item_bytes
            infos.append(NodeInfo(epoch=epoch, level=-1, items=count, weight=weight, bytes=size))
        return infos
