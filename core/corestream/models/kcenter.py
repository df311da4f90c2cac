"""k-center, with bounds that always hold."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from corestream.data.items import joined
from corestream.data.node import Cover
from corestream.errors import InvalidInput
from corestream.geometry.boxes import farthest_corners, scaled_ball_bound
from corestream.geometry.bundles import bundle_radius_bound
from corestream.geometry.flats import joined_sites
from corestream.kinds import holds_points
from corestream.limits import MAX_K, MAX_QUERY_CENTERS
from corestream.methods.scheme import Scheme
from corestream.models.centers import CentersQuery, Colors, center_fields, check_one_per_center, checked_sites
from corestream.numerics.sampling import shares
from corestream.queries import FITS, QUERIES
from corestream.queries.base import (
    Centers,
    CostFunction,
    Query,
    center_array,
    check_query_size,
    checked_cost,
    rescaled_rows,
)
from corestream.queries.columns import match_columns
from corestream.queries.fit import Fit, FitJob, SearchResult
from corestream.queries.groups import Grouping, Sums
from corestream.queries.notes import too_few_items
from corestream.results import Evaluation
from corestream.solvers.job import Job
from corestream.solvers.kcenter import KCenter, items_to_cover, useful_rounds
from corestream.trees.retained import Retained
from corestream.validation.schema import Finite

# Bounds move outward by this share: far more than rounding can add over 4,096 columns and 64 levels.
_ROUNDING = 1e-11
# The distance to a line has an error of this × √columns × the distance from its given point to the centre.
_LINE_ROUNDING = 4e-15
# The square of a smaller distance loses its digits.
_UNDERFLOW = 1e-150


@QUERIES.register
class KCenterQuery(CentersQuery):
    """The largest distance of any item to its nearest centre."""

    type: Literal["kcenter"] = "kcenter"

    def cost_function(self, scheme: Scheme) -> CostFunction:
        return self.nearest_center_costs(np.sqrt, scheme)

    def answer(self, retained: Retained, costs_of: CostFunction) -> Evaluation:
        costs = [costs_of(part) for part in retained.parts]
        served = np.sum([part_costs.served for part_costs in costs], 0, float)
        covers = retained.covers
        costs += [costs_of(node.cover.items) for node in retained.nodes if not node.exact]
        seen = max(part_costs.each.max(initial=0) for part_costs in costs)
        reach = checked_cost(
            max([seen, *map(self._reach_function(retained.whole), covers)] if covers else [seen])
        )
        margin, slack = (
            (_ROUNDING, _UNDERFLOW + self._slack(retained.whole, served > 0)) if covers else (0, 0)
        )
        return Evaluation(
            **retained.totals,
            cost=seen,
            lower=max(seen * (1 - margin) - slack, 0),
            upper=reach * (1 + margin) + slack,
            bound="certain" if covers else "exact",
            shares=shares(served).tolist(),
        )

    def group_costs(self, retained: Retained, grouping: Grouping, by: str, costs_of: CostFunction) -> Sums:
        """A group's upper bound is that of the nodes which may have dropped some of its items."""
        seen = np.zeros(len(grouping))
        np.maximum.at(seen, grouping.labels, np.concatenate([costs_of(part).each for part in retained.parts]))
        if not retained.covers:
            return Sums(seen, seen, seen)
        reach_of = self._reach_function(retained.whole)
        reach = np.zeros(len(grouping))
        for cover in retained.selection.unsampled if retained.selection else ():
            reach = np.maximum(reach, reach_of(cover))
        for node in retained.nodes:
            if not node.exact:
                labels = grouping.tally.labels(node.cover.items.tag(by))
                np.maximum.at(seen, labels[labels >= 0], costs_of(node.cover.items).each[labels >= 0])
                reach = np.maximum(reach, reach_of(node.cover) * grouping.may_lack(node, by))
        slack = _UNDERFLOW + self._slack(retained.whole, slice(None))
        lower = np.maximum(seen * (1 - _ROUNDING) - slack, 0)
        return Sums(seen, lower, np.maximum(seen, reach) * (1 + _ROUNDING) + slack)

    def _reach_function(self, retained: Retained) -> Callable[[Cover], float]:
        """Gives an upper bound on the distance of any item in a cover to its nearest centre."""
        scheme = retained.scheme
        exact = retained.statistics
        assert exact is not None
        match = match_columns(self.columns, scheme.settings)
        own = scheme if match is None else match.scheme
        positions = list(range(scheme.settings.dim)) if match is None else match.positions
        sites = self.sites(own)
        scales = None if self.column_scales is None else np.array(self.column_scales)
        # After a deletion from a reduced node, the range is only that of its sample.
        low = np.where(exact.removed, -np.inf, exact.low[positions])
        high = np.where(exact.removed, np.inf, exact.high[positions])

        def reach_of_balls(cover: Cover) -> float:
            # A ball (radius, *centre) is still a ball in fewer columns, which tightens the bound.
            balls = (
                cover
                if match is None
                else replace(cover, radii=cover.radii.take([0, *np.add(positions, 1)], 1))
            )
            if scales is None:
                return own.kind.radius_bound(balls, sites.points)
            return scaled_ball_bound(balls.radii, sites.points, scales, low, high)

        def reach_of_bundles(cover: Cover) -> float:
            # The centres take the mean in columns that they lack. Leaving those out brings no item farther.
            points = np.tile(exact.mean, (len(sites), 1))
            points[:, positions] = sites.points
            reach = bundle_radius_bound(
                scheme.kind.geometry, cover.radii, replace(sites, points=points), self.factors
            )
            if scales is None:
                return reach
            corners = self.factors * farthest_corners(own.kind.geometry, sites.points, scales, low, high)
            # Every set has the first colour.
            return float(min(reach / scales.min(), corners[sites.colors < 1].min(initial=np.inf)))

        return reach_of_balls if holds_points(own.settings) else reach_of_bundles

    def _slack(self, retained: Retained, used: NDArray[np.bool_] | slice) -> float:
        """The absolute rounding error of a distance to a line, and of dividing by `column_scales`."""
        lines = retained.scheme.kind.geometry.lines
        if not (lines or self.column_scales) or retained.statistics is None:
            return 0.0
        model, match = self.matched(retained.scheme.settings)
        exact = retained.statistics if match is None else match.select_statistics(retained.statistics)
        centers = np.array(model.centers)[used]
        lengths = np.maximum(centers - exact.low, exact.high - centers).clip(0)
        if self.column_scales:
            lengths += np.abs(centers)
        largest = np.hypot.reduce(lengths, 1).max() * self.factors.max()
        return float(_LINE_ROUNDING * np.sqrt(centers.shape[1]) * largest)


