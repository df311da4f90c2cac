"""The geometry of every kind of item.

An item is a set of flats, and its distance to a centre is the least over them. A flat is a point, a line, or
a row whose missing values are free. Kernels take items as rows (n, m, r, d): m elements, each a point
(r = 1) or a point and a unit direction (r = 2). NaN marks a missing value, or the padding of a short set.

In kernels, `x != x` tests for NaN, and a loop over `range(d * (r - 1))` runs for lines only.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from corestream.arrays import Floats, Ints, Reals, widened
from corestream.geometry.blocks import float64_blocks, min_squared_distances
from corestream.numerics.allocation import empty, zeros
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.screening import Screen, distance_work, repays_screening

ANY_COLOR = -1


@dataclass(frozen=True, eq=False)
class Sites:
    """Centres, each with its colour: the position in a set that it may serve."""

    points: Floats
    """(k, d)."""
    colors: Ints
    """(k,), ANY_COLOR where the stream has none."""

    def __len__(self) -> int:
        return len(self.colors)

    def take(self, rows: Ints | slice) -> "Sites":
        return Sites(self.points[rows], self.colors[rows])


def sites_at(points: Floats, colors: Ints | None = None) -> Sites:
    return Sites(points, np.full(len(points), ANY_COLOR) if colors is None else colors)


def joined_sites(parts: list[Sites]) -> Sites:
    return Sites(np.concatenate([p.points for p in parts]), np.concatenate([p.colors for p in parts]))


@dataclass(frozen=True, eq=False)
class Geometry:
    """How a stream's values are read as flats."""

    dim: int
    set_size: int = 1
    lines: bool = False
    colored: bool = False
    incomplete: bool = False
    """Whether NaN is a missing value. Otherwise it is a missing element."""
    levels: dict[int, Floats] = field(default_factory=dict)
    """The sorted allowed values of each discrete column."""

    @property
    def complete_points(self) -> bool:
        """Whether each item is one point, with no missing value."""
        return self.set_size == 1 and not (self.lines or self.incomplete)

    def distance_work(self, k: int) -> float:
        """The work of finding an item's nearest of k centres."""
        return distance_work(k, self.dim, self.set_size * (1 + (self.lines or self.incomplete)) * self.dim)

    @cached_property
    def discrete(self) -> NDArray[np.bool_]:
        """(d,) whether each column has levels."""
        return np.isin(np.arange(self.dim), list(self.levels))

    @cached_property
    def _columns_by_levels(self) -> list[list[int]]:
        """The discrete columns, grouped by their levels: a survey may have hundreds, but few scales."""
        alike: dict[bytes, list[int]] = {}
        for column, allowed in self.levels.items():
            alike.setdefault(allowed.tobytes(), []).append(column)
        return list(alike.values())

    def rows(self, values: Reals) -> NDArray[Any]:
        """The values as (n, m, r, d), with directions as they were sent."""
        return values.reshape(len(values), self.set_size, 1 + self.lines, self.dim)

    def flats(self, values: Reals) -> "Flats":
        """Complete points keep their precision, and other items become float64."""
        rows = self.rows(values if self.complete_points else widened(values))
        return Flats(self, _with_unit_directions(rows) if self.lines else rows)

    def imputed_values(self, points: Floats) -> Floats:
        """(k, d) what replaces NaN in an item that is measured against each of `points`.

        A missing value takes the point's own, or the level nearest to it. Padding stays NaN.
        """
        if not self.incomplete:
            return points * np.nan
        nearest = points.copy()
        for columns in self._columns_by_levels:
            nearest[:, columns] = nearest_levels(self.levels[columns[0]], points[:, columns])
        return nearest

    def missing_offsets(self, points: Floats) -> Floats | None:
        """`points` less their imputed values: what NaN adds to a distance. None for lines."""
        return None if self.lines else points - self.imputed_values(points)


def nearest_levels(allowed: Floats, values: Floats) -> Floats:
    """For each value, the nearest of the sorted `allowed`."""
    return allowed[np.searchsorted((allowed[:-1] + allowed[1:]) / 2, values)]


@dataclass(frozen=True, eq=False)
class Nearest:
    """For each item, the closest pair of a centre and one of the item's elements."""

    labels: Ints
    elements: Ints
    squared: Floats
    """The squared distance. It is infinite if no centre has a colour that the item has."""


