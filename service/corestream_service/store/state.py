"""The small record that says where a stream stands."""

import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from corestream import DamagedData
from corestream.cache import Cache
from corestream.methods.scheme import Scheme, scheme_for
from corestream.trees.codec import decode_head, decode_settings
from corestream.trees.head import Head
from corestream.trees.windows import Span, span_of
from corestream.validation.times import Moment
from corestream_service.config import MEGABYTE
from corestream_service.errors import UnknownStream

FIELDS = ("identity", "revision", "settings", "head")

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

    def span(self, since: Moment = None, until: Moment = None) -> Span:
        """The buckets of the window, as it stands now, that overlap the range."""
        return span_of(self.scheme.settings.window, time.time(), since, until)


def new_token() -> bytes:
    """An identity or a revision."""
    return secrets.token_hex(12).encode()


def decoded_state(name: str, fields: Sequence[bytes | None]) -> State:
    """The state from the values of FIELDS."""
    if not any(fields):
        raise UnknownStream(name)
    identity, revision, settings, head = (value or b"" for value in fields)
    with blaming(name, "its state"):
        if not (identity and revision):
            raise DamagedData("a field is missing")
        scheme = _schemes.get(settings)
        if scheme is None:
            scheme = scheme_for(decode_settings(settings))
            _schemes.put(settings, scheme, len(settings))
        return State(name, identity, revision, scheme, decode_head(head))


@contextmanager
def blaming(name: str, part: str) -> Iterator[None]:
    """Adds the place to a report of damage."""
    try:
        yield
    except DamagedData as error:
        raise type(error)(f"the stream {name} cannot be read, because of {part}: {error}") from None
