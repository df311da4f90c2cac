"""Items of any kind as the rows of a plain table, in which NaN is a missing value."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.data.items import Items
from corestream.geometry.flats import Geometry


@dataclass(frozen=True, eq=False)
class Rows:
    values: Floats
    weights: Floats
    indices: Ints
    """The arrival position of each row's item."""
    groups: Ints
    """The number of each row's value of the tag `by`."""
    lengths: Ints
    """How many rows each row's item has. They are no independent draws, so together they count as one."""

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, rows: Ints | slice) -> "Rows":
        return Rows(*(array[rows] for array in vars(self).values()))


def joined_rows(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    return Rows(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def column_names(geometry: Geometry, labels: list[str]) -> list[str]:
    return [*labels, *(f"direction of {label}" for label in labels if geometry.lines)]


def rows_of(geometry: Geometry, items: Items, groups: Ints) -> Rows:
    """A set gives a row for each element, with a share of its weight. A line is its point and direction."""
    flats = geometry.flats(np.ascontiguousarray(items.values, np.float64))
    values = flats.rows.reshape(len(items) * geometry.set_size, -1)
    if geometry.set_size == 1:
        return Rows(values, items.weights, items.indices, groups, np.ones(len(items), np.int64))
    owners = np.repeat(np.arange(len(items)), flats.lengths)
    weights = items.weights / flats.lengths
    return Rows(
        values[~np.isnan(values[:, 0])],
        weights[owners],
        items.indices[owners],
        groups[owners],
        flats.lengths[owners].astype(np.int64),
    )
