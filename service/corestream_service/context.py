"""The parts of one service process, which routes share."""

import threading

from starlette.requests import Request

from corestream_service.config import MEGABYTE, Config
from corestream_service.ingest import Ingest
from corestream_service.pools import Pools
from corestream_service.reads import Reads
from corestream_service.store.catalog import Catalog
from corestream_service.store.connection import Connection
from corestream_service.store.state import State
from corestream_service.store.trees import Trees
from corestream_service.store.writer import Writer

_REPLY_SHARE_OF_CACHE = 0.25


class Context:
    def __init__(self, config: Config) -> None:
        assert config.redis_url is not None, "the embedded Redis is started first"
        cache = config.cache_mb * MEGABYTE
        replies = int(cache * _REPLY_SHARE_OF_CACHE)
        self.config = config
        self.pools = Pools()
        self.redis = Connection(config.redis_url)
        self.catalog = Catalog(self.redis)
        self.trees = Trees(self.redis, cache - replies)
        self.ingest = Ingest(Writer(self.redis, self.trees), self.pools)
        self.reads = Reads(self.trees, self.pools.reads, replies)
        self.warm = threading.Event()

    async def state(self, name: str) -> State:
        return await self.pools.lookups.run(self.catalog.state, name)

    async def delete(self, name: str) -> None:
        await self.pools.commits.run(self.catalog.delete, name)
        self.trees.forget(name)
        self.reads.forget(name)

    def close(self) -> None:
        self.pools.close()
        self.redis.close()


def context_of(request: Request) -> Context:
    context: Context = request.app.state.context
    return context
