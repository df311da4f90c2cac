"""A whole type of model, as a file in `corestream/models` would have it: one centre, in the ℓ₁ norm."""

from typing import Any, ClassVar, Literal

import numpy as np

from corestream.kinds import require_points
from corestream.queries import FITS, QUERIES
from corestream.queries.base import SumQuery, center_array, nearest_costs
from corestream.queries.fit import Fit, SearchResult
from corestream.validation.schema import Coordinate


@QUERIES.register
class MedianQuery(SumQuery):
    example: ClassVar[dict[str, Any]] = {"median": [0, 0]}

    type: Literal["median"] = "median"
    median: list[Coordinate]

    @property
    def vectors(self):
        return [self.median]

    def cost_function(self, scheme):
        require_points(scheme.settings, "a median")
        median = center_array("median", self.vectors, scheme)
        return lambda items: nearest_costs(
            np.zeros(len(items), np.int64), np.abs(items.values - median).sum(1), items, 1
        )

    def extras(self, cost, weight):
        return {"mean_deviation": cost / weight if weight else None}


@FITS.register
class MedianFit(Fit):
    type: Literal["median"] = "median"

    def search(self, job):
        require_points(job.retained.scheme.settings, "a median")
        median = np.quantile(job.items.values, 0.5, 0, weights=job.items.weights, method="inverted_cdf")
        return SearchResult(MedianQuery(median=median), extras={"rows_searched": len(job.items)})
