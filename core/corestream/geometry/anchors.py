"""Items of any kind as plain points, their anchors. Each lies on its item, which is never farther from a
centre than it is. So a ball that holds an anchor bounds its item's distance too."""

from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats, Reals
from corestream.geometry.bundles import ROUNDING
from corestream.geometry.flats import Geometry
from corestream.geometry.lloyd import pilot_centers


@dataclass(frozen=True, eq=False)
class Anchors:
    points: Reals
    """(n × set_size, d) one for each element. Those of padding are NaN."""
    errors: Floats
    """(n × set_size,) how far rounding may have moved each off its element."""


def middle_of(geometry: Geometry, values: Reals, rng: np.random.Generator) -> Floats | None:
    """A point near these items, for `anchors_of`. None if their elements are points already."""
    if not (geometry.lines or geometry.incomplete):
        return None
    return np.asarray(pilot_centers(geometry.flats(values), np.ones(len(values)), 1, rng).points[0])


def anchors_of(geometry: Geometry, values: Reals, middle: Floats | None) -> Anchors:
    """The point of each element that is nearest to `middle`."""
    count = len(values) * geometry.set_size
    if middle is None:
        return Anchors(values.reshape(count, geometry.dim), np.zeros(count))
    if geometry.incomplete:
        return Anchors(
            np.where(np.isnan(values), geometry.imputed_values(middle[None]), values), np.zeros(count)
        )
    points, directions = geometry.flats(values).rows.reshape(count, 2, geometry.dim).swapaxes(0, 1)
    along = directions @ middle - np.einsum("nd,nd->n", points, directions)
    anchors = directions * along[:, None]
    anchors += points
    # The sum is rounded too, which at a far origin moves it most.
    lengths = np.sqrt(np.einsum("nd,nd->n", anchors, anchors))
    return Anchors(anchors, ROUNDING * np.abs(along) + np.finfo(float).eps * lengths)
