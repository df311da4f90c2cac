"""Quick estimates of each item's cost under many queries."""

from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats, Floats32
from corestream.geometry.blocks import float32_blocks, min_squared_distances
from corestream.geometry.flats import Flats, Sites

# float32 is precise enough while the items' extent is below this × their usual distance from a centre.
_MAX_EXTENT = 1e5
# That usual distance is the upper quartile among about this many items.
_SUBSAMPLE = 256
# Offsets and relative costs are clipped to this, which leaves room to square and sum them in float32.
_MAX_OFFSET = 1e15


@dataclass(frozen=True, eq=False)
class Float32Frame:
    """Costs are measured on (point - origin) / unit."""

    origin: Floats
    unit: float
    precise: bool
    """Whether float32 can tell the items apart in it."""


def choose_frame(pilot: Sites, squared: Floats, weights: Floats) -> Float32Frame:
    """`squared` are the items' squared distances from the `pilot` centres."""
    origin = pilot.points.mean(0)
    extent = np.sqrt(squared.max()) + np.abs(pilot.points - origin).max()
    usual = np.sqrt(np.quantile(squared[:: 1 + len(squared) // _SUBSAMPLE], 0.75))
    unit = np.sqrt(weights @ squared) or extent or 1.0
    return Float32Frame(origin, float(unit), bool(extent < _MAX_EXTENT * usual))


class Float32Costs:
    """Measures in float32 where that is precise enough, and otherwise in float64."""

    def __init__(self, flats: Flats, frame: Float32Frame) -> None:
        self._flats = flats
        self._frame = frame
        self._blocks = None
        if frame.precise:
            self._blocks = float32_blocks(flats.rows, frame.origin, 1 / frame.unit)
            self._blocks.clip(-_MAX_OFFSET, _MAX_OFFSET, out=self._blocks)

    @np.errstate(over="ignore")
    def measure(self, sites: Sites, k: int) -> Floats32:
        """(queries, n) the costs under queries of k centres each."""
        if self._blocks is None:
            costs = self._flats.squared(sites, k)
        else:
            centers = self._to_float32(sites.points - self._frame.origin)
            offsets = self._flats.geometry.missing_offsets(sites.points)
            missing = None if offsets is None else self._to_float32(offsets)
            costs, _ = min_squared_distances(
                self._blocks, centers, missing, sites.colors, k, len(self._flats), False
            )
        if self._flats.geometry.colored:
            costs[np.isinf(costs)] = 0  # The query has no colour that the item has.
        if self._blocks is None:
            costs = np.minimum(costs / self._frame.unit / self._frame.unit, _MAX_OFFSET**2)
        return costs.astype(np.float32, copy=False)

    def _to_float32(self, offsets: Floats) -> Floats32:
        return np.asarray((offsets / self._frame.unit).clip(-_MAX_OFFSET, _MAX_OFFSET), np.float32)


@np.errstate(over="ignore")
def normalize_costs(costs: Floats32, weights: Floats) -> Floats32:
    """Divides each query's costs by their weighted mean, and returns those means."""
    means = costs @ weights.astype(np.float32)
    costs /= np.where(means > 0, means, 1)[:, None]
    costs.clip(0, _MAX_OFFSET, out=costs)
    return means
