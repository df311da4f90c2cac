import multiprocessing
import os
import subprocess
import sys
import threading
from functools import partial

import numpy as np
import pytest

from corestream import Stream
from corestream.numerics import threads
from corestream.numerics.threads import by_halves, together


def test_results_come_in_the_order_of_the_tasks_however_they_nest():
    def row(i):
        return together([partial(divmod, 7 * i + j, 7) for j in range(7)])

    assert together([partial(row, i) for i in range(20)]) == [[(i, j) for j in range(7)] for i in range(20)]


def test_an_error_on_a_helper_reaches_the_caller(monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: 2)
    begun = threading.Event()

    def failing():
        begun.set()
        raise MemoryError("on the helper")

    with pytest.raises(MemoryError, match="on the helper"):
        together([partial(begun.wait, 30), failing])


def test_work_goes_on_after_the_main_thread_has_ended():
    program = """if True:
        import atexit, threading
        from corestream.numerics import threads

        def work():
            print(threads.together([int, str, list]))

        threads.usable_cores = lambda: 2
        threading.Thread(target=lambda: (threading.main_thread().join(), work())).start()
        atexit.register(work)
    """
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert (ended.stderr, ended.stdout) == ("", "[0, '', []]\n" * 2)


def test_work_goes_on_where_no_thread_can_be_started(monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: 2)
    monkeypatch.setattr(threads, "_helpers", threads._helpers.__wrapped__)
    before = threading.stack_size(2**60)
    try:
        assert together([int, str, list]) == [0, "", []]
    finally:
        threading.stack_size(before)


@pytest.mark.parametrize("starts", [[0, 9], [0, 0, 4, 4, 9], [0, 1, 2, 9, 9], [0, 8, 9]])
def test_halves_hold_each_run_once(starts):
    values, starts = np.arange(9), np.array(starts)
    halves = by_halves(lambda _, some, cuts: np.split(values[some], cuts[1:-1]), starts)
    assert [list(run) for half in halves for run in half] == [
        list(run) for run in np.split(values, starts[1:-1])
    ]


def kept_indices():
    stream = Stream(dim=5, size=100)
    stream.add(np.random.default_rng(0).normal(size=(50_000, 5)))
    coreset = stream.coreset()
    return coreset.indices.tolist(), coreset.weights.tolist()


def test_the_coreset_is_the_same_on_any_number_of_cores(monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: 1)
    alone = kept_indices()
    monkeypatch.setattr(threads, "usable_cores", lambda: 8)
    assert kept_indices() == alone


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_reduces_as_its_parent_does():
    expected = kept_indices()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(kept_indices).get(60) == expected
