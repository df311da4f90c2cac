"""The k centres that best serve a stream of any kind."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from corestream.fits.base import Fit, Found, Job, relative, too_few_items
from corestream.fits.local_search import MAX_STEPS, TOLERANCE, Problem
from corestream.limits import MAX_K
from corestream.queries import KMeansQuery
from corestream.queries.base import Centers, center_array
from corestream.queries.centers import (
    Colors,
    center_fields,
    check_colors_serve,
    check_one_per_center,
    checked_sites,
)
from corestream.queries.kmeans import WithLoss
from corestream.schema import Finite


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

    def search(self, job: Job) -> Found:
        problem, k = self._problem(job), len(self.init) if self.init else job.k
        job.work.require(2 * k * problem.flats.rows.size, "lower k")
        if self.init is None:
            best = problem.solved(k, self.n_init, job.rng, self.max_iter, self.tol)
        else:
            points = center_array("init", self.init, job.retained)
            start = checked_sites(points, self.colors, problem.flats.geometry)
            check_colors_serve(start, problem.flats.lengths, job.items.indices)
            best = problem.descended(start, self.max_iter, self.tol)
        sites = best.needed
        model = KMeansQuery(**center_fields(sites, problem.flats.geometry), loss=self.loss, scale=self.scale)
        return Found(model, best.converged, too_few_items(k, len(sites)))

    def _problem(self, job: Job) -> Problem:
        geometry, values, weights = job.retained.scheme.kind.geometry, job.items.values, job.items.weights
        if geometry.colored:  # A node's cover has its shortest set, which needs a centre however light it is.
            for node in job.retained.nodes:
                covering = node.cover.items.values
                shortest = covering[geometry.flats(covering).lengths.argmin()]
                values, weights = np.vstack([values, shortest[None]]), np.append(weights, weights.min() / 1e9)
        return Problem(geometry.flats(values), relative(weights), job.work, self.loss_function)
