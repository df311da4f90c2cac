"""k-means, k-median and their robust forms."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PrivateAttr, model_validator

from corestream.errors import InvalidInput
from corestream.geometry.flats import Sites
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
from corestream.queries.base import (
    Centers,
    CostFunction,
    SumQuery,
    center_array,
    check_query_size,
    rescaled_rows,
)
from corestream.queries.fit import ChoosingFit, FitJob, Score, SearchResult
from corestream.queries.notes import too_few_items
from corestream.results import Evaluation
from corestream.solvers.choosing import CLEAR_ELBOW, Choice, Trial, choose_k_and_scale, choose_scale_from
from corestream.solvers.job import Job, relative
from corestream.solvers.kmeans import MAX_STEPS, TOLERANCE, KMeans, Solution
from corestream.trees.retained import Retained
from corestream.validation.schema import AsList, AsNumber, AsObject, AsText, Coordinate, Finite, by_form
from corestream.work import report, watched_by

Scale = Annotated[Coordinate, Field(gt=0)]


def _check_scale(loss: LossName, scale: object) -> None:
    if loss not in SCALED_LOSSES and scale is not None:
        raise ValueError(f"the {loss} loss takes no scale; huber and tukey do")


@QUERIES.register
class KMeansQuery(CentersQuery, SumQuery):
    """The weighted sum of the loss of each item's distance to its nearest centre."""

    type: Literal["kmeans"] = "kmeans"
    loss: LossName = "squared"
    scale: Scale | None = None
    """The distance at which `huber` turns linear and `tukey` turns flat."""

    @model_validator(mode="after")
    def _scale_suits_loss(self) -> Self:
        if self.loss in SCALED_LOSSES and self.scale is None:
            raise ValueError(f"the {self.loss} loss needs a scale")
        _check_scale(self.loss, self.scale)
        return self

    @property
    def loss_function(self) -> Loss:
        return Loss(self.loss, self.scale or 1.0)

    def cost_function(self, scheme: Scheme) -> CostFunction:
        return self.nearest_center_costs(self.loss_function, scheme)

    def answer(self, retained: Retained, costs_of: CostFunction) -> Evaluation:
        if self.colors is not None:
            # Refuses colours that leave a set unserved. Only a node's cover is sure to have its shortest set.
            for node in retained.nodes:
                costs_of(node.cover.items)
        return super().answer(retained, costs_of)


_Start = Annotated[Annotated[Centers, AsList] | Annotated[KMeansQuery, AsObject], by_form(AsList, AsObject)]
_ScaleOrAuto = Annotated[
    Annotated[Scale, AsNumber] | Annotated[Literal["auto"], AsText], by_form(AsNumber, AsText)
]


