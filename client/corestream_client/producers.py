"""Numbers for writes, by which the service tells a repeat from a new write.

A producer is a random name whose writes go one at a time, with rising numbers. The service keeps one record
for each producer and stream. All clients of a process draw on one pool, so a process has only as many
producers as it has had writes in flight at once.
"""

import os
import re
import secrets
from collections import deque
from dataclasses import dataclass
from typing import Self

_KEY = re.compile(r"producer-([0-9a-f]{32})-([0-9]{1,18})")


@dataclass(frozen=True)
class Ticket:
    """The right to make one write as a producer."""

    producer: str
    sequence: int

    @classmethod
    def from_key(cls, key: str) -> Self | None:
        """The ticket whose `key` this is, if it is one's."""
        match = _KEY.fullmatch(key)
        return cls(match[1], int(match[2])) if match else None

    @property
    def key(self) -> str:
        """The form in which a user gets it, to finish an `add` that gave up."""
        return f"producer-{self.producer}-{self.sequence}"

    @property
    def header(self) -> str:
        return f"{self.producer} {self.sequence}"


# A stack, so that the same few producers are used again. `append` and `pop` are atomic.
_idle: deque[Ticket] = deque()
if hasattr(os, "register_at_fork"):  # A child must not send its parent's numbers.
    os.register_at_fork(after_in_child=_idle.clear)


def take_ticket() -> Ticket:
    try:
        return _idle.pop()
    except IndexError:
        return Ticket(secrets.token_hex(16), 1)


def release_ticket(ticket: Ticket) -> None:
    """Lets the producer make its next write. This one must never be repeated afterwards."""
    _idle.append(Ticket(ticket.producer, ticket.sequence + 1))
