"""k-center, with bounds that always hold."""

from typing import Literal

import numpy as np

from corestream.numerics.sampling import shares
from corestream.queries.base import Centers, Query, center_array
from corestream.results import Evaluation
from corestream.retained import Retained

# Bounds move outward by this share: far more than rounding can add over 4,096 columns and 64 levels.
_ROUNDING = 1e-11


class KCenterQuery(Query):
    """The largest distance of any item to its nearest centre."""

    type: Literal["kcenter"] = "kcenter"
    centers: Centers

    def evaluate(self, retained: Retained) -> Evaluation:
        centers, kind = center_array("centers", self.centers, retained), retained.scheme.kind
        served, squared = np.zeros(len(centers)), 0.0
        for part in retained.parts:
            labels, distances = kind.nearest(part.values, centers)
            served += np.bincount(labels, part.weights, len(centers))
            squared = max(squared, distances.max(initial=0))
        covers = [node.cover for node in retained.nodes if not node.exact]
        for cover in covers:
            squared = max(squared, kind.nearest(cover.items.values, centers)[1].max())
        seen = float(np.sqrt(squared))
        reach = max([seen, *(kind.reach(cover, centers) for cover in covers)])
        margin = _ROUNDING if covers else 0
        return Evaluation(
            **retained.totals,
            cost=seen,
            lower=seen * (1 - margin),
            upper=reach * (1 + margin),
            bound="certain" if covers else "exact",
            shares=shares(served).tolist(),
        )
