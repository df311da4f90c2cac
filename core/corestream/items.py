"""Weighted items of any kind, and the batch in which they arrive."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from corestream.arrays import Floats, Ints, Objects


@dataclass(frozen=True, eq=False)
class Items:
    """Real items of a stream. Arrays are C-ordered and never written to."""

    values: Floats
    """(n, *item shape), as sent."""
    weights: Floats
    """(n,), positive."""
    indices: Ints
    """(n,) arrival positions."""
    ids: Objects | None = None
    """(n,) strings, integers, or None for an item that came without one."""

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, rows: Ints | slice) -> "Items":
        ids = None if self.ids is None else self.ids[rows]
        return Items(self.values[rows], self.weights[rows], self.indices[rows], ids)

    def shifted(self, offset: int) -> "Items":
        """The same items, arriving `offset` places later."""
        return replace(self, indices=self.indices + offset)


def no_items(item_shape: tuple[int, ...]) -> Items:
    return Items(np.empty((0, *item_shape)), np.empty(0), np.empty(0, np.int64))


def joined(parts: Sequence[Items]) -> Items:
    """The items of one or more parts, in order."""
    if len(parts) == 1:
        return parts[0]
    ids = None
    if any(part.ids is not None for part in parts):
        ids = np.concatenate([np.full(len(part), None) if part.ids is None else part.ids for part in parts])
    return Items(
        np.concatenate([part.values for part in parts]),
        np.concatenate([part.weights for part in parts]),
        np.concatenate([part.indices for part in parts]),
        ids,
    )


@dataclass(frozen=True, eq=False)
class Batch:
    """Checked input."""

    items: Items
    """Those of positive weight, indexed from the start of the batch."""
    count: int
    """How many were sent, with those of weight 0."""
