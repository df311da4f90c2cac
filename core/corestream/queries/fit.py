"""The base of every fit: the request, the reply, and the way from one to the other."""

from abc import abstractmethod
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from corestream.data.items import Items
from corestream.errors import EmptyStream
from corestream.limits import MAX_K
from corestream.queries.base import AnyQuery, CostFunction, Costs, Query, SumQuery
from corestream.queries.intervals import weight_errors
from corestream.queries.registry import Registry
from corestream.results import Evaluation, Reply
from corestream.solvers.job import Job
from corestream.trees.retained import Retained
from corestream.validation.schema import Model
from corestream.work import Work

MAX_STARTS = 100
OUT_OF_WORK = "the search ended early, at the limit of work"

# A bootstrap weight is at least this share of the item's own.
_LEAST_BOOTSTRAP_SHARE = 0.01
_REFIT_STARTS = 2

Clusters = Annotated[int, Field(ge=1, le=MAX_K)]


class Score(Reply):
    """How one of several k did."""

    k: int
    cost: float
    bic: float | None
    aic: float | None
    converged: bool


class Fitted(Evaluation):
    """The best model that a fit found, and its cost on the whole stream."""

    model: AnyQuery
    """Evaluate takes it as it is."""
    converged: bool
    """False if the model was still improving when its steps or the limit of work ran out."""
    notes: list[str]
    """Where the result differs from what was asked for, and why."""
    bic: float | None = None
    """Mixtures: twice the cost, plus ln(observed items) × the weight of one for each free parameter."""
    aic: float | None = None
    """Mixtures: the same, with 2 in place of the logarithm."""
    scores: list[Score] | None = None
    """Mixtures: every k that was tried, when there were several."""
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


class Fit(Model):
    """A request for a model of the stream."""

    k: Clusters | None = None
    """The number of centres or components. The default is the stream's `k`."""
    n_init: int = Field(default=10, ge=1, le=MAX_STARTS)
    """The number of starts. For mixtures and k-center, how long the search goes on."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """The same request on the same version of a stream gives the same model."""

    @abstractmethod
    def search(self, job: Job) -> SearchResult:
        """The best model from all starts, or an InvalidInput if the fit does not suit the stream."""

    def refit_request(self, model: Any) -> Self:
        """A quicker request for a model like this one, which serves to measure its optimism."""
        return self.model_copy(update={"n_init": min(self.n_init, _REFIT_STARTS)})

    def run(self, retained: Retained, work: Work) -> Fitted:
        items = retained.items()
        if not len(items):
            raise EmptyStream("the stream has no items of positive weight to fit; add a batch first")
        k = self.k if isinstance(self.k, int) else retained.scheme.settings.k
        return self.answer(Job(retained, items, k, np.random.default_rng(self.seed), work))

    def answer(self, job: Job) -> Fitted:
        return self.reply(self.search(job), job)

    def reply(self, found: SearchResult, job: Job) -> Fitted:
        """What was found, with its cost on the whole stream."""
        model = found.model
        if model.columns is None:
            model = model.model_copy(update={"columns": copy(job.retained.scheme.settings.columns)})
        if job.retained.scheme.settings.metric == "cosine":
            model = model.model_copy(update={"metric": "cosine"})
        notes = list(found.notes)
        cut_short = job.work.exhausted
        if cut_short:
            notes.append(OUT_OF_WORK)
        costs_of = _cached_cost_function(model, job)
        if isinstance(model, SumQuery) and not job.retained.exact:
            optimism = max(self._optimism(model, costs_of, job), found.least_optimism)
            model = model.model_copy(update={"optimism": optimism})
        return Fitted(
            **dict(model.answer(job.retained, costs_of)),
            **found.extras,
            model=model,
            converged=found.converged and not cut_short,
            notes=notes,
        )

    def _optimism(self, model: SumQuery, costs_of: CostFunction, job: Job) -> float:
        """How much the model gained, per unit of weight, by fitting the sample's errors.

        This is the bootstrap's estimate: the weights get fresh errors of the kind that sampling gave them,
        and a model that is refitted to those looks better on them by about as much. Much of the gain can
        come from the choice among local optima, so the refit is a search of its own.
        """
        items = job.items
        errors = weight_errors(job.retained, job.rng)
        bootstrap = replace(
            items, weights=np.maximum(items.weights + errors, items.weights * _LEAST_BOOTSTRAP_SHARE)
        )
        shifts = bootstrap.weights - items.weights
        if not shifts.any():
            return 0.0
        again = replace(job, items=bootstrap, work=replace(job.work, spent=0))
        refitted = _cached_cost_function(self.refit_request(model).search(again).model, job)
        savings = np.concatenate([costs_of(part).each - refitted(part).each for part in job.retained.parts])
        # Keeping the weights positive made the shifts smaller than the errors. The gain grows with the square
        # of their size, so it is scaled back up by that ratio.
        shortfall = (np.hypot.reduce(errors) / np.hypot.reduce(shifts)) ** 2
        return max(0.0, float(shortfall * (shifts / items.weights.sum()) @ savings))


FITS = Registry[Fit]()
AnyFit = Annotated[Fit, FITS]


def _cached_cost_function(model: Query, job: Job) -> CostFunction:
    """Works out the costs of each part only once."""
    costs_of = model.matched_cost_function(job.retained.scheme)

    @cache
    def cached(items: Items) -> Costs:
        job.work.spend(0)
        return costs_of(items)

    return cached


def too_few_items(asked: int, found: int) -> tuple[str, ...]:
    """The note for a model that has fewer centres than were asked for, if it has."""
    if found >= asked:
        return ()
    return (f"k is {asked}, but {found} already serve every retained item, so the model has {found}",)
