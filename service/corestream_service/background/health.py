"""Checks Redis once a second, since its settings and a Cluster's primaries can change at any time."""

import asyncio
import logging

from corestream_service.errors import Unavailable
from corestream_service.store.connection import Connection

log = logging.getLogger("corestream")

_PAUSE_SECONDS = 1


async def keep_checking(redis: Connection) -> None:
    while True:
        try:
            await asyncio.to_thread(redis.check)
        except Unavailable:  # Requests and /readyz report it.
            pass
        except Exception as error:  # One odd reply must not end the checks for good.
            log.error("Redis could not be checked: %r", error)
        await asyncio.sleep(_PAUSE_SECONDS)
