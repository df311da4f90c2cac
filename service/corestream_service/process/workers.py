"""Several processes that serve on one socket. They share data only through Redis.

Uvicorn's supervisor cannot give its workers shared counts for spreading.py, and they outlive it if it is
killed.
"""

import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, MutableSequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import cast

from corestream_service.process.spreading import NOT_ACCEPTING, WorkerSlot

log = logging.getLogger("corestream")

_RESTART_SECONDS = 0.5


def supervise(count: int, work: Callable[[WorkerSlot], None], stop_seconds: float) -> None:
    """Keeps `count` processes doing `work` until this one is told to exit, and then lets them finish."""
    spawning = multiprocessing.get_context("spawn")
    counts = cast(MutableSequence[int], spawning.RawArray("i", count))
    workers: dict[int, BaseProcess] = {}
    try:
        while True:
            for index in set(range(count)) - set(workers):
                counts[index] = NOT_ACCEPTING
                worker = spawning.Process(target=_start_worker, args=(work, WorkerSlot(counts, index)))
                worker.start()
                workers[index] = worker
            wait([worker.sentinel for worker in workers.values()])
            time.sleep(_RESTART_SECONDS)
            for index in [index for index, worker in workers.items() if not worker.is_alive()]:
                ended = workers.pop(index)
                log.error("Worker %s ended with status %s and is started again", ended.pid, ended.exitcode)
    finally:
        deadline = time.monotonic() + stop_seconds
        for each in workers.values():
            each.terminate()
        for each in workers.values():
            each.join(max(deadline - time.monotonic(), 0))
            each.kill()


def _start_worker(work: Callable[[WorkerSlot], None], slot: WorkerSlot) -> None:
    _pin_to_cores(slot.index, len(slot.counts))
    threading.Thread(target=_exit_with_parent, name="parent", daemon=True).start()
    work(slot)


def _pin_to_cores(index: int, workers: int) -> None:
    """Gives the worker an equal share of the cores, if each worker can have one.

    Its threads hand the GIL to each other, which is slow if the next must wait for another worker's core.
    """
    if hasattr(os, "sched_setaffinity") and workers <= len(cores := sorted(os.sched_getaffinity(0))):
        os.sched_setaffinity(0, cores[len(cores) * index // workers : len(cores) * (index + 1) // workers])


def _exit_with_parent() -> None:
    """Otherwise the workers of a killed service would keep its port."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGKILL)
