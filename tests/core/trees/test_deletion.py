"""A deleted item leaves no trace, and only its path is built again."""

import pickle

import numpy as np
import pytest
from brute_sets import KINDS, case
from forests import LEAF, NOON, QUICK, SMALL, Clock, assert_holds, assert_tight, rows

from corestream import Incompatible, InvalidInput, Stream
from corestream.methods.scheme import Scheme

FAR = 123456.789


def retained(points, settings=QUICK, **options):
    stream = Stream(**settings, retain=True)
    stream.add(points, **options)
    return stream


@pytest.mark.parametrize("window", [None, {"bucket_seconds": 60}])
def test_reads_are_those_of_the_remaining_items_through_any_mix_of_batches_merges_and_deletions(window):
    rng, options = np.random.default_rng(1), QUICK | {"retain": True, "window": window, "clock": Clock()}
    stream, points, alive = Stream(**options), np.empty((0, 2)), np.empty(0, bool)
    for turn, n in enumerate(rng.choice([40, 5000, LEAF, 2 * LEAF], 12)):
        target, ids = Stream(**options) if turn % 4 == 1 else stream, len(points) + np.arange(n)
        target.add(batch := rows(n, turn) * (1 + turn), ids=ids, time=NOON - rng.uniform(0, 100, n))
        if target is not stream:
            stream.merge(target)
        points, alive = np.vstack([points, batch]), np.append(alive, np.ones(n, bool))
        outermost = np.argsort(-np.abs(points).max(1) * alive)[:3]
        doomed = np.unique([*rng.integers(len(points), size=3), *outermost])
        reply = stream.delete_items(**{("ids", "indices")[turn % 3 == 0]: doomed})
        assert reply.deleted == alive[doomed].sum()
        alive[doomed] = False
        assert reply.count == alive.sum()
        assert_holds(stream, points[alive], indices=np.flatnonzero(alive))
        assert_tight(stream)


@pytest.mark.parametrize("place", [0, 3 * LEAF + 5, -1])
def test_a_deleted_item_is_in_no_stored_byte(place):
    points, ids = rows(7 * LEAF + 9), [f"item-{i}" for i in range(7 * LEAF + 9)]
    points[place], ids[place] = FAR, "the secret one"
    weights = np.where(points[:, 0] == FAR, 1e30, 1)
    stream = retained(points[:-9], SMALL, weights=weights[:-9], ids=ids[:-9])
    stream.add(points[-9:], weights[-9:], ids[-9:])
    traces = (np.float64(FAR).tobytes(), b"the secret one")
    assert "the secret one" in stream.coreset().ids
    assert all(trace in pickle.dumps(stream) for trace in traces)
    assert stream.delete_items(ids=["the secret one"]).deleted == 1
    assert not any(trace in data for trace in traces for data in (pickle.dumps(stream), stream.export()))
    assert_holds(stream, np.delete(points, place, 0), indices=np.delete(np.arange(len(points)), place))


def test_only_the_path_to_the_root_is_built_again(monkeypatch):
    stream, calls = retained(rows(31 * LEAF), ids=np.arange(31 * LEAF)), []
    for name in ("leaf", "merged"):
        real = getattr(Scheme, name)
        monkeypatch.setattr(Scheme, name, lambda *all, name=name, real=real: calls.append(name) or real(*all))
    stream.delete_items(ids=[20 * LEAF])
    assert calls == ["leaf"] + ["merged"] * 4


def test_a_stream_goes_on_after_whole_leaves_or_everything_is_deleted():
    stream = retained(points := rows(4 * LEAF))
    stream.delete_items(indices=[*range(LEAF, 2 * LEAF), *range(3 * LEAF, 4 * LEAF)])
    stream.add(more := rows(3 * LEAF, 1))
    left = np.r_[:LEAF, 2 * LEAF : 3 * LEAF, 4 * LEAF : 7 * LEAF]
    for each in (stream, Stream.restore(stream.export())):
        assert_holds(each, np.vstack([points, more])[left], indices=left)
    assert stream.delete_items(indices=left).count == 0
    assert (stream.summary().mean, stream.info().total_weight, len(stream.coreset())) == (None, 0, 0)
    stream.add(more)
    assert_holds(stream, more, indices=np.arange(7 * LEAF, 10 * LEAF))
    assert_tight(stream)


