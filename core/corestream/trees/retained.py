"""Everything that a stream has kept, as of one version: what queries are answered from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.data.items import Items, joined
from corestream.data.node import Cover, Node
from corestream.data.statistics import Statistics, merged_statistics
from corestream.data.tallies import Tallies, merged_tallies, tallies_of
from corestream.data.where import Where
from corestream.methods.scheme import Scheme
from corestream.numerics.poststratification import post_stratify
from corestream.trees.head import Head


@dataclass(frozen=True, eq=False)
class Selection:
    """What a `where` has left of the retained items. reads/narrowing.py makes it."""

    where: Where
    whole: "Retained"
    rows: Ints
    """The positions of the matching items among those of `whole`."""
    strata: Sequence[str]
    """The tags of the filter on which they were post-stratified."""
    exact: bool
    exact_tallies: Tallies
    """That of the filter's tag, if it has only one, and that is counted."""
    weight_variances: Floats
    multiplicities: Floats
    unsampled: tuple[Cover, ...]
    """The covers of nodes that may stand for matching items, and have none in their sample."""


@dataclass(frozen=True, eq=False)
class Retained:
    scheme: Scheme
    head: Head
    """With the totals of the range that is read."""
    nodes: tuple[Node, ...]
    unreduced: Items
    """The items that are in no node: those of the buffer, and of small segments."""
    covered: tuple[datetime, datetime] | None = None
    """With a window, the start and the end of the buckets that are read."""
    selection: Selection | None = field(default=None, kw_only=True)
    """With a `where`. The head, the nodes and the unreduced items are then those of the matching items."""

    @property
    def exact(self) -> bool:
        """Whether every item is still here, with the weight that it came with."""
        return self.selection.exact if self.selection else all(node.exact for node in self.nodes)

    @property
    def whole(self) -> "Retained":
        """The same state without a `where`."""
        return self.selection.whole if self.selection else self

    @property
    def covers(self) -> list[Cover]:
        """Regions that contain every item that is not retained."""
        unsampled = self.selection.unsampled if self.selection else ()
        return [*(node.cover for node in self.nodes if not node.exact), *unsampled]

    @property
    def estimates(self) -> list[str] | None:
        """With a `where`, those of the totals that it makes estimates."""
        if self.selection is None:
            return None
        return [] if self.exact or self.selection.exact_tallies else ["count", "total_weight"]

    @property
    def parts(self) -> list[Items]:
        """The weighted items of each node, then the unreduced ones."""
        return [*(node.items for node in self.nodes), self.unreduced]

    @property
    def totals(self) -> dict[str, Any]:
        """The fields with which every reply starts."""
        return {
            "version": self.head.version,
            "count": self.head.count,
            "total_weight": self.head.total_weight,
            **dict(zip(("since", "until"), self.covered or (), strict=False)),
            **({} if self.selection is None else {"estimates": self.estimates}),
        }

    def items(self) -> Items:
        return joined(self.parts)

    @cached_property
    def inclusion(self) -> Floats:
        """The inclusion probability of each of `items()`."""
        return np.concatenate([*(node.inclusion for node in self.nodes), np.ones(len(self.unreduced))])

    @cached_property
    def weight_variances(self) -> Floats:
        """The variance of the relative error in the weight of each of `items()`, had none been raked."""
        if self.selection:
            return self.selection.weight_variances
        variances = []
        for node in self.nodes:
            removed = node.statistics.removed
            variances.append(1 - node.inclusion * (node.statistics.count / (node.statistics.count + removed)))
        return np.concatenate([*variances, np.zeros(len(self.unreduced))])

    @cached_property
    def multiplicities(self) -> Floats:
        """An estimate of how many items each of `items()` stands for."""
        if self.selection:
            return self.selection.multiplicities
        return np.concatenate([*(node.multiplicities for node in self.nodes), np.ones(len(self.unreduced))])

    @cached_property
    def statistics(self) -> Statistics | None:
        """Exact, unless a `where` leaves a sample. None while no item has weight."""
        parts = [node.statistics for node in self.nodes]
        if len(self.unreduced):
            parts.append(self.scheme.kind.statistics(self.unreduced))
        return merged_statistics(parts) if parts else None

    @cached_property
    def tallies(self) -> Tallies:
        """The count and weight of each value of each counted tag. Empty while no item has weight."""
        if self.selection:
            named = {*self.whole.tallies, *self.selection.where.mapping()}
            sampled = tallies_of(self.items(), self.multiplicities) if len(self.multiplicities) else {}
            return {name: sampled[name] for name in sampled if name in named} | {
                **self.selection.exact_tallies
            }
        parts = [node.tallies for node in self.nodes]
        if len(self.unreduced):
            parts.append(tallies_of(self.unreduced))
        return merged_tallies(parts) if parts else {}

    def has_exact_tally(self, name: str) -> bool:
        if self.selection:
            return name in (self.tallies if self.exact else self.selection.exact_tallies)
        return name in self.tallies and not any(node.statistics.removed for node in self.nodes)

    def labels(self, name: str) -> Ints:
        """For each of `items()`, the position of its value in the tally of a counted tag."""
        return np.concatenate([self.tallies[name].labels(part.tag(name)) for part in self.parts])

    def post_stratified(self, names: Sequence[str]) -> tuple[Floats, Floats]:
        """The weights of `items()` and their variances, fitted to each of these exact tallies in turn."""
        weights = np.concatenate([part.weights for part in self.parts])
        variances = self.weight_variances
        for name in () if self.exact else names:
            weights, variances = post_stratify(
                weights, variances, self.labels(name), self.tallies[name].weights
            )
        return weights, variances
