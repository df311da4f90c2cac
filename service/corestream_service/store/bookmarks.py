"""Bookmarks: how far each producer has come in its input, kept for as long as the stream.

A bookmark moves in the commit that stores the batch, so the two can never disagree. Exports carry
bookmarks, so a restored stream still has them. In Redis a value is the position; if it came with a merge, a
space and the source's stamp follow.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from corestream import InvalidInput, TooLarge
from corestream.engine.storage import ExportedBookmark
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


def exported_bookmarks(state: State) -> list[ExportedBookmark]:
    """For a state that was read with its bookmarks."""
    stored = state.stored_bookmarks
    return [
        ExportedBookmark(name.decode(), _position(value), _merged_stamp(value) or state.head.stamp)
        for name, value in sorted(zip(stored[::2], stored[1::2], strict=True))
    ]


def merged_bookmarks(redis: Connection, name: str, arriving: Iterable[ExportedBookmark]) -> dict[str, str]:
    """The values that a merge must store, by bookmark.

    A bookmark that was moved here stays as it is. Otherwise the newest position counts. Past the limit on
    bookmarks, the oldest new ones are left out, so that they never stop a merge.
    """
    newest = {each.name: each for each in sorted(arriving, key=lambda each: each.stamp)}
    if not newest:
        return {}
    key = keys_of(name).bookmarks
    with redis.client() as client:
        stored, count = client.pipeline(transaction=False).hmget(key, list(newest)).hlen(key).execute()
    moved = []
    added = []
    for bookmark, value in zip(newest.values(), stored, strict=True):
        if value is None:
            added.append(bookmark)
        elif _position(value) != bookmark.position and 0 < _merged_stamp(value) < bookmark.stamp:
            moved.append(bookmark)
    added.sort(key=lambda each: -each.stamp)
    del added[max(0, MAX_BOOKMARKS - count) :]
    return {each.name: f"{each.position} {max(each.stamp, 1)}" for each in moved + added}


def _position(stored: bytes | None) -> str:
    return stored.partition(b" ")[0].decode() if stored else START


def _merged_stamp(stored: bytes) -> int:
    """0 for a bookmark that was last moved in this stream."""
    return int(stored.partition(b" ")[2] or 0)
