"""Bookmarks: how far each producer has come in its input, kept for as long as the stream.

A bookmark moves in the commit that stores the batch, so the two can never disagree.
"""

import re
from dataclasses import dataclass

from corestream import InvalidInput, TooLarge
from corestream.errors import shown
from corestream_service.errors import Conflict
from corestream_service.store.connection import Connection
from corestream_service.store.keys import check_reachable, keys_of
from corestream_service.store.state import State
from corestream_service.store.trees import Outdated

START = "-"
"""The position of a bookmark that has never moved."""
MAX_BOOKMARKS = 1_000_000

_WORD = "([A-Za-z0-9._-]{1,128})"
_HEADER = re.compile(f"{_WORD} {_WORD} {_WORD}")


@dataclass(frozen=True)
class Move:
    """A batch's condition: it is stored only if the bookmark is at `old`, and takes it to `new`."""

    bookmark: str
    old: str
    new: str


def parse_move(header: str) -> Move:
    """From a `Bookmark` header."""
    if not (match := _HEADER.fullmatch(header)):
        raise InvalidInput(
            f"the Bookmark header is {shown(header)}; it must be a name, the old position and the new one, "
            "with a space between, each of 1 to 128 letters, digits, '.', '_' and '-'"
        )
    return Move(*match.groups())


def check_move(redis: Connection, state: State, move: Move) -> None:
    """Raises unless the move can be made. Outdated means that the stream is no longer at `state`."""
    keys = keys_of(state.name)
    with redis.client() as client:
        pipeline = client.pipeline(transaction=False)
        pipeline.hget(keys.bookmarks, move.bookmark).hlen(keys.bookmarks).hget(keys.state, "revision")
        stored, count, revision = pipeline.execute()
    if (position := _position(stored)) != move.old:
        if revision != state.revision:  # Another process may just have stored this very request.
            raise Outdated
        raise Conflict(
            f"the bookmark {move.bookmark} is at {position}, not at {move.old}; "
            "another producer may be sending the same input"
        )
    if stored is None:
        check_reachable(move.bookmark)
        if count >= MAX_BOOKMARKS:
            raise TooLarge(
                f"the stream {state.name} has {MAX_BOOKMARKS} bookmarks, which is the limit",
                remedy="move one that exists, or send the batch without one",
            )


def position_of(redis: Connection, name: str, bookmark: str) -> str:
    with redis.client() as client:
        return _position(client.hget(keys_of(name).bookmarks, bookmark))


def _position(stored: bytes | None) -> str:
    return stored.decode() if stored else START
