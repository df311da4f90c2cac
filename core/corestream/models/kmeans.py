"""k-means, k-median and their robust forms."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from corestream.geometry.losses import SCALED_LOSSES, Loss, LossName
from corestream.limits import MAX_K
from corestream.methods.scheme import Scheme
from corestream.models.centers import (
    CentersQuery,
    Colors,
    center_fields,
    check_colors_serve,
    check_one_per_center,
    checked_sites,
)
from corestream.queries import FITS, QUERIES
from corestream.queries.base import Centers, CostFunction, SumQuery, center_array
from corestream.queries.fit import Fit, SearchResult, too_few_items
from corestream.results import Evaluation
from corestream.solvers.job import Job, relative
from corestream.solvers.kmeans import MAX_STEPS, TOLERANCE, KMeans
from corestream.trees.retained import Retained
from corestream.validation.schema import Coordinate, Finite, Model


class WithLoss(Model):
    loss: LossName = "squared"
    scale: Coordinate | None = Field(default=None, gt=0)
    """The distance at which `huber` turns linear and `tukey` turns flat."""

    @model_validator(mode="after")
    def _scale_suits_loss(self) -> Self:
        if self.loss in SCALED_LOSSES and self.scale is None:
            raise ValueError(f"the {self.loss} loss needs a scale")
        if self.loss not in SCALED_LOSSES and self.scale is not None:
            raise ValueError(f"the {self.loss} loss takes no scale; huber and tukey do")
        return self

    @property
    def loss_function(self) -> Loss:
        return Loss(self.loss, self.scale or 1.0)


@QUERIES.register
class KMeansQuery(WithLoss, CentersQuery, SumQuery):
    """The weighted sum of the loss of each item's distance to its nearest centre."""

    type: Literal["kmeans"] = "kmeans"

    def cost_function(self, scheme: Scheme) -> CostFunction:
        return self.nearest_center_costs(self.loss_function, scheme)

    def answer(self, retained: Retained, costs_of: CostFunction) -> Evaluation:
        if self.colors is not None:
            # Refuses colours that leave a set unserved. Only a node's cover is sure to have its shortest set.
            for node in retained.nodes:
                costs_of(node.cover.items)
        return super().answer(retained, costs_of)


@FITS.register
class KMeansFit(WithLoss, Fit):
    """Centres with a low sum of losses."""

    type: Literal["kmeans"] = "kmeans"
    init: Centers | None = None
    """Centres to start from. The fit is then Lloyd's steps alone, with no other starts and no swaps."""
    colors: Colors | None = None
    """With `init` on a coloured stream: the colour of each centre. Otherwise the fit chooses them."""
    max_iter: int = Field(default=MAX_STEPS, ge=1, le=10_000)
    """The most of Lloyd's steps."""
    tol: Finite = Field(default=TOLERANCE, ge=0, lt=1)
    """Steps end when one gains no more than this part of the cost."""

    @model_validator(mode="after")
    def _start_is_whole(self) -> Self:
        if self.init is None:
            if self.colors is not None:
                raise ValueError("colors needs init; without it the fit chooses the colours")
            return self
        count = len(self.init)
        if count > MAX_K:
            raise ValueError(f"init has {count} centres; the limit is {MAX_K}")
        if self.k not in (None, count):
            raise ValueError(f"k is {self.k}, but init has {count} centres")
        check_one_per_center("colors", self.colors, "init", count)
        return self

    def search(self, job: Job) -> SearchResult:
        solver = self._solver(job)
        k = len(self.init) if self.init else job.k
        job.work.require(2 * k * solver.flats.rows.size, "lower k")
        if self.init is None:
            best = solver.solve(k, self.n_init, job.rng, self.max_iter, self.tol)
        else:
            points = center_array("init", self.init, job.retained.scheme)
            start = checked_sites(points, self.colors, solver.flats.geometry)
            check_colors_serve(start, solver.flats.lengths, job.items.indices)
            best = solver.descend(start, self.max_iter, self.tol)
        sites = best.used_sites
        model = KMeansQuery(**center_fields(sites, solver.flats.geometry), loss=self.loss, scale=self.scale)
        return SearchResult(model, best.converged, too_few_items(k, len(sites)))

    def _solver(self, job: Job) -> KMeans:
        geometry = job.retained.scheme.kind.geometry
        values = job.items.values
        weights = job.items.weights
        if geometry.colored:  # A node's cover has its shortest set, which needs a centre however light it is.
            for node in job.retained.nodes:
                covering = node.cover.items.values
                shortest = covering[geometry.flats(covering).lengths.argmin()]
                values = np.vstack([values, shortest[None]])
                weights = np.append(weights, weights.min() / 1e9)
        return KMeans(geometry.flats(values), relative(weights), job.work, self.loss_function)
