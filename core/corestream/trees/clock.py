"""Which readings of the clock may be trusted to remove data.

Reads follow the clock at once, since a wrong read ends with the wrong time. Expiry and compaction cannot be
undone, so they follow a jump of the system's clock only after it has lasted for SETTLE_SECONDS. A process
notices a jump against its monotonic clock. It cannot notice one from before its start, so the service, which
removes data unasked, also takes a long gap since a stream's last commit for a jump.
"""

import math
import threading
import time
from dataclasses import dataclass

from corestream.trees.head import Head

SETTLE_SECONDS = 300
# The system clock has jumped if it moves this much more, or less, than the monotonic clock.
_TOLERANCE_SECONDS = 1.0


@dataclass(frozen=True)
class Reading:
    now: float
    """In Unix seconds."""
    steady_since: float = -math.inf
    """The clock is taken to have run without a jump from this time until `now`."""


@dataclass
class _Stretch:
    """A period in which the clock has not jumped."""

    offset: float
    """The clock's reading less the monotonic clock's."""
    began: float
    steady_since: float


class WatchedClock:
    """The system's clock, with readings that say how long it has been steady. Threads may share it."""

    def __init__(self, doubts_start: bool = False) -> None:
        """With `doubts_start`, the first reading is taken to be steady only for the last SETTLE_SECONDS."""
        self._steady_before_start = SETTLE_SECONDS if doubts_start else math.inf
        self._lock = threading.Lock()
        self._believed: _Stretch | None = None
        self._jumped: _Stretch | None = None

    def read(self) -> Reading:
        with self._lock:
            now = time.time()
            stretch = self._stretch_of(now, now - time.monotonic())
            if now - stretch.began >= SETTLE_SECONDS:
                stretch.steady_since = -math.inf
                self._believed = stretch
            return Reading(now, stretch.steady_since)

    def _stretch_of(self, now: float, offset: float) -> _Stretch:
        if self._believed is None:
            self._believed = _Stretch(offset, now, now - self._steady_before_start)
        for stretch in (self._believed, self._jumped):
            if stretch is not None and abs(offset - stretch.offset) <= _TOLERANCE_SECONDS:
                stretch.offset = offset
                self._jumped = None if stretch is self._believed else stretch
                return stretch
        self._jumped = _Stretch(offset, now, now)
        return self._jumped


def trusted_time(head: Head, reading: Reading) -> float:
    """The time by which this stream's buckets may expire. It is never later than the reading."""
    if not (head.trees or head.manifest):
        return reading.now
    last = head.clock or head.stamp / 1e6  # Format version 1 has only the stamp.
    # A jump that an earlier commit saw has lasted if the clock is still well past it. So expiry goes on in a
    # service that never runs for long.
    if head.jump and head.jump + SETTLE_SECONDS <= reading.now:
        last = head.jump
    return reading.now if last >= reading.steady_since else last


def untrusted_jump(head: Head, reading: Reading) -> float:
    """What a commit at this reading stores as `Head.jump`: the first reading since the jump, or 0."""
    trusted = trusted_time(head, reading)
    if trusted == reading.now:
        return 0.0
    return head.jump if trusted < head.jump <= reading.now else reading.now
