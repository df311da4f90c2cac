"""Group commit: the batches that arrive while a stream's commit is being synced share the next one."""

import asyncio
from collections import deque

from corestream import Receipt
from corestream_service.pools import Pools
from corestream_service.store.posting import Posting
from corestream_service.store.writer import Outcome, Writer

# A smaller body is parsed by the thread that commits it, which costs less than a hand-over between threads.
_SMALL_BODY_BYTES = 16_384
_LARGEST_GROUP = 512

_Queue = deque[tuple[Posting, asyncio.Future[Outcome]]]


class Ingest:
    def __init__(self, writer: Writer, pools: Pools) -> None:
        self._writer, self._pools = writer, pools
        self._lanes: dict[str, tuple[_Queue, asyncio.Task[None]]] = {}

    async def add(self, name: str, posting: Posting) -> Receipt:
        """Returns once the batch is on disk."""
        if posting.size > _SMALL_BODY_BYTES:
            earlier = await self._pools.batches.run(self._writer.prepare, name, posting)
            if earlier is not None:
                return earlier
        if name not in self._lanes:
            self._lanes[name] = (deque(), asyncio.create_task(self._drain(name)))
        done: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._lanes[name][0].append((posting, done))
        outcome = await done
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def _drain(self, name: str) -> None:
        queue = self._lanes[name][0]
        try:
            while queue:
                await self._commit(
                    name, deque(queue.popleft() for _ in range(min(len(queue), _LARGEST_GROUP)))
                )
        finally:
            del self._lanes[name]

    async def _commit(self, name: str, group: _Queue) -> None:
        outcomes: list[Outcome]
        try:
            outcomes = await self._pools.commits.run(
                self._writer.add, name, [posting for posting, _ in group]
            )
        except Exception as error:
            outcomes = [error] * len(group)
        for (_, done), outcome in zip(group, outcomes, strict=True):
            if not done.cancelled():
                done.set_result(outcome)
