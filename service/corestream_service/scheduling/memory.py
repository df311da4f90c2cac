"""The memory budget of one process, which bodies, computations, replies and caches all draw on."""

import asyncio
import logging
import math
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from typing import Any

from corestream import TooLarge
from corestream.engine.runtime import Cache, usable_memory
from corestream_service import metrics
from corestream_service.config import MEGABYTE, Config

log = logging.getLogger("corestream")

# The service's default share of the machine or container. The embedded Redis needs some of the rest.
_SHARE_BESIDE_REDIS = 0.6
_SHARE_ALONE = 0.8
# Outside the budget: Python, the libraries and compiled code, light requests, and what malloc wastes.
_FIXED_BYTES = 384 * MEGABYTE
# Streams with default settings need this much.
_MIN_CAPACITY = 256 * MEGABYTE
# Caches always keep this share of the budget. The same share again is kept for small reservations.
_RESERVED_SHARE = 1 / 16
SMALL_BYTES = 16 * MEGABYTE
# Memory counts as short for this long after a refusal. Refused clients come back after a second or two.
_SHORTAGE_SECONDS = 3.0


def capacity_for(config: Config, embedded: bool) -> int:
    """The bytes in the budget of each worker."""
    default = usable_memory() * (_SHARE_BESIDE_REDIS if embedded else _SHARE_ALONE)
    total = default if config.memory_mb is None else config.memory_mb * MEGABYTE
    capacity = int(total / config.workers) - _FIXED_BYTES
    if capacity < _MIN_CAPACITY:
        log.warning(
            "Each worker has %d MB of memory, but may take %d MB; give the service more, or fewer workers",
            total / config.workers / MEGABYTE,
            (_FIXED_BYTES + _MIN_CAPACITY) / MEGABYTE,
        )
    return max(capacity, _MIN_CAPACITY)


class MemoryBudget:
    """Counts reserved bytes. Caches use what is not reserved, and shrink when it is. Thread-safe."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.reserved = 0
        self.on_release: Callable[[], None] = lambda: None
        self._small_limit = int(capacity * (1 - _RESERVED_SHARE))
        self.large_limit = int(capacity * (1 - 2 * _RESERVED_SHARE))
        """A large reservation is granted only if the total then stays within this."""
        self._lock = threading.Lock()
        self._caches: list[Cache[Any, Any]] = []
        self._senders: Counter[int] = Counter()
        self._last_shortage = -math.inf
        self._awaiting = 0
        metrics.BUDGET.set(capacity)

    @property
    def is_short(self) -> bool:
        """Whether a request has lately had to wait or been refused, so that stalled clients must go."""
        return self._awaiting > 0 or time.monotonic() - self._last_shortage < _SHORTAGE_SECONDS

    def note_shortage(self) -> None:
        self._last_shortage = time.monotonic()

    @contextmanager
    def awaited(self) -> Iterator[None]:
        """A shortage that lasts for the block. Only for the event loop."""
        self._awaiting += 1
        try:
            yield
        finally:
            self._awaiting -= 1

    def add_cache(self, cache: Cache[Any, Any]) -> None:
        with self._lock:
            self._caches.append(cache)
            self._change(0)

    def check_possible(self, size: float, what: str) -> None:
        """Refuses what would not fit even if nothing else were reserved."""
        if size > self.large_limit:
            raise TooLarge(
                f"{what} needs about {size / MEGABYTE:.0f} MB of memory, and the service has "
                f"{self.large_limit // MEGABYTE} MB for requests",
                remedy="make it smaller, or raise --memory-mb",
            )

    def try_reserve(self, size: int, held: int = 0) -> bool:
        """Grows a reservation from `held` to `size` bytes, if there is room."""
        limit = self._small_limit if size <= SMALL_BYTES else self.large_limit
        with self._lock:
            if size > held and self.reserved + size - held > limit:
                self.note_shortage()
                return False
            self._change(size - held)
        return True

    def release(self, size: int) -> None:
        if size:
            with self._lock:
                self._change(-size)
            self.on_release()

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        """Counts bytes that a finished computation has left behind. They exist, so this cannot refuse."""
        if not size:
            yield
            return
        with self._lock:
            self._change(size)
        try:
            yield
        finally:
            self.release(size)

    @contextmanager
    def sending(self, reply: bytes) -> Iterator[None]:
        """Counts a reply once, however many clients it is being sent to. Only for the event loop."""
        if not self._senders[id(reply)]:
            with self._lock:
                self._change(len(reply))
        self._senders[id(reply)] += 1
        try:
            yield
        finally:
            self._senders[id(reply)] -= 1
            if not self._senders[id(reply)]:
                del self._senders[id(reply)]
                self.release(len(reply))

    def _change(self, size: int) -> None:
        self.reserved += size
        metrics.RESERVED.set(self.reserved)
        room = max(self.capacity - self.reserved, self.capacity - self._small_limit)
        wanted = sum(cache.budget for cache in self._caches)
        for cache in self._caches:
            cache.limit_to(room * cache.budget // max(wanted, 1))


class Places:
    """A semaphore for downloads. Waiting for it counts as a shortage, so stalled holders are cut off."""

    def __init__(self, count: int, budget: MemoryBudget) -> None:
        self._semaphore = asyncio.Semaphore(count)
        self._budget = budget

    @asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        with self._budget.awaited() if self._semaphore.locked() else nullcontext():
            await self._semaphore.acquire()
        try:
            yield
        finally:
            self._semaphore.release()
