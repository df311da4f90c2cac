"""Sets of points and sets of lines. A short set is padded to `set_size` with elements of NaN."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from corestream.arrays import Reals
from corestream.data.items import Items
from corestream.data.statistics import Statistics, statistics_of
from corestream.geometry.flats import Geometry
from corestream.kinds.flat import FlatKind
from corestream.kinds.set_input import Line, LineSetReader, PointSetReader
from corestream.settings import Settings


class _Sets(FlatKind):
    key: ClassVar[str]
    _lines: ClassVar[bool]

    def __init__(self, settings: Settings) -> None:
        geometry = Geometry(settings.dim, settings.set_size or 1, self._lines, settings.colored)
        super().__init__(geometry, settings.k)
        self._covariance = bool(settings.covariance)
        self._reader = (LineSetReader if self._lines else PointSetReader)(self.key, geometry)

    @property
    def item_shape(self) -> tuple[int, ...]:
        return self._reader.item_shape

    def values(self, data: Any) -> Reals:
        return self._reader.values(data)

    def plain(self, values: Reals) -> list[Any]:
        padding = np.isnan(self.geometry.rows(values)[:, :, 0, 0]).tolist()
        return [item[: flags.count(False)] for item, flags in zip(values.tolist(), padding, strict=True)]

    def statistics(self, items: Items) -> Statistics:
        """The statistics of the points as sent, with each set's weight split evenly among its elements."""
        rows = self.geometry.rows(items.values)
        weight = float(items.weights.sum())
        points = np.ascontiguousarray(rows[:, :, 0]).reshape(-1, self.geometry.dim)
        absent = np.isnan(points[:, 0])
        lengths = self.geometry.set_size - absent.reshape(len(rows), -1).sum(1)
        shares = np.repeat(items.weights / weight / lengths, lengths)
        exact = statistics_of(points[~absent] if absent.any() else points, shares, self._covariance)
        return replace(exact, count=len(items), weight=weight)


class PointSets(_Sets):
    key: ClassVar[str] = "point_sets"
    json_type: ClassVar[Any] = list[list[float]]
    _lines = False


class LineSets(_Sets):
    key: ClassVar[str] = "line_sets"
    json_type: ClassVar[Any] = list[Line]
    _lines = True

    def plain(self, values: Reals) -> list[Any]:
        return [[{"point": p, "direction": u} for p, u in item] for item in super().plain(values)]
