"""A deletion at a source reaches a centre with a longer window, also once the bucket has expired there."""

import pickle

import numpy as np
import pytest
from brute_sets import KINDS, Case, case
from forests import (
    LEAF,
    QUICK,
    SMALL,
    Clock,
    assert_holds,
    assert_tight,
    export_with,
    kmeans_cost,
    records_in,
    rows,
)

from corestream import InvalidInput, Stream
from corestream.trees import deletion_log

FAR = 123456.789


@pytest.fixture
def clock():
    return Clock()


def windowed(clock, keep, retain=True):
    return Stream(**QUICK, window={"keep_buckets": keep}, retain=retain, clock=clock)


def edge_with_secret(clock, count):
    """Item 3 of its one bucket is the secret."""
    edge, points = windowed(clock, 2), rows(count)
    points[3] = FAR
    edge.add(points, ids=["secret" if i == 3 else i for i in range(count)])
    return edge


def expire_at(source, clock, minutes=2):
    clock.now += 60 * minutes
    source.tidy()


def assert_has_no_secret(stream):
    assert not any(trace in pickle.dumps(stream) for trace in (np.float64(FAR).tobytes(), b"secret"))
    assert_tight(stream)


@pytest.mark.parametrize(("count", "retain"), [(10, True), (10, False), (3 * LEAF, True)])
@pytest.mark.parametrize("route", ["direct", "relayed", "restored"])
def test_the_item_goes_and_the_rest_of_its_bucket_stays(clock, count, retain, route):
    edge, centre = edge_with_secret(clock, count), windowed(clock, 10, retain)
    centre.merge(edge)
    edge.delete_items(ids=["secret"])
    expire_at(edge, clock)
    if route == "relayed":
        (relay := windowed(clock, 2)).merge(edge)
        edge = relay
    elif route == "restored":
        edge = Stream.restore(edge.export(), clock)
    version = centre.merge(edge).version
    assert_holds(centre, np.delete(rows(count), 3, 0), indices=np.delete(np.arange(count), 3))
    assert_has_no_secret(centre)
    assert centre.merge(edge).version == version


def centre_after_deleting(values, doomed, clock, weights=None, settings=QUICK):
    """A centre that holds the bucket reduced, and hears of the deletion once it has expired at the edge.

    `doomed` gives the indices to delete, from the centre's snapshot. Returns the centre and those indices.
    """
    edge = Stream(**settings, window={"keep_buckets": 2}, retain=True, clock=clock)
    centre = Stream(**settings, window={"keep_buckets": 10}, clock=clock)
    edge.add(values, weights, ids=[f"<{i}>" for i in range(len(values))])
    centre.merge(edge)
    indices = np.unique(doomed(centre.snapshot()))
    edge.delete_items(indices=indices)
    expire_at(edge, clock)
    version = centre.merge(edge).version
    assert centre.merge(edge).version == version
    return centre, indices


def sampled_covering_and_other(snapshot):
    return [*snapshot.items().indices[:5], *snapshot.nodes[0].cover.items.indices[::3], *range(3, 40)]


@pytest.mark.parametrize("settings", [QUICK, SMALL])
@pytest.mark.parametrize("leaves", [1, 5])
def test_items_leave_a_reduced_bucket_and_the_others_stay(clock, settings, leaves):
    points, weights = rows(leaves * LEAF), np.random.default_rng(0).uniform(1, 2, leaves * LEAF)
    points[3], weights[[4, 100]], weights[5] = FAR, 0, 1e4
    centre, doomed = centre_after_deleting(points, sampled_covering_and_other, clock, weights, settings)
    left, left_weights = np.delete(points, doomed, 0), np.delete(weights, doomed)
    for stream in (centre, pickle.loads(pickle.dumps(centre)), Stream.restore(centre.export(), clock)):
        summary, coreset = stream.summary(), stream.coreset()
        assert (summary.count, summary.estimated) == (len(left), True)
        assert summary.total_weight == pytest.approx(left_weights.sum(), rel=1e-12)
        assert coreset.weights.sum() == pytest.approx(left_weights.sum(), rel=1e-12)
        assert coreset.weights.min() > 0
        np.testing.assert_array_equal(coreset.points, points[coreset.indices])
        assert summary.mean == pytest.approx([0, 0], abs=0.15)
        assert summary.variance == pytest.approx([1, 1], abs=0.2)
        assert max(summary.max) <= left.max()
        reply = stream.evaluate({"type": "kmeans", "centers": [[0, 0]]})
        assert reply.lower <= left_weights @ (left**2).sum(1) <= reply.upper
        assert not set(doomed) & set(stream.snapshot().items().indices)
        stored = pickle.dumps(stream) + stream.export()
        assert not any(f"<{i}>".encode() in stored or points[i].tobytes() in stored for i in doomed)
        assert np.float64(FAR).tobytes() not in stored
        assert_tight(stream)


