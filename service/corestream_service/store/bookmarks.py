"""Bookmarks: how far each producer has come in its input, kept for as long as the stream.

A bookmark moves in the commit that stores the batch, so the two can never disagree.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from corestream import InvalidInput
from corestream.validation.checks import shown
from corestream_service.errors import Conflict
from corestream_service.store.connection import Connection
from corestream_service.store.keys import keys_of

START = "-"
"""The position of a bookmark that has never moved."""

_WORD = "([A-Za-z0-9._-]{1,128})"
_HEADER = re.compile(f"{_WORD} {_WORD} {_WORD}")


@dataclass(frozen=True)
class Move:
    """A batch's condition: it is stored only if the bookmark is at `old`, and takes it to `new`."""

    bookmark: str
    old: str
    new: str

    def check(self, position: str) -> None:
        if position != self.old:
            raise Conflict(
                f"the bookmark {self.bookmark} is at {position}, not at {self.old}; "
                "another producer may be sending the same input"
            )


def parse_move(header: str | None) -> Move | None:
    """From a `Bookmark` header, if there is one."""
    if header is None:
        return None
    if not (match := _HEADER.fullmatch(header)):
        raise InvalidInput(
            f"the Bookmark header is {shown(header)}; it must be a name, the old position and the new one, "
            "with a space between, each of 1 to 128 letters, digits, '.', '_' and '-'"
        )
    return Move(*match.groups())


def positions(redis: Connection, name: str, bookmarks: Iterable[str]) -> dict[str, str]:
    """Where each of these bookmarks of a stream is."""
    if not (wanted := list(bookmarks)):
        return {}
    with redis.client() as client:
        found = client.hmget(keys_of(name).bookmarks, wanted)
    return {each: at.decode() if at else START for each, at in zip(wanted, found, strict=True)}
