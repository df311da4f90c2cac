"""Points: the plain rows of a table."""

from typing import Any, ClassVar

import numpy as np

from corestream.arrays import Floats, Ints, Reals, widened
from corestream.data.items import Items
from corestream.data.node import LEAF_REGIONS, Cover
from corestream.data.statistics import Statistics, statistics_of
from corestream.errors import InvalidInput
from corestream.geometry.balls import enclosing_balls, outermost_rows
from corestream.geometry.flats import Geometry
from corestream.limits import MAX_REACH
from corestream.numerics.distances import nearest_centers
from corestream.numerics.lengths import zero_rows
from corestream.numerics.threads import in_parts
from corestream.settings import Settings
from corestream.validation.checks import check_range, is_surely_in_range, item_array

# More numbers than this are checked on several cores.
_CHECKED_NUMBERS = 2**21


class Points:
    key: ClassVar[str] = "points"
    json_type: ClassVar[Any] = list[float]

    def __init__(self, settings: Settings) -> None:
        self.dim = settings.dim
        self.geometry = Geometry(settings.dim)
        self._cosine = settings.metric == "cosine"
        self._covariance = bool(settings.covariance)

    @property
    def item_shape(self) -> tuple[int, ...]:
        return (self.dim,)

    def values(self, data: Any) -> Reals:
        values = checked_table(self.key, data, self.dim)
        step = max(_CHECKED_NUMBERS // self.dim, 1)
        if not all(in_parts(lambda rows: is_surely_in_range(values[rows]), len(values), step)):
            check_range(self.key, values)
        if self._cosine and len(zeros := zero_rows(values)):
            raise InvalidInput(
                "is all zeros; under the metric cosine a row needs a direction", path=(self.key, zeros[0])
            )
        return values

    def plain(self, values: Reals) -> list[Any]:
        return list(values.tolist())

    def statistics(self, items: Items) -> Statistics:
        return statistics_of(items.values, items.weights, self._covariance)

    def nearest(self, values: Reals, centers: Floats) -> tuple[Ints, Floats]:
        return nearest_centers(values, centers)

    def cover(self, items: Items, regions: int = LEAF_REGIONS) -> Cover:
        return _cover_balls(items, widened(items.values), np.zeros(len(items)), regions)

    def regions_of_balls(self, balls: Floats) -> Floats:
        return balls

    def thin_cover(self, cover: Cover, regions: int) -> Cover:
        return _cover_balls(cover.items, *_balls(cover), regions)

    def recenter_regions(self, radii: Floats, items: Items) -> Cover:
        rows, squared = nearest_centers(radii[:, 1:].copy(), widened(items.values))
        return Cover(items.take(rows), np.column_stack([radii[:, 0] + np.sqrt(squared), items.values[rows]]))

    def is_valid_cover(self, cover: Cover) -> bool:
        radii = cover.radii
        return radii.shape[1:] == (1 + self.dim,) and bool(
            (abs(radii) < MAX_REACH).all() and radii[:, 0].min() >= 0
        )

    def radius_bound(self, cover: Cover, centers: Floats) -> float:
        ball_centers, radii = _balls(cover)
        return float((np.sqrt(self.nearest(ball_centers, centers)[1]) + radii).max())


def _cover_balls(items: Items, centers: Floats, radii: Floats, count: int) -> Cover:
    """Up to `count` balls about the given ones, each stored as (radius, *centre) with its outermost item.

    That item serves the lower bound. A centre need not be an item, which in many dimensions makes a ball
    about √2 times smaller.
    """
    labels, centers, radii = enclosing_balls(centers, radii, count)
    outermost = outermost_rows(widened(items.values), labels, centers)
    return Cover(items.take(outermost), np.column_stack([radii, centers]))


def _balls(cover: Cover) -> tuple[Floats, Floats]:
    return cover.radii[:, 1:].copy(), cover.radii[:, 0].copy()


def checked_table(name: str, data: Any, dim: int) -> Reals:
    """`data` as an array (n, dim). Its values are not yet checked."""
    if isinstance(data, list | tuple):
        for i, row in enumerate(data):
            if hasattr(row, "__len__") and len(row) != dim:
                raise InvalidInput(
                    f"has {len(row)} values; the stream has {dim} columns", path=(name, i), code="wrong_width"
                )
    table = item_array(name, data)
    if table.shape == (0,):
        return table.reshape(0, dim)
    if table.ndim != 2:
        raise InvalidInput(f"{name} has shape {table.shape}; the stream takes rows, in the shape (n, {dim})")
    if table.shape[1] != dim:
        raise InvalidInput(
            f"{name} has {table.shape[1]} values in each row; the stream has {dim} columns",
            code="wrong_width",
        )
    return table
