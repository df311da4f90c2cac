"""Spreads connections evenly over the workers.

Left to the kernel, whichever worker wakes first takes a whole burst of them, and keeps them while they live.
"""

import asyncio
import logging
import select
import socket
from collections.abc import MutableSequence
from dataclasses import dataclass

import uvicorn

from corestream_service.web.protocol import Protocol

log = logging.getLogger("corestream")

ABSENT = 2**31 - 1
"""The count of a worker that takes no connections."""

_PAUSE_SECONDS = 0.002
# After this many pauses, the worker that should have taken a connection is taken to be stuck.
_MOST_PAUSES = 25
_FAULT_SECONDS = 1


@dataclass(frozen=True)
class Seat:
    """One worker's place in the shared counts of open connections."""

    counts: MutableSequence[int]
    index: int

    def note(self, count: int) -> None:
        self.counts[self.index] = count

    def has_fewest(self) -> bool:
        return self.counts[self.index] <= min(self.counts)


class SpreadServer(uvicorn.Server):
    """Leaves each new connection to the worker that has the fewest."""

    def __init__(self, config: uvicorn.Config, listener: socket.socket, seat: Seat) -> None:
        super().__init__(config)
        self._listener, self._seat = listener, seat
        self._queue = select.poll()
        self._queue.register(listener, select.POLLIN)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self._listener.setblocking(False)
        self._listener.listen(self.config.backlog)
        self._seat.note(0)
        self._accepting = asyncio.create_task(self._keep_accepting())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        await super().shutdown([self._listener])

    async def _keep_accepting(self) -> None:
        seat, state, lifespan = self._seat, self.server_state, self.lifespan

        class Counted(Protocol):
            def connection_lost(self, exc: Exception | None) -> None:
                super().connection_lost(exc)
                seat.note(len(state.connections))

        loop, pauses = asyncio.get_running_loop(), 0
        while True:
            if not self._queue.poll(0):
                await self._someone_connects()
                pauses = 0
            if pauses < _MOST_PAUSES and not seat.has_fewest():
                pauses += 1
                await asyncio.sleep(_PAUSE_SECONDS)
                continue
            try:
                connection = self._listener.accept()[0]
                seat.note(len(state.connections) + 1)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                await loop.connect_accepted_socket(
                    lambda: Counted(self.config, state, lifespan.state), connection
                )
            except (BlockingIOError, ConnectionError):  # Another worker was first, or the client has left.
                pass
            except OSError as error:
                log.error("A connection cannot be accepted: %s", error)
                await asyncio.sleep(_FAULT_SECONDS)
            seat.note(len(state.connections))

    async def _someone_connects(self) -> None:
        loop, waiting = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._listener.fileno(), waiting.set)
        try:
            await waiting.wait()
        finally:
            loop.remove_reader(self._listener.fileno())
