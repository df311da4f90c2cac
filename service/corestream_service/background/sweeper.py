"""What must happen even if nobody writes: old buckets expire or are compacted, monitors run, and abandoned
merges go.

Every process sweeps. The first to find a stream due commits, and the others then find nothing to do. Looking
at a stream reads only its head, and a stream that has nothing due gets no commit.
"""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from corestream.engine.storage import Idle
from corestream_service.background.monitors import Monitors
from corestream_service.context import Context
from corestream_service.errors import ServiceError
from corestream_service.store.reports import Watched
from corestream_service.store.staging import clear_abandoned
from corestream_service.store.write_request import WriteRequest

log = logging.getLogger("corestream")

_STREAMS_PER_PAGE = 500
# Pause = max(this, _PAUSE_PER_SWEEP × the last sweep's processor time), so many streams cost a small share.
_SHORTEST_PAUSE_SECONDS = 1.0
_PAUSE_PER_SWEEP = 50
# More than one, so that a stream whose commit is slow does not hold up the rest.
_STREAMS_AT_ONCE = 2
_RETRY_SECONDS = 60


async def keep_sweeping(context: Context) -> None:
    sweeper = _Sweeper(context)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(sweeper.keep_looking())
        tasks.create_task(sweeper.monitors.keep_running())
        for _ in range(_STREAMS_AT_ONCE):
            tasks.create_task(sweeper.keep_maintaining())


class _Sweeper:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.monitors = Monitors(context)
        self._queue: asyncio.Queue[str] = asyncio.Queue()
        self._taken: set[str] = set()
        """The streams that are queued, are being worked on, or have failed and wait to be tried again."""

    async def keep_looking(self) -> None:
        context = self._context
        seconds = 0.0
        while True:
            await asyncio.sleep(max(_SHORTEST_PAUSE_SECONDS, _PAUSE_PER_SWEEP * seconds))
            with _surviving("The streams cannot be swept"):
                due, monitors, seconds = await context.pools.lookups.run(self._find_due)
                for name in due:
                    self._enqueue(name)
                for watched in monitors:
                    self.monitors.enqueue(watched)
            with _surviving("Abandoned merges cannot be cleared"):
                await context.pools.lookups.run(clear_abandoned, context.redis)

    async def keep_maintaining(self) -> None:
        """A commit does a bounded amount of work. A stream that needs more goes to the back of the queue."""
        context = self._context
        while True:
            name = await self._queue.get()
            try:
                await context.add(name, WriteRequest(bytearray(), lambda *_: Idle(), None))
                is_still_due = (await context.state(name)).is_maintenance_due
            except ServiceError:  # The stream is gone or busy, or Redis is away. The next sweep tells.
                is_still_due = False
            except Exception as error:
                log.error("The old buckets of %s cannot be removed: %s", name, error)
                asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._taken.discard, name)
                continue
            self._taken.discard(name)
            if is_still_due:
                self._enqueue(name)

    def _enqueue(self, name: str) -> None:
        if name not in self._taken:
            self._taken.add(name)
            self._queue.put_nowait(name)

    def _find_due(self) -> tuple[list[str], list[Watched], float]:
        """The streams with buckets to expire or compact, the monitors to run, and the seconds of work."""
        started = time.thread_time()
        due = []
        monitored = []
        unavailable = []
        cursor = None
        while True:
            page = self._context.catalog.page(_STREAMS_PER_PAGE, cursor)
            due += [
                state.name for state in map(self._context.observe, page.states) if state.is_maintenance_due
            ]
            monitored += [state for state in page.states if state.head.monitors]
            unavailable += page.unavailable + page.damaged
            if (cursor := page.cursor) is None:
                return due, self.monitors.find_due(monitored, unavailable), time.thread_time() - started


@contextmanager
def _surviving(failure: str) -> Iterator[None]:
    """No error ends the sweeper. That Redis is away is not logged here, as requests report it."""
    try:
        yield
    except ServiceError:
        pass
    except Exception:
        log.exception(failure)
