"""Gaussian mixtures: the request, the search among starts, and the choice of k."""

from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from corestream.arrays import Floats, Ints, sums_by
from corestream.errors import TooLarge
from corestream.fits.base import Clusters, Fit, Fitted, Found, Job, Score, too_few_items
from corestream.fits.em import Components, Problem, step_work
from corestream.fits.generalising import generalised
from corestream.fits.local_search import best_centers, lloyd
from corestream.kinds import require_points
from corestream.limits import MAX_QUERY_NUMBERS
from corestream.methods.base import Reduction
from corestream.methods.sensitivity import sensitivity_sample
from corestream.numerics.flats import Geometry
from corestream.numerics.gaussians import Mixture, mixture
from corestream.numerics.lloyd import rough_centers
from corestream.numerics.repeats import distinct_rows
from corestream.queries import MixtureQuery
from corestream.queries.gmm import CovarianceType
from corestream.schema import Finite, Model

MAX_CHOICES = 50

# Starts race on samples: (multiple of the first sample, most steps) of each round. The best quarter go on.
_ROUNDS = ((1, 20), (2, 16))
# The first sample has this many rows per parameter, within a range, but enough for each component's shape.
_ROWS_PER_PARAMETER = 6
_FIRST_ROWS = (2048, 4096)
_RACE_TOLERANCE = 1e-3
# From this many columns, sampled rows are scarce below this many, in effect, per component and column.
_WIDE = 20
_SCARCE_ROWS = 20
_TEMPER = 0.25
_SETTLING_STEPS = 30
_LLOYD_STEPS = 6
_REFIT_STEPS = 30
# A row is heavy if it weighs this many times more than the heaviest hundredth of the rows do.
_HEAVY = 10
_SCALE_ROWS = 1024
_TINY = 1e-200


class Span(Model):
    """Every k from `min` to `max`, both included."""

    min: Clusters = 1
    max: Clusters


class MixtureFit(Fit):
    """Weighted EM."""

    type: Literal["gmm"] = "gmm"
    k: Clusters | list[Clusters] | Span | None = None  # type: ignore[assignment]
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
        if isinstance(self.k, Span):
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
        if not isinstance(self.k, list | Span):
            return best
        scores = [
            Score(k=k, cost=fit.cost, bic=fit.bic, aic=fit.aic, converged=fit.converged)
            for k, fit in zip(choices, fits, strict=True)
        ]
        return best.model_copy(update={"scores": scores})

    def _check_size(self, job: Job, choices: list[int]) -> None:
        (n, d), form = job.items.values.shape, self._form
        k = min(max(choices), n)
        numbers = {"full": k * d * d, "tied": max(d * d, k * d)}.get(form, k * d)
        remedy = "lower k" + (", or choose covariance_type 'diag'" if form in ("full", "tied") else "")
        if numbers > MAX_QUERY_NUMBERS:
            raise TooLarge(
                f"the model would have {numbers} numbers; the limit is {MAX_QUERY_NUMBERS}; {remedy}"
            )
        job.work.require(10 * sum(step_work(n, min(k, n), d, form) for k in choices), remedy)

    def search(self, job: Job) -> Found:
        (problem, noise), d = self._problem(job), job.items.values.shape[1]
        if self.init is not None:
            start = self.init.density()
        elif job.k == 1:
            start = _start(problem, 1, np.ones(d), job)
        elif problem.form == "full" and d >= _WIDE and noise.sum() * job.k * d * _SCARCE_ROWS > 1:
            start = _settled_start(problem, self.n_init, job)
        else:
            start = _best_start(problem, self.n_init, job)
        run = problem.run(start, self.max_iter, self.tol)
        model = _model(problem, generalised(problem, run.components, noise, job.retained))
        return Found(model, run.converged, too_few_items(job.k, len(model.means)))

    def lighter(self, model: MixtureQuery) -> Self:
        """Continues from the model. A new start often ends at a far worse optimum, which is only noise."""
        return self.model_copy(update={"init": model, "max_iter": min(self.max_iter, _REFIT_STEPS)})

    def _problem(self, job: Job) -> tuple[Problem, Floats]:
        """The problem, and the variance that sampling gave the weight of each of its rows."""
        firsts, groups = distinct_rows(job.items.values)
        rows, shares = job.items.values[firsts], job.items.weights / job.items.weights.sum()
        weights = np.maximum(sums_by(groups, shares), _TINY)
        light = _light_weights(weights)
        floor = self.variance_floor * _spreads(rows, light)
        form, d = self._form, rows.shape[1]
        fewest = (d + 1 if form == "full" else 2) * (1 if job.retained.exact else 2)
        noise = sums_by(groups, shares**2 * (1 - job.retained.inclusion))
        return Problem(rows, light, weights - light, form, floor, fewest, job.work), noise


