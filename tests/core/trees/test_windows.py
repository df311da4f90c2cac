"""A window's reads are those of just its rows."""

import pickle
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from brute_sets import KINDS, case
from forests import LEAF, NOON, QUICK, SMALL, Clock, assert_holds, assert_tight, rows, worst_error

from corestream import EmptyStream, InvalidInput, Stream
from corestream.trees import codec
from corestream.validation.times import checked_times, moment, time_text

NORMAL = {
    "type": "gmm",
    "weights": [1],
    "means": [[0, 0]],
    "covariances": [1],
    "covariance_type": "spherical",
}


def windowed(settings=QUICK, keep=10, **more):
    clock = Clock()
    return Stream(**settings, window={"bucket_seconds": 60, "keep_buckets": keep}, clock=clock, **more), clock


@pytest.mark.parametrize("retain", [False, True])
def test_any_range_holds_just_its_rows_as_batches_come_late_and_buckets_expire(retain):
    rng, (stream, clock) = np.random.default_rng(0), windowed(retain=retain)
    points, weights, times = np.empty((0, 2)), np.empty(0), np.empty(0)
    for turn, n in enumerate(rng.choice([30, 900, 5000, 2 * LEAF], 24)):
        clock.now += rng.choice([1, 70, 200])
        batch = (
            rows(n, turn, turn),
            rng.integers(3, size=n),
            clock.now - rng.uniform(0, rng.choice([1, 500]), n),
        )
        stream.add(*batch[:2], time=batch[2])
        points, weights, times = map(np.concatenate, zip((points, weights, times), batch, strict=True))
        oldest = (clock.now // 60 - 9) * 60
        assert stream.info().count == (times >= oldest).sum()
        assert_tight(stream)
        since = rng.choice(batch[2])
        for span, start, end in (
            ({}, oldest, np.inf),
            ({"since": since - 100, "until": since + 1}, since - 100, since + 1),
        ):
            inside = np.flatnonzero(
                (times >= max(start // 60 * 60, oldest)) & (times < np.ceil(end / 60) * 60)
            )
            assert_holds(stream, points[inside], weights[inside], inside, **span)


def test_a_reply_states_the_whole_buckets_that_it_covered():
    stream, clock = windowed()
    clock.now += 30
    stream.add(rows(20))

    def covered(reply):
        return reply.since.timestamp() - NOON, reply.until.timestamp() - NOON, reply.count

    assert covered(stream.summary()) == (-540, 60, 20)
    assert covered(stream.coreset(since="-1h")) == (-540, 60, 20)
    assert covered(stream.evaluate(NORMAL, since="-2m", until=NOON)) == (-120, 0, 0)
    assert covered(stream.fit({"type": "kmeans", "k": 1}, since=timedelta(seconds=-5))) == (0, 60, 20)
    assert covered(stream.summary(until="-2d")) == (-540, -540, 0)
    stream.add(rows(1), time=NOON + 130)
    assert covered(stream.summary(since="now")) == (0, 180, 21)


def test_buckets_expire_with_no_write_and_tidying_frees_them():
    stream, clock = windowed(keep=2, retain=True)
    stream.add(rows(LEAF), ids=np.arange(LEAF))
    stream.add(rows(5))
    assert len(stream.coreset()) == 50
    clock.now += 120
    assert (stream.info().count, stream.info().total_weight, len(stream.coreset())) == (0, 0, 0)
    with pytest.raises(EmptyStream):
        stream.fit({"type": "kmeans", "k": 1})
    stream.tidy()
    assert len(pickle.dumps(stream)) < 1000
    stream.add(rows(1))
    assert (stream.coreset().indices.tolist(), stream.info().version) == ([LEAF + 5], 3)


def test_old_buckets_shrink_and_keep_their_statistics_and_bounds():
    stream, clock = windowed(keep=200)
    stream.add(points := rows(5 * LEAF))
    assert [node.items for node in stream.summary().nodes] == [1024] * 3
    clock.now += 180
    stream.tidy()
    assert [node.items for node in stream.summary().nodes] == [2048]
    clock.now += 120 * 60
    stream.tidy()
    assert [node.items for node in stream.summary().nodes] == [512]
    stream.add(late := rows(LEAF, 1, 4), time=NOON)
    assert_holds(stream, np.vstack([points, late]), until=NOON + 60)


@pytest.mark.parametrize(("offset", "fault"), [(-541, "older than the window"), (400, "in the future")])
def test_a_row_outside_the_window_refuses_its_whole_batch(offset, fault):
    stream, _ = windowed()
    with pytest.raises(InvalidInput, match=rf"time\[1\] .* {fault}"):
        stream.add(rows(3), time=[NOON, NOON + offset, NOON])
    assert stream.info().version == 0


def test_hundreds_of_buckets_are_read_through_few_nodes_and_a_write_leaves_their_list_alone():
    stream, clock = windowed(keep=400)
    points, times = rows(30_000), NOON - np.linspace(299 * 60, 0, 30_000)
    stream.add(points, time=times)
    assert len(stream.snapshot().nodes) < 30
    assert_holds(stream, points)
    inside = np.flatnonzero((times >= NOON - 200 * 60) & (times < NOON - 7 * 60))
    assert_holds(stream, points[inside], indices=inside, since="-200m", until="-7m")
    stream.tidy()
    manifest = stream.snapshot().head.manifest
    stream.add(rows(2), time=[clock.now, clock.now - 6000])
    assert stream.snapshot().head.manifest == manifest
    assert len(codec.encode_head(stream.snapshot().head)) < 600


@pytest.mark.parametrize(("first", "stop"), [(0, 1), (2, 6)])
def test_a_window_of_shrunk_buckets_is_about_as_accurate_as_a_stream_of_its_rows(first, stop):
    rng, errors = np.random.default_rng(0), []
    buckets = [rows(2 * LEAF, i, 4 * rng.normal(size=2)) for i in range(7)]
    points = np.vstack(buckets[first:stop])
    queries = [rng.choice(points, 3) for _ in range(8)]
    for seed in range(6):
        (stream, clock), plain = windowed(SMALL, seed=seed), Stream(**SMALL, seed=seed)
        plain.add(points)
        for bucket in buckets:
            stream.add(bucket)
            clock.now += 60
        coresets = stream.coreset(since=NOON + 60 * first, until=NOON + 60 * stop), plain.coreset()
        errors.append([worst_error(each, points, queries) for each in coresets])
    window, own = np.mean(errors, 0)
    assert window <= 1.5 * own


def test_a_trend_gives_each_buckets_score():
    stream, clock = windowed()
    for minute, n in ((0, LEAF), (1, 20), (3, 40)):
        clock.now = NOON + 60 * minute
        stream.add(rows(n, minute, minute))
    for _ in ("fresh", "cached"):
        trend = stream.trend(NORMAL)
        assert [(each.since.timestamp() - NOON, each.count) for each in trend.buckets] == [
            (0, LEAF),
            (60, 20),
            (180, 40),
        ]
        for each in trend.buckets:
            alone = stream.evaluate(NORMAL, since=each.since, until=each.until)
            assert each.mean_log_likelihood == pytest.approx(alone.mean_log_likelihood)
    assert stream.trend(NORMAL | {"means": [[3, 3]]}).buckets[0].cost > 2 * trend.buckets[0].cost
    with pytest.raises(InvalidInput, match="sum"):
        stream.trend({"type": "kcenter", "centers": [[0, 0]]})


def test_a_centre_keeps_the_buckets_that_an_edge_with_a_shorter_window_has_dropped():
    (edge, clock), (centre, centre_clock) = windowed(keep=2), windowed(keep=5)
    for minute in range(7):
        clock.now = centre_clock.now = NOON + 60 * minute
        edge.add(rows(10, minute))
        centre.merge(edge)
    assert_holds(centre, np.vstack([rows(10, minute) for minute in range(2, 7)]), indices=range(20, 70))
    assert_holds(centre, rows(10, 6), indices=range(60, 70), since="now")
    assert_tight(centre)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_has_windows(kind):
    data = case(kind, 3 * LEAF, rng := np.random.default_rng(0))
    stream, clock = windowed(data.settings | {"size": 50, "k": 3, "method": "uniform"}, keep=60)
    stream.add(data.values, time=NOON - 60 * np.maximum(np.arange(3 * LEAF) % 120 - 80, 0))
    clock.now += 240
    stream.tidy()
    coreset, query = stream.coreset(until=NOON), data.query(rng, type="kcenter")
    assert (coreset.indices % 120 > 80).all()
    np.testing.assert_array_equal(coreset.values, data.values[coreset.indices])
    assert stream.evaluate(query).lower <= data.cost(query) <= stream.evaluate(query).upper
    assert sum(each.count for each in stream.trend(data.query(rng)).buckets) == 3 * LEAF


@pytest.mark.parametrize(
    "time",
    [
        NOON,
        int(NOON),
        "1900000800",
        "2030-03-17T18:00:00Z",
        "2030-03-17t18:00:00z",
        "2030-03-17 20:00:00+02:00",
        "2030-03-17T18:00",
        datetime(2030, 3, 17, 18, tzinfo=UTC),
        np.datetime64("2030-03-17T18:00:00", "ns"),
    ],
)
def test_a_time_is_read_in_every_usual_form(time):
    for given in (time, [time, time], np.array([time, time])):
        assert checked_times(given, 2).tolist() == [NOON, NOON]
    assert moment("since", time_text(time), 0) == NOON


@pytest.mark.parametrize(
    ("time", "fault"),
    [
        ("yesterday", "time is 'yesterday'"),
        (True, "time is True"),
        (NOON * 1000, "not milliseconds"),
        (datetime(2030, 3, 17), "time zone"),
        ([NOON], "time has 1 values"),
        ([NOON, None], r"time\[1\] is None"),
        (np.array([NOON, np.nan]), r"time\[1\] is nan"),
        (np.array(["2030-03-17", "NaT"], "datetime64[s]"), r"time\[1\]"),
    ],
)
def test_a_bad_time_is_refused_with_its_place(time, fault):
    with pytest.raises(InvalidInput, match=fault):
        windowed()[0].add(rows(2), time=time)


def test_a_bad_range_is_refused():
    for span, fault in (
        ({"since": "1h"}, "-1h"),
        ({"since": -3600}, "unit"),
        ({"since": "-1m", "until": "-2m"}, "not before"),
    ):
        with pytest.raises(InvalidInput, match=fault):
            windowed()[0].coreset(**span)
    with pytest.raises(InvalidInput, match="window"):
        Stream(**QUICK).coreset(since="-1h")
