"""Monitors of a stream in process."""

import pickle

import pytest
from fleets import FLEET, HOUR, LAST_HOURS, readings

from corestream import InvalidInput, NotSaved, Stream, TooLarge, limits

START = 1_800_000_000


def at_start():
    return START + 10


def test_a_monitor_runs_when_saved_and_again_once_a_bucket_has_closed():
    now = [START + 10]
    stream = Stream(**FLEET, clock=lambda: now[0])
    first = stream.save_monitor("fleet", **LAST_HOURS)
    assert (first.score, first.report) == (None, None)
    assert "no items" in first.error
    stream.add(**readings(START, faulty="c"))
    assert stream.monitor("fleet") == first
    now[0] += HOUR
    later = stream.monitor("fleet")
    assert (later.error, later.drifted, later.ran_at.timestamp()) == (None, True, now[0])
    assert later.report == stream.drift(**LAST_HOURS)
    assert [(each.name, each.score, each.report) for each in stream.monitors()] == [
        ("fleet", later.score, None)
    ]
    stream.delete_monitor("fleet")
    with pytest.raises(NotSaved, match="no monitor named 'fleet'"):
        stream.monitor("fleet")


def test_exports_and_pickles_keep_monitors_and_a_merge_takes_those_whose_names_are_free():
    edge, centre = Stream(**FLEET, clock=at_start), Stream(**FLEET, clock=at_start)
    for name in ("both", "own"):
        edge.save_monitor(name, **LAST_HOURS)
    edge.save_model("own", {"type": "kmeans", "centers": [[0, 0]]})
    assert pickle.loads(pickle.dumps(edge)).monitors() == edge.monitors()
    centre.save_monitor("both", current={"since": "-1h"})
    centre.merge(edge)
    assert {each.name: each.request.by for each in centre.monitors()} == {"both": None, "own": "pump"}


def test_a_request_that_no_batch_could_mend_is_not_saved(monkeypatch):
    stream = Stream(**FLEET)
    with pytest.raises(InvalidInput, match="no tag 'site'"):
        stream.save_monitor("m", **LAST_HOURS | {"by": "site"})
    with pytest.raises(TooLarge, match="the monitor takes"):
        stream.save_monitor(
            "m", current={"where": {"pump": [str(i) for i in range(9000)] + ["x" * 200] * 100}}
        )
    monkeypatch.setitem(limits.MAX_SAVED, "monitor", 0)
    with pytest.raises(TooLarge, match="0 monitors"):
        stream.save_monitor("m", **LAST_HOURS)
    assert stream.monitors() == []
