"""Points: the plain rows of a table."""

from typing import Any, ClassVar

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.errors import InvalidInput
from corestream.items import Items
from corestream.node import Cover
from corestream.numerics.balls import covering_balls
from corestream.numerics.distances import nearest_centers
from corestream.numerics.flats import Geometry
from corestream.settings import Settings
from corestream.statistics import Statistics, statistics_of
from corestream.validation import check_range, real_array

LEAF_BALLS = 256
# Radii add up each time that a cover is thinned, so it is thinned seldom and by much.
THINNED_BALLS = 512
MOST_BALLS = 2048


class Points:
    key: ClassVar[str] = "points"
    json_type: ClassVar[Any] = list[float]

    def __init__(self, settings: Settings) -> None:
        self.dim = settings.dim
        self.geometry = Geometry(settings.dim)

    @property
    def item_shape(self) -> tuple[int, ...]:
        return (self.dim,)

    def values(self, data: Any) -> Floats:
        values = checked_table(self.key, data, self.dim)
        check_range(self.key, values)
        return values

    def plain(self, values: Floats) -> list[Any]:
        return list(values.tolist())

    def statistics(self, items: Items) -> Statistics:
        return statistics_of(items.values, items.weights)

    def nearest(self, values: Floats, centers: Floats) -> tuple[Ints, Floats]:
        return nearest_centers(values, centers)

    def cover(self, items: Items) -> Cover:
        rows, radii = covering_balls(items.values, np.zeros(len(items)), LEAF_BALLS)
        return Cover(items.take(rows), radii)

    def thinned(self, cover: Cover) -> Cover:
        if len(cover) <= MOST_BALLS:
            return cover
        rows, radii = covering_balls(cover.items.values, cover.radii, THINNED_BALLS)
        return Cover(cover.items.take(rows), radii)

    def reach(self, cover: Cover, centers: Floats) -> float:
        return float((np.sqrt(self.nearest(cover.items.values, centers)[1]) + cover.radii).max())


def checked_table(name: str, data: Any, dim: int) -> Floats:
    """`data` as an array (n, dim). Its values are not yet checked."""
    if isinstance(data, list | tuple):
        for i, row in enumerate(data):
            if hasattr(row, "__len__") and len(row) != dim:
                raise InvalidInput(f"{name}[{i}] has {len(row)} values; the stream has {dim} columns")
    table = real_array(name, data)
    if table.shape == (0,):
        return table.reshape(0, dim)
    if table.ndim != 2:
        raise InvalidInput(f"{name} has shape {table.shape}; the stream takes rows, in the shape (n, {dim})")
    if table.shape[1] != dim:
        raise InvalidInput(f"{name} has {table.shape[1]} values in each row; the stream has {dim} columns")
    return table
