"""Every long computation reaches checkpoints, at which a supervisor can stop it."""

import json

import numpy as np
import pytest

from corestream import Stream
from corestream.errors import Stopped
from corestream.io.json.structs import write_coreset
from corestream.queries import QUERIES, parse_query
from corestream.work import supervised_by

ROWS = np.random.default_rng(0).normal(size=(20_000, 8))


class Countdown:
    """Stops the computation at its nth checkpoint."""

    def __init__(self, checkpoints):
        self.left = checkpoints

    def checkpoint(self):
        self.left -= 1
        if self.left <= 0:
            raise Stopped

    def reserve(self, demand):
        self.checkpoint()


def bucketed(buckets, rows):
    window = {"bucket_seconds": 60, "keep_buckets": 1000}
    stream = Stream(dim=8, size=200, window=window, clock=lambda: 1e9)
    for bucket in range(buckets):
        stream.add(rows + bucket, time=1e9 - 60 * bucket)
    return stream


READS = {
    "coreset": lambda stream: stream.coreset().weights.tolist(),
    "summary": lambda stream: stream.summary(),
    "evaluate": lambda stream: stream.evaluate({"type": "kmeans", "centers": ROWS[:5000].tolist()}),
    "trend": lambda stream: stream.trend({"type": "kmeans", "centers": ROWS[:5].tolist()}),
    "fit": lambda stream: stream.fit({"type": "kmeans", "k": 2, "n_init": 1}),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_read_can_be_stopped_midway_and_then_gives_the_same_answer(read):
    stream = bucketed(80, ROWS[:300])
    with supervised_by(Countdown(5)), pytest.raises(Stopped):
        read(stream)
    assert read(stream) == read(bucketed(80, ROWS[:300]))


def test_a_large_coreset_is_encoded_in_steps_that_join_up():
    stream = Stream(dim=8, size=len(ROWS))
    stream.add(ROWS)
    coreset = stream.coreset()
    with supervised_by(Countdown(4)), pytest.raises(Stopped):
        write_coreset(coreset, stream.settings)
    assert json.loads(write_coreset(coreset, stream.settings))["points"] == ROWS.tolist()


@pytest.mark.parametrize("name", QUERIES.classes)
def test_costs_in_blocks_are_the_costs_of_all_items_at_once(name, monkeypatch):
    query, stream = parse_query({"type": name, **QUERIES.classes[name].example}), Stream(dim=2)
    stream.add(rows := ROWS[:1000, :2] * 5)
    whole, labels = stream.evaluate(query), query.predict(rows)
    monkeypatch.setattr("corestream.queries.base._WORK_PER_CHECKPOINT", 1)
    with supervised_by(Countdown(8)), pytest.raises(Stopped):
        stream.evaluate(query)
    in_blocks = stream.evaluate(query)
    assert [in_blocks.cost, *in_blocks.shares] == pytest.approx([whole.cost, *whole.shares], rel=1e-12)
    assert (query.predict(rows) == labels).all()
