"""The parts of one service process, which routes share."""

import threading

from starlette.requests import Request

from corestream import Receipt
from corestream.engine.runtime import Cache, reserve, share_cores_among, usable_cores
from corestream_service.config import MEGABYTE, Config
from corestream_service.scheduling.group_commit import GroupCommit
from corestream_service.scheduling.memory import MemoryBudget, Places
from corestream_service.scheduling.pools import Pools
from corestream_service.scheduling.reads import Reads
from corestream_service.scheduling.scheduler import Scheduler
from corestream_service.store import demands
from corestream_service.store.catalog import Catalog
from corestream_service.store.connection import Connection
from corestream_service.store.disk import Disk
from corestream_service.store.preconditions import Preconditions
from corestream_service.store.reports import Reports
from corestream_service.store.state import State
from corestream_service.store.trees import Trees
from corestream_service.store.write_request import WriteRequest
from corestream_service.store.writer import Writer

_REPLY_SHARE_OF_CACHE = 0.25
_EXPORTS_AT_ONCE = 16
# A smaller body is parsed by the thread that commits it, which costs less than a hand-over between threads.
_SMALL_BODY_BYTES = 16_384


class Context:
    def __init__(self, config: Config, budget: MemoryBudget, embedded: bool = False) -> None:
        assert config.redis_url is not None, "the embedded Redis is started first"
        cache = config.cache_mb * MEGABYTE
        replies = int(cache * _REPLY_SHARE_OF_CACHE)
        self.config = config
        share_cores_among(config.workers)
        self.budget = budget
        self.pools = Pools(Scheduler(budget), usable_cores())
        disk = Disk(config.data_dir / "redis") if embedded else None
        self.redis = Connection(config.redis_url, disk, config.redis_maxmemory_policy)
        self.catalog = Catalog(self.redis, config.max_streams)
        self.trees = Trees(self.redis, cache - replies)
        self.reports = Reports(self.redis, self.trees)
        self.writer = Writer(self.redis, self.trees, config.max_keys)
        self.reads = Reads(self.trees, self.pools.reads, replies)
        budget.add_cache(self.reads.cache)
        budget.add_cache(self.trees.cache)
        self._deletions: Cache[str, tuple[bytes, int]] = Cache(MEGABYTE)
        self.export_places = Places(_EXPORTS_AT_ONCE, budget)
        self.warm = threading.Event()
        self._commits: GroupCommit[WriteRequest, Receipt] = GroupCommit(self.pools.commits, self.writer.add)
        self._lookups: GroupCommit[None, State] = GroupCommit(
            self.pools.lookups, lambda name, askers: [self.observe(self.catalog.state(name))] * len(askers)
        )

    async def state(self, name: str) -> State:
        return await self._lookups.run(name, None)

    async def add(self, name: str, write: WriteRequest, heavy: bool = False) -> Receipt:
        """Returns once the write is on disk. `heavy` says that a small body stands for much work."""
        if heavy or write.size > _SMALL_BODY_BYTES:
            earlier = await self.pools.commits.run(self._prepare, name, write)
            if earlier is not None:
                return earlier
        with self.budget.holding(write.parsed_bytes):
            return await self._commits.run(name, write)

    async def delete(self, name: str, preconditions: Preconditions) -> None:
        await self.pools.commits.run(self.catalog.delete, name, preconditions)
        self._forget(name)

    def observe(self, state: State) -> State:
        """Empties the stream's caches if items have been deleted since this process last looked."""
        deletions = (state.identity, state.head.deletions)
        if state.head.deletions and deletions != self._deletions.get(state.name):
            self._deletions.put(state.name, deletions, 0)
            self._forget(state.name)
        return state

    def _prepare(self, name: str, write: WriteRequest) -> Receipt | None:
        reserve(demands.parsing(write.size))
        return self.writer.prepare(name, write)

    def _forget(self, name: str) -> None:
        self.trees.forget(name)
        self.reads.forget(name)

    def close(self) -> None:
        self.pools.close()
        self.redis.close()


def context_of(request: Request) -> Context:
    context: Context = request.app.state.context
    return context
