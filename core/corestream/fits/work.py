"""The limit on a fit's work, and the way to stop one."""

import threading
from dataclasses import dataclass

from corestream.errors import Stopped, TooLarge

# Work is counted, not timed, so that a fit's result does not depend on the machine or its load.
# A unit is about half a nanosecond of one core.
MAX_FIT_WORK = 1e11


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
        if operations > self.limit:
            raise TooLarge(
                f"this fit needs at least {operations:.2g} units of work; "
                f"the limit is {self.limit:.2g}; {remedy}"
            )

    def spend(self, operations: float) -> bool:
        """Pays for a step. False means that the solver is to return the best that it has."""
        if self.stop is not None and self.stop.is_set():
            raise Stopped("the fit was stopped")
        self.spent += operations
        return not self.exhausted
