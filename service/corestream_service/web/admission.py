"""Limits on what is in progress at once, which keep memory bounded under overload.

Starlette's own body limit answers in plain text, and knows nothing of the other requests.
"""

import asyncio
import io
from contextlib import suppress

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from corestream import TooLarge
from corestream.io.compression import GZIP_MAGIC, Gunzipped
from corestream_service.config import MEGABYTE, Config
from corestream_service.errors import Busy
from corestream_service.web.access import HEALTH_PATHS
from corestream_service.web.media import is_gzipped
from corestream_service.web.problems import problem

BODIES_AT_ONCE = 2  # Of the largest size.
# Bodies up to this size are bounded by the number of requests, so large uploads cannot lock them out.
_ALWAYS_ADMITTED_BYTES = 65_536
SILENCE_SECONDS = 60
_UNPACKED_AT_ONCE = 2**22
CLAIM = "corestream.claim"


class Admission:
    def __init__(self, app: ASGIApp, config: Config) -> None:
        self._app, self._most_requests, self._requests = app, config.max_requests, 0
        self.largest_body = config.max_body_mb * MEGABYTE
        self.free_bytes = BODIES_AT_ONCE * self.largest_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in HEALTH_PATHS:
            return await self._app(scope, receive, send)
        if self._requests >= self._most_requests:
            refusal = problem(429, f"{self._requests} requests are in progress, which is the limit")
            return await refusal(scope, receive, send)
        claim = scope[CLAIM] = Claim(self)
        self._requests += 1
        try:
            return await self._app(scope, receive, send)
        except asyncio.CancelledError:  # At shutdown. Uvicorn would say 500, which clients do not retry.
            with suppress(RuntimeError):  # The reply has begun.
                await problem(503, "the service stopped before it could answer")(scope, receive, send)
        finally:
            self._requests -= 1
            self.free_bytes += claim.bytes


class Claim:
    """One request's part of the memory for bodies, held until it is answered."""

    def __init__(self, admission: Admission) -> None:
        self._admission, self.largest_body, self.bytes = admission, admission.largest_body, 0

    def grow_to(self, size: int, when: str = "") -> None:
        if size > self.largest_body:
            raise TooLarge(
                f"the body is larger than the limit of {self.largest_body // MEGABYTE} MB{when}; split it, "
                "or raise --max-body-mb"
            )
        self.hold(size)

    def hold(self, size: int) -> None:
        admission = self._admission
        if size > max(self.bytes, _ALWAYS_ADMITTED_BYTES):
            if size - self.bytes > admission.free_bytes:
                raise Busy("other requests are using all the memory that is set aside for bodies")
            admission.free_bytes -= size - self.bytes
            self.bytes = size


async def read_body(request: Request) -> bytearray:
    """The whole body, unpacked if it is gzip. The limit on its size holds for both forms."""
    return await finished_body(request, bytearray(), True)


def declared_length(request: Request) -> int:
    return int(request.headers.get("content-length", 0))


async def finished_body(request: Request, body: bytearray, more: bool) -> bytearray:
    """A body that declares too great a length is refused before the rest of it is read."""
    claim, packed = request.scope[CLAIM], is_gzipped(request)
    claim.grow_to(declared_length(request))
    while more:
        chunk, more = await next_chunk(request)
        claim.grow_to(len(body) + len(chunk))
        body += chunk
    if not packed and not body.startswith(GZIP_MAGIC):  # As a .gz file is, if it is posted as it is.
        return body
    file, body = Gunzipped(io.BytesIO(body)), bytearray()
    while piece := await asyncio.to_thread(file.read, _UNPACKED_AT_ONCE):
        claim.grow_to(len(body) + len(piece), " once unpacked")
        body += piece
    return body


async def next_chunk(request: Request) -> tuple[bytes, bool]:
    """The next bytes of a body, and whether more follow."""
    try:
        async with asyncio.timeout(SILENCE_SECONDS):
            message = await request.receive()
    except TimeoutError:
        raise HTTPException(
            408, f"the body stopped for {SILENCE_SECONDS} s", {"Connection": "close"}
        ) from None
    if message["type"] == "http.disconnect":
        raise ClientDisconnect
    return message.get("body", b""), message.get("more_body", False)
