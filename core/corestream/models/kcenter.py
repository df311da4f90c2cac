"""k-center, with bounds that always hold."""

from dataclasses import replace
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from corestream.arrays import Floats
from corestream.data.node import Cover
from corestream.errors import InvalidInput
from corestream.geometry.bundles import bundle_radius_bound
from corestream.geometry.flats import Sites, joined_sites
from corestream.kinds import holds_points
from corestream.limits import MAX_K, MAX_QUERY_CENTERS
from corestream.methods.scheme import Scheme, scheme_for
from corestream.models.centers import CentersQuery, Colors, center_fields, check_one_per_center, checked_sites
from corestream.numerics.sampling import shares
from corestream.queries import FITS, QUERIES
from corestream.queries.base import Centers, CostFunction, center_array, check_query_size
from corestream.queries.columns import match_columns
from corestream.queries.fit import Fit, SearchResult, too_few_items
from corestream.queries.groups import Grouping, Sums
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
        sites = self._stream_sites(retained.whole)
        costs = [costs_of(part) for part in retained.parts]
        served = np.sum([part_costs.served for part_costs in costs], 0, float)
        covers = retained.covers
        costs += [costs_of(node.cover.items) for node in retained.nodes if not node.exact]
        seen = max(part_costs.each.max(initial=0) for part_costs in costs)
        reach = max([seen, *(self._reach(retained, cover, sites) for cover in covers)])
        margin, slack = (
            (_ROUNDING, _UNDERFLOW + _slack(retained.whole, sites.points[served > 0])) if covers else (0, 0)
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
        sites = self._stream_sites(retained.whole)
        reach = np.zeros(len(grouping))
        for cover in retained.selection.unsampled if retained.selection else ():
            reach = np.maximum(reach, self._reach(retained, cover, sites))
        for node in retained.nodes:
            if not node.exact:
                labels = grouping.tally.labels(node.cover.items.tag(by))
                np.maximum.at(seen, labels[labels >= 0], costs_of(node.cover.items).each[labels >= 0])
                reach = np.maximum(
                    reach, self._reach(retained, node.cover, sites) * grouping.may_lack(node, by)
                )
        slack = _UNDERFLOW + _slack(retained.whole, sites.points)
        lower = np.maximum(seen * (1 - _ROUNDING) - slack, 0)
        return Sums(seen, lower, np.maximum(seen, reach) * (1 + _ROUNDING) + slack)

    def _stream_sites(self, retained: Retained) -> Sites:
        """The centres in the stream's columns, at its mean in those that the model lacks.

        Leaving out columns brings no item farther from a centre, so a bound for these holds for the model.
        """
        match = match_columns(self.columns, retained.scheme.settings)
        if match is None or retained.statistics is None:
            return self.sites(retained.scheme if match is None else scheme_for(match.settings))
        sites = self.sites(scheme_for(match.settings))
        points = np.tile(retained.statistics.mean, (len(sites), 1))
        points[:, match.positions] = sites.points
        return replace(sites, points=points)

    def _reach(self, retained: Retained, cover: Cover, sites: Sites) -> float:
        """An upper bound on the distance of any item in the cover to its nearest centre."""
        kind = retained.scheme.kind
        match = match_columns(self.columns, retained.scheme.settings)
        if match is not None and holds_points(match.settings):
            # A ball is still a ball in fewer columns, which tightens the bound. A row is (radius, *centre).
            balls = replace(cover, radii=cover.radii[:, [0, *np.add(match.positions, 1)]])
            return kind.radius_bound(balls, np.ascontiguousarray(sites.points[:, match.positions]))
        if self.colors is None:
            return kind.radius_bound(cover, sites.points)
        return bundle_radius_bound(kind.geometry, cover.radii, sites, self.factors)


def _slack(retained: Retained, centers: Floats) -> float:
    """The absolute rounding error of a distance to a line. It is 0 for other kinds."""
    if not retained.scheme.kind.geometry.lines or retained.statistics is None:
        return 0.0
    moves = np.maximum(centers - retained.statistics.low, retained.statistics.high - centers)
    return float(_LINE_ROUNDING * np.sqrt(centers.shape[1]) * np.linalg.norm(moves, axis=1).max())


@FITS.register
class KCenterFit(Fit):
    """Centres such that no item is far from the nearest of them. `n_init` counts rounds of search."""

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
        model = KCenterQuery(**center_fields(sites, kind.geometry))
        extras: dict[str, object] = {"inlier_radius": radius if self.outliers else None}
        if on_items:
            chosen = items.take(picks.rows)
            extras["indices"] = [None] * given + chosen.indices.tolist()
            extras["ids"] = None if chosen.ids is None else [None] * given + chosen.ids.tolist()
        return SearchResult(model, notes=too_few_items(given + job.k, len(sites)), extras=extras)
