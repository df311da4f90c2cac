"""Bounds on distances whose columns are divided by scales, from covers in the columns' own units.

Dividing turns a ball into an ellipsoid, which is very long in a column with a small scale. The box between
each column's least and greatest value cuts it short again.
"""

import numpy as np

from corestream.arrays import Floats
from corestream.geometry.flats import Geometry
from corestream.numerics.distances import nearest_centers

# Radii grow by this share: far more than the rounding of the distances that they were made from.
_ROUNDING = 1e-12


@np.errstate(over="ignore", invalid="ignore")
def scaled_ball_bound(balls: Floats, centers: Floats, scales: Floats, low: Floats, high: Floats) -> float:
    """No point of the box within a ball (radius, *centre) is farther than this from the nearest centre."""
    radii = balls[:, :1] * (1 + _ROUNDING)
    middles = balls[:, 1:]
    below = np.minimum(middles - low, radii)
    above = np.minimum(high - middles, radii)
    labels, _ = nearest_centers((middles + (above - below) / 2) / scales, centers / scales)
    offsets = middles - centers[labels]
    to_corners = np.hypot.reduce(np.maximum(np.abs(offsets - below), np.abs(offsets + above)) / scales, 1)

    # The longest scaled step within a ball and the box spends its squared radius on small scales first.
    order = np.argsort(scales)
    room = np.maximum(below, above)[:, order] ** 2
    spent = np.column_stack([np.zeros(len(room)), np.cumsum(room[:, :-1], 1)])
    steps = np.sqrt(np.clip(radii**2 - spent, 0, room)) / scales[order]
    through_middles = np.hypot.reduce(offsets / scales, 1) + np.hypot.reduce(steps, 1)
    return float(np.minimum(to_corners, through_middles).max())


@np.errstate(over="ignore")
def farthest_corners(
    geometry: Geometry, centers: Floats, scales: Floats, low: Floats, high: Floats
) -> Floats:
    """(k,) for each centre, a bound on its distance to any flat whose given values lie in the box."""
    missing = np.abs(centers - geometry.imputed_values(centers)) if geometry.incomplete else 0
    gaps = np.maximum(np.maximum(centers - low, high - centers), missing)
    return np.asarray(np.hypot.reduce(gaps / scales, 1))
