"""Runs blocking calls on threads, off the event loop.

A pool limits how many of its light calls run at once. A call that turns out heavy gives that place up and
moves to one of the pool's queues (see scheduler.py), so light calls never wait behind it.
"""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from corestream.engine.runtime import supervised_by
from corestream_service.scheduling.scheduler import Computation, Queue, Scheduler

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# Light calls mostly wait for Redis.
_LIGHT_CALLS = 16
_UPLOADS = 32
_MEDIUM_SECONDS = 2.0
# Per slot. A longer queue would outlast its clients.
_WAITING_HEAVY_READS = 15
_WAITING_MEDIUM_READS = 128
# Requests bound the number of threads, and the executor starts one only when none is idle.
_NO_THREAD_LIMIT = 2**31


class Pool:
    def __init__(self, executor: Executor, scheduler: Scheduler, queues: Sequence[Queue] = ()) -> None:
        """`queues` go from short to long. Without any, all calls stay light."""
        self._executor = executor
        self._scheduler = scheduler
        self._light_places = asyncio.Semaphore(_LIGHT_CALLS)
        self.queues = queues

    async def run(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """If this is cancelled, the call stops at its next checkpoint.

        The call's memory is released once the awaiting task has yielded. So that task can first charge the
        budget for the result, and no other computation gets those bytes in between.
        """
        on_loop = asyncio.get_running_loop().call_soon_threadsafe

        def free_place() -> None:
            on_loop(self._light_places.release)

        def call() -> T:
            computation.start()
            with supervised_by(computation):
                return function(*arguments)

        def finish() -> None:
            if computation.is_light:
                self._light_places.release()
            else:
                self._scheduler.finish(computation)

        await self._light_places.acquire()
        computation = Computation(self._scheduler, self.queues, free_place)
        try:
            future = self._executor.submit(call)
        except RuntimeError:  # The system allows no more threads.
            finish()
            raise
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            self._scheduler.stop(computation)
            raise
        finally:
            if future.done() and computation.is_light:
                finish()
            else:
                future.add_done_callback(lambda _: on_loop(finish))


class Pools:
    def __init__(self, scheduler: Scheduler, cores: int) -> None:
        self._scheduler = scheduler
        self._executor = ThreadPoolExecutor(_NO_THREAD_LIMIT, "request")
        half = max(1, cores // 2)
        self.lookups = self._pool()
        self.commits = self._pool(
            Queue("medium writes", cores, _MEDIUM_SECONDS), Queue("heavy writes", cores)
        )
        self.reads = self._pool(
            Queue("medium reads", cores, _MEDIUM_SECONDS, cores * _WAITING_MEDIUM_READS),
            Queue("heavy reads", half, max_waiting=half * _WAITING_HEAVY_READS),
        )
        self.uploads = self._pool(Queue("uploads", _UPLOADS, waits_for_clients=True))

    def close(self) -> None:
        self._scheduler.close()
        self._executor.shutdown(cancel_futures=True)

    def _pool(self, *queues: Queue) -> Pool:
        return Pool(self._executor, self._scheduler, queues)
