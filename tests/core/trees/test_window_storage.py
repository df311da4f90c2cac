"""A window stores little more than its rows, commits are bounded, and nothing is written unless it is due."""

import pickle

import numpy as np
import pytest
from forests import LEAF, NOON, QUICK, Clock, assert_holds, assert_tight, rows

from corestream import Stream
from corestream.trees import codec, maintenance
from corestream.trees.aging import is_maintenance_due
from corestream.trees.clock import Reading
from corestream.trees.memory_store import MemoryStore


def windowed(keep=1440, **settings):
    clock = Clock()
    return Stream(**QUICK | settings, window={"keep_buckets": keep}, clock=clock), clock


def row_bytes(count, dim):
    return 8 * (dim + 2) * count


@pytest.fixture
def commits(monkeypatch):
    """The bytes that each change to a stream writes."""
    sizes, apply = [], MemoryStore.apply

    def measured(store, change):
        if change.head != store.head:
            appended = b"" if change.appended is None else codec.encode_items(change.appended)
            records = [
                codec.encode_head(change.head),
                appended,
                *(new.encoded.joined() for new in change.made.values()),
            ]
            sizes.append(sum(map(len, records)))
        apply(store, change)

    monkeypatch.setattr(MemoryStore, "apply", measured)
    return sizes


def test_a_slow_feed_into_a_wide_window_is_stored_and_read_as_its_rows(commits):
    (stream, _), rng = windowed(dim=512, size=2000, covariance=True), np.random.default_rng(0)
    points = rng.normal(size=(6250, 512))
    stream.add(points[:530], time=NOON - 60 * np.arange(530, 0, -1))
    stream.add(points[530:])
    assert max(commits) < 1.5 * row_bytes(6250, 512)
    assert len(pickle.dumps(stream)) < row_bytes(6250, 512)
    old = stream.snapshot(until=NOON)
    assert old.nodes == ()
    np.testing.assert_array_equal(old.coreset().points, points[:530])
    np.testing.assert_allclose(stream.summary().covariance, np.cov(points.T, ddof=0), atol=1e-12)


@pytest.mark.parametrize("retain", [False, True])
def test_rows_scattered_over_many_buckets_keep_every_commit_bounded_and_segments_few(retain, commits):
    (stream, _), rng = windowed(retain=retain), np.random.default_rng(0)
    batches = [rows(n, seed) for seed, n in enumerate(rng.choice([3000, LEAF], 80))]
    for batch in batches:
        stream.add(batch, time=NOON - 60 * rng.integers(40, size=len(batch)))
    # The flush, up to two leaves of segments that join it, and with `retain` their nodes.
    assert max(commits) < 5 * row_bytes(LEAF, 2)
    # With rewrites of twice the new rows, w writes to a bucket leave about 2√w segments.
    assert max(len(tree.segments) for tree in stream.snapshot().trees) <= 2 * len(batches) ** 0.5
    assert any(tree.entries for tree in stream.snapshot().trees)
    assert_holds(stream, np.vstack(batches))
    assert_tight(stream)


def test_many_small_writes_leave_the_buffer_in_few_chunks():
    stream = Stream(**QUICK)
    for point in (points := rows(2000)):
        stream.add([point])
        assert len(stream._memory.chunks) <= 5 + stream._memory.head.buffered / 50
    assert_holds(stream, points)


def test_expiry_leaves_the_other_buffered_rows_as_they_were_sent():
    stream, clock = windowed(keep=3, size=10_000)
    stream.add(rows(5, 1), time=NOON - 120)
    stream.add(points := rows(9000), time=NOON - 60 * (np.arange(9000) % 2))
    clock.now += 60
    stream.tidy()
    assert stream.coreset().exact
    np.testing.assert_array_equal(stream.coreset().points, points)
    assert_tight(stream)


def test_an_idle_stream_commits_only_when_a_bucket_is_compacted_or_expires(commits):
    stream, clock = windowed(keep=200)
    stream.add(rows(5 * LEAF))
    due = []
    for minute in range(1, 300):
        clock.now += 60
        due += [minute] * is_maintenance_due(stream.settings.window, stream._memory.head, Reading(clock.now))
        stream.tidy()
    assert due == [3, 121, 200]
    assert len(commits) == 1 + len(due)


def test_a_full_window_rewrites_only_the_pages_that_change(commits):
    stream, clock = windowed()
    stream.add(rows(10 * 1440), time=NOON - 60 * (np.arange(10 * 1440) % 1440))
    for _ in range(40):
        clock.now += 60
        stream.add(rows(10))
    assert max(commits[1:]) < 16_000  # All the pages together take 170 KB.
    assert stream.info().count == 10 * 1440
    assert_tight(stream)


def test_a_long_backlog_expires_in_bounded_commits_and_is_not_counted_meanwhile(commits, monkeypatch):
    monkeypatch.setattr(maintenance, "_MOST_EXPIRED_TREES", 10)
    clock = Clock()
    stream = Stream(**QUICK, window={"bucket_seconds": 1, "keep_buckets": 50}, clock=clock)
    stream.add(rows(50), time=NOON - np.arange(50))
    clock.now += 100
    assert stream.add(rows(1)).count == 1
    stream.tidy()
    assert len(commits) == 1 + 5
    assert len(pickle.dumps(stream)) < 1000


def test_a_read_of_many_long_segments_holds_no_more_than_a_node_for_each():
    stream, _ = windowed(retain=True)
    stream.add(points := rows(20 * 7000), time=NOON - 60 * (np.arange(20 * 7000) % 20))
    assert stream.coreset(since="now").count == len(stream.snapshot(since="now").items()) == 7000
    assert len(stream.snapshot().items()) == 20 * 2048
    assert_holds(stream, points)


@pytest.mark.parametrize("seed", range(3))
def test_a_source_and_its_centre_hold_just_their_rows_through_any_mix_of_writes_and_time(seed):
    rng, (edge, clock) = np.random.default_rng(seed), windowed(keep=40, retain=True)
    centre = Stream(**QUICK, window={"keep_buckets": 150}, retain=True, clock=clock)
    points, buckets, alive, at_centre = np.empty((0, 2)), np.empty(0), np.empty(0, bool), np.empty(0, bool)
    for turn in range(25):
        clock.now += rng.choice([0, 60, 240, 1500])
        n = rng.choice([1, 50, 3000, LEAF + 500])
        times = clock.now - 60 * rng.integers(rng.choice([1, 3, 40]), size=n)
        edge.add(batch := rows(n, turn), ids=len(points) + np.arange(n), time=times)
        points, buckets = np.vstack([points, batch]), np.append(buckets, times // 60)
        alive, at_centre = np.append(alive, np.ones(n, bool)), np.append(at_centre, np.zeros(n, bool))
        at_edge = buckets > clock.now // 60 - 40
        doomed = rng.choice(np.flatnonzero(at_edge)[:-1], min(4, at_edge.sum() - 1))
        edge.delete_items(**{rng.choice(["ids", "indices"]): doomed})
        alive[doomed] = False
        assert_holds(edge, points[alive & at_edge], indices=np.flatnonzero(alive & at_edge))
        assert_tight(edge)
        if rng.random() < 0.5:
            centre.merge(edge)
            assert_tight(centre)
            held = centre.snapshot(since="-150m").items().ids.astype(int)
            at_centre = (at_centre | at_edge) & alive & (buckets > clock.now // 60 - 150)
            assert alive[held].all()
            assert centre.info().count == at_centre.sum()