@FITS.register
class KMeansFit(ChoosingFit):
    """Centres with a low sum of losses."""

    max_choices: ClassVar[int] = 100
    max_k: ClassVar[int] = MAX_K

    type: Literal["kmeans"] = "kmeans"
    loss: LossName | None = None
    """The default is `squared`; or `tukey` where k is chosen for line-sets; or that of a model in `init`."""
    scale: _ScaleOrAuto | None = None
    """The distance at which `huber` turns linear and `tukey` turns flat. The default is `auto`."""
    init: _Start | None = None
    """Centres to start from, or an earlier model. The fit is then Lloyd's steps alone."""
    colors: Colors | None = None
    """With `init` on a coloured stream: the colour of each centre. Otherwise the fit chooses them."""
    max_iter: int = Field(default=MAX_STEPS, ge=1, le=10_000)
    """The most of Lloyd's steps."""
    tol: Finite | None = Field(default=None, ge=0, lt=1)
    """Steps end when one gains no more than this part of the cost. The default is 1e-6, and without `init`
    it grows with k × columns."""

    _seeks_targets: bool = PrivateAttr(False)

    @model_validator(mode="after")
    def _scale_suits_loss(self) -> Self:
        if self.loss is not None or not (self.wants_scores or self.start):
            _check_scale(self.loss or "squared", self.scale)
        return self

    @model_validator(mode="after")
    def _start_is_whole(self) -> Self:
        if self.colors is not None and not isinstance(self.init, list):
            raise ValueError(
                "colors needs init to be centres; otherwise the fit or the model gives the colours"
            )
        if self.init is None:
            return self
        count = len(self.init if isinstance(self.init, list) else self.init.centers)
        if count > MAX_K:
            raise ValueError(f"init has {count} centres; the limit is {MAX_K}")
        if self.choices not in (None, [count]):
            raise ValueError(f"k is {self.k}, but init has {count} centres")
        check_one_per_center("colors", self.colors, "init", count)
        return self

    @property
    def start(self) -> KMeansQuery | None:
        return self.init if isinstance(self.init, KMeansQuery) else None

    def largest_k(self, default: int) -> int:
        return len(self.init) if isinstance(self.init, list) else super().largest_k(default)

    def localize(self, job: FitJob) -> Self:
        """The result has a loss, a scale if that needs one, and centres for any `init`."""
        lines = job.retained.scheme.kind.geometry.lines
        loss = self.loss or (
            self.start.loss if self.start else "tukey" if lines and self.wants_scores else "squared"
        )
        scale = self.scale
        init = self.init
        colors = self.colors
        if isinstance(init, KMeansQuery):
            init.matched_cost_function(job.source.scheme)  # Refuses a start that does not suit the stream.
            if loss == init.loss and self.standardize is None:
                scale = scale or init.scale
            colors = init.colors
            init = np.array(init.centers)[:, job.order_of(init)].tolist()
        if init is not None and job.factors is not None:
            init = rescaled_rows("init", init, job.factors)
        if loss in SCALED_LOSSES:
            scale = scale or "auto"
        elif scale is not None:
            raise InvalidInput(f"the {loss} loss takes no scale; huber and tukey do")
        request = self.model_copy(update={"loss": loss, "scale": scale, "init": init, "colors": colors})
        request._seeks_targets = lines and (self.wants_scores or scale == "auto")
        return request

    def refit_request(self, model: KMeansQuery) -> Self:
        """With the k and the scale that were chosen. A new search could leave targets for their cameras."""
        chosen: dict[str, Any] = {"scale": model.scale}
        if self.wants_scores:
            chosen["k"] = len(model.centers)
        if self._seeks_targets:
            chosen["init"] = model.centers
        return super().refit_request(model).model_copy(update=chosen)

    def choose(self, job: FitJob) -> SearchResult:
        auto_scale = self.scale == "auto"
        if not (auto_scale or self.wants_scores):
            return self.search(job)
        solver = self._solver(job)
        ks = self._choices(job)
        job.work.require(self._pass_work(solver, 2 * sum(ks)), "lower k, or offer fewer values of it")
        check_query_size("the model", min(ks[-1], len(job.items)) * solver.flats.geometry.dim)
        report("choosing k" if len(ks) > 1 else "choosing the scale")
        with watched_by(None):
            if self.init is None:
                choice = choose_k_and_scale(solver, ks, auto_scale, job.rng)
            elif auto_scale:
                choice = choose_scale_from(solver, self._start_sites(solver, job))
            else:
                choice = Choice(ks[0], self._start_sites(solver, job), solver.loss, {})
        solver = replace(solver, loss=choice.loss)
        best = None
        if self.init is None and choice.targets is None:
            best = solver.solve(choice.k, self.n_init, job.rng, self.max_iter, self.tol)
        if best is None or choice.trials[choice.k].cost < best.cost:
            best = self._descend(solver, choice.start)
        found = self._result(solver, best, choice.k)
        if not self.wants_scores:
            return found
        trials = dict(choice.trials)
        trials[choice.k] = Trial(best.cost, best.converged, trials[choice.k].elbow if trials else None)
        unit = float(job.items.weights.max())  # The solver's weights are relative.
        scores = [
            Score(k=k, cost=unit * trial.cost, converged=trial.converged, elbow=trial.elbow)
            for k, trial in trials.items()
        ]
        return replace(
            found, notes=found.notes + _doubts(choice, ks), extras=found.extras | {"scores": scores}
        )

    def search(self, job: Job) -> SearchResult:
        solver = self._solver(job)
        (k,) = self._choices(job)
        check_query_size("the model", min(k, len(job.items)) * solver.flats.geometry.dim)
        job.work.require(self._pass_work(solver, 2 * k), "lower k")
        if self.init is None:
            best = solver.solve(k, self.n_init, job.rng, self.max_iter, self.tol)
        else:
            best = self._descend(solver, self._start_sites(solver, job))
        return self._result(solver, best, k)

    def _descend(self, solver: KMeans, start: Sites) -> Solution:
        return solver.descend(start, self.max_iter, TOLERANCE if self.tol is None else self.tol)

    def _choices(self, job: Job) -> list[int]:
        return [len(self.init)] if isinstance(self.init, list) else self.choices or [job.k]

    @staticmethod
    def _pass_work(solver: KMeans, centers: int) -> float:
        return len(solver.flats) * solver.flats.geometry.distance_work(centers)

    def _start_sites(self, solver: KMeans, job: Job) -> Sites:
        assert isinstance(self.init, list)
        start = checked_sites(
            center_array("init", self.init, job.retained.scheme), self.colors, solver.flats.geometry
        )
        check_colors_serve(start, solver.flats.lengths, job.items.indices)
        return start

    @staticmethod
    def _result(solver: KMeans, best: Solution, k: int) -> SearchResult:
        sites = best.used_sites
        loss = solver.loss
        model = KMeansQuery.model_construct(
            **center_fields(sites, solver.flats.geometry),
            loss=loss.name,
            scale=loss.scale if loss.name in SCALED_LOSSES else None,
        )
        notes = too_few_items(k, len(sites))
        return SearchResult(
            model, best.converged, notes, {"n_iter": best.steps}, regain=solver.regain_function(best)
        )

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
        loss = Loss(self.loss or "squared", self.scale if isinstance(self.scale, float) else 1.0)
        return KMeans(geometry.flats(values), relative(weights), job.work, loss)


def _doubts(choice: Choice, ks: list[int]) -> tuple[str, ...]:
    """The note for a k that the items do not clearly call for."""
    if choice.targets is not None:
        if choice.targets == choice.k:
            return ()
        least = "at least " * (choice.targets > choice.k)
        return (f"the lines meet in {least}{choice.targets} places, but k does not offer that number",)
    if len(ks) == 1 or (choice.trials[choice.k].elbow or 0) >= CLEAR_ELBOW:
        return ()
    return (
        f"no k from {ks[0]} to {ks[-1]} stands out, so {choice.k} is little better than the others; "
        "the items may have no separate clusters, or more than that",
    )
