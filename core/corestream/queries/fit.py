"""The base of every fit: the request, the reply, and the way from one to the other."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from corestream.arrays import Floats, Ints
from corestream.data.items import Items
from corestream.errors import EmptyStream, InvalidInput
from corestream.limits import MAX_COMPONENTS, MAX_DIM, MAX_K
from corestream.queries.base import AnyQuery, CostFunction, Costs, Query, SumQuery
from corestream.queries.clusters import (
    MAX_DESCRIBED_NUMBERS,
    Cluster,
    cluster_members,
    describe_clusters,
    profile_clusters,
)
from corestream.queries.columns import Selected, match_at, match_columns, positions_of, standard_deviations
from corestream.queries.intervals import weight_errors
from corestream.queries.notes import deciding_column, thin_sample
from corestream.queries.registry import Registry
from corestream.results import Evaluation, Reply
from corestream.settings import ColumnName
from corestream.solvers.job import Job
from corestream.trees.retained import Retained
from corestream.validation.schema import AsList, AsNumber, AsObject, AsText, Model, by_form
from corestream.work import CENTERS_PER_FIT_WORK, Work, report, watched_by

MAX_STARTS = 100
OUT_OF_WORK = "the search ended early, at the limit of work"

# A bootstrap weight is at least this share of the item's own.
_LEAST_BOOTSTRAP_SHARE = 0.01
_REFIT_STARTS = 2

Clusters = Annotated[int, Field(ge=1, le=MAX_K)]
_NameOrPosition = Annotated[
    Annotated[ColumnName, AsText] | Annotated[int, AsNumber], by_form(AsText, AsNumber)
]


class Score(Reply):
    """How one of several k did."""

    k: int
    cost: float
    converged: bool
    bic: float | None = None
    aic: float | None = None
    """Mixtures: the k with the least value of the request's `criterion` is chosen."""
    elbow: float | None = None
    """k-means: how many times faster the cost falls just before this k than after it."""


class Fitted(Evaluation):
    """The best model that a fit found, and its cost on the whole stream."""

    model: AnyQuery
    """Evaluate takes it as it is."""
    converged: bool
    """False if the model was still improving when its steps or the limit of work ran out."""
    notes: list[str]
    """Where the result differs from what was asked for, and why."""
    clusters: list[Cluster] = Field(default_factory=list)
    """What each centre or component holds, in the model's order."""
    n_iter: int | None = None
    """k-means and mixtures: the steps of the last descent, on all the retained items."""
    bic: float | None = None
    """Mixtures: twice the cost, plus ln(observed items) × the weight of one for each free parameter."""
    aic: float | None = None
    """Mixtures: the same, with 2 in place of the logarithm."""
    scores: list[Score] | None = None
    """Every k that was tried, when there were several."""
    indices: list[int | None] | None = None
    """k-center: the arrival position of the item that each centre is. Null for a fixed centre."""
    ids: list[str | int | None] | None = None
    """k-center: the id of each of those items, if ids were sent."""
    inlier_radius: float | None = None
    """k-center with outliers: the radius over the retained items that were not ignored."""


@dataclass(frozen=True, eq=False)
class SearchResult:
    model: Query
    converged: bool = True
    notes: tuple[str, ...] = ()
    extras: dict[str, Any] = field(default_factory=dict)
    """Fields of `Fitted` that this type of fit adds."""
    least_optimism: float = 0.0
    """A floor on the bootstrap's estimate, for gains of the search that its quicker refit does not repeat."""
    regain: Callable[[Floats], float] | None = None
    """In place of the bootstrap's refit: how far the model's cost would fall, refitted to these weights."""
    costs_of: CostFunction | None = None
    """The model's `cached_cost_function`, if the search has used it."""


@dataclass(frozen=True, eq=False)
class FitJob(Job):
    """A job in the model's columns and units, with the way back to the stream's."""

    source: Retained
    source_items: Items
    positions: list[int]
    """Those of the model's columns in the stream."""
    scales: Floats | None
    """The model's `column_scales`."""
    factors: Floats | None
    """What the job's columns were multiplied by, if they were."""

    @property
    def model_fields(self) -> dict[str, Any]:
        """The fields by which a model finds its way from the stream's columns."""
        settings = self.retained.scheme.settings
        return {
            "columns": settings.columns and list(settings.columns),
            "metric": "cosine" if settings.metric == "cosine" else None,
            "column_scales": None if self.scales is None else self.scales.tolist(),
        }

    def order_of(self, model: Query) -> Ints:
        """Where each of the job's columns stands in a model that has the same ones."""
        return np.argsort(_positions_of_model(model, self.source))[np.argsort(np.argsort(self.positions))]


