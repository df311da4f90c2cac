"""Gaussian mixtures, in scikit-learn's types and shapes."""

import math
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from corestream.arrays import Floats, Ints
from corestream.data.items import Items, no_items
from corestream.errors import InvalidInput, TooLarge
from corestream.geometry.gaussians import (
    MATRIX_TYPES,
    CovarianceType,
    Mixture,
    covariance_shape,
    density_work,
    mixture,
)
from corestream.kinds import require_points
from corestream.limits import MAX_QUERY_NUMBERS
from corestream.methods.scheme import Scheme
from corestream.numerics.blas import serial_blas
from corestream.numerics.covariances import inverse_factor
from corestream.numerics.deferred import scipy
from corestream.queries import FITS, QUERIES
from corestream.queries.base import (
    Centers,
    Column,
    CostFunction,
    Costs,
    Query,
    SumQuery,
    center_array,
    check_query_size,
    rescaled_rows,
)
from corestream.queries.columns import match_columns
from corestream.queries.fit import OUT_OF_WORK, ChoosingFit, FitJob, Score, SearchResult, cached_cost_function
from corestream.queries.groups import Grouping
from corestream.queries.notes import too_few_items
from corestream.results import Evaluation
from corestream.settings import Settings
from corestream.solvers.job import Job
from corestream.solvers.mixtures.solver import MixtureSolver, Solution, Start
from corestream.trees.retained import Retained
from corestream.validation.checks import place, real_array
from corestream.validation.schema import Finite
from corestream.work import checkpoint

# These two tolerances leave room for a model that was fitted in float32.
_SUM_TOLERANCE = 1e-6
# Responsibilities are summed by group in blocks of this many numbers.
_BLOCK_NUMBERS = 2**17
_SYMMETRY_TOLERANCE = 1e-5
_REFIT_STEPS = 30
# Nats for each parameter. The optimism of 100,000 sampled rows is twenty times this.
_REFIT_TOLERANCE = 5e-7
# The search ends after one round with no gain for each this many of `n_init`.
_STARTS_PER_ROUND = 5


