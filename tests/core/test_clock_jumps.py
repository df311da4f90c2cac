"""Nothing is removed by a jump of the clock that has not lasted, and expiry goes on after it."""

import pickle
import time

import numpy as np
import pytest
from forests import LEAF, NOON, QUICK, Clock, assert_holds, assert_tight, rows

from corestream import Stream

HOUR = {"bucket_seconds": 60, "keep_buckets": 60}


def stored(stream):
    """How many items the stream stores, whether or not reads see them."""
    return stream._memory.head.count


def filled(clock, count=3 * LEAF):
    stream = Stream(**QUICK, window=HOUR, clock=clock)
    stream.add(rows(count))
    return stream


@pytest.mark.parametrize("seconds", [600, 7200, 10**8, -7200])
@pytest.mark.parametrize("reloaded", [False, True])
def test_a_short_jump_changes_nothing_and_expiry_then_goes_on(seconds, reloaded):
    stream = filled(Clock())
    before = stream.summary().nodes
    stream._clock.now += seconds
    if reloaded:  # As a process that starts while the clock is wrong.
        stream = pickle.loads(pickle.dumps(stream))
    for _ in range(5):
        stream._clock.now += 1
        stream.add(np.empty((0, 2)))
        stream.tidy()
    stream._clock.now -= seconds
    assert stream.summary().nodes == before
    for _ in range(61):
        stream._clock.now += 60
        stream.tidy()
    assert stored(stream) == 0


def test_rows_that_came_during_a_jump_are_counted_only_while_they_are_in_the_window():
    stream = filled(clock := Clock(), 10)
    clock.now += 7200
    assert stream.add(rows(3)).count == stream.info().count == 3
    clock.now -= 7200
    assert stream.add(rows(1)).count == stream.info().count == 11


def test_a_jump_that_lasts_is_followed():
    stream = filled(clock := Clock())
    clock.now += 7200
    for _ in range(5):
        stream.tidy()
        assert (stream.info().count, stored(stream)) == (0, 3 * LEAF)
        clock.now += 60
    stream.tidy()
    assert stored(stream) == 0


def test_expiry_goes_on_after_a_lasting_jump_is_corrected():
    stream = filled(clock := Clock(NOON + 10**7))
    clock.now = NOON
    stream.add(rows(5))
    for _ in range(61):
        clock.now += 60
        stream.tidy()
    assert stored(stream) == 3 * LEAF


@pytest.mark.parametrize("reloaded", [False, True])
def test_a_replay_in_long_steps_stays_bounded(reloaded):
    stream = filled(Clock(), 10)
    for _ in range(10):
        stream._clock.now += 7200
        stream = pickle.loads(pickle.dumps(stream)) if reloaded else stream
        assert stream.add(rows(10)).count == 10
        assert stored(stream) <= 20
    assert_tight(stream)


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
def test_a_merge_during_a_jump_loses_nothing(jumping):
    clocks = {"edge": Clock(), "centre": Clock()}
    edge, centre = filled(clocks["edge"], 10), Stream(**QUICK, window=HOUR, clock=clocks["centre"])
    centre.merge(edge)
    edge.add(rows(5, 1))
    clocks[jumping].now += 7200
    centre.merge(edge)
    clocks[jumping].now -= 7200
    assert_holds(centre, np.vstack([rows(10), rows(5, 1)]))
