"""The read throttle, which keeps clients that poll a stream from taking the processor away from writers."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

# The share of a process's cores that repeated reads get while writes keep coming.
_READ_SHARE = 1 / 6
# With the computation before it and the one after, this stays below the 5 s timeout of some HTTP libraries.
_MAX_DELAY_SECONDS = 2.0
# Writes have stopped when there has been none for this long.
_IDLE_SECONDS = 0.05


class ReadThrottle:
    def __init__(self, cores: float) -> None:
        self._read_cores = _READ_SHARE * cores
        self._writes = 0
        self._last_write = -math.inf

    @contextmanager
    def writing(self) -> Iterator[None]:
        self._writes += 1
        try:
            yield
        finally:
            self._last_write = time.monotonic()
            self._writes -= 1

    def next_start(self, started: float, reads: int) -> float:
        """When a read that has just ended may be computed again: started + duration × reads / read cores.

        `reads` different reads are wanted now. The duration is by the clock, not CPU time, so reads are
        delayed more where the processor is shared or has a quota.
        """
        if not self._written_since(started):
            return started
        now = time.monotonic()
        return min(started + (now - started) * reads / self._read_cores, now + _MAX_DELAY_SECONDS)

    async def wait_until(self, moment: float) -> None:
        """Returns early if the writes stop."""
        while (now := time.monotonic()) < moment and self._written_since(now - _IDLE_SECONDS):
            await asyncio.sleep(min(moment - now, _IDLE_SECONDS))

    def _written_since(self, moment: float) -> bool:
        return self._writes > 0 or self._last_write > moment
