"""Everything that a stream has kept, as of one version: what queries are answered from."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np

from corestream.arrays import Floats
from corestream.data.items import Items, joined
from corestream.data.node import Node
from corestream.data.statistics import Statistics, merged_statistics
from corestream.data.tallies import Tallies, merged_tallies, tallies_of
from corestream.methods.scheme import Scheme
from corestream.trees.head import Head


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

    @property
    def exact(self) -> bool:
        """Whether every item is still here, with the weight that it came with."""
        return all(node.exact for node in self.nodes)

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
        }

    def items(self) -> Items:
        return joined(self.parts)

    @cached_property
    def inclusion(self) -> Floats:
        """The inclusion probability of each of `items()`."""
        return np.concatenate([*(node.inclusion for node in self.nodes), np.ones(len(self.unreduced))])

    @cached_property
    def statistics(self) -> Statistics | None:
        """Exact, over the whole stream. None while no item has weight."""
        parts = [node.statistics for node in self.nodes]
        if len(self.unreduced):
            parts.append(self.scheme.kind.statistics(self.unreduced))
        return merged_statistics(parts) if parts else None

    @cached_property
    def tallies(self) -> Tallies:
        """The count and weight of each value of each counted tag. Empty while no item has weight."""
        parts = [node.tallies for node in self.nodes]
        if len(self.unreduced):
            parts.append(tallies_of(self.unreduced))
        return merged_tallies(parts) if parts else {}
