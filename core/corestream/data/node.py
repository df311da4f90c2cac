"""A node of the tree: everything that is kept of the items below it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.data.items import Items, joined
from corestream.data.statistics import Statistics


@dataclass(frozen=True, eq=False)
class Cover:
    """Real items, each with a bound on how far from it the items that it stands for can lie."""

    items: Items
    radii: Floats
    """(m, …), in the form that the kind of item gives them."""

    def __len__(self) -> int:
        return len(self.items)


def joined_covers(covers: Sequence[Cover]) -> Cover:
    return Cover(joined([cover.items for cover in covers]), np.concatenate([cover.radii for cover in covers]))


@dataclass(frozen=True, eq=False)
class Node:
    items: Items
    """The weighted sample, in sampling order, which answers sums."""
    inclusion: Floats
    """Each sampled item's chance of having been kept, multiplied over all its reductions."""
    groups: Ints
    """(m, v) each item's group in each of the v partitions that its last reduction raked it to, if any."""
    cover: Cover
    """Answers maxima."""
    statistics: Statistics

    @property
    def exact(self) -> bool:
        """Whether the sample is still every item."""
        return len(self.items) == self.statistics.count

    def shifted(self, offset: int) -> "Node":
        """The same node, for items that arrived `offset` places later."""
        cover = replace(self.cover, items=self.cover.items.shifted(offset))
        return replace(self, items=self.items.shifted(offset), cover=cover)
