"""Keeps clients that repeat a read from taking the processor away from writers."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

# Of a process's cores, while writes keep coming.
_READS_SHARE = 1 / 6
# With the computation before it and the one after, below the 5 s at which some HTTP libraries give up.
_LONGEST_REST_SECONDS = 2.0
# Writers that wait for their replies leave shorter gaps than this.
_LULL_SECONDS = 0.05


class Pacing:
    def __init__(self, cores: float) -> None:
        self._cores_for_reads = _READS_SHARE * cores
        self._writes, self._last_write = 0, -math.inf

    @contextmanager
    def writing(self) -> Iterator[None]:
        self._writes += 1
        try:
            yield
        finally:
            self._last_write = time.monotonic()
            self._writes -= 1

    def next_start(self, started: float, reads: int) -> float:
        """When a read that has just been computed may begin again, as one of `reads` that are wanted.

        It goes by the clock, so that reads give way further where the processor is shared or rationed.
        """
        if not self._written_since(started):
            return started
        now = time.monotonic()
        return min(started + (now - started) * reads / self._cores_for_reads, now + _LONGEST_REST_SECONDS)

    async def rest(self, until: float) -> None:
        """Ends early if the writes do."""
        while (now := time.monotonic()) < until and self._written_since(now - _LULL_SECONDS):
            await asyncio.sleep(min(until - now, _LULL_SECONDS))

    def _written_since(self, moment: float) -> bool:
        return self._writes > 0 or self._last_write > moment
