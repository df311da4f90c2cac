"""k-center, with bounds that always hold."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from corestream.arrays import Floats, sums_by
from corestream.items import Items
from corestream.node import Cover
from corestream.numerics.bundles import bundle_reach
from corestream.numerics.flats import Sites
from corestream.numerics.sampling import shares
from corestream.queries.base import Costs, Query
from corestream.queries.centers import WithCenters
from corestream.results import Evaluation
from corestream.retained import Retained

# Bounds move outward by this share: far more than rounding can add over 4,096 columns and 64 levels.
_ROUNDING = 1e-11
# The distance to a line is rounded relative to the way from its given point to the centre, per √column.
_LINE_ROUNDING = 4e-15
# The square of a smaller distance loses its digits.
_UNDERFLOW = 1e-150


class KCenterQuery(WithCenters, Query):
    """The largest distance of any item to its nearest centre."""

    type: Literal["kcenter"] = "kcenter"

    def pricing(self, retained: Retained) -> Callable[[Items], Costs]:
        sites, kind = self.sites(retained), retained.scheme.kind

        def price(items: Items) -> Costs:
            labels, distances = self.served(kind, items, sites, np.sqrt)
            return Costs(distances, sums_by(labels, items.weights, len(sites)), labels)

        return price

    def evaluate(self, retained: Retained) -> Evaluation:
        sites, price = self.sites(retained), self.pricing(retained)
        costs = [price(part) for part in retained.parts]
        served = np.sum([priced.served for priced in costs], 0, float)
        covers = [node.cover for node in retained.nodes if not node.exact]
        costs += [price(cover.items) for cover in covers]
        seen = max(priced.each.max(initial=0) for priced in costs)
        reach = max([seen, *(self._reach(retained, cover, sites) for cover in covers)])
        margin, slack = (
            (_ROUNDING, _UNDERFLOW + _slack(retained, sites.points[served > 0])) if covers else (0, 0)
        )
        return Evaluation(
            **retained.totals,
            cost=seen,
            lower=max(seen * (1 - margin) - slack, 0),
            upper=reach * (1 + margin) + slack,
            bound="certain" if covers else "exact",
            shares=shares(served).tolist(),
        )

    def _reach(self, retained: Retained, cover: Cover, sites: Sites) -> float:
        kind = retained.scheme.kind
        if self.colors is None:
            return kind.reach(cover, sites.points)
        return bundle_reach(kind.geometry, cover.radii, sites, self.factors)


def _slack(retained: Retained, centers: Floats) -> float:
    if not retained.scheme.kind.geometry.lines or retained.statistics is None:
        return 0.0
    ways = np.maximum(centers - retained.statistics.low, retained.statistics.high - centers)
    return float(_LINE_ROUNDING * np.sqrt(centers.shape[1]) * np.linalg.norm(ways, axis=1).max())
