"""Quick estimates of each item's cost under many queries."""

import numpy as np

from corestream.arrays import Floats, Floats32
from corestream.geometry.blocks import float32_blocks, min_squared_distances
from corestream.geometry.flats import Flats, Sites

# float32 is precise enough while the items' extent is below this × their usual distance from a centre.
_MAX_EXTENT = 1e5
# That usual distance is the upper quartile among about this many items.
_SUBSAMPLE = 256
# Offsets and costs are clipped to this, which leaves room to square and sum them in float32.
_MAX_VALUE = 1e15


class Float32Costs:
    """Measures in float32 where that is precise enough, and otherwise in float64.

    It judges that by `squared`, the items' squared distances from the `pilot` centres.
    """

    def __init__(self, flats: Flats, weights: Floats, pilot: Sites, squared: Floats) -> None:
        self._flats = flats
        self._weights = weights
        self._blocks = None
        self._origin = pilot.points.mean(0)
        self._extent = np.sqrt(squared.max()) + np.abs(pilot.points - self._origin).max()
        usual = np.sqrt(np.quantile(squared[:: 1 + len(squared) // _SUBSAMPLE], 0.75))
        if 0 < self._extent < _MAX_EXTENT * usual and weights.min() > 1 / _MAX_VALUE:
            self._blocks = float32_blocks(flats.rows, self._origin, 1 / self._extent)
            self._weights = weights.astype(np.float32)

    def measure(self, sites: Sites, k: int) -> tuple[Floats32, Floats]:
        """For queries of k centres each: the costs (queries, n) over their weighted mean, and those means."""
        if self._blocks is None:
            costs = self._flats.squared(sites, k)
        else:
            centers = self._to_float32(sites.points - self._origin)
            offsets = self._flats.geometry.missing_offsets(sites.points)
            missing = None if offsets is None else self._to_float32(offsets)
            costs, _ = min_squared_distances(
                self._blocks, centers, missing, sites.colors, k, len(self._flats), False
            )
        if self._flats.geometry.colored:
            costs[np.isinf(costs)] = 0  # The query has no colour that the item has.
        means = costs @ self._weights
        with np.errstate(over="ignore"):
            costs /= np.where(means > 0, means, 1)[:, None]
        if self._blocks is None:
            costs = np.minimum(costs, _MAX_VALUE)
        return costs.astype(np.float32, copy=False), means.astype(np.float64)

    def _to_float32(self, offsets: Floats) -> Floats32:
        return np.asarray((offsets / self._extent).clip(-_MAX_VALUE, _MAX_VALUE), np.float32)