def _light_weights(weights: Floats) -> Floats:
    """`weights`, with each heavy row given the weight of an ordinary one."""
    n = len(weights)
    ordinary = np.sort(weights)[-1 - max(n // 100, min(n // 2, 10))]
    return np.where(weights > _HEAVY * ordinary, ordinary, weights)


def _spreads(rows: Floats, weights: Floats) -> Floats:
    """A positive squared scale for each column: its variance, or less where outliers inflate that."""
    some = rows[:_SCALE_ROWS]
    gaps = rows - np.median(some, 0)
    spreads = np.einsum("n,nd,nd->d", weights / weights.sum(), gaps, gaps)
    for column, squares in enumerate(gaps[:_SCALE_ROWS].T ** 2):
        if squares.any():
            spreads[column] = np.median(squares[squares > 0]).clip(1e-40 * spreads[column], spreads[column])
    varied = spreads > 0
    spreads[~varied] = spreads[varied].min() if varied.any() else (rows[0] ** 2).max() or 1
    return np.asarray(np.maximum(spreads, _TINY))


def _best_start(problem: Problem, starts: int, job: Job) -> Mixture:
    """The winner of a race among starts, half of them made in the data's units and half in standard ones."""
    k, d = job.k, len(problem.floor)
    parameters = k * (d * (d + 3) / 2 if problem.form == "full" else 2 * d)
    first = int(max(np.clip(_ROWS_PER_PARAMETER * parameters, *_FIRST_ROWS), 2 * k * problem.fewest))
    densities: list[Mixture] = []
    for multiple, steps in _ROUNDS:
        sample = _sampled(problem, multiple * first, job)
        # Half of the work is left for the steps on all rows.
        each = steps * step_work(len(sample.rows), k, d, problem.form)
        affordable = max(1, int(job.work.limit / 2 / len(_ROUNDS) / each))
        if not densities:
            units = [np.ones(d), np.sqrt(_spreads(sample.rows, sample.weights))]
            densities = [_start(sample, k, units[i % 2], job) for i in range(min(starts, affordable))]
        runs = [sample.run(density, steps, _RACE_TOLERANCE) for density in densities[:affordable]]
        runs.sort(key=lambda run: run.cost)
        densities = [sample.density(run.components) for run in runs[: -(len(runs) // -4)]]
    return densities[0]


def _settled_start(problem: Problem, starts: int, job: Job) -> Mixture:
    """The best k-means start, after EM on evener weights.

    With few rows per column, a row that stands for many bends its component to itself and then never leaves
    it. A race on samples would freeze in the same way.
    """
    tempered = problem.weights**_TEMPER
    even = replace(problem, weights=tempered / tempered.sum(), excess=np.zeros(len(tempered)))
    rows = problem.rows - problem.rows[0]
    centers = best_centers(rows, problem.weights, job.k, starts, job.rng, job.work)
    start = _narrow(problem.rows[0], rows, centers, np.ones(rows.shape[1]))
    return even.density(even.run(start, _SETTLING_STEPS, _RACE_TOLERANCE).components)


def _sampled(problem: Problem, size: int, job: Job) -> Problem:
    """About `size` of the rows, with every heavy one."""
    heavy, light = np.flatnonzero(problem.excess), np.flatnonzero(problem.excess == 0)
    if len(light) <= size:
        return problem
    mass = problem.weights[light].sum()
    reduction = Reduction(
        job.retained.scheme.kind,
        problem.rows[light],
        problem.weights[light] / mass,
        size,
        job.k,
        job.rng,
        False,
    )
    sample = sensitivity_sample(reduction)
    rows: Ints = np.concatenate([heavy, light[sample.rows]])
    weights = np.concatenate([problem.weights[heavy], sample.weights * mass])
    return replace(problem, rows=problem.rows[rows], weights=weights, excess=problem.excess[rows])


def _start(problem: Problem, k: int, units: Floats, job: Job) -> Mixture:
    """Components on rough k-means centres in these units."""
    rows = (problem.rows - problem.rows[0]) / units
    seeds = rough_centers(Geometry(rows.shape[1]).flats(rows), problem.weights, k, job.rng).points
    return _narrow(problem.rows[0], rows, lloyd(rows, problem.weights, seeds, _LLOYD_STEPS, job.work), units)


def _narrow(origin: Floats, rows: Floats, centers: Floats, units: Floats) -> Mixture:
    """Components so narrow that the first step gives each row to its nearest. Both are about `origin`."""
    centers, width = np.unique(centers, axis=0), 1e-30 * max(np.abs(rows).max(), 1e-100)
    whiteners = np.tile(1 / (width * units), (len(centers), 1, 1))
    return mixture(np.full(len(centers), 1 / len(centers)), origin + centers * units, whiteners)


def _model(problem: Problem, components: Components) -> MixtureQuery:
    floored = problem.floored(components.covariances)
    if problem.matrices:
        floored = (floored + floored.transpose(0, 2, 1)) / 2
    shaped = {"full": floored, "tied": floored[0], "diag": floored[:, 0], "spherical": floored[:, 0, 0]}
    return MixtureQuery(
        weights=components.weights.tolist(),
        means=components.means.tolist(),
        covariances=shaped[problem.form].tolist(),
        covariance_type=problem.form,
    )


def _with_criteria(fit: Fitted) -> Fitted:
    assert isinstance(fit.model, MixtureQuery)
    deviance = 2 * (fit.cost + fit.total_weight * (fit.model.optimism or 0))
    free = fit.model.free_parameters
    criteria = {"bic": deviance + free * float(np.log(fit.total_weight)), "aic": deviance + 2 * free}
    return fit.model_copy(update=criteria)
