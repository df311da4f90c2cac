"""Limits on the work of queries and fits, and the hooks by which a scheduler controls a computation."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol

from corestream.errors import Stopped, TooLarge

# Work is counted, not timed, so that a result does not depend on the machine or its load.
SECONDS_PER_WORK = 0.5e-9  # Roughly, of one core.
MAX_FIT_WORK = 1e11
# With more centres than this, a fit's limit grows in proportion.
CENTERS_PER_FIT_WORK = 1000
MAX_QUERY_WORK = 5e11


@dataclass(frozen=True)
class Demand:
    """An estimate of what a computation needs: seconds of one core, and bytes at its peak."""

    seconds: float = 0.0
    memory: float = 0.0

    def __add__(self, other: "Demand") -> "Demand":
        return Demand(self.seconds + other.seconds, self.memory + other.memory)

    def __mul__(self, times: float) -> "Demand":
        return Demand(self.seconds * times, self.memory * times)


class Supervisor(Protocol):
    """Receives the calls of `checkpoint` and `reserve` that one computation makes, on any of its threads."""

    def checkpoint(self) -> None: ...

    def reserve(self, demand: Demand) -> None: ...


_supervisor: ContextVar[Supervisor | None] = ContextVar("supervisor", default=None)


@contextmanager
def supervised_by(supervisor: Supervisor) -> Iterator[None]:
    token = _supervisor.set(supervisor)
    try:
        yield
    finally:
        _supervisor.reset(token)


def checkpoint() -> None:
    """Lets the supervisor, if there is one, pause the computation or end it with an error.

    Long computations call this between steps of a fraction of a second, while they hold no lock.
    """
    if (supervisor := _supervisor.get()) is not None:
        supervisor.checkpoint()


def reserve(demand: Demand) -> None:
    """A checkpoint that waits until the supervisor, if there is one, has room for this demand.

    Demands do not add up: a computation holds the largest that it has declared, until it ends.
    """
    if (supervisor := _supervisor.get()) is not None:
        supervisor.reserve(demand)


@dataclass(frozen=True)
class Progress:
    """How far a fit is: `done` steps of its `stage`, of a `total` that may not be known."""

    stage: str
    done: int = 0
    total: int | None = None


Watcher = Callable[[Progress], object]

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watched_by(watcher: Watcher | None) -> Iterator[None]:
    """Sends the calls of `report` to the watcher. None hides them, as for a search within a stage."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def report(stage: str, done: int = 0, total: int | None = None) -> None:
    if (watcher := _watcher.get()) is not None:
        watcher(Progress(stage, done, total))


def require_work(task: str, operations: float, limit: float, remedy: str) -> None:
    if operations > limit:
        raise TooLarge(
            f"this {task} needs at least {operations:.2g} units of work; the limit is {limit:.2g}",
            remedy=remedy,
        )


@dataclass(eq=False)
class Work:
    """Counts the work of a fit. Solvers call `spend` before each step, and keep their steps short."""

    stop: threading.Event | None = None
    limit: float = MAX_FIT_WORK
    spent: float = 0.0

    @property
    def exhausted(self) -> bool:
        return self.spent > self.limit

    def require(self, operations: float, remedy: str) -> None:
        """Refuses a fit that needs this much before it has any answer, if that is over the limit."""
        require_work("fit", operations, self.limit, remedy)

    def spend(self, operations: float) -> bool:
        """Counts a step. False means that the limit is reached: the solver returns its best model so far."""
        checkpoint()
        if self.stop is not None and self.stop.is_set():
            raise Stopped("the fit was stopped")
        self.spent += operations
        return not self.exhausted
