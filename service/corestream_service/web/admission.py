"""Limits on what is in progress at once, which keep memory bounded under overload.

Starlette's own body limit answers in plain text, and knows nothing of the other requests.
"""

import asyncio
import io

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from corestream import TooLarge
from corestream_service.config import MEGABYTE, Config
from corestream_service.errors import Busy
from corestream_service.formats.compression import GZIP_MAGIC, Gunzipped
from corestream_service.web.access import HEALTH_PATHS
from corestream_service.web.media import is_gzipped
from corestream_service.web.problems import problem

_BODIES_AT_ONCE = 2  # Of the largest size.
# Bodies up to this size are bounded by the number of requests, so large uploads cannot lock them out.
_ALWAYS_ADMITTED_BYTES = 65_536
_SILENCE_SECONDS = 60
_UNPACKED_AT_ONCE = 2**22
_CLAIM = "corestream.claim"


class Admission:
    def __init__(self, app: ASGIApp, config: Config) -> None:
        self._app, self._most_requests, self._requests = app, config.max_requests, 0
        self.largest_body = config.max_body_mb * MEGABYTE
        self.free_bytes = _BODIES_AT_ONCE * self.largest_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in HEALTH_PATHS:
            return await self._app(scope, receive, send)
        if self._requests >= self._most_requests:
            refusal = problem(429, f"{self._requests} requests are in progress, which is the limit")
            return await refusal(scope, receive, send)
        claim = scope[_CLAIM] = _Claim(self)
        self._requests += 1
        try:
            return await self._app(scope, receive, send)
        finally:
            self._requests -= 1
            self.free_bytes += claim.bytes


class _Claim:
    """One request's part of the memory for bodies, held until it is answered."""

    def __init__(self, admission: Admission) -> None:
        self._admission, self.bytes = admission, 0

    def grow_to(self, size: int, when: str = "") -> None:
        admission = self._admission
        if size > admission.largest_body:
            raise TooLarge(
                f"the body is larger than the limit of {admission.largest_body // MEGABYTE} MB{when}; split "
                "it, or raise --max-body-mb"
            )
        if size > max(self.bytes, _ALWAYS_ADMITTED_BYTES):
            if size - self.bytes > admission.free_bytes:
                raise Busy("other requests are using all the memory that is set aside for bodies")
            admission.free_bytes -= size - self.bytes
            self.bytes = size


async def read_body(request: Request) -> bytearray:
    """The whole body, unpacked if it is gzip. The limit on its size holds for both forms."""
    claim: _Claim = request.scope[_CLAIM]
    packed, body = is_gzipped(request), await _received(request, claim)
    if not packed and not body.startswith(GZIP_MAGIC):  # As a .gz file is, if it is posted as it is.
        return body
    file, body = Gunzipped(io.BytesIO(body)), bytearray()
    while piece := await asyncio.to_thread(file.read, _UNPACKED_AT_ONCE):
        claim.grow_to(len(body) + len(piece), " once unpacked")
        body += piece
    return body


async def _received(request: Request, claim: _Claim) -> bytearray:
    """A body that declares too great a length is refused before any of it is read."""
    claim.grow_to(int(request.headers.get("content-length", 0)))
    body, more = bytearray(), True
    while more:
        try:
            async with asyncio.timeout(_SILENCE_SECONDS):
                message = await request.receive()
        except TimeoutError:
            detail = f"the body stopped for {_SILENCE_SECONDS} s after {len(body)} bytes"
            raise HTTPException(408, detail, {"Connection": "close"}) from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunk, more = message.get("body", b""), message.get("more_body", False)
        claim.grow_to(len(body) + len(chunk))
        body += chunk
    return body
