"""The limits on the work of a query and of a fit, and the way to stop a fit."""

import threading
from dataclasses import dataclass

from corestream.errors import Stopped, TooLarge

# Work is counted, not timed, so that a result does not depend on the machine or its load.
# A unit is about half a nanosecond of one core.
MAX_FIT_WORK = 1e11
MAX_QUERY_WORK = 5e11


def require_work(task: str, operations: float, limit: float, remedy: str) -> None:
    if operations > limit:
        raise TooLarge(
            f"this {task} needs at least {operations:.2g} units of work; the limit is {limit:.2g}; {remedy}"
        )


@dataclass(eq=False)
class Work:
    """A fit's account. Solvers pay before each step, and keep steps short so that a stop is prompt."""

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
        """Pays for a step. False means that the solver is to return the best that it has."""
        if self.stop is not None and self.stop.is_set():
            raise Stopped("the fit was stopped")
        self.spent += operations
        return not self.exhausted