@QUERIES.register
class MixtureQuery(SumQuery):
    """The negative log-likelihood of the stream."""

    example: ClassVar[dict[str, Any]] = {
        "weights": [0.5, 0.5],
        "means": [[0.5, 0.5], [9.5, 9]],
        "covariances": [[[1, 0], [0, 1]], [[2, 0.5], [0.5, 1]]],
    }

    measures_distances: ClassVar[bool] = False

    takes_float32: ClassVar[bool] = True

    type: Literal["gmm"] = "gmm"
    weights: list[Annotated[Finite, Field(ge=0, le=1 + _SUM_TOLERANCE)]]
    means: Centers
    covariances: list[Any]
    """(k, d, d) for full, (d, d) for tied, (k, d) for diag and (k,) for spherical. They are in the columns'
    own units, except that a spherical variance is multiplied by the squares of any `column_scales`."""
    covariance_type: CovarianceType = "full"

    @property
    def vectors(self) -> list[list[float]]:
        return self.means

    def work(self, items: int, numbers: int) -> float:
        return density_work(items, len(self.means), numbers, self.covariance_type)

    def table(self, labels: list[str]) -> list[Column]:
        return [("weight", self.weights), *super().table(labels)]

    def cost_function(self, scheme: Scheme) -> CostFunction:
        require_points(scheme.settings, "a Gaussian mixture")
        center_array("means", self.means, scheme)
        density = self.density()
        least = -float(scipy.special.logsumexp(density.log_peaks))
        heaviest = np.argmax(self.weights)

        def costs_of(items: Items) -> Costs:
            log_densities, served, labels = density.log_densities(items.values, items.weights)
            return Costs(-log_densities, served, np.where(labels < 0, heaviest, labels), least)

        return costs_of

    def predict_proba(
        self, items: Any, settings: Settings | None = None, *, sets: str | None = None
    ) -> Floats:
        """(n, k): the chance that each row came from each component. If all overflow, their weights."""
        _, checked = self._prepare(items, settings, sets)
        with serial_blas():
            responsibilities = self.density().responsibilities(checked.values, checked.weights)[1].T
        return np.where(np.isnan(responsibilities), self.weights, responsibilities)

    def served_by_group(self, retained: Retained, grouping: Grouping, costs: list[Costs]) -> Floats:
        match = match_columns(self.columns, retained.scheme.settings)
        density = self.density()
        items = replace(retained.items(), weights=grouping.weights, tags={})
        served = np.zeros((len(grouping), len(self.means)))
        step = math.ceil(_BLOCK_NUMBERS / (len(self.means) + items.values.shape[1]))
        for start in range(0, len(items), step):
            checkpoint()
            rows = slice(start, start + step)
            block = items.take(rows).widened()
            block = block if match is None else match.select(block)
            served += grouping.served_in_part(rows, density.responsibilities(block.values, block.weights)[1])
        return served

    def extras(self, cost: float, weight: float) -> dict[str, Any]:
        return {"mean_log_likelihood": -cost / weight if weight else None}

    def answer(self, retained: Retained, costs_of: CostFunction) -> Evaluation:
        reply = super().answer(retained, costs_of)
        # Equation 51 of the mixture paper.
        log_z = 1 - costs_of(no_items(retained.scheme.kind.item_shape)).least
        return reply.model_copy(update={"phi": reply.cost + reply.total_weight * log_z})

    @property
    def free_parameters(self) -> int:
        k = len(self.means)
        d = len(self.means[0])
        matrix = d * (d + 1) // 2
        spreads = {"full": k * matrix, "tied": matrix, "diag": k * d, "spherical": k}[self.covariance_type]
        return k - 1 + k * d + spreads

    def reorder(self, order: Ints) -> Self:
        """The same mixture, with its columns in this order."""
        covariances = np.array(self.covariances)
        if self.covariance_type != "spherical":
            covariances = covariances[..., order]
        if self.covariance_type in MATRIX_TYPES:
            covariances = covariances[..., order, :]
        changes = {
            "columns": self.columns and [self.columns[position] for position in order],
            "column_scales": self.column_scales and [self.column_scales[position] for position in order],
            "means": np.array(self.means)[:, order].tolist(),
            "covariances": covariances.tolist(),
        }
        return self.model_copy(update=changes)

    def rescaled(self, factors: Floats) -> Self:
        """The result has no `column_scales`, so a spherical mixture becomes a diagonal one."""
        covariances = np.array(self.covariances)
        covariance_type = self.covariance_type
        if covariance_type == "spherical":
            covariances = covariances[:, None] * np.square(self.column_scales or 1.0)
            covariance_type = "diag"
        covariances = (
            covariances * factors * (factors[:, None] if covariance_type in MATRIX_TYPES else factors)
        )
        changes = {
            "column_scales": None,
            "means": rescaled_rows("means", self.means, factors),
            "covariances": covariances.tolist(),
            "covariance_type": covariance_type,
        }
        return self.model_copy(update=changes)

    def density(self) -> Mixture:
        means = real_array("means", self.means)
        weights = np.array(self.weights)
        if len(weights) != len(means):
            raise InvalidInput(f"weights has {len(weights)} values; means has {len(means)} components")
        if abs(weights.sum() - 1) > _SUM_TOLERANCE:
            raise InvalidInput(f"weights sum to {weights.sum():.9g}; they must sum to 1")
        return mixture(weights, means, self._whiteners(*means.shape))

    def _whiteners(self, k: int, d: int) -> Floats:
        covariances = _covariance_array(self.covariances)
        shape = covariance_shape(self.covariance_type, k, d)
        if covariances.shape != shape:
            raise InvalidInput(
                f"covariances has shape {covariances.shape}; covariance_type {self.covariance_type!r} "
                f"with {k} components and {d} columns needs {shape}"
            )
        if self.covariance_type == "full":
            return np.stack([_whitener(f"covariances[{j}]", matrix) for j, matrix in enumerate(covariances)])
        if self.covariance_type == "tied":
            return _whitener("covariances", covariances)[None]
        if (covariances <= 0).any():
            raise InvalidInput(f"{place('covariances', np.argwhere(covariances <= 0)[0])} must be positive")
        whiteners = np.broadcast_to(covariances.reshape(k, 1, -1), (k, 1, d)) ** -0.5
        scales = self.column_scales if self.covariance_type == "spherical" else None
        return np.asarray(whiteners / np.array(scales or 1.0))


def _covariance_array(data: list[Any]) -> Floats:
    covariances = real_array("covariances", data)
    check_query_size("covariances", covariances.size)
    if not np.isfinite(covariances).all():
        raise InvalidInput(
            f"{place('covariances', np.argwhere(~np.isfinite(covariances))[0])} must be finite"
        )
    return covariances


def _whitener(name: str, covariance: Floats) -> Floats:
    """The inverse of the Cholesky factor."""
    deviations = np.sqrt(np.abs(covariance.diagonal()))
    if (
        np.abs(covariance / 2 - covariance.T / 2) > _SYMMETRY_TOLERANCE * np.outer(deviations, deviations)
    ).any():
        raise InvalidInput(f"{name} is not symmetric")
    try:
        return inverse_factor(covariance)
    except np.linalg.LinAlgError:
        raise InvalidInput(f"{name} is not positive definite") from None