@pytest.mark.parametrize("kind", ["points", *KINDS])
@pytest.mark.parametrize("part", [slice(None, None, 3), slice(None)], ids=["some", "all"])
def test_kcenter_bounds_stay_certain_when_the_covers_items_are_deleted(clock, kind, part):
    rng = np.random.default_rng(0)
    data = case("point_sets" if kind == "points" else kind, LEAF, rng)
    values = data.values[:, 0] if kind == "points" else data.values
    settings = QUICK | ({"dim": 3} if kind == "points" else data.settings)
    centre, doomed = centre_after_deleting(
        values, lambda snapshot: snapshot.nodes[0].cover.items.indices[part], clock, settings=settings
    )
    left = Case(data.settings, np.delete(values[:, None] if kind == "points" else values, doomed, 0))
    restored = Stream.restore(centre.export(), clock)
    for query in (left.query(rng, k, type="kcenter") for k in (1, 4, 40, 400)):
        reply = restored.evaluate(query)
        assert reply.lower <= left.cost(query) <= reply.upper < np.inf
        assert (reply.bound, reply.count) == ("certain", LEAF - len(doomed))


@pytest.mark.parametrize("share", [0.01, 0.5])
def test_intervals_allow_for_the_items_that_left_a_sample(clock, share):
    rng = np.random.default_rng(0)
    points = rows(4 * LEAF) + 4 * rng.integers(5, size=(4 * LEAF, 1))
    chosen = np.flatnonzero(rng.random(len(points)) < share)
    centre, _ = centre_after_deleting(points, lambda _: chosen, clock, settings=SMALL)
    left = np.delete(points, chosen, 0)
    covered = 0
    for centers in rng.choice(left, (40, 5)):
        reply = centre.evaluate({"type": "kmeans", "centers": centers})
        covered += reply.lower <= kmeans_cost(left, np.ones(len(left)), centers) <= reply.upper
    assert covered >= 34


def test_the_copies_of_a_deleted_row_keep_their_weight(clock):
    points = np.repeat([[0.0, 0], [5, 5]], LEAF // 2, 0)
    centre, doomed = centre_after_deleting(points, lambda s: s.items().indices[:1], clock, settings=SMALL)
    coreset = centre.coreset()
    np.testing.assert_array_equal(coreset.points, points[coreset.indices])
    assert doomed[0] not in coreset.indices
    assert coreset.weights @ coreset.points == pytest.approx(np.delete(points, doomed, 0).sum(0))


def test_light_items_keep_their_weight_when_one_that_outweighs_them_all_is_deleted(clock):
    weights = np.ones(LEAF)
    weights[3] = 1e25
    centre, _ = centre_after_deleting(rows(LEAF), lambda _: [3], clock, weights)
    assert centre.info().total_weight == pytest.approx(LEAF - 1, rel=0.1)


def test_a_reduced_bucket_can_be_emptied(clock):
    centre, _ = centre_after_deleting(rows(LEAF), lambda _: range(LEAF), clock)
    assert (centre.info().count, centre.info().total_weight, centre.summary().nodes) == (0, 0, [])


@pytest.mark.parametrize("count", [10, LEAF])
def test_deleting_an_item_of_weight_zero_changes_only_the_count(clock, count):
    weights = np.ones(count)
    weights[3] = 0
    centre, _ = centre_after_deleting(rows(count), lambda _: [3], clock, weights)
    assert_holds(centre, np.delete(rows(count), 3, 0), indices=np.delete(np.arange(count), 3))
    assert not centre.summary().estimated


@pytest.mark.parametrize("history", ["merged after the deletion", "never had the item"])
def test_a_summary_without_the_item_stays(clock, history):
    edge, centre = windowed(clock, 2), windowed(clock, 10, retain=False)
    edge.add(points := rows(3 * LEAF))
    centre.merge(edge)
    edge.add([[FAR, FAR]], ids=["secret"])
    edge.delete_items(ids=["secret"])
    if history == "merged after the deletion":
        centre.merge(edge)
    expire_at(edge, clock)
    centre.merge(edge)
    assert_holds(centre, points)


def test_a_deletion_at_a_relay_reaches_the_centre_after_the_relay_has_dropped_the_source(clock):
    relay, centre = windowed(clock, 2), windowed(clock, 10, retain=False)
    relay.merge(edge_with_secret(clock, 10))
    centre.merge(relay)
    relay.delete_items(ids=["secret"])
    expire_at(relay, clock)
    assert centre.merge(relay).count == 9
    assert_has_no_secret(centre)


def test_the_log_of_expired_buckets_is_bounded_and_keeps_the_newest(clock, monkeypatch):
    monkeypatch.setattr(deletion_log, "_MOST_EXPIRED_ITEMS", 4)
    edge = windowed(clock, 1)
    for minute in range(5):
        edge.add(rows(3))
        edge.delete_items(indices=[3 * minute, 3 * minute + 1])
        expire_at(edge, clock, 1)
    logged = [np.frombuffer(each["indices"], "<i8") for each in records_in(edge.export())[2:]]
    assert sorted(np.concatenate(logged)) == [9, 10, 12, 13]


@pytest.mark.parametrize(
    "fields",
    [
        {"indices": b"123"},
        {"indices": np.int64(-1).tobytes()},
        {"indices": np.array([3, 3]).tobytes()},
        {"weights": b"123"},
        {"weights": np.float64("nan").tobytes()},
    ],
)
def test_a_malformed_log_is_refused(clock, fields):
    (edge := edge_with_secret(clock, 10)).delete_items(ids=["secret"])
    records = records_in(edge.export())
    records[2] |= fields
    with pytest.raises(InvalidInput, match="not a sound export"):
        Stream.restore(export_with(records), clock)
