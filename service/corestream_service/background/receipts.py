"""Frees the old receipts of streams that were busy and have gone quiet. A commit does so for the others."""

import asyncio
from contextlib import suppress

from corestream_service.context import Context
from corestream_service.errors import ServiceError, Unavailable
from corestream_service.store.receipts import trim_receipts

_PAUSE_SECONDS = 600
_STREAMS_PER_STEP = 500


async def keep_trimming_receipts(context: Context) -> None:
    while True:
        with suppress(ServiceError):  # While Redis is away, requests report that.
            await context.pools.lookups.run(_trim_all, context)
        await asyncio.sleep(_PAUSE_SECONDS)


def _trim_all(context: Context) -> None:
    cursor = None
    while True:
        names, cursor = context.catalog.names(_STREAMS_PER_STEP, cursor)
        for group in context.redis.by_shard(names):
            with suppress(Unavailable):  # In a Cluster, the other shards may be up.
                trim_receipts(context.redis, group, context.config.max_keys)
        if cursor is None:
            return
