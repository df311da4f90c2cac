"""Lending parts of one job to idle cores. The parts are the same on any machine, and so are the results."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import TypeVar

import numpy as np

from corestream.arrays import Ints
from corestream.machine import usable_cores

T = TypeVar("T")

# Each thread may hold a leaf's working arrays.
MOST_HELPERS = 7


@cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(1, min(usable_cores() - 1, MOST_HELPERS)), "corestream")


if hasattr(os, "register_at_fork"):  # A child has none of its parent's threads.
    os.register_at_fork(after_in_child=_helpers.cache_clear)


def together(tasks: Sequence[Callable[[], T]]) -> list[T]:
    """The tasks' results. The caller does each that no helper has begun, so it never waits in a queue."""
    waiting, results = deque(enumerate(tasks)), dict[int, T]()

    def work(take: Callable[[], tuple[int, Callable[[], T]]]) -> None:
        while True:
            try:
                number, task = take()
            except IndexError:
                return
            results[number] = task()

    helpers = min(len(tasks), usable_cores(), MOST_HELPERS + 1) - 1
    lent = [_lent(partial(work, waiting.pop)) for _ in range(helpers)]
    try:
        work(waiting.popleft)
    finally:
        waiting.clear()
    for future in lent:
        if not future.cancel():
            future.result()
    return [results.pop(number) for number in range(len(tasks))]


def _lent(work: Callable[[], None]) -> Future[None]:
    """No helper may ever begin it: there are none once the main thread has ended, or at a limit on threads.

    The future is not the executor's, as that can raise and still keep the work for a later helper.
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
        _helpers().submit(run)
    return future


def by_halves(work: Callable[[slice, slice, Ints], T], starts: Ints) -> list[T]:
    """`work(runs, rows, starts)` for each half of some runs of rows, with `starts` that begin at 0."""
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
