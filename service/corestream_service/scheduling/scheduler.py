"""Decides when a computation may use a core and memory: a multilevel feedback queue.

Every computation starts as a light one, and asks for nothing. When it declares a larger demand through
`corestream.work.reserve`, or a checkpoint finds that it has run too long, it moves to the queue for its size.
There its thread waits for a slot and for memory. Queues share no slots, so none waits for those of another.
"""

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from corestream.engine.runtime import Demand
from corestream.errors import Stopped
from corestream_service import metrics
from corestream_service.config import MEGABYTE
from corestream_service.errors import Busy
from corestream_service.scheduling.memory import SMALL_BYTES, MemoryBudget

LIGHT = Demand(seconds=0.05, memory=4 * MEGABYTE)
"""The most that a light computation needs."""

# Waiting computations start in the order of arrival + min(_DELAY_FACTOR × seconds, _MAX_DELAY_SECONDS).
# So short ones go first, and long ones are not starved.
_DELAY_FACTOR = 30
_MAX_DELAY_SECONDS = 30
# If memory is short although nothing is being computed, a waiting computation is refused after this long.
_STUCK_SECONDS = 10
_RECHECK_SECONDS = 1


@dataclass(eq=False)
class Queue:
    name: str
    slots: int
    """How many of its computations run at once."""
    max_seconds: float = math.inf
    """A longer computation belongs in the next queue."""
    max_waiting: float = math.inf
    waits_for_clients: bool = False
    """Whether its computations read from the network, so that nothing says when they will end."""
    running: int = 0
    waiting: int = 0

    def count(self, running: int = 0, waiting: int = 0) -> None:
        self.running += running
        self.waiting += waiting
        metrics.RUNNING.labels(self.name).set(self.running)
        metrics.WAITING.labels(self.name).set(self.waiting)


class Computation:
    """One call on a thread of a pool. It is the `Supervisor` of that call."""

    def __init__(self, scheduler: "Scheduler", queues: Sequence[Queue], on_heavy: Callable[[], None]) -> None:
        """`queues` go from short to long. `on_heavy` is called when the computation stops being light."""
        self._scheduler = scheduler
        self._queues = queues
        self._on_heavy = on_heavy
        self._thread = 0
        self._started = 0.0
        self._demand = LIGHT
        self.is_light = True
        self.stopped = False
        # The scheduler's lock guards the rest.
        self.queue: Queue | None = None
        """Where it holds a slot."""
        self.memory = 0

    def start(self) -> None:
        """Call this on the computation's own thread."""
        self._thread = threading.get_ident()
        self._started = time.thread_time()

    def checkpoint(self) -> None:
        if self.stopped or self._scheduler.closed:
            raise Stopped("nobody waits for this computation any more")
        if threading.get_ident() == self._thread:
            allowed = LIGHT.seconds if self.queue is None else self.queue.max_seconds
            if (used := time.thread_time() - self._started) > allowed:
                self._grow(Demand(seconds=used))

    def reserve(self, demand: Demand) -> None:
        larger = demand.seconds > self._demand.seconds or demand.memory > self._demand.memory
        if larger and threading.get_ident() == self._thread:  # Helper threads work within its demand.
            self._grow(demand)
        self.checkpoint()

    def _grow(self, demand: Demand) -> None:
        if not self._queues:
            return
        seconds = max(demand.seconds, self._demand.seconds)
        memory = max(demand.memory, self._demand.memory)
        queue = next(each for each in self._queues if seconds <= each.max_seconds)
        if self.is_light:
            self.is_light = False
            self._on_heavy()
        self._scheduler.admit(self, queue, Demand(seconds, memory))
        self._demand = Demand(seconds, memory)


@dataclass(eq=False)
class _Waiter:
    computation: Computation
    queue: Queue
    memory: int
    priority: float
    """Lower goes first."""
    woken: threading.Event


