"""A deletion at a source reaches a centre with a longer window, also once the bucket has expired there."""

import pickle

import numpy as np
import pytest
from forests import LEAF, QUICK, Clock, assert_holds, assert_tight, export_with, records_in, rows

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


def test_a_centre_that_has_only_a_summary_of_the_bucket_drops_that_and_no_other(clock):
    edge, centre = edge_with_secret(clock, 3 * LEAF), windowed(clock, 10, retain=False)
    clock.now += 60
    edge.add(later := rows(LEAF, 1))
    centre.merge(edge)
    edge.delete_items(ids=["secret"])
    expire_at(edge, clock)
    centre.merge(edge)
    assert_holds(centre, later, indices=range(3 * LEAF, 4 * LEAF))
    assert_has_no_secret(centre)


@pytest.mark.parametrize("case", ["merged after the deletion", "never had the item"])
def test_a_summary_without_the_item_stays(clock, case):
    edge, centre = windowed(clock, 2), windowed(clock, 10, retain=False)
    edge.add(points := rows(3 * LEAF))
    centre.merge(edge)
    edge.add([[FAR, FAR]], ids=["secret"])
    edge.delete_items(ids=["secret"])
    if case == "merged after the deletion":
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


@pytest.mark.parametrize("indices", [b"123", np.int64(-1).tobytes()])
def test_a_malformed_log_is_refused(clock, indices):
    (edge := edge_with_secret(clock, 10)).delete_items(ids=["secret"])
    records = records_in(edge.export())
    records[2]["indices"] = indices
    with pytest.raises(InvalidInput, match="not a sound export"):
        Stream.restore(export_with(records), clock)
