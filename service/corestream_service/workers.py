"""Several processes that serve on one socket. They share nothing but Redis."""

import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

log = logging.getLogger("corestream")

_RESTART_SECONDS = 0.5


def supervise(count: int, work: Callable[[], None], stop_seconds: float) -> None:
    """Keeps `count` processes doing `work` until this one is told to exit, and then lets them finish."""
    workers: list[BaseProcess] = []
    try:
        while True:
            while len(workers) < count:
                worker = multiprocessing.get_context("spawn").Process(target=_work, args=(work,))
                worker.start()
                workers.append(worker)
            wait([worker.sentinel for worker in workers])
            time.sleep(_RESTART_SECONDS)
            for ended in [worker for worker in workers if not worker.is_alive()]:
                log.error("Worker %s ended with status %s and is started again", ended.pid, ended.exitcode)
                workers.remove(ended)
    finally:
        deadline = time.monotonic() + stop_seconds
        for each in workers:
            each.terminate()
        for each in workers:
            each.join(max(deadline - time.monotonic(), 0))
            each.kill()


def _work(work: Callable[[], None]) -> None:
    threading.Thread(target=_end_with_parent, name="parent", daemon=True).start()
    work()


def _end_with_parent() -> None:
    """Otherwise the workers of a killed service would keep its port."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGKILL)
