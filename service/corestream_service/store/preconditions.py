"""What a request says the stream must be, for it to go ahead."""

import re
from dataclasses import dataclass

from corestream_service.errors import Conflict, PreconditionFailed
from corestream_service.store.state import State

ANY = "*"

# Every ETag of a stream is its revision, and then perhaps "-" and what was read.
_TAG = re.compile(r'(W/)?"([^"-]*)[^"]*"')


@dataclass(frozen=True)
class Preconditions:
    """From the headers Stream-Identity, If-Match and If-None-Match. None stands for an absent header."""

    identity: str | None = None
    if_match: str | None = None
    if_none_match: str | None = None

    @property
    def on_revision(self) -> bool:
        """Whether a commit to the stream can change the outcome."""
        return any(header not in (None, ANY) for header in (self.if_match, self.if_none_match))

    def check(self, state: State) -> None:
        self.check_fields(state.name, state.identity, state.revision)

    def check_fields(self, name: str, identity: bytes, revision: bytes) -> None:
        """For a stream that exists. If-Match takes no weak tag (RFC 9110, section 13.1.1)."""
        if self.identity is not None and self.identity.encode() != identity:
            raise Conflict(
                f"the stream {name} was deleted and made again since this client opened it",
                remedy="open it again",
                code="stream_replaced",
            )
        if self.if_match is not None and not _matches(self.if_match, revision, weak=False):
            raise PreconditionFailed(f"If-Match has no current ETag of the stream {name}")
        if self.if_none_match is not None and _matches(self.if_none_match, revision, weak=True):
            raise PreconditionFailed(f"the stream {name} exists, and If-None-Match matches it")


NO_PRECONDITIONS = Preconditions()


def _matches(header: str, revision: bytes, weak: bool) -> bool:
    revisions = [found.encode() for prefix, found in _TAG.findall(header) if weak or not prefix]
    return header == ANY or revision in revisions
