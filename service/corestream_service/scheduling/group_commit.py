"""Group commit: requests that arrive for a stream during one trip to Redis all share the next trip.

Batches then share a sync to disk, and polls a look-up. No request joins a trip that has already begun, so
a read sees every batch that was acknowledged before it came.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from corestream_service.scheduling.pools import Pool

Item = TypeVar("Item")
Result = TypeVar("Result")

# The commit script unpacks two values per batch, and Redis's Lua allows 8,000.
_LARGEST_GROUP = 512


class GroupCommit(Generic[Item, Result]):
    def __init__(self, pool: Pool, trip: Callable[[str, list[Item]], Sequence[Result | Exception]]) -> None:
        """`trip` gives each item its result or its own error. A stream has one trip at a time."""
        self._pool = pool
        self._trip = trip
        self._queues: dict[str, deque[tuple[Item, asyncio.Future[Result]]]] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def run(self, name: str, item: Item) -> Result:
        if name not in self._queues:
            self._queues[name] = deque()
            self._tasks[name] = asyncio.create_task(self._drain(name))
        done: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._queues[name].append((item, done))
        return await done

    async def _drain(self, name: str) -> None:
        queue = self._queues[name]
        try:
            while queue:
                await self._serve(name, [queue.popleft() for _ in range(min(len(queue), _LARGEST_GROUP))])
        finally:
            del self._queues[name], self._tasks[name]

    async def _serve(self, name: str, group: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        try:
            outcomes = await self._pool.run(self._trip, name, [item for item, _ in group])
        except Exception as error:
            outcomes = [error] * len(group)
        for (_, done), outcome in zip(group, outcomes, strict=True):
            if done.cancelled():
                continue
            if isinstance(outcome, Exception):
                done.set_exception(outcome)
            else:
                done.set_result(outcome)