class Scheduler:
    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self._lock = threading.Lock()
        self._waiters: list[_Waiter] = []
        self._computing = 0
        """Those that hold a slot and will end by themselves, which frees their memory."""
        self._last_progress = time.monotonic()
        self.closed = False
        budget.on_release = self._reconsider

    def admit(self, computation: Computation, queue: Queue, demand: Demand) -> None:
        """Blocks until the computation has a slot and its memory. Meanwhile it keeps what memory it has."""
        self._budget.check_possible(demand.memory, "this request")
        arrived = time.monotonic()
        with self._lock:
            if computation.queue is queue:  # It only needs more memory, and the sooner it ends the better.
                priority = -math.inf
            elif queue.waiting >= queue.max_waiting:
                raise Busy(
                    f"{queue.running + queue.waiting} {queue.name} are in progress, which is the limit"
                )
            else:
                priority = arrived + min(_DELAY_FACTOR * demand.seconds, _MAX_DELAY_SECONDS)
            waiter = _Waiter(computation, queue, int(demand.memory), priority, threading.Event())
            self._free_slot(computation)
            self._waiters.append(waiter)
            self._waiters.sort(key=lambda each: each.priority)
            queue.count(waiting=1)
            self._dispatch()
        while not self._is_admitted(waiter, arrived):
            if not waiter.woken.wait(_RECHECK_SECONDS) and waiter is next(iter(self._waiters), None):
                self._reconsider()  # Renews the note that memory is short.

    def stop(self, computation: Computation) -> None:
        """The computation raises Stopped: at once if it is waiting, and else at its next checkpoint."""
        with self._lock:
            computation.stopped = True
            for waiter in self._waiters:
                if waiter.computation is computation:
                    waiter.woken.set()

    def finish(self, computation: Computation) -> None:
        """Frees its slot and its memory."""
        with self._lock:
            self._free_slot(computation)
        self._budget.release(computation.memory)
        self._reconsider()

    def close(self) -> None:
        """Stops every computation."""
        with self._lock:
            self.closed = True
            for waiter in self._waiters:
                waiter.woken.set()

    def _is_admitted(self, waiter: _Waiter, arrived: float) -> bool:
        """Raises if the waiter must give up."""
        with self._lock:
            if waiter.computation.queue is not None:
                return True
            stopped = waiter.computation.stopped or self.closed
            idle_seconds = time.monotonic() - max(arrived, self._last_progress)
            if not stopped and (self._computing or idle_seconds < _STUCK_SECONDS):
                return False
            if waiter.computation.memory:  # It is about to free that, so the others wait a while longer.
                self._last_progress = time.monotonic()
            self._remove(waiter)
            self._dispatch()
        if stopped:
            raise Stopped("nobody waits for this computation any more")
        raise Busy("other requests are using the memory that this one needs")

    def _reconsider(self) -> None:
        with self._lock:
            self._dispatch()

    def _dispatch(self) -> None:
        """Starts those that have a slot and memory.

        Once one lacks memory, those behind it get no large part of what is being freed, or it might never
        have enough. While nothing is being computed they do, since it may be their bodies that it waits for.
        """
        saving_up = False
        for waiter in list(self._waiters):
            computation = waiter.computation
            if waiter.queue.running >= waiter.queue.slots:
                continue
            if saving_up and self._computing and waiter.memory > SMALL_BYTES:
                continue
            if not self._budget.try_reserve(waiter.memory, computation.memory):
                saving_up = True
                continue
            self._remove(waiter)
            computation.memory = waiter.memory
            computation.queue = waiter.queue
            waiter.queue.count(running=1)
            self._computing += not waiter.queue.waits_for_clients
            waiter.woken.set()

    def _remove(self, waiter: _Waiter) -> None:
        self._waiters.remove(waiter)
        waiter.queue.count(waiting=-1)

    def _free_slot(self, computation: Computation) -> None:
        if (queue := computation.queue) is not None:
            computation.queue = None
            queue.count(running=-1)
            self._computing -= not queue.waits_for_clients
            self._last_progress = time.monotonic()