class Fit(Model):
    """A request for a model of the stream."""

    max_k: ClassVar[int] = MAX_COMPONENTS

    k: Clusters | None = None
    """The number of centres or components. The default is the stream's `k`."""
    n_init: int = Field(default=10, ge=1, le=MAX_STARTS)
    """The number of starts. For mixtures and k-center, how long the search goes on."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """The same request on the same version of a stream gives the same model."""

    columns: list[_NameOrPosition] | None = Field(default=None, min_length=1, max_length=MAX_DIM)
    """Fit on these columns only, given by name or by position from 0."""
    standardize: bool | None = None
    """Whether distances are in each column's standard deviations. The default is false, or to keep the
    `column_scales` of a model that is given as `init`."""

    @property
    def start(self) -> Query | None:
        """The model that the fit starts from, if any. It gives the default columns and scales."""
        return None

    @property
    def measures_distances(self) -> bool:
        """Whether the search depends on the columns' units."""
        return True

    @property
    def favours_wide_columns(self) -> bool:
        """Whether a column with large numbers can decide the fit."""
        return self.measures_distances

    def largest_k(self, default: int) -> int:
        """The most centres or components that are asked for. `default` is the stream's `k`."""
        return self.k or default

    @abstractmethod
    def search(self, job: Job) -> SearchResult:
        """The best model from all starts, or an InvalidInput if the fit does not suit the stream."""

    def refit_request(self, model: Any) -> Self:
        """A quicker request for a model like this one, which serves to measure its optimism."""
        return self.model_copy(update={"n_init": min(self.n_init, _REFIT_STARTS)})

    def localize(self, job: FitJob) -> Self:
        """This request, with any start that it has in the job's columns and units."""
        return self

    def restore(self, found: SearchResult, job: FitJob) -> Query:
        """The model that a search found, in the stream's units and with the names of its columns."""
        model = found.model if job.scales is None else found.model.rescaled(job.scales)
        return model.model_copy(update=job.model_fields)

    def run(self, retained: Retained, work: Work) -> Fitted:
        k = self.largest_k(retained.scheme.settings.k)
        if k > self.max_k and not self.start:
            raise InvalidInput(
                f"k is {k}; the limit for this type of model is {self.max_k}",
                remedy=f"ask for a lower k, or for kmeans or kcenter, which take {MAX_K}",
            )
        work.limit *= max(min(k, self.max_k) / CENTERS_PER_FIT_WORK, 1)
        report("preparing")
        items = retained.items()
        if not len(items):
            raise EmptyStream("the stream has no items of positive weight to fit; add a batch first")
        job = self._job(retained, items, work)
        request = self.localize(job)
        return self._reply(request, request.choose(job), job)

    def choose(self, job: FitJob) -> SearchResult:
        """The result of `search`, or of the best of several."""
        return self.search(job)

    def _job(self, retained: Retained, items: Items, work: Work) -> FitJob:
        settings = retained.scheme.settings
        positions = self._positions(retained)
        scales = None
        if self.standardize:
            assert retained.statistics is not None
            scales = standard_deviations(retained.statistics)[positions]
        elif self.standardize is None and self.start and self.start.column_scales:
            scale_at = dict(
                zip(_positions_of_model(self.start, retained), self.start.column_scales, strict=True)
            )
            scales = np.array([scale_at[position] for position in positions])
        match = match_at(positions, settings, scales if self.measures_distances else None)
        seen = retained if match is None else Selected.of(retained, items, match)
        return FitJob(
            retained=seen,
            items=items if match is None else seen.items(),
            k=self.k if isinstance(self.k, int) else settings.k,
            rng=np.random.default_rng(self.seed),
            work=work,
            source=retained,
            source_items=items,
            positions=positions,
            scales=scales,
            factors=None if match is None or match.scales is None else match.factors,
        )

    def _positions(self, retained: Retained) -> list[int]:
        """Where the columns that are fitted stand in the stream."""
        settings = retained.scheme.settings
        own = sorted(_positions_of_model(self.start, retained)) if self.start else list(range(settings.dim))
        if self.columns is None:
            return own
        positions = positions_of(self.columns, settings, "columns names")
        if self.start and sorted(positions) != own:
            raise InvalidInput("init is a model of other columns than columns names", remedy="leave one out")
        # A model with every column of a stream without names goes by position, so it keeps their order.
        return own if settings.columns is None and len(positions) == settings.dim else positions

    def _reply(self, request: Self, found: SearchResult, job: FitJob) -> Fitted:
        """What `request`, which is this one localized, has found, with its cost on the whole stream."""
        model = self.restore(found, job)
        notes = list(found.notes)
        cut_short = job.work.exhausted
        if cut_short:
            notes.append(OUT_OF_WORK)
        report("measuring the model")
        costs_of = found.costs_of or cached_cost_function(model, job)
        if isinstance(model, SumQuery) and not job.source.exact:
            optimism = max(self._optimism(request, found, costs_of, job), found.least_optimism)
            model = model.model_copy(update={"optimism": optimism})
        evaluation = model.answer(job.source, costs_of)
        if not job.source.exact:
            notes += thin_sample(len(evaluation.shares), job.source, job.items.weights)
        clusters, remarks = self._clusters(model, costs_of, job)
        return Fitted(
            **dict(evaluation),
            **found.extras,
            model=model,
            converged=found.converged and not cut_short,
            notes=[*notes, *remarks],
            clusters=clusters,
        )

    def _clusters(self, model: Query, costs_of: CostFunction, job: FitJob) -> tuple[list[Cluster], list[str]]:
        """What the model's clusters hold, and notes on that."""
        scheme = job.source.scheme
        items = job.source_items
        costs = [costs_of(part) for part in job.source.parts]
        labels = np.concatenate([known.labels for known in costs if known.labels is not None])
        members = cluster_members(labels, len(costs[0].served))
        points = model.cluster_points(items, members, scheme)
        profiles = profile_clusters(points, items.weights, members)
        notes = list(model.remarks(items, members, scheme))
        if too_many := profiles.means.size > MAX_DESCRIBED_NUMBERS:
            notes.append(f"clusters have no mean or std, as k × columns is over {MAX_DESCRIBED_NUMBERS:,}")
        elif job.scales is None and self.favours_wide_columns and not scheme.kind.geometry.lines:
            notes += deciding_column(profiles, job.positions, scheme.settings.labels)
        return describe_clusters(items, labels, profiles, not too_many), notes

    def _optimism(self, request: Self, found: SearchResult, costs_of: CostFunction, job: FitJob) -> float:
        """How much the model gained, per unit of weight, by fitting the sample's errors.

        This is the bootstrap's estimate: the weights get fresh errors of the kind that sampling gave them,
        and a model that is refitted to those looks better on them by about as much. Much of the gain can
        come from the choice among local optima, so the refit is a search of its own.
        """
        items = job.items
        errors = weight_errors(job.source, job.rng)
        bootstrap = replace(
            items, weights=np.maximum(items.weights + errors, items.weights * _LEAST_BOOTSTRAP_SHARE)
        )
        shifts = bootstrap.weights - items.weights
        if not shifts.any():
            return 0.0
        total = items.weights.sum()
        if found.regain is not None:
            # Each of the two models is the best for its own weights, so the gain counts once for each.
            gain = 2 * found.regain(bootstrap.weights / total)
        else:
            again = replace(job, items=bootstrap, work=replace(job.work, spent=0))
            with watched_by(None):
                model = self.restore(request.refit_request(found.model).search(again), job)
            refitted = cached_cost_function(model, job)
            savings = [costs_of(part).each - refitted(part).each for part in job.source.parts]
            gain = float(shifts / total @ np.concatenate(savings))
        # Keeping the weights positive made the shifts smaller than the errors. The gain grows with the square
        # of their size, so it is scaled back up by that ratio.
        shortfall = (np.hypot.reduce(errors) / np.hypot.reduce(shifts)) ** 2
        return max(0.0, float(shortfall * gain))


