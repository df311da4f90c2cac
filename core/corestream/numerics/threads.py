"""Runs the parts of one job on several cores. The parts, and so the results, are the same on any machine."""

import math
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import copy_context
from functools import cache, partial
from typing import TypeVar

import numpy as np

from corestream.arrays import Ints
from corestream.machine import usable_cores
from corestream.work import checkpoint

T = TypeVar("T")

# Each thread may hold a leaf's working arrays.
_MAX_THREADS = 8


def parallelism() -> int:
    """The most threads that work on one job, with the caller's."""
    return min(usable_cores(), _MAX_THREADS)


@cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(1, parallelism() - 1), "corestream")


if hasattr(os, "register_at_fork"):  # A child has none of its parent's threads.
    os.register_at_fork(after_in_child=_helpers.cache_clear)


def together(tasks: Sequence[Callable[[], T]]) -> list[T]:
    """Runs the tasks in parallel, and returns their results in order.

    The caller takes tasks from the front and helpers from the back. So the caller never waits for a helper
    that is busy with another job.
    """
    waiting = deque(enumerate(tasks))
    results: dict[int, T] = {}

    def run_tasks(take: Callable[[], tuple[int, Callable[[], T]]]) -> None:
        while True:
            try:
                number, task = take()
            except IndexError:
                return
            checkpoint()
            results[number] = task()

    helpers = min(len(tasks), parallelism()) - 1
    offers = [_offer_to_helper(partial(run_tasks, waiting.pop)) for _ in range(helpers)]
    try:
        run_tasks(waiting.popleft)
    finally:
        waiting.clear()
        begun = [future for future in offers if not future.cancel()]
        wait(begun)  # After an error too, so that nothing of the job outlives this call.
    for future in begun:
        future.result()
    return [results.pop(number) for number in range(len(tasks))]


def _offer_to_helper(work: Callable[[], None]) -> Future[None]:
    """The work may never begin: no helper starts once the main thread has ended, or at a limit on threads.

    The future is our own, because `submit` can raise and still keep the work for a later helper.
    """
    future = Future[None]()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                work()
            except BaseException as error:
                future.set_exception(error)
            else:
                future.set_result(None)

    with suppress(RuntimeError):
        _helpers().submit(copy_context().run, run)
    return future


def even_slices(n: int, most: int) -> list[slice]:
    """Equal parts of n rows, of at most `most` each. There is one part, or an even number."""
    count = 1 if n <= most else 2 * math.ceil(n / most / 2)
    return [slice(n * i // count, n * (i + 1) // count) for i in range(count)]


def in_parts(work: Callable[[slice], T], n: int, most: int) -> list[T]:
    """`work` on each of the `even_slices`, side by side."""
    if n <= most:
        return [work(slice(0, n))]
    return together([partial(work, some) for some in even_slices(n, most)])


def by_halves(work: Callable[[slice, slice, Ints], T], starts: Ints) -> list[T]:
    """Splits runs of rows into two halves of about equal rows, and calls `work(runs, rows, starts)` on each.

    Run i has the rows from `starts[i]` to `starts[i + 1]`. A half's `starts` count from its own first row.
    """
    middle = int(np.abs(starts - starts[-1] / 2).argmin())
    halves = [(low, high) for low, high in ((0, middle), (middle, len(starts) - 1)) if low < high]
    return together(
        [
            partial(
                work, slice(low, high), slice(starts[low], starts[high]), starts[low : high + 1] - starts[low]
            )
            for low, high in halves
        ]
    )