@FITS.register
class KCenterFit(Fit):
    """Centres such that no item is far from the nearest of them. `n_init` counts rounds of search."""

    max_k: ClassVar[int] = MAX_K

    type: Literal["kcenter"] = "kcenter"
    fixed: Centers | None = Field(default=None, max_length=MAX_QUERY_CENTERS - MAX_K)
    """Centres that stay. They come first in the model, and `k` more are chosen."""
    colors: Colors | None = None
    """With `fixed` on a coloured stream: the colour of each."""
    outliers: Finite = Field(default=0.0, ge=0)
    """The weight of the farthest items, which the centres need not be near."""
    on_items: bool = True
    """Streams of points: whether centres are real items. Other kinds' centres are free points."""

    @model_validator(mode="after")
    def _one_color_per_fixed(self) -> Self:
        check_one_per_center("colors", self.colors, "fixed", len(self.fixed or []))
        return self

    def localize(self, job: FitJob) -> Self:
        if self.fixed is None or job.factors is None:
            return self
        return self.model_copy(update={"fixed": rescaled_rows("fixed", self.fixed, job.factors)})

    def restore(self, found: SearchResult, job: FitJob) -> Query:
        """Centres that were given, or that are items, get their own digits back, which scaling rounds."""
        model = super().restore(found, job)
        if job.factors is None:
            return model
        centers = [*(self.fixed or []), *model.vectors[len(self.fixed or []) :]]
        if chosen := [index for index in found.extras.get("indices", ()) if index is not None]:
            parts = [job.source_items, *(node.cover.items for node in job.source.nodes)]
            items = joined([part.take(np.flatnonzero(np.isin(part.indices, chosen))) for part in parts])
            row_of = dict(zip(items.indices.tolist(), items.values[:, job.positions].tolist(), strict=True))
            centers[-len(chosen) :] = [row_of[index] for index in chosen]
        return model.model_copy(update={"centers": centers})

    def search(self, job: Job) -> SearchResult:
        total = job.retained.head.total_weight
        kind = job.retained.scheme.kind
        if self.outliers >= total:
            raise InvalidInput(f"outliers is {self.outliers:g}; it must be below the total weight, {total:g}")
        fixed = []
        if self.fixed is not None:
            fixed = [
                checked_sites(
                    center_array("fixed", self.fixed, job.retained.scheme), self.colors, kind.geometry
                )
            ]
        rounds = useful_rounds(self.n_init, job.k, kind.geometry.dim, self.outliers)
        items = items_to_cover(job, distinct=rounds > 0)
        given = len(self.fixed or [])
        count = given + min(job.k, len(items))
        check_query_size("the model", count * kind.geometry.dim)
        job.work.require(len(items) * kind.geometry.distance_work(count), "lower k")
        on_items = self.on_items and holds_points(job.retained.scheme.settings)
        search = KCenter(job, items, kind.geometry.flats(items.values), self.outliers, on_items)
        picks, radius = (search.with_fixed(fixed[0]) if fixed else search).solve(rounds)

        sites = joined_sites([*fixed, picks.sites])
        model = KCenterQuery.model_construct(**center_fields(sites, kind.geometry))
        extras: dict[str, object] = {"inlier_radius": radius if self.outliers else None}
        if on_items:
            chosen = items.take(picks.rows)
            extras["indices"] = [None] * given + chosen.indices.tolist()
            extras["ids"] = None if chosen.ids is None else [None] * given + chosen.ids.tolist()
        return SearchResult(model, notes=too_few_items(given + job.k, len(sites)), extras=extras)
