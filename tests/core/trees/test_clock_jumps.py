"""Nothing is removed by a jump of the system's clock that has not lasted, and expiry goes on after it."""

import pickle
import time
from types import SimpleNamespace

import numpy as np
import pytest
from forests import LEAF, NOON, QUICK, Clock, assert_holds, rows

from corestream import Stream
from corestream.trees.clock import WatchedClock

HOUR = {"bucket_seconds": 60, "keep_buckets": 60}


def stored(stream):
    """How many items the stream stores, whether or not reads see them."""
    return stream._memory.head.count


@pytest.fixture
def clock(monkeypatch):
    """The system's clock. Setting `now` makes it jump, and `run` lets time pass."""
    clock = Clock()
    clock.monotonic = 0.0

    def run(seconds):
        clock.now += seconds
        clock.monotonic += seconds

    clock.run = run
    system = SimpleNamespace(time=clock, monotonic=lambda: clock.monotonic)
    for module in ("corestream.stream", "corestream.trees.clock"):
        monkeypatch.setattr(f"{module}.time", system)
    return clock


def filled(clock, count=3 * LEAF):
    stream = Stream(**QUICK, window=HOUR, clock=clock)
    stream.add(rows(count))
    return stream


@pytest.mark.parametrize("seconds", [600, 7200, 10**8, -7200])
@pytest.mark.parametrize("restarted", [False, True])
def test_a_short_jump_changes_nothing_and_expiry_then_goes_on(clock, seconds, restarted):
    stream = filled(clock)
    before = stream.summary().nodes
    clock.now += seconds
    if restarted:  # As a service that starts while the clock is wrong.
        stream._system_clock = WatchedClock(doubts_start=True)
    for _ in range(5):
        clock.run(1)
        stream.add(np.empty((0, 2)))
        stream.tidy()
    clock.now -= seconds
    assert stream.summary().nodes == before
    for _ in range(61):
        clock.run(60)
        stream.tidy()
    assert stored(stream) == 0


def test_rows_that_came_during_a_jump_are_counted_only_while_they_are_in_the_window(clock):
    stream = filled(clock, 10)
    clock.now += 7200
    assert stream.add(rows(3)).count == stream.info().count == 3
    clock.now -= 7200
    assert stream.add(rows(1)).count == stream.info().count == 11


def test_a_jump_that_lasts_is_followed(clock):
    stream = filled(clock)
    clock.now += 7200
    for _ in range(5):
        stream.tidy()
        assert (stream.info().count, stored(stream)) == (0, 3 * LEAF)
        clock.run(60)
    stream.tidy()
    assert stored(stream) == 0


def test_expiry_goes_on_after_a_lasting_jump_is_corrected(clock):
    clock.now = NOON + 10**7
    stream = filled(clock)
    clock.now = NOON
    stream.add(rows(5))
    for _ in range(61):
        clock.run(60)
        stream.tidy()
    assert stored(stream) == 3 * LEAF


@pytest.mark.parametrize("free", [Stream.tidy, lambda stream: stream.add(rows(1, 1))], ids=["tidy", "add"])
def test_a_replay_with_its_own_clock_frees_expired_items_at_once(free):
    stream = filled(clock := Clock(), 10)
    clock.now += 7200
    assert rows(1).tobytes() not in stream.export()
    free(stream)
    assert rows(1).tobytes() not in pickle.dumps(stream)


def test_a_pickle_that_is_loaded_hours_later_frees_expired_items_at_once(monkeypatch):
    saved, real = pickle.dumps(filled(time.time, 10)), time.time
    monkeypatch.setattr(
        "corestream.trees.clock.time", SimpleNamespace(time=lambda: real() + 7200, monotonic=time.monotonic)
    )
    (stream := pickle.loads(saved)).tidy()
    assert stored(stream) == 0


def test_the_system_clock_is_checked_against_the_monotonic_one_to_the_second(monkeypatch):
    ahead, real = 0, time.time
    monkeypatch.setattr(time, "time", lambda: real() + ahead)
    stream = Stream(**QUICK, window={"bucket_seconds": 1, "keep_buckets": 60}, clock=time.time)
    stream.add(rows(10))
    ahead = 100
    stream.tidy()
    assert stream.info().count == 0
    ahead = 0
    assert_holds(stream, rows(10))


@pytest.mark.parametrize("jumping", ["edge", "centre"])
def test_a_merge_during_a_jump_loses_nothing(clock, jumping):
    clocks = {"edge": Clock(), "centre": Clock(), jumping: clock}
    edge, centre = filled(clocks["edge"], 10), Stream(**QUICK, window=HOUR, clock=clocks["centre"])
    centre.merge(edge)
    edge.add(rows(5, 1))
    clock.now += 7200
    centre.merge(edge)
    clock.now -= 7200
    assert_holds(centre, np.vstack([rows(10), rows(5, 1)]))