class ClusterRange(Model):
    """Every k from `min` to `max`, both included."""

    min: Clusters = 1
    max: Clusters


_Choices = Annotated[
    Annotated[Clusters, AsNumber] | Annotated[list[Clusters], AsList] | Annotated[ClusterRange, AsObject],
    by_form(AsNumber, AsList, AsObject),
]


class ChoosingFit(Fit):
    """A request that may leave the choice of k to the fit."""

    max_choices: ClassVar[int]

    k: _Choices | None = None  # type: ignore[assignment]
    """The number of centres or components, or several to choose from: a list, or `{"min": 1, "max": 8}`."""

    @field_validator("k", mode="before")
    @classmethod
    def _range_as_list(cls, k: Any) -> Any:
        return list(k[: cls.max_choices + 1]) if isinstance(k, range) else k

    @model_validator(mode="after")
    def _offers_some(self) -> Self:
        if self.choices is not None and not 1 <= len(self.choices) <= self.max_choices:
            raise ValueError(f"k must offer from 1 to {self.max_choices} values")
        return self

    @property
    def choices(self) -> list[int] | None:
        """The values of k that were given, in order."""
        if isinstance(self.k, ClusterRange):
            return list(range(self.k.min, self.k.max + 1))
        return [self.k] if isinstance(self.k, int) else None if self.k is None else sorted(set(self.k))

    def largest_k(self, default: int) -> int:
        return len(self.start.vectors) if self.start else max(self.choices or [default])

    @property
    def wants_scores(self) -> bool:
        return isinstance(self.k, list | ClusterRange)


FITS = Registry[Fit]()
AnyFit = Annotated[Fit, FITS]


def _positions_of_model(model: Query, retained: Retained) -> list[int]:
    """Where a start's columns stand in the stream."""
    settings = retained.scheme.settings
    match = match_columns(model.columns, settings)
    if match is None and len(model.vectors[0]) != settings.dim:
        raise InvalidInput(f"init has {len(model.vectors[0])} columns; the stream has {settings.dim} columns")
    return match.positions if match else list(range(settings.dim))


def cached_cost_function(model: Query, job: FitJob) -> CostFunction:
    """Works out the costs of each part only once."""
    costs_of = model.matched_cost_function(job.source.scheme)

    @cache
    def cached(items: Items) -> Costs:
        job.work.spend(0)
        return costs_of(items)

    return cached
