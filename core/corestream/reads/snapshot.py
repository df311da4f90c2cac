"""The reads of one version of a stream. None of them changes anything."""

import threading
from collections.abc import Hashable
from dataclasses import dataclass, field
from numbers import Integral

import numpy as np

from corestream.arrays import Floats
from corestream.cache import Scope
from corestream.data.items import Items
from corestream.errors import InvalidInput
from corestream.methods.scheme import Scheme
from corestream.numerics.blas import serial_blas
from corestream.queries import Fitted, parse_fit
from corestream.reads.live import live_coreset
from corestream.reads.pieces import cut_into_pieces
from corestream.reads.saved_models import SavedModels
from corestream.reprs import short_repr
from corestream.results import Coreset, Evaluation, NodeInfo, Summary
from corestream.trees.head import Entry, Tree
from corestream.trees.retained import Retained
from corestream.trees.tree import epoch_of
from corestream.validation.checks import shown
from corestream.work import Work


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
    return Coreset(
        **retained.totals,
        exact=exact,
        key=retained.scheme.kind.key,
        values=kept.values,
        weights=kept.weights,
        indices=kept.indices,
        ids=None if kept.ids is None else kept.ids.tolist(),
        tags={name: kept.tag(name).tolist() for name in retained.scheme.settings.tags or ()} or None,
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

    def coreset(self, size: int | None = None) -> Coreset:
        size = checked_size(self.scheme, size)
        is_whole = sum(map(len, self.parts)) <= size
        if is_whole:
            kept = self.items()
        else:
            sliding = self.scheme.settings.window is not None
            pieces = cut_into_pieces([node.items for node in self.nodes], self.unreduced, sliding)
            kept = live_coreset(self.scheme, pieces, size, self.cache, self.reader)
        kept = kept.take(np.argsort(kept.indices))
        return coreset_of(self, kept, exact=self.exact and is_whole)

    @serial_blas()
    def summary(self) -> Summary:
        exact = self.statistics
        if exact is None:
            return Summary(**self.totals, nodes=[])
        covariance = exact.covariance
        known = exact.known

        def columns(values: Floats) -> list[float | None]:
            return [value if known is None or known[c] else None for c, value in enumerate(values.tolist())]

        return Summary(
            **self.totals,
            mean=columns(exact.mean),
            variance=columns(exact.variance),
            covariance=None if covariance is None else covariance.tolist(),
            min=columns(exact.low),
            max=columns(exact.high),
            known=None if known is None else (known / exact.weight).clip(0, 1).tolist(),
            estimated=exact.removed > 0,
            nodes=self._node_infos(),
        )

    @serial_blas()
    def evaluate(self, query: object) -> Evaluation:
        return self.saved.query(query).evaluate(self)

    @serial_blas()
    def fit(self, request: object, stop: threading.Event | None = None) -> Fitted:
        """Raises Stopped soon after `stop` is set."""
        return parse_fit(self.saved.with_start(request)).run(self, Work(stop))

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
