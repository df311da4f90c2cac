"""When the service gives up on a client that has stalled or gone."""

import asyncio
import time
from collections.abc import Awaitable
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request

from corestream_service.scheduling.memory import MemoryBudget

T = TypeVar("T")

# A client may send nothing of its body, or read nothing of its reply, for this long.
SILENCE_SECONDS = 60
# While other requests lack memory, a client that holds some must move PROGRESS_BYTES in STALL_SECONDS.
STALL_SECONDS = 5
PROGRESS_BYTES = 2**18
CHECK_SECONDS = 1

BUDGET = "memory_budget"
"""Its key in the lifespan's state."""


async def abort_stalled_reader(transport: asyncio.WriteTransport, budget: MemoryBudget) -> None:
    """Start this when a connection's write buffer is full, and cancel it when that has drained."""
    started = time.monotonic()
    while time.monotonic() - started < (STALL_SECONDS if budget.is_short else SILENCE_SECONDS):
        await asyncio.sleep(CHECK_SECONDS)
    transport.abort()  # `close` would wait for the buffer to drain.


async def while_connected(request: Request, work: Awaitable[T]) -> T:
    """Cancels the work if the client hangs up. Whatever is unread of the request's body is discarded."""
    working = asyncio.ensure_future(work)
    gone = asyncio.ensure_future(_disconnect(request))
    try:
        await asyncio.wait([working, gone], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        gone.cancel()


async def _disconnect(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
