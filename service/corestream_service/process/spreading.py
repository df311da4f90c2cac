"""Spreads connections evenly over the workers.

With uvicorn's own workers, whichever wakes first accepts a whole burst of connections, and keeps them for as
long as they live. A client that opens its pool at once then uses one worker, and the others idle.
"""

import asyncio
import logging
import select
import socket
from collections.abc import MutableSequence
from dataclasses import dataclass

import uvicorn

from corestream_service.web.protocol import HttpProtocol

log = logging.getLogger("corestream")

NOT_ACCEPTING = 2**31 - 1
"""The count of a worker that is not yet up. No other worker waits for it."""

_PAUSE_SECONDS = 0.002
# If the worker with the fewest has not accepted a connection after this many pauses, any other does.
_MOST_PAUSES = 25
_PAUSE_AFTER_ERROR_SECONDS = 1


@dataclass(frozen=True)
class WorkerSlot:
    """One worker's entry in the counts of open connections, which are in shared memory."""

    counts: MutableSequence[int]
    index: int

    def set_count(self, count: int) -> None:
        self.counts[self.index] = count

    def has_fewest(self) -> bool:
        return self.counts[self.index] <= min(self.counts)


class LeastConnectionsServer(uvicorn.Server):
    """Leaves each new connection to the worker that has the fewest."""

    def __init__(self, config: uvicorn.Config, listener: socket.socket, slot: WorkerSlot) -> None:
        super().__init__(config)
        self._listener = listener
        self._slot = slot
        self._backlog = select.poll()
        self._backlog.register(listener, select.POLLIN)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self._listener.setblocking(False)
        self._listener.listen(self.config.backlog)
        self._slot.set_count(0)
        self._accepting = asyncio.create_task(self._keep_accepting())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        await super().shutdown([self._listener])

    async def _keep_accepting(self) -> None:
        slot = self._slot
        state = self.server_state

        class CountedProtocol(HttpProtocol):
            def connection_lost(self, exc: Exception | None) -> None:
                super().connection_lost(exc)
                slot.set_count(len(state.connections))

        loop = asyncio.get_running_loop()
        pauses = 0
        while True:
            if not self._backlog.poll(0):
                await self._wait_for_connection()
                pauses = 0
            if pauses < _MOST_PAUSES and not slot.has_fewest():
                pauses += 1
                await asyncio.sleep(_PAUSE_SECONDS)
                continue
            try:
                connection = self._listener.accept()[0]
                slot.set_count(len(state.connections) + 1)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                await loop.connect_accepted_socket(
                    lambda: CountedProtocol(self.config, state, self.lifespan.state), connection
                )
            except (BlockingIOError, ConnectionError):  # Another worker was first, or the client has left.
                pass
            except OSError as error:
                log.error("A connection cannot be accepted: %s", error)
                await asyncio.sleep(_PAUSE_AFTER_ERROR_SECONDS)
            slot.set_count(len(state.connections))

    async def _wait_for_connection(self) -> None:
        loop = asyncio.get_running_loop()
        waiting = asyncio.Event()
        loop.add_reader(self._listener.fileno(), waiting.set)
        try:
            await waiting.wait()
        finally:
            loop.remove_reader(self._listener.fileno())
