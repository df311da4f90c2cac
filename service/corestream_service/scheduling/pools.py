"""The threads that keep blocking work off the event loop.

Each sort of work has its own, so a poll never waits behind a reduce, nor a batch behind a fit.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from corestream.machine import usable_cores
from corestream_service.errors import Busy

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# These threads mostly wait for Redis.
_WAITING_THREADS = 16
# Fits take seconds each, so a longer queue would only outlast its clients.
_FITS_PER_THREAD = 16


class Pool:
    def __init__(self, name: str, threads: int, most: int | None = None) -> None:
        self._name, self._most, self._taken = name, most, 0
        self._executor = ThreadPoolExecutor(threads, name)

    async def run(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        if self._most is not None and self._taken >= self._most:
            raise Busy(f"{self._taken} {self._name} are running or waiting, which is the limit")
        self._taken += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._executor, function, *arguments)
        finally:
            self._taken -= 1

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)


class Pools:
    def __init__(self) -> None:
        cores = usable_cores()
        fitters = max(1, cores // 2)
        self.lookups = Pool("lookups", _WAITING_THREADS)
        self.commits = Pool("commits", _WAITING_THREADS)
        self.transfers = Pool("transfers", 2 * _WAITING_THREADS)
        self.batches = Pool("batches", cores)
        self.reads = Pool("reads", max(2, cores))
        self.fits = Pool("fits", fitters, fitters * _FITS_PER_THREAD)

    def close(self) -> None:
        for pool in vars(self).values():
            pool.close()
