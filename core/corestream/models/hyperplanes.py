"""Projective clustering: the cost that the mixture paper reduces mixtures to."""

from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from corestream.arrays import Floats
from corestream.data.items import Items
from corestream.errors import InvalidInput
from corestream.geometry.planes import Planes, unit_planes
from corestream.kinds import require_points
from corestream.limits import MAX_QUERY_CENTERS
from corestream.methods.scheme import Scheme
from corestream.queries import FITS, QUERIES
from corestream.queries.base import (
    Centers,
    Column,
    CostFunction,
    Costs,
    SumQuery,
    center_array,
    nearest_costs,
    rescaled_rows,
)
from corestream.queries.fit import Fit, SearchResult
from corestream.queries.notes import too_few_items
from corestream.solvers.hyperplanes import KPlanes
from corestream.solvers.job import Job, relative
from corestream.validation.schema import Finite


@QUERIES.register
class HyperplanesQuery(SumQuery):
    """The weighted sum of each row's squared distance to the nearest plane normal·x = offset."""

    example: ClassVar[dict[str, Any]] = {"normals": [[1, -1]], "offsets": [0]}

    type: Literal["hyperplanes"] = "hyperplanes"
    normals: Centers
    """(k, d), of any length but 0."""
    offsets: list[Finite] = Field(max_length=MAX_QUERY_CENTERS)

    @property
    def vectors(self) -> list[list[float]]:
        return self.normals

    def rescaled(self, factors: Floats) -> Self:
        return self.model_copy(update={"normals": rescaled_rows("normals", self.normals, 1 / factors)})

    def table(self, labels: list[str]) -> list[Column]:
        return [("offset", self.offsets), *super().table(labels)]

    def planes(self, scheme: Scheme) -> Planes:
        require_points(scheme.settings, "a hyperplanes query")
        normals = center_array("normals", self.normals, scheme)
        if len(self.offsets) != len(normals):
            raise InvalidInput(f"offsets has {len(self.offsets)} values; normals has {len(normals)} planes")
        if not normals.any(1).all():
            raise InvalidInput(f"normals[{normals.any(1).argmin()}] is all zeros; a plane needs a normal")
        with np.errstate(over="ignore"):
            return unit_planes(normals, np.array(self.offsets))

    def cost_function(self, scheme: Scheme) -> CostFunction:
        planes = self.planes(scheme)

        def costs_of(items: Items) -> Costs:
            with np.errstate(over="ignore"):  # A plane that is too far to measure serves no row.
                return nearest_costs(*planes.nearest(items.values64), items, len(planes))

        return costs_of


@FITS.register
class HyperplanesFit(Fit):
    """Planes with a low sum of squared distances. With k = 1 this is total least squares, and exact."""

    type: Literal["hyperplanes"] = "hyperplanes"
    max_iter: int = Field(default=100, ge=1, le=10_000)
    """The most steps that the best start takes on all retained rows."""
    tol: Finite = Field(default=1e-4, ge=0, lt=1)
    """Steps end when one gains no more than this part of the cost."""

    @property
    def favours_wide_columns(self) -> bool:
        return False

    def search(self, job: Job) -> SearchResult:
        require_points(job.retained.scheme.settings, "a hyperplanes fit")
        solver = KPlanes(job.items.values64, relative(job.items.weights), job.work)
        job.work.require(2 * solver.step_work(job.k), "lower k, or use fewer columns")
        planes, converged = solver.solve(job.k, self.n_init, job.rng, self.max_iter, self.tol)
        notes = () if job.work.exhausted else too_few_items(job.k, len(planes))
        model = HyperplanesQuery(normals=planes.normals.tolist(), offsets=planes.offsets.tolist())
        return SearchResult(model, converged, notes)
