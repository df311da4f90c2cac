"""Quick estimates of what many queries cost each item."""

import numpy as np

from corestream.arrays import Floats, Singles
from corestream.geometry.blocks import closest, single_blocked
from corestream.geometry.flats import Flats, Sites

# Single precision serves while the items' extent is within this many typical distances from a centre.
_SINGLE_RANGE = 1e5
_PROBES = 256
# Leaves room to square and sum in single precision.
_MOST_COST = 1e15


class Gauge:
    """Measures in single precision if the `squared` distances of a rough solution show that to be enough."""

    def __init__(self, flats: Flats, weights: Floats, rough: Sites, squared: Floats) -> None:
        self._flats, self._weights, self._blocks = flats, weights, None
        self._origin = rough.points.mean(0)
        self._extent = np.sqrt(squared.max()) + np.abs(rough.points - self._origin).max()
        typical = np.sqrt(np.quantile(squared[:: 1 + len(squared) // _PROBES], 0.75))
        if 0 < self._extent < _SINGLE_RANGE * typical and weights.min() > 1 / _MOST_COST:
            self._blocks = single_blocked(flats.rows, self._origin, 1 / self._extent)
            self._weights = weights.astype(np.float32)

    def costs(self, sites: Sites, group: int) -> tuple[Singles, Floats]:
        """Under each run of `group` centres: the items' costs over their weighted mean, and that mean."""
        if self._blocks is None:
            table = self._flats.squared(sites, group)
        else:
            centers, gaps = (
                (offsets / self._extent).clip(-_MOST_COST, _MOST_COST).astype(np.float32)
                for offsets in (sites.points - self._origin, self._flats.geometry.gaps(sites.points))
            )
            table = closest(self._blocks, centers, gaps, sites.colors, group, len(self._flats), False)[0]
        if self._flats.geometry.colored:
            table[np.isinf(table)] = 0
        means = table @ self._weights
        with np.errstate(over="ignore"):
            table /= np.where(means > 0, means, 1)[:, None]
        if self._blocks is None:
            table = np.minimum(table, _MOST_COST)
        return table.astype(np.float32, copy=False), means.astype(np.float64)
