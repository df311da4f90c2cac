"""What k-means and k-center queries share: centres, with colours and weights on a coloured stream."""

from collections.abc import Callable, Sized
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from corestream.arrays import Floats, Ints, Reals, members_by
from corestream.data.items import Items
from corestream.errors import InvalidInput
from corestream.geometry.flats import Flats, Geometry, Sites, sites_at
from corestream.kinds import Kind
from corestream.limits import MAX_MAGNITUDE, MAX_SET_SIZE, MAX_WEIGHT
from corestream.methods.scheme import Scheme
from corestream.numerics.screening import distance_work
from corestream.queries.base import (
    Centers,
    Column,
    CostFunction,
    Query,
    center_array,
    nearest_costs,
    rescaled_rows,
)
from corestream.queries.notes import centers_on_cameras
from corestream.validation.schema import Finite

# Centres of each distinct weight take a pass of their own, with this much work for each item.
_PASS_WORK = 60

Colors = list[Annotated[int, Field(ge=0, lt=MAX_SET_SIZE)]]


class CentersQuery(Query):
    example: ClassVar[dict[str, Any]] = {"centers": [[0.5, 0.5], [9.5, 9]]}
    takes_float32: ClassVar[bool] = True

    centers: Centers
    colors: Colors | None = None
    """Coloured streams: for each centre, the position in a set that it serves, from 0."""
    center_weights: list[Annotated[Finite, Field(gt=0, le=MAX_WEIGHT)]] | None = None
    """Coloured streams: for each centre, a factor on the cost of what it serves."""

    @model_validator(mode="after")
    def _one_per_center(self) -> Self:
        for name, values in (("colors", self.colors), ("center_weights", self.center_weights)):
            check_one_per_center(name, values, "centers", len(self.centers))
        return self

    @property
    def vectors(self) -> list[list[float]]:
        return self.centers

    def work(self, items: int, numbers: int) -> float:
        each = distance_work(len(self.centers), len(self.centers[0]), numbers)
        return items * (each + len(set(self.center_weights or ())) * _PASS_WORK)

    def rescaled(self, factors: Floats) -> Self:
        return self.model_copy(update={"centers": rescaled_rows("centers", self.centers, factors)})

    def cluster_points(self, items: Items, members: list[Ints], scheme: Scheme) -> Reals:
        """A set counts by its point that is nearest to its centre, which for lines lies on one of them."""
        if items.values.ndim == 2:
            return items.values
        flats, elements, centers = self._nearest_elements(items, members, scheme)
        if not flats.geometry.lines:
            return items.values[np.arange(len(items)), elements]
        closest = flats.closest_points(elements, centers)
        match = self.matched(scheme.settings)[1]
        return closest if match is None else (closest / match.factors)[:, np.argsort(match.positions)]

    def remarks(self, items: Items, members: list[Ints], scheme: Scheme) -> tuple[str, ...]:
        if not scheme.kind.geometry.lines:
            return ()
        flats, elements, centers = self._nearest_elements(items, members, scheme)
        starts = flats.rows[np.arange(len(items)), elements, 0]
        return centers_on_cameras(
            centers, starts, flats.closest_points(elements, centers), items.weights, members
        )

    def _nearest_elements(
        self, items: Items, members: list[Ints], scheme: Scheme
    ) -> tuple[Flats, Ints, Floats]:
        """In the model's columns and units: the sets, and for each its nearest element and its centre."""
        model, match = self.matched(scheme.settings)
        own = scheme if match is None else match.scheme
        sites = model.sites(own)
        flats = own.kind.geometry.flats((items if match is None else match.select(items)).values)
        elements = np.zeros(len(items), np.int64)
        centers = np.zeros((len(items), own.settings.dim))
        for j, rows in enumerate(members):
            elements[rows] = flats.take(rows).nearest(sites.take(slice(j, j + 1))).elements
            centers[rows] = sites.points[j]
        return flats, elements, centers

    def table(self, labels: list[str]) -> list[Column]:
        return [*([("colour", self.colors)] if self.colors else []), *super().table(labels)]

    @property
    def factors(self) -> Floats:
        return np.array(self.center_weights or [1.0] * len(self.centers))

    def sites(self, scheme: Scheme) -> Sites:
        """The centres, or an InvalidInput if they do not suit the stream."""
        geometry = scheme.kind.geometry
        if self.center_weights is not None and not geometry.colored:
            raise InvalidInput("center_weights is for coloured point-sets, and this stream has no colours")
        return checked_sites(center_array("centers", self.centers, scheme), self.colors, geometry)

    def nearest_center_costs(self, loss: Callable[[Floats], Floats], scheme: Scheme) -> CostFunction:
        """An item costs the `loss` of its squared distance to its cheapest centre."""
        sites = self.sites(scheme)
        kind = scheme.kind
        return lambda items: nearest_costs(*self._served(kind, items, sites, loss), items, len(sites))

    def _served(
        self, kind: Kind, items: Items, sites: Sites, loss: Callable[[Floats], Floats]
    ) -> tuple[Ints, Floats]:
        if self.colors is None:
            labels, squared = kind.nearest(items.values, sites.points)
            return labels, loss(squared)
        flats = kind.geometry.flats(items.values)
        factors = self.factors
        check_colors_serve(sites, flats.lengths, items.indices)
        labels = np.zeros(len(items), np.int64)
        costs = np.full(len(items), np.inf)
        for group in members_by(factors):
            nearest = flats.nearest(sites.take(group))
            offers = factors[group[0]] * loss(nearest.squared)
            cheaper = (offers < costs) & np.isfinite(nearest.squared)
            labels[cheaper] = group[nearest.labels[cheaper]]
            costs[cheaper] = offers[cheaper]
        return labels, costs


def check_one_per_center(name: str, values: Sized | None, centers: str, count: int) -> None:
    if values is not None and len(values) != count:
        raise ValueError(f"{name} has {len(values)} values; {centers} has {count} centres")


def center_fields(sites: Sites, geometry: Geometry) -> dict[str, Any]:
    """The fields of a query with these centres. Lines may cross farther out than a query may name."""
    return {
        "centers": sites.points.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE).tolist(),
        "colors": sites.colors.tolist() if geometry.colored else None,
    }


def checked_sites(points: Floats, colors: list[int] | None, geometry: Geometry) -> Sites:
    if not geometry.colored:
        if colors is not None:
            raise InvalidInput("colors is for coloured point-sets, and this stream has no colours")
        return sites_at(points)
    most = geometry.set_size - 1
    if colors is None:
        raise InvalidInput(f"the stream is coloured, so give colors: one per centre, from 0 to {most}")
    if max(colors) > most:
        raise InvalidInput(
            f"colors[{np.argmax(colors)}] is {max(colors)}; the stream's colours are 0 to {most}"
        )
    return sites_at(points, np.array(colors))


def check_colors_serve(sites: Sites, lengths: Ints, indices: Ints) -> None:
    """Refuses centres from which a short set is infinitely far."""
    if len(lengths) and lengths.min() <= sites.colors.min():
        raise InvalidInput(
            f"no centre can serve the set at index {indices[lengths.argmin()]}, whose last colour is "
            f"{lengths.min() - 1}; the least of colors is {sites.colors.min()}"
        )