@dataclass(frozen=True, eq=False)
class Flats:
    """Items with unit directions, which keep their blocks for repeated measurements."""

    geometry: Geometry
    rows: NDArray[Any]
    """float64, or for complete points float32 too."""

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Ints | slice) -> "Flats":
        return Flats(self.geometry, self.rows[rows])

    @cached_property
    def lengths(self) -> Ints:
        """The number of elements in each item."""
        n, m = self.rows.shape[:2]
        return np.full(n, m) if m == 1 else set_lengths(self.rows)

    @cached_property
    def fill_values(self) -> Floats:
        """(d,) a value of each column that some row has, or an allowed one if none has."""
        given = self.rows[:, 0, 0]
        first = given[np.isnan(given).argmin(0), np.arange(self.geometry.dim)]
        return np.asarray(self.geometry.imputed_values(np.nan_to_num(first)[None])[0])

    @cached_property
    def _blocks(self) -> Reals:
        return float64_blocks(self.rows)

    def nearest(self, sites: Sites) -> Nearest:
        if not repays_screening(*sites.points.shape):
            (squared,), (labels, elements) = self._measure(sites, len(sites), argmin=True)
            return Nearest(labels, elements, squared)
        n = len(self)
        best = Nearest(np.zeros(n, np.int64), np.zeros(n, np.int64), np.full(n, np.inf))
        for position, items, centers, screen in self._screens(sites):
            labels, squared = screen.nearest(self.rows[items, position])
            closer = squared < best.squared[items]
            best.labels[items] = np.where(closer, centers[labels], best.labels[items])
            best.elements[items] = np.where(closer, position, best.elements[items])
            best.squared[items] = np.minimum(squared, best.squared[items])
        return best

    def estimates(self, sites: Sites) -> Floats:
        """(len(sites), n) squared distances to within 1%, which is enough to steer a search."""
        if not repays_screening(*sites.points.shape):
            return self.squared(sites)
        if self.geometry.set_size == 1:
            return self._screen(sites.points).estimates(self.rows[:, 0])
        table = np.full((len(sites), len(self)), np.inf)
        for position, items, centers, screen in self._screens(sites):
            cells = np.ix_(centers, np.arange(len(self))[items])
            table[cells] = np.minimum(table[cells], screen.estimates(self.rows[items, position]))
        return table

    def _screens(self, sites: Sites) -> Iterator[tuple[int, Ints | slice, Ints, Screen]]:
        """Each position in a set, the items that have it, the centres that may serve it, and their screen."""
        shared = None if self.geometry.colored else self._screen(sites.points)
        for position in range(self.lengths.max(initial=0)):
            centers = np.flatnonzero((sites.colors == ANY_COLOR) | (sites.colors == position))
            if len(centers):
                items = (
                    slice(None) if self.lengths.min() > position else np.flatnonzero(self.lengths > position)
                )
                yield position, items, centers, shared or self._screen(sites.points[centers])

    def _screen(self, points: Floats) -> Screen:
        return Screen(points, self.geometry.missing_offsets(points) if self.geometry.incomplete else None)

    def squared(self, sites: Sites, k: int = 1) -> Floats:
        """(len(sites) / k, n) squared distances to the nearest centre of each k consecutive ones."""
        return self._measure(sites, k, argmin=False)[0]

    def _measure(self, sites: Sites, k: int, argmin: bool) -> tuple[Floats, Ints]:
        missing = self.geometry.missing_offsets(sites.points)
        return min_squared_distances(self._blocks, sites.points, missing, sites.colors, k, len(self), argmin)

    def closest_points(self, elements: Ints, points: Floats) -> Floats:
        """(n, d): the point of the given element of each item that is nearest to its row of `points`."""
        points = np.ascontiguousarray(
            self.geometry.imputed_values(points) if self.geometry.incomplete else points
        )
        return _closest_points(widened(self.rows), elements, points)


@vector_kernel
def _closest_points(rows: Floats, elements: Ints, points: Floats) -> Floats:
    n, _, r, d = rows.shape
    closest = empty((n, d))
    for i in range(n):
        e = elements[i]
        along = 0.0
        for c in range(d * (r - 1)):
            along += (points[i, c] - rows[i, e, 0, c]) * rows[i, e, 1, c]
        for c in range(d):
            value = rows[i, e, 0, c] + along * rows[i, e, r - 1, c]
            closest[i, c] = value if value == value else points[i, c]
    return closest


@vector_kernel
def set_lengths(rows: Floats) -> Ints:
    """(n,) the number of elements of each set that are not padding."""
    lengths = zeros(len(rows), np.int64)
    for i in range(len(rows)):
        for e in range(rows.shape[1]):
            lengths[i] += rows[i, e, 0, 0] == rows[i, e, 0, 0]
    return lengths


@vector_kernel
def _with_unit_directions(rows: Floats) -> Floats:
    n, m, _, d = rows.shape
    unit = np.empty_like(rows)
    for i in range(n):
        for e in range(m):
            largest = squared = 0.0
            for c in range(d):
                largest = max(largest, abs(rows[i, e, 1, c]))
            for c in range(d):  # Dividing first keeps the square of a very short direction from vanishing.
                unit[i, e, 0, c], unit[i, e, 1, c] = rows[i, e, 0, c], rows[i, e, 1, c] / largest
                squared += unit[i, e, 1, c] ** 2
            length = np.sqrt(squared)
            for c in range(d):
                unit[i, e, 1, c] /= length
    return unit
