"""Gaussian mixtures, in scikit-learn's types and shapes."""

import math
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from corestream.arrays import Floats, Ints
from corestream.data.items import Items, no_items
from corestream.errors import InvalidInput, TooLarge
from corestream.geometry.gaussians import (
    MATRIX_TYPES,
    UNSTACKED,
    CovarianceType,
    Mixture,
    covariance_shape,
    density_work,
    mixture,
)
from corestream.kinds import require_points
from corestream.limits import MAX_QUERY_NUMBERS
from corestream.numerics.compiled import serial_blas
from corestream.numerics.covariances import inverse_factor
from corestream.numerics.deferred import scipy
from corestream.queries import FITS, QUERIES
from corestream.queries.base import (
    Centers,
    Column,
    Costs,
    Pricing,
    SumQuery,
    center_array,
    check_query_size,
)
from corestream.queries.fit import Clusters, Fit, Fitted, Found, Score, too_few_items
from corestream.results import Evaluation
from corestream.settings import Settings
from corestream.solvers.em import Components, Problem
from corestream.solvers.generalising import generalised
from corestream.solvers.gmm import best_start, problem_for
from corestream.solvers.job import Job
from corestream.trees.retained import Retained
from corestream.validation.checks import place, real_array
from corestream.validation.schema import Finite, Model

MAX_CHOICES = 50

# Both leave room for a model that was fitted in float32.
_SUM_TOLERANCE = 1e-6
_SYMMETRY_TOLERANCE = 1e-5
_REFIT_STEPS = 30


@QUERIES.register
class MixtureQuery(SumQuery):
    """The negative log-likelihood of the stream."""

    example: ClassVar[dict[str, Any]] = {
        "weights": [0.5, 0.5],
        "means": [[0.5, 0.5], [9.5, 9]],
        "covariances": [[[1, 0], [0, 1]], [[2, 0.5], [0.5, 1]]],
    }

    type: Literal["gmm"] = "gmm"
    weights: list[Annotated[Finite, Field(ge=0, le=1 + _SUM_TOLERANCE)]]
    means: Centers
    covariances: list[Any]
    """(k, d, d) for full, (d, d) for tied, (k, d) for diag and (k,) for spherical."""
    covariance_type: CovarianceType = "full"

    @property
    def vectors(self) -> list[list[float]]:
        return self.means

    def work(self, items: int, numbers: int) -> float:
        return density_work(items, len(self.means), numbers, self.covariance_type)

    def table(self, labels: list[str]) -> list[Column]:
        return [("weight", self.weights), *super().table(labels)]

    def pricing(self, retained: Retained) -> Pricing:
        require_points(retained.scheme.settings, "a Gaussian mixture")
        center_array("means", self.means, retained)
        density = self.density()
        least = -float(scipy.special.logsumexp(density.log_peaks))

        def price(items: Items) -> Costs:
            log_densities, served = density.log_densities(items.values, items.weights)
            return Costs(-log_densities, served, least=least)

        return price

    def predict(self, items: Any, settings: Settings | None = None) -> Ints:
        return np.asarray(self.predict_proba(items, settings).argmax(1))

    def predict_proba(self, items: Any, settings: Settings | None = None) -> Floats:
        """(n, k): the chance that each row came from each component. If all overflow, their weights."""
        _, checked = self._prepared(items, settings)
        with serial_blas():
            chances = self.density().memberships(checked.values, checked.weights)[1].T
        return np.where(np.isnan(chances), self.weights, chances)

    def extras(self, cost: float, weight: float) -> dict[str, Any]:
        return {"mean_log_likelihood": -cost / weight if weight else None}

    def answer(self, retained: Retained, price: Pricing) -> Evaluation:
        reply = super().answer(retained, price)
        log_z = 1 - price(no_items((len(self.means[0]),))).least  # Equation 51 of the mixture paper.
        return reply.model_copy(update={"phi": reply.cost + reply.total_weight * log_z})

    @property
    def free_parameters(self) -> int:
        k, d = len(self.means), len(self.means[0])
        matrix = d * (d + 1) // 2
        spreads = {"full": k * matrix, "tied": matrix, "diag": k * d, "spherical": k}[self.covariance_type]
        return k - 1 + k * d + spreads

    def density(self) -> Mixture:
        means, weights = real_array("means", self.means), np.array(self.weights)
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
        return np.broadcast_to(covariances.reshape(k, 1, -1), (k, 1, d)) ** -0.5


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


class ClusterRange(Model):
    """Every k from `min` to `max`, both included."""

    min: Clusters = 1
    max: Clusters


