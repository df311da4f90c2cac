"""Points: the plain rows of a table."""

from typing import Any, ClassVar

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.data.items import Items
from corestream.data.node import Cover
from corestream.data.statistics import Statistics, statistics_of
from corestream.errors import InvalidInput
from corestream.geometry.balls import enclosing_balls, outermost
from corestream.geometry.flats import Geometry
from corestream.limits import MAX_REACH
from corestream.numerics.distances import nearest_centers
from corestream.settings import Settings
from corestream.validation.checks import check_range, real_array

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
        return _covered(items, items.values, np.zeros(len(items)), LEAF_BALLS)

    def thinned(self, cover: Cover) -> Cover:
        return cover if len(cover) <= MOST_BALLS else _covered(cover.items, *_balls(cover), THINNED_BALLS)

    def is_sound(self, cover: Cover) -> bool:
        radii = cover.radii
        return radii.shape[1:] == (1 + self.dim,) and bool(
            (abs(radii) < MAX_REACH).all() and radii[:, 0].min() >= 0
        )

    def reach(self, cover: Cover, centers: Floats) -> float:
        middles, radii = _balls(cover)
        return float((np.sqrt(self.nearest(middles, centers)[1]) + radii).max())


def _covered(items: Items, middles: Floats, radii: Floats, count: int) -> Cover:
    """A cover in which each ball has its outermost item, for the lower bound, and (radius, *centre).

    A centre need not be an item. In many dimensions that makes a ball about 1.4 times smaller.
    """
    owners, middles, radii = enclosing_balls(middles, radii, count)
    return Cover(items.take(outermost(items.values, owners, middles)), np.column_stack([radii, middles]))


def _balls(cover: Cover) -> tuple[Floats, Floats]:
    return cover.radii[:, 1:].copy(), cover.radii[:, 0].copy()


def checked_table(name: str, data: Any, dim: int) -> Floats:
    """`data` as an array (n, dim). Its values are not yet checked."""
    if isinstance(data, list | tuple):
        for i, row in enumerate(data):
            if hasattr(row, "__len__") and len(row) != dim:
                raise InvalidInput(f"has {len(row)} values; the stream has {dim} columns", path=(name, i))
    table = real_array(name, data)
    if table.shape == (0,):
        return table.reshape(0, dim)
    if table.ndim != 2:
        raise InvalidInput(f"{name} has shape {table.shape}; the stream takes rows, in the shape (n, {dim})")
    if table.shape[1] != dim:
        raise InvalidInput(f"{name} has {table.shape[1]} values in each row; the stream has {dim} columns")
    return table
