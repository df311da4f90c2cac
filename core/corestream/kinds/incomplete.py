"""Incomplete points: rows of a table in which NaN marks a missing value."""

import math
from typing import Any, ClassVar

import numpy as np

from corestream.arrays import Floats, Reals, widened
from corestream.data.items import Items
from corestream.data.statistics import Statistics, lift
from corestream.errors import InvalidInput
from corestream.geometry.flats import Geometry, nearest_levels
from corestream.kinds.flat import FlatKind
from corestream.kinds.points import checked_table
from corestream.limits import MAX_MAGNITUDE
from corestream.numerics.allocation import zeros
from corestream.numerics.compiled import vector_kernel
from corestream.settings import Settings
from corestream.validation.checks import check_range, shown

# A value within this share of a level counts as that level, since it may have passed through float32.
_LEVEL_TOLERANCE = 2.0**-23


class IncompletePoints(FlatKind):
    key: ClassVar[str] = "points"
    json_type: ClassVar[Any] = list[float | None]

    def __init__(self, settings: Settings) -> None:
        self._labels = settings.labels
        allowed = settings.levels or {}
        levels = {c: np.array(allowed[label]) for c, label in enumerate(self._labels) if label in allowed}
        super().__init__(Geometry(settings.dim, incomplete=True, levels=levels), settings.k)

    @property
    def item_shape(self) -> tuple[int, ...]:
        return (self.geometry.dim,)

    def values(self, data: Any) -> Reals:
        values = checked_table(self.key, _with_nan(data), self.geometry.dim)
        if (np.abs(values) > np.float64(MAX_MAGNITUDE)).any():
            check_range(self.key, np.where(np.isnan(values), 0, values))
        for column, allowed in self.geometry.levels.items():
            given = widened(values[:, column])
            unknown_level = np.abs(nearest_levels(allowed, given) - given) > _LEVEL_TOLERANCE * np.abs(given)
            if unknown_level.any():
                row = unknown_level.argmax()
                raise InvalidInput(
                    f"is {given[row]}; the levels of column "
                    f"{self._labels[column]} are {shown(allowed.tolist())}",
                    path=(self.key, row, column),
                )
        return values

    def plain(self, values: Reals) -> list[Any]:
        cells = values.astype(object)
        cells[np.isnan(values)] = None
        return list(cells.tolist())

    def statistics(self, items: Items) -> Statistics:
        """The statistics of each column's known values. Two passes keep the variance from cancelling."""
        weight = float(items.weights.sum())
        rows = widened(items.values)
        weights = items.weights * lift(weight)
        known, sums = _known_moments(rows, weights, np.zeros(rows.shape[1]))[:2]
        origin = sums / np.where(known > 0, known, 1)
        known, sums, squares, low, high = _known_moments(rows, weights, origin)
        offset = sums / np.where(known > 0, known, 1)
        spread = np.maximum(squares - sums * offset, 0) / np.where(known > 0, known, 1)
        return Statistics(len(rows), weight, origin, offset, spread, low, high, known / lift(weight))


@vector_kernel
def _known_moments(rows: Floats, weights: Floats, origin: Floats) -> Floats:
    """Per column: the weight, sum and sum of squares about `origin`, and the least and the largest value."""
    moments = zeros((5, len(origin)))
    moments[3] = np.inf
    moments[4] = -np.inf
    for i in range(len(rows)):
        for c in range(len(origin)):
            value = rows[i, c]
            weight, offset = (weights[i], value - origin[c]) if value == value else (0.0, 0.0)
            moments[0, c] += weight
            moments[1, c] += weight * offset
            moments[2, c] += weight * offset * offset
            moments[3, c] = value if value < moments[3, c] else moments[3, c]
            moments[4, c] = value if value > moments[4, c] else moments[4, c]
    return moments


def _with_nan(data: Any) -> Any:
    """`data` with NaN in place of None and of masked values."""
    if isinstance(data, np.ma.MaskedArray) and data.dtype.kind in "fiu":
        return np.where(np.ma.getmaskarray(data), np.nan, data.data)
    if getattr(data, "dtype", None) == "O" and data.ndim:
        data = data.tolist()
    if not isinstance(data, list | tuple):
        return data
    return [
        [math.nan if value is None else value for value in row] if isinstance(row, list | tuple) else row
        for row in data
    ]