@pytest.mark.parametrize("count", [6, LEAF, 2 * LEAF + 6])
@pytest.mark.parametrize("window", [None, {"bucket_seconds": 60}])
def test_items_of_weight_0_change_no_read_and_are_deleted_like_any_other(count, window):
    points, weights = rows(count + 4), np.r_[np.arange(count) % 2, 0, 0, 0, 0].astype(float)
    points[weights == 0] = FAR
    stream = Stream(**QUICK, retain=True, window=window, clock=Clock())
    for part in (np.r_[:count], np.r_[count : count + 4]):
        stream.add(points[part], weights[part], ids=[f"item-{i}" for i in part])
    for each in (Stream.restore(stream.export(), Clock()), stream):
        assert_holds(each, points, weights)
        assert each.delete_items(ids=["item-0", f"item-{count}"]).deleted == 2
        assert each.delete_items(indices=np.flatnonzero(weights == 0)).count == count // 2
        assert_holds(each, points[weights > 0], indices=np.flatnonzero(weights))
        assert np.float64(FAR).tobytes() not in each.export()
        assert_tight(each)


def test_a_stream_of_nothing_but_weight_0_merges_and_empties():
    stream, plain = retained(rows(LEAF), weights=np.zeros(LEAF)), Stream(**QUICK)
    stream.add(rows(2), [0, 0])
    assert plain.merge(stream).count == LEAF + 2
    assert len(stream.coreset()) == len(plain.coreset()) == 0
    assert stream.delete_items(indices=range(LEAF + 2)).count == plain.merge(stream).count == 0


def test_an_id_deletes_all_its_items_and_no_others():
    stream = retained(rows(LEAF + 4), ids=[1, "1", "1", *range(2, LEAF + 3)])
    assert stream.delete_items(ids=["1"]).deleted == 2
    assert stream.delete_items(ids=["1", "unknown"]).model_dump() == {
        "version": 2,
        "deleted": 0,
        "count": LEAF + 2,
    }
    assert stream.delete_items(ids=[1]).deleted == 1


def test_deletions_travel_with_exports_and_a_newer_export_does_not_undo_one():
    edge = retained(rows(10), ids=list("abcdefghij"))
    centre, plain = Stream(**QUICK, retain=True), Stream(**QUICK)
    centre.merge(edge)
    plain.merge(centre)
    centre.delete_items(ids=["a"])
    plain.merge(centre)
    assert plain.coreset().ids == list("bcdefghij")
    edge.delete_items(ids=["b"])
    edge.add(rows(1), ids=["k"])
    centre.merge(edge)
    plain.merge(centre)
    assert centre.coreset().ids == plain.coreset().ids == list("cdefghijk")
    assert_tight(centre)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_has_deletion(kind):
    data = case(kind, 3 * LEAF, np.random.default_rng(0))
    settings = data.settings | {"size": 50, "k": 3, "method": "uniform"}
    stream = retained(data.values, settings)
    stream.delete_items(indices=(doomed := stream.coreset().indices))
    assert not set(doomed) & set(stream.snapshot().items().indices)
    left, expected = stream.summary(), retained(np.delete(data.values, doomed, 0), settings).summary()
    assert (left.count, left.min, left.max) == (expected.count, expected.min, expected.max)
    assert left.variance == pytest.approx(expected.variance, rel=1e-9)


@pytest.mark.parametrize(
    ("asked", "fault"),
    [
        ({}, "either"),
        ({"ids": [1], "indices": [1]}, "either"),
        ({"ids": "abc"}, "flat list"),
        ({"ids": [1.5]}, r"ids\[0\]"),
        ({"indices": [0, -1]}, r"indices\[1\]"),
        ({"indices": np.array([True])}, r"indices\[0\]"),
        ({"indices": range(100_001)}, "limit"),
    ],
)
def test_a_bad_request_is_refused(asked, fault):
    with pytest.raises(InvalidInput, match=fault):
        retained(rows(3)).delete_items(**asked)


def test_deletion_needs_retain():
    with pytest.raises(Incompatible, match="retain"):
        Stream(**QUICK).delete_items(indices=[0])


def test_the_callers_buffer_is_not_what_is_retained():
    stream = retained(buffer := rows(LEAF))
    buffer[:] = 0
    stream.delete_items(indices=[0])
    assert_holds(stream, rows(LEAF)[1:], indices=range(1, LEAF))
