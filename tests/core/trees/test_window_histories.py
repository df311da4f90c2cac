"""Random histories of two edges, a relay and two centres, checked against plain sets of rows."""

import pickle
from dataclasses import dataclass, field

import numpy as np
import pytest
from forests import LEAF, QUICK, Clock, assert_tight

from corestream import Stream


@dataclass
class Rows:
    """Every row that was ever sent. A row's id is its position here."""

    points: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))
    weights: np.ndarray = field(default_factory=lambda: np.empty(0))
    buckets: np.ndarray = field(default_factory=lambda: np.empty(0))


class Modelled:
    """A stream, the ids that it was sent, and those that it knows to be deleted."""

    def __init__(self, rows, clock, keep, retain):
        self.rows, self.clock, self.keep = rows, clock, keep
        self.stream = Stream(**QUICK, window={"keep_buckets": keep}, retain=retain, clock=clock)
        self.sent, self.deleted = set(), set()

    def live(self, buckets=None):
        ids = np.fromiter(self.sent - self.deleted, int)
        return ids[self.rows.buckets[ids] > self.clock.now // 60 - (buckets or self.keep)]

    def add(self, rng):
        rows, count = self.rows, rng.choice([1, 30, 3000, LEAF, 3 * LEAF])
        ids = len(rows.points) + np.arange(count)
        points, weights = rng.normal(size=(count, 2)), rng.choice([0, 1, 2.5], count)
        times = self.clock.now - 60 * rng.integers(rng.integers(1, self.keep + 1), size=count)
        self.stream.add(points, weights, ids, times)
        rows.points = np.vstack([rows.points, points])
        rows.weights = np.append(rows.weights, weights)
        rows.buckets = np.append(rows.buckets, times // 60)
        self.sent.update(ids.tolist())

    def delete(self, rng):
        doomed = rng.permutation(self.live())[: rng.choice([1, 20, 500])].tolist()
        assert self.stream.delete_items(ids=doomed).deleted == len(doomed)
        self.deleted.update(doomed)

    def merge(self, source):
        self.stream.merge(source.stream)
        self.sent.update(source.live().tolist())
        self.deleted |= source.deleted

    def check(self, stream, buckets):
        rows, ids = self.rows, self.live(buckets)
        span = {"since": (self.clock.now // 60 - buckets + 1) * 60}
        summary, weights = stream.summary(**span), rows.weights[ids]
        assert (summary.count, summary.total_weight) == (len(ids), pytest.approx(weights.sum(), rel=1e-9))
        if not weights.any():
            return
        items = stream.snapshot(**span).items()
        kept = items.ids.astype(int)
        assert np.isin(kept, ids).all()
        assert len(set(kept)) == len(set(items.indices)) == len(items)
        np.testing.assert_array_equal(items.values, rows.points[kept])
        assert items.weights.min() > 0
        assert items.weights.sum() == pytest.approx(weights.sum(), rel=1e-9)
        mean = np.average(rows.points[ids], 0, weights)
        assert summary.mean == pytest.approx(mean, abs=0.2 if summary.estimated else 1e-9)
        reply = stream.evaluate({"type": "kcenter", "centers": [[0, 0]]}, **span)
        radius = np.linalg.norm(rows.points[ids[weights > 0]], axis=1).max()
        assert reply.lower * (1 - 1e-12) <= radius <= reply.upper * (1 + 1e-12)


@pytest.mark.parametrize("seed", range(2))
def test_every_stream_holds_just_the_rows_that_it_should(seed):
    rng, rows, clock = np.random.default_rng(seed), Rows(), Clock()
    shapes = [(2, True), (3, True), (5, seed % 2 == 0), (200, False), (8, True)]
    near, far, relay, centre, keeper = every = [Modelled(rows, clock, *shape) for shape in shapes]
    links = [(centre, near), (relay, far), (centre, relay), (keeper, near), (keeper, far)]
    for _ in range(120):
        action = rng.choice(["add", "delete", "merge", "wait", "pickle"], p=[0.2, 0.2, 0.4, 0.15, 0.05])
        target = every[rng.integers(2 if action == "delete" or rng.random() < 0.7 else len(every))]
        if action == "add":
            target.add(rng)
        elif action == "delete":
            target.delete(rng)
        elif action == "merge":
            target, source = links[rng.integers(len(links))]
            target.merge(source)
        elif action == "wait":
            clock.now += rng.choice([20, 60, 180, 7500], p=[0.3, 0.4, 0.25, 0.05])
            target.stream.tidy()
            assert target.stream._memory.head.count == len(target.live())
        else:
            target.stream = pickle.loads(pickle.dumps(target.stream))
            target.stream._clock = clock
        target.check(target.stream, rng.integers(1, target.keep + 1))
    for each in every:
        assert_tight(each.stream)
        each.check(each.stream, each.keep)
        each.check(Stream.restore(each.stream.export(), clock), each.keep)