@FITS.register
class MixtureFit(Fit):
    """Weighted EM."""

    type: Literal["gmm"] = "gmm"
    k: Clusters | list[Clusters] | ClusterRange | None = None  # type: ignore[assignment]
    """The number of components, or several to choose from: a list, or `{"min": 1, "max": 8}`."""
    covariance_type: CovarianceType = "full"
    criterion: Literal["bic", "aic"] = "bic"
    """Chooses among several k."""
    init: MixtureQuery | None = None
    """The one start, in place of random ones. It gives the default `k` and `covariance_type`."""
    max_iter: int = Field(default=100, ge=1, le=10_000)
    """The most steps on all retained rows."""
    tol: Annotated[Finite, Field(ge=0)] = 5e-4
    """EM ends when a step gains less than this many nats per unit of weight."""
    variance_floor: Annotated[Finite, Field(ge=1e-20, le=1)] = 1e-12
    """This share of each column's own spread is added to its variance in every component."""

    @field_validator("k", mode="before")
    @classmethod
    def _range_as_list(cls, k: Any) -> Any:
        return list(k[: MAX_CHOICES + 1]) if isinstance(k, range) else k

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        choices = self._choices()
        if choices is not None and not 1 <= len(choices) <= MAX_CHOICES:
            raise ValueError(f"k must offer from 1 to {MAX_CHOICES} values")
        if self.init is not None and choices not in (None, [len(self.init.means)]):
            raise ValueError(f"init has {len(self.init.means)} components; leave out k, or give that number")
        return self

    def _choices(self) -> list[int] | None:
        if isinstance(self.k, ClusterRange):
            return list(range(self.k.min, self.k.max + 1))
        return [self.k] if isinstance(self.k, int) else None if self.k is None else sorted(set(self.k))

    @property
    def _form(self) -> CovarianceType:
        inherits = self.init is not None and "covariance_type" not in self.model_fields_set
        return self.init.covariance_type if self.init and inherits else self.covariance_type

    def answer(self, job: Job) -> Fitted:
        require_points(job.retained.scheme.settings, "a Gaussian mixture")
        choices = self._choices() or [len(self.init.means) if self.init else job.k]
        self._check_size(job, choices)
        if self.init is not None:
            self.init.evaluate(job.retained)  # Refuses a start that does not suit the stream.
        fits, share = [], job.work.limit / sum(choices)
        for k in choices:
            work = replace(job.work, limit=share * k)
            fits.append(_with_criteria(super().answer(replace(job, k=k, work=work))))
        best = min(fits, key=lambda fit: getattr(fit, self.criterion))
        if not isinstance(self.k, list | ClusterRange):
            return best
        scores = [
            Score(k=k, cost=fit.cost, bic=fit.bic, aic=fit.aic, converged=fit.converged)
            for k, fit in zip(choices, fits, strict=True)
        ]
        return best.model_copy(update={"scores": scores})

    def _check_size(self, job: Job, choices: list[int]) -> None:
        (n, d), form = job.items.values.shape, self._form
        k = min(max(choices), n)
        numbers = max(math.prod(covariance_shape(form, k, d)), k * d)
        remedy = "lower k" + (", or choose covariance_type 'diag'" if form in MATRIX_TYPES else "")
        if numbers > MAX_QUERY_NUMBERS:
            raise TooLarge(
                f"the model would have {numbers} numbers; the limit is {MAX_QUERY_NUMBERS}; {remedy}"
            )
        job.work.require(10 * sum(density_work(n, min(k, n), d, form) for k in choices), remedy)

    def search(self, job: Job) -> Found:
        problem, sampling = problem_for(job, self._form, self.variance_floor)
        start = self.init.density() if self.init else best_start(problem, sampling.noise, self.n_init, job)
        run = problem.run(start, self.max_iter, self.tol)
        model = _model(problem, generalised(problem, run.components, sampling, job.retained))
        return Found(model, run.converged, too_few_items(job.k, len(model.means)))

    def lighter(self, model: MixtureQuery) -> Self:
        """Continues from the model. A new start often ends at a far worse optimum, which is only noise."""
        return self.model_copy(update={"init": model, "max_iter": min(self.max_iter, _REFIT_STEPS)})


def _model(problem: Problem, components: Components) -> MixtureQuery:
    floored = problem.floored(components.covariances)
    if problem.matrices:
        floored = (floored + floored.transpose(0, 2, 1)) / 2
    return MixtureQuery(
        weights=components.weights.tolist(),
        means=components.means.tolist(),
        covariances=floored[UNSTACKED[problem.form]].tolist(),
        covariance_type=problem.form,
    )


def _with_criteria(fit: Fitted) -> Fitted:
    assert isinstance(fit.model, MixtureQuery)
    deviance = 2 * (fit.cost + fit.total_weight * (fit.model.optimism or 0))
    free = fit.model.free_parameters
    criteria = {"bic": deviance + free * float(np.log(fit.total_weight)), "aic": deviance + 2 * free}
    return fit.model_copy(update=criteria)
