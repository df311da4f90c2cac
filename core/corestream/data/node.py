"""A node of the tree: everything that is kept of the items below it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.data.items import Items, joined
from corestream.data.statistics import Statistics
from corestream.data.tallies import Tallies

# The cover of a leaf has this many regions, unless the leaf is a small part of its stream.
LEAF_REGIONS = 256


@dataclass(frozen=True, eq=False)
class Cover:
    """Regions, such as balls, that together contain every item below a node, and one real item of each."""

    items: Items
    radii: Floats
    """(m, …) the regions, in a form that depends on the kind. For points: a radius, then a centre."""

    def __len__(self) -> int:
        return len(self.items)


def joined_covers(covers: Sequence[Cover]) -> Cover:
    return Cover(joined([cover.items for cover in covers]), np.concatenate([cover.radii for cover in covers]))


@dataclass(frozen=True, eq=False)
class Node:
    items: Items
    """The weighted sample, in the order of sampling. It estimates costs that are sums."""
    inclusion: Floats
    """Each sampled item's inclusion probability: the product over all the reductions that it survived."""
    groups: Ints
    """(m, v) each item's group in each of v partitions. The last reduction matched those groups' moments."""
    cover: Cover
    """Bounds the largest distance, for k-center."""
    statistics: Statistics
    tallies: Tallies = field(default_factory=dict)
    """Exact, unless `statistics.removed`."""

    @property
    def exact(self) -> bool:
        """Whether the sample is still every item."""
        return len(self.items) == self.statistics.count and not self.statistics.removed

    @property
    def multiplicities(self) -> Floats:
        """An estimate of how many items each sampled one stands for. They sum to the count."""
        # Where every weight was 1, the weights say it best: they also count the copies of a repeated row.
        is_unweighted = abs(self.statistics.weight - self.statistics.count) <= 1e-9 * self.statistics.count
        guesses = self.items.weights if is_unweighted else 1 / self.inclusion
        return guesses * float(self.statistics.count / guesses.sum())

    def shifted(self, offset: int) -> "Node":
        """The same node, for items that arrived `offset` places later."""
        cover = replace(self.cover, items=self.cover.items.shifted(offset))
        return replace(self, items=self.items.shifted(offset), cover=cover)
