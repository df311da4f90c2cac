"""What must happen to a stream even if nobody writes to it: old buckets shrink and expire, and the parts
of an abandoned merge go.

Every process sweeps. The first to find a stream due commits, and the others then find nothing to do.
"""

import asyncio
import logging
import time
from contextlib import suppress

from corestream.trees.step import Idle
from corestream.trees.windows import is_untidy
from corestream_service.context import Context
from corestream_service.errors import ServiceError
from corestream_service.store.staging import clear_lapsed
from corestream_service.store.write_request import WriteRequest

log = logging.getLogger("corestream")

_STREAMS_PER_PAGE = 500
_SHORTEST_PAUSE_SECONDS = 1.0
# With many streams the pause grows, so that looking at them takes a small share of the time.
_PAUSE_PER_SWEEP = 50


async def keep_sweeping(context: Context) -> None:
    seconds = 0.0
    while True:
        await asyncio.sleep(max(_SHORTEST_PAUSE_SECONDS, _PAUSE_PER_SWEEP * seconds))
        with suppress(ServiceError):  # While Redis is away, requests report that.
            due, seconds = await context.pools.lookups.run(_due, context)
            for name in due:
                await _tidy(context, name)
            await context.pools.lookups.run(clear_lapsed, context.redis)


def _due(context: Context) -> tuple[list[str], float]:
    """The streams that have buckets to see to, and the processor time that it took to find them."""
    due, cursor, started = [], None, time.thread_time()
    while True:
        page = context.catalog.page(_STREAMS_PER_PAGE, cursor)
        for state in map(context.noted, page.states):
            if is_untidy(state.scheme.settings.window, state.head, time.time()):
                due.append(state.name)
        if (cursor := page.cursor) is None:
            return due, time.thread_time() - started


async def _tidy(context: Context, name: str) -> None:
    try:
        await context.add(name, WriteRequest(bytearray(), lambda *_: Idle(), None))
    except ServiceError:
        return
    except Exception as error:  # One damaged stream must not keep the others from expiring.
        log.error("The old buckets of %s cannot be removed: %s", name, error)