@FITS.register
class MixtureFit(ChoosingFit):
    """Weighted EM."""

    max_choices: ClassVar[int] = 50

    type: Literal["gmm"] = "gmm"
    covariance_type: CovarianceType = "full"
    criterion: Literal["bic", "aic"] = "bic"
    """Chooses among several k."""
    init: MixtureQuery | None = None
    """The one start, in place of random ones. It gives the default `k` and `covariance_type`."""
    max_iter: int = Field(default=100, ge=1, le=10_000)
    """The most steps on all retained rows."""
    tol: Annotated[Finite, Field(ge=0)] = 5e-4
    """EM ends when a step gains less than this many nats per unit of weight."""
    variance_floor: Annotated[Finite, Field(ge=1e-20, le=1)] | None = None
    """This share of each column's own spread is added to its variance in every component. By default it is
    1e-12, and no component is narrower than the step of a discrete column."""

    @model_validator(mode="before")
    @classmethod
    def _covariance_type_of_init(cls, data: Any) -> Any:
        match data:
            case {"init": MixtureQuery(covariance_type=inherited) | {"covariance_type": inherited}}:
                return {"covariance_type": inherited, **data}
        return data

    @model_validator(mode="after")
    def _k_suits_init(self) -> Self:
        if self.init is not None and self.choices not in (None, [len(self.init.means)]):
            raise ValueError(f"init has {len(self.init.means)} components; leave out k, or give that number")
        return self

    @property
    def start(self) -> Query | None:
        return self.init

    @property
    def measures_distances(self) -> bool:
        return self.covariance_type == "spherical"

    def localize(self, job: FitJob) -> Self:
        require_points(job.retained.scheme.settings, "a Gaussian mixture")
        self._check_size(job, self._choices(job))
        if self.init is None:
            return self
        self.init.evaluate(job.source)  # Refuses a start that does not suit the stream.
        init = self.init.reorder(job.order_of(self.init))
        return self.model_copy(update={"init": init if job.factors is None else init.rescaled(job.factors)})

    def restore(self, found: SearchResult, job: FitJob) -> Query:
        """Only a spherical fit is scaled, and its variances stay in units of `column_scales`."""
        changes = job.model_fields
        if job.factors is not None:
            changes["means"] = rescaled_rows("means", found.model.vectors, 1 / job.factors)
        return found.model.model_copy(update=changes)

    def _choices(self, job: Job) -> list[int]:
        return self.choices or [len(self.init.means) if self.init else job.k]

    def choose(self, job: FitJob) -> SearchResult:
        choices = self._choices(job)
        solver = MixtureSolver(job, self.covariance_type, self.variance_floor)
        candidates = []
        for k in choices:
            work = replace(job.work, limit=job.work.limit * k / sum(choices), spent=0)
            solution = solver.solve(self._start(k), self.max_iter, self.tol, work)
            model = self._model(solution)
            notes = too_few_items(k, len(model.means)) + (OUT_OF_WORK,) * work.exhausted
            result = SearchResult(
                model, solution.converged, notes, {"n_iter": solution.steps}, solution.search_optimism
            )
            restored = self.restore(result, job)
            costs_of = cached_cost_function(restored, job)
            cost = restored.answer(job.source, costs_of).cost
            penalty = solver.penalty(solution, model.free_parameters)
            bic = 2 * cost + penalty * math.log(max(solver.effective_items, 2))
            score = Score(k=k, cost=cost, bic=bic, aic=2 * cost + 2 * penalty, converged=solution.converged)
            candidates.append((replace(result, costs_of=costs_of), score))
        result, score = min(candidates, key=lambda candidate: getattr(candidate[1], self.criterion))
        extras = result.extras | {"bic": score.bic, "aic": score.aic}
        if self.wants_scores:
            extras["scores"] = [score for _, score in candidates]
        return replace(result, extras=extras)

    def search(self, job: Job) -> SearchResult:
        solver = MixtureSolver(job, self.covariance_type, self.variance_floor)
        solution = solver.solve(self._start(job.k), self.max_iter, self.tol, job.work)
        return SearchResult(self._model(solution), solution.converged)

    def refit_request(self, model: MixtureQuery) -> Self:
        """Continues from the model. A new search may end at another optimum, which is only noise."""
        tol = max(self.tol, _REFIT_TOLERANCE * model.free_parameters)
        return self.model_copy(
            update={"init": model, "max_iter": min(self.max_iter, _REFIT_STEPS), "tol": tol}
        )

    def _check_size(self, job: Job, choices: list[int]) -> None:
        n, d = job.items.values.shape
        covariance_type = self.covariance_type
        k = min(max(choices), n)
        numbers = max(math.prod(covariance_shape(covariance_type, k, d)), k * d)
        remedy = "lower k" + (", or choose covariance_type 'diag'" if covariance_type in MATRIX_TYPES else "")
        if numbers > MAX_QUERY_NUMBERS:
            raise TooLarge(
                f"the model would have {numbers} numbers; the limit is {MAX_QUERY_NUMBERS}; {remedy}"
            )
        job.work.require(10 * sum(density_work(n, min(k, n), d, covariance_type) for k in choices), remedy)

    def _start(self, k: int) -> Start | Mixture:
        if self.init is not None:
            return self.init.density()
        return Start(k, math.ceil(self.n_init / _STARTS_PER_ROUND), self.seed)

    def _model(self, solution: Solution) -> MixtureQuery:
        return MixtureQuery(
            weights=solution.weights.tolist(),
            means=solution.means.tolist(),
            covariances=solution.covariances.tolist(),
            covariance_type=self.covariance_type,
        )
