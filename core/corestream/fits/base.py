"""What fits share: the request, the reply, and the way from one to the other."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from corestream.errors import EmptyStream
from corestream.fits.work import Work
from corestream.items import Items
from corestream.limits import MAX_K
from corestream.queries import AnyQuery
from corestream.results import Evaluation
from corestream.retained import Retained
from corestream.schema import Model

MAX_STARTS = 100

Clusters = Annotated[int, Field(ge=1, le=MAX_K)]


class Fitted(Evaluation):
    """The best model that a fit found, and its cost on the whole stream."""

    model: AnyQuery
    """Evaluate takes it as it is."""
    converged: bool
    """False if the model was still improving when its steps or the limit of work ran out."""
    notes: list[str]
    """Where the result differs from what was asked for, and why."""


@dataclass(frozen=True, eq=False)
class Found:
    model: AnyQuery
    converged: bool = True
    notes: tuple[str, ...] = ()
    extras: dict[str, Any] = field(default_factory=dict)
    """Fields of `Fitted` that this type of fit adds."""


@dataclass(frozen=True, eq=False)
class Job:
    """One run of a fit."""

    retained: Retained
    items: Items
    """Everything that is retained. There is at least one item."""
    k: int
    rng: np.random.Generator
    work: Work


class Fit(Model):
    """A request for a model of the stream."""

    k: Clusters | None = None
    """The number of centres or components. The default is the stream's `k`."""
    n_init: int = Field(default=10, ge=1, le=MAX_STARTS)
    """The number of starts."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """The same request on the same version of a stream gives the same model."""

    @abstractmethod
    def search(self, job: Job) -> Found:
        """The best model from all starts, or an InvalidInput if the fit does not suit the stream."""

    def refit(self, model: Any, job: Job) -> AnyQuery | None:
        """`model` after a few local steps on the job's items, which are reweighted for the purpose.

        This tells how much better a model looks on the sample than it is. Only sums need it.
        """
        return None

    def run(self, retained: Retained, work: Work) -> Fitted:
        items = retained.items()
        if not len(items):
            raise EmptyStream("the stream has no items of positive weight to fit; add a batch first")
        k = self.k or retained.scheme.settings.k
        found = self.search(Job(retained, items, k, np.random.default_rng(self.seed), work))
        notes = list(found.notes)
        if work.exhausted:
            notes.append(f"the search ended early, at the limit of {work.limit:.2g} multiply-adds")
        return Fitted(
            **dict(found.model.evaluate(retained)),
            **found.extras,
            model=found.model,
            converged=found.converged and not work.exhausted,
            notes=notes,
        )


def too_few_items(asked: int, found: int) -> tuple[str, ...]:
    """The note for a model that has fewer centres than were asked for, if it has."""
    if found >= asked:
        return ()
    return (f"k is {asked}, but {found} already serve every retained item, so the model has {found}",)
