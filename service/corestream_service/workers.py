"""Several processes that serve on one socket. They share no data but through Redis."""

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

from corestream_service.spreading import ABSENT, Seat

log = logging.getLogger("corestream")

_RESTART_SECONDS = 0.5


def supervise(count: int, work: Callable[[Seat], None], stop_seconds: float) -> None:
    """Keeps `count` processes doing `work` until this one is told to exit, and then lets them finish."""
    spawning = multiprocessing.get_context("spawn")
    counts = cast(MutableSequence[int], spawning.RawArray("i", count))
    workers: dict[int, BaseProcess] = {}
    try:
        while True:
            for index in set(range(count)) - set(workers):
                counts[index] = ABSENT
                worker = spawning.Process(target=_work, args=(work, Seat(counts, index)))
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


def _work(work: Callable[[Seat], None], seat: Seat) -> None:
    threading.Thread(target=_end_with_parent, name="parent", daemon=True).start()
    work(seat)


def _end_with_parent() -> None:
    """Otherwise the workers of a killed service would keep its port."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGKILL)
