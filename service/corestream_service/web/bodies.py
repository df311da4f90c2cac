"""Reading request bodies: whole, or record by record from the thread that works on them."""

import asyncio
import io
import time
from concurrent.futures import Future
from contextlib import suppress

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from corestream import TooLarge
from corestream.engine.formats import GZIP_MAGIC, Gunzipped
from corestream_service.config import MEGABYTE
from corestream_service.web.admission import BODIES_AT_ONCE, claim_of
from corestream_service.web.media import is_gzipped
from corestream_service.web.protocol import BODY_SINK
from corestream_service.web.stalls import CHECK_SECONDS, PROGRESS_BYTES, SILENCE_SECONDS, STALL_SECONDS

_UNPACKED_AT_ONCE = 4 * MEGABYTE
# An ordinary export fits, so that a slow sender of one holds no thread.
_HELD_BYTES = 16 * MEGABYTE


async def read_body(request: Request) -> bytearray:
    """The whole body, unpacked if it is gzip. The limit on its size holds for both forms."""
    return await _Receiver(request).whole()


class _Receiver:
    """Receives a body into `buffer`, and gives up on a sender that stalls."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._waited_seconds = 0.0
        self._received_bytes = 0
        """Both count from the last time that the sender made progress."""
        self.claim = claim_of(request)
        self.declared_length = int(request.headers.get("content-length", 0))
        self.buffer = bytearray()
        self.more = True

    async def whole(self) -> bytearray:
        """A body that declares too great a length is refused before the rest of it is read."""
        gzipped = is_gzipped(self._request)
        self._hold(self.declared_length)
        if self.declared_length:  # The parser passes on no more than that, so the reservation holds.
            self._request.scope[BODY_SINK] = self.buffer
        try:
            while self.more:
                await self._receive()
                self._hold(len(self.buffer))
        finally:
            self._request.scope.pop(BODY_SINK, None)
        packed = self.take(len(self.buffer))
        if not gzipped and not packed.startswith(GZIP_MAGIC):  # A .gz file may be posted with no header.
            return packed
        file = Gunzipped(io.BytesIO(packed))
        del packed  # BytesIO has a copy.
        body = bytearray()
        while piece := await asyncio.to_thread(file.read, _UNPACKED_AT_ONCE):
            self._hold(len(body) + len(piece), " once unpacked")
            body += piece
        return body

    async def fill(self, size: int) -> None:
        """Until the buffer has this many bytes, or the body ends."""
        while self.more and len(self.buffer) < size:
            await self._receive()

    def take(self, size: int) -> bytearray:
        """Removes the buffer's first bytes, and copies only the shorter of the two parts."""
        if size < len(self.buffer) / 2:
            front = self.buffer[:size]
            del self.buffer[:size]
            return front
        front = self.buffer
        self.buffer = front[size:]
        del front[size:]
        return front

    def _hold(self, size: int, when: str = "") -> None:
        self.claim.check_body(size, when)
        self.claim.hold_body(size)

    async def _receive(self) -> None:
        silent_seconds = 0.0
        message = None
        before = len(self.buffer)
        while message is None and len(self.buffer) == before:
            self._check_progress(silent_seconds)
            started = time.monotonic()
            with suppress(TimeoutError):
                async with asyncio.timeout(CHECK_SECONDS):
                    message = await self._request.receive()
            waited = time.monotonic() - started
            silent_seconds += waited
            self._waited_seconds += waited
        if message is not None:
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            self.buffer += message.get("body", b"")
            self.more = message.get("more_body", False)
        self._received_bytes += len(self.buffer) - before
        if self._received_bytes >= PROGRESS_BYTES:
            self._waited_seconds = 0.0
            self._received_bytes = 0

    def _check_progress(self, silent_seconds: float) -> None:
        if silent_seconds >= SILENCE_SECONDS:
            cause = f"the body stopped for {SILENCE_SECONDS} s"
        elif self._waited_seconds >= STALL_SECONDS and self.claim.body_bytes and self.claim.budget.is_short:
            cause = "the body is arriving too slowly, and other requests need its memory"
        else:
            return
        raise HTTPException(408, cause, {"Connection": "close"})


class Upload:
    """A body of any length that is made of records. Only its start is read before a thread asks for more."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._loop = asyncio.get_running_loop()
        self._receiver = _Receiver(request)
        self._claim = self._receiver.claim
        self._offset = 0
        """How much of `start` has been read."""
        self._next_record: Future[bytearray] | None = None
        self._closed = False
        self.held_bytes = min(_HELD_BYTES, self._claim.largest_body // 4)
        self.start = bytearray()

    @property
    def is_whole(self) -> bool:
        """Whether nothing follows `start`."""
        return not (self._receiver.more or self._receiver.buffer)

    async def begin(self, magic: bytes | None) -> None:
        """Reads the start. A body that does not open with `magic`, such as gzip, is read whole."""
        receiver = self._receiver
        await receiver.fill(len(magic or b""))
        if magic is None or is_gzipped(self._request) or not receiver.buffer.startswith(magic):
            self.start = await receiver.whole()
            return
        self._claim.hold_body(min(self.held_bytes, receiver.declared_length or self.held_bytes))
        await receiver.fill(self.held_bytes)
        self.start = receiver.take(self.held_bytes)

    def read(self, size: int) -> memoryview | bytearray:
        """The next `size` bytes, or fewer at the end. For a thread other than the event loop's."""
        early = memoryview(self.start)[self._offset : self._offset + size]
        self._offset += len(early)
        if len(early) == size or self.is_whole:
            return early
        if size <= len(self._receiver.buffer) and not early:
            return self._receiver.take(size)
        self._next_record = asyncio.run_coroutine_threadsafe(self._receive_record(early, size), self._loop)
        if self._closed:
            self._next_record.cancel()
        return self._next_record.result()

    def close(self) -> None:
        """Releases a thread that waits in `read`."""
        self._closed = True
        if self._next_record:
            self._next_record.cancel()

    async def _receive_record(self, early: memoryview, size: int) -> bytearray:
        if size > (most := BODIES_AT_ONCE * self._claim.largest_body):
            raise TooLarge(
                f"a record of the body has {size} bytes, and the limit is {most // MEGABYTE} MB",
                remedy="raise --max-body-mb to half its size",
            )
        self._claim.hold_body(min(most, 2 * self.held_bytes + size))
        self._receiver.buffer[:0] = early
        await self._receiver.fill(size)
        return self._receiver.take(size)
