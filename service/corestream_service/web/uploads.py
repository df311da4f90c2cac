"""Bodies that are too long to hold, and are read by the thread that works on them."""

import asyncio
from concurrent.futures import Future

from starlette.requests import Request

from corestream import TooLarge
from corestream_service.config import MEGABYTE
from corestream_service.web.admission import (
    BODIES_AT_ONCE,
    CLAIM,
    Claim,
    declared_length,
    finished_body,
    next_chunk,
)
from corestream_service.web.media import is_gzipped

# An ordinary export fits, so that a slow sender of one holds no thread.
_HELD_BYTES = 16 * MEGABYTE


class Upload:
    """A body of any length that is made of records. Only its start is read before a thread asks for more."""

    def __init__(self, request: Request) -> None:
        self._request, self._loop = request, asyncio.get_running_loop()
        self._claim: Claim = request.scope[CLAIM]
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
            self.start = await finished_body(self._request, self._later, self._more)
            self._later, self._more = bytearray(), False
            return
        self._claim.hold(min(self.held_bytes, declared_length(self._request) or self.held_bytes))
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
        if size > (most := BODIES_AT_ONCE * self._claim.largest_body):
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
            chunk, self._more = await next_chunk(self._request)
            self._later += chunk


def _cut(buffer: bytearray, size: int) -> bytearray:
    front = buffer[:size]
    del buffer[:size]
    return front
