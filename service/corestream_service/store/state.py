"""The small record that says where a stream stands."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from corestream import DamagedData, InvalidInput
from corestream.engine.runtime import Cache
from corestream.engine.storage import (
    Head,
    Scheme,
    Span,
    WatchedClock,
    decode_head,
    decode_settings,
    has_current_totals,
    is_maintenance_due,
    kept_span,
    scheme_for,
    span_of,
)
from corestream.engine.validation import Moment
from corestream_service.config import MEGABYTE
from corestream_service.errors import UnknownStream

FIELDS = ("identity", "revision", "settings", "head")

CLOCK = WatchedClock(doubts_start=True)
"""The process's clock, which windows follow."""

_schemes: Cache[bytes, Scheme] = Cache(8 * MEGABYTE)


@dataclass(frozen=True, eq=False)
class State:
    name: str
    identity: bytes
    """Tells this stream from others that had its name."""
    revision: bytes
    """New with every commit. Unlike a version, it never comes back after a delete or a restored backup."""
    scheme: Scheme
    head: Head
    stored_bookmarks: Sequence[bytes] = ()
    """Each bookmark's name and value in turn. Only the read for an export fetches them."""

    def span(self, since: Moment = None, until: Moment = None) -> Span:
        """The buckets of the window, as it stands now, that overlap the range."""
        return self.span_at(CLOCK.read().now, since, until)

    def span_at(self, now: float, since: Moment = None, until: Moment = None) -> Span:
        return span_of(self.scheme.settings.window, now, since, until)

    def kept_span(self) -> Span:
        """The buckets that an export has."""
        return kept_span(self.scheme.settings.window, self.head, CLOCK.read())

    @property
    def is_maintenance_due(self) -> bool:
        return is_maintenance_due(self.scheme.settings.window, self.head, CLOCK.read())

    @property
    def has_current_totals(self) -> bool:
        """If not, the totals of the window must be summed from the trees."""
        return has_current_totals(self.scheme.settings.window, self.head, CLOCK.read().now)


def new_token() -> bytes:
    """An identity or a revision."""
    return secrets.token_hex(12).encode()


def decoded_state(name: str, fields: Sequence[bytes | None]) -> State:
    """The state from the values of FIELDS."""
    if not any(fields):
        raise UnknownStream(name)
    identity, revision, settings, head = (value or b"" for value in fields)
    with locating_damage(name, "its state"):
        if not (identity and revision):
            raise DamagedData("a field is missing")
        return State(name, identity, revision, _scheme_of(settings), decode_head(head))


def _scheme_of(settings: bytes) -> Scheme:
    if (scheme := _schemes.get(settings)) is None:
        try:
            scheme = scheme_for(decode_settings(settings))
        except InvalidInput as error:  # As a later release's method. It is no fault of the request.
            raise DamagedData(f"this release cannot use its settings: {error}") from None
        _schemes.put(settings, scheme, len(settings))
    return scheme


@contextmanager
def locating_damage(name: str, part: str) -> Iterator[None]:
    """Adds the stream and the part to any DamagedData."""
    try:
        yield
    except DamagedData as error:
        raise type(error)(f"the stream {name} cannot be read, because of {part}: {error}") from None
