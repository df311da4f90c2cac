"""Limits on what is in progress at once, which keep memory bounded under overload.

Starlette's own body limit answers in plain text, and knows nothing of the other requests.
"""

import asyncio
import io
from concurrent.futures import Future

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
SILENCE_SECONDS = 60
_HELD_BYTES = 16 * MEGABYTE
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
    return await _whole(request, bytearray(), True)


class Upload:
    """A body of any length that is made of records. Only its start is read before a thread asks for more."""

    def __init__(self, request: Request) -> None:
        self._request, self._loop = request, asyncio.get_running_loop()
        self._claim: _Claim = request.scope[_CLAIM]
        self.held_bytes = min(_HELD_BYTES, self._claim.largest_body // 4)
        self.start, self._offset = bytearray(), 0
        self._later, self._more = bytearray(), True
        self._waiting: Future[bytearray] | None = None
        self._closed = False

    @property
    def is_whole(self) -> bool:
        """Whether `start` is all of it."""
        return not (self._more or self._later)

    async def begin(self, magic: bytes | None) -> None:
        """Reads the start. A body that does not open with `magic`, such as gzip, is read like any other."""
        await self._fill(len(magic or b""))
        if magic is None or is_gzipped(self._request) or not self._later.startswith(magic):
            self.start = await _whole(self._request, self._later, self._more)
            self._later, self._more = bytearray(), False
            return
        self._claim.hold(min(self.held_bytes, _declared(self._request) or self.held_bytes))
        self.start = await self._taken(self.held_bytes)

    def read(self, size: int) -> memoryview | bytearray:
        """The next so many bytes, or fewer at the end. For a thread other than the event loop's."""
        early = memoryview(self.start)[self._offset : self._offset + size]
        self._offset += len(early)
        if len(early) == size or not (self._more or self._later):
            return early
        if size <= len(self._later) and not early:
            return _cut(self._later, size)
        self._waiting = asyncio.run_coroutine_threadsafe(self._record(early, size), self._loop)
        if self._closed:
            self._waiting.cancel()
        return self._waiting.result()

    def close(self) -> None:
        """Lets go of a thread that waits in `read`."""
        self._closed = True
        if self._waiting:
            self._waiting.cancel()

    async def _record(self, early: memoryview, size: int) -> bytearray:
        if size > (most := _BODIES_AT_ONCE * self._claim.largest_body):
            raise TooLarge(
                f"a record of the body has {size} bytes, and the limit is {most // MEGABYTE} MB; raise "
                "--max-body-mb to half its size"
            )
        self._claim.hold(min(most, 2 * self.held_bytes + size))
        self._later[:0] = early
        return await self._taken(size)

    async def _taken(self, size: int) -> bytearray:
        await self._fill(size)
        taken, self._later = self._later, self._later[size:]
        del taken[size:]
        return taken

    async def _fill(self, size: int) -> None:
        while self._more and len(self._later) < size:
            chunk, self._more = await _chunk(self._request)
            self._later += chunk


def _cut(buffer: bytearray, size: int) -> bytearray:
    front = buffer[:size]
    del buffer[:size]
    return front


def _declared(request: Request) -> int:
    return int(request.headers.get("content-length", 0))


async def _whole(request: Request, body: bytearray, more: bool) -> bytearray:
    """A body that declares too great a length is refused before the rest of it is read."""
    claim, packed = request.scope[_CLAIM], is_gzipped(request)
    claim.grow_to(_declared(request))
    while more:
        chunk, more = await _chunk(request)
        claim.grow_to(len(body) + len(chunk))
        body += chunk
    if not packed and not body.startswith(GZIP_MAGIC):  # As a .gz file is, if it is posted as it is.
        return body
    file, body = Gunzipped(io.BytesIO(body)), bytearray()
    while piece := await asyncio.to_thread(file.read, _UNPACKED_AT_ONCE):
        claim.grow_to(len(body) + len(piece), " once unpacked")
        body += piece
    return body


async def _chunk(request: Request) -> tuple[bytes, bool]:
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
