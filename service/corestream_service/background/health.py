"""Checks Redis once a second, since its settings and a Cluster's primaries can change at any time."""

import asyncio
from contextlib import suppress

from corestream_service.errors import Unavailable
from corestream_service.store.connection import Connection

_PAUSE_SECONDS = 1


async def keep_checking(redis: Connection) -> None:
    while True:
        with suppress(Unavailable):  # Requests and /readyz report it.
            await asyncio.to_thread(redis.check)
        await asyncio.sleep(_PAUSE_SECONDS)
