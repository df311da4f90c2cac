"""Incomplete points: rows of a table in which NaN marks a missing value."""

import math
from typing import Any, ClassVar

import numpy as np

from corestream.arrays import Floats, Floats32, Reals, in_either_precision, widened
from corestream.data.items import Items
from corestream.data.statistics import Statistics, lift
from corestream.errors import InvalidInput
from corestream.geometry.flats import Geometry, nearest_levels
from corestream.kinds.flat import FlatKind
from corestream.kinds.points import checked_table
from corestream.limits import MAX_MAGNITUDE
from corestream.numerics.allocation import zeros
from corestream.numerics.compiled import inlined, vector_kernel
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
        rows = items.values
        weights = items.weights * lift(weight)
        known, sums = _known_moments(*in_either_precision(rows), weights, np.zeros(rows.shape[1]))[:2]
        origin = sums / np.where(known > 0, known, 1)
        known, sums, squares = _known_moments(*in_either_precision(rows), weights, origin)
        low = widened(np.fmin.reduce(rows, 0, initial=np.inf))
        high = widened(np.fmax.reduce(rows, 0, initial=-np.inf))
        offset = sums / np.where(known > 0, known, 1)
        spread = np.maximum(squares - sums * offset, 0) / np.where(known > 0, known, 1)
        return Statistics(len(rows), weight, origin, offset, spread, low, high, known / lift(weight))


@vector_kernel
def _known_moments(rows64: Floats, rows32: Floats32, weights: Floats, origin: Floats) -> Floats:
    """(3, d) the weight of each column's known values, and their sum and sum of squares about `origin`."""
    moments = zeros((3, len(origin)))
    _add_known(rows64, weights, origin, moments)
    _add_known(rows32, weights, origin, moments)
    return moments


@inlined
def _add_known(rows: Reals, weights: Floats, origin: Floats, moments: Floats) -> None:
    known, sums, squares = moments[0], moments[1], moments[2]
    for i in range(len(rows)):
        own = weights[i]
        for c in range(len(origin)):
            offset = rows[i, c] - origin[c]
            weight = own if offset == offset else 0.0
            offset = offset if offset == offset else 0.0
            known[c] += weight
            sums[c] += weight * offset
            squares[c] += weight * offset * offset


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
