"""Projective clustering: the cost that the mixture paper reduces mixtures to."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from pydantic import Field

from corestream.arrays import sums_by
from corestream.errors import InvalidInput
from corestream.items import Items
from corestream.kinds import require_points
from corestream.limits import MAX_QUERY_CENTERS
from corestream.numerics.planes import Planes, unit_planes
from corestream.queries.base import Centers, Costs, SumQuery, center_array
from corestream.retained import Retained
from corestream.schema import Finite


class HyperplanesQuery(SumQuery):
    """The weighted sum of each row's squared distance to the nearest plane normal·x = offset."""

    type: Literal["hyperplanes"] = "hyperplanes"
    normals: Centers
    """(k, d), of any length but 0."""
    offsets: list[Finite] = Field(max_length=MAX_QUERY_CENTERS)

    def planes(self, retained: Retained) -> Planes:
        require_points(retained.scheme.settings, "a hyperplanes query")
        normals = center_array("normals", self.normals, retained)
        if len(self.offsets) != len(normals):
            raise InvalidInput(f"offsets has {len(self.offsets)} values; normals has {len(normals)} planes")
        if not normals.any(1).all():
            raise InvalidInput(f"normals[{normals.any(1).argmin()}] is all zeros; a plane needs a normal")
        with np.errstate(over="ignore"):
            return unit_planes(normals, np.array(self.offsets))

    def pricing(self, retained: Retained) -> Callable[[Items], Costs]:
        planes = self.planes(retained)

        def price(items: Items) -> Costs:
            with np.errstate(over="ignore"):  # A plane that is too far to measure serves no row.
                labels, squared = planes.nearest(items.values)
            return Costs(squared, sums_by(labels, items.weights, len(planes)), labels)

        return price
