"""A drift report finds what changed, where and when, and stays quiet when nothing did."""

import json
from datetime import timedelta

import numpy as np
import pytest

from corestream import DriftRequest, EmptyStream, InvalidInput, Stream, TooLarge

HOUR = 3600
START = 1_900_022_400
HOURS = 72
EDGE = START + 48 * HOUR
ONSET = 55
PUMPS = np.array(["a", "b", "c", "d", "e"])


class Feed:
    """Three days of rows from five pumps, with a daily cycle and some wander."""

    def __init__(self, seed=0, per_hour=300, d=4):
        self.rng = np.random.default_rng(seed)
        self.hours = np.repeat(np.arange(HOURS), per_hour)
        self.pumps = self.rng.choice(PUMPS, len(self.hours))
        cycle = np.sin(2 * np.pi * (np.arange(HOURS)[:, None] / 24 + self.rng.random(d)))
        wander = self.rng.normal(0, 0.02, (HOURS, d))
        self.rows = self.rng.normal(size=(len(self.hours), d)) + (0.5 * cycle + wander)[self.hours]
        self.after = self.hours >= ONSET

    def stream(self, kept=slice(None), now=START + HOURS * HOUR, **settings):
        stream = Stream(
            dim=self.rows.shape[-1],
            tags=["pump"],
            window={"bucket_seconds": HOUR, "keep_buckets": 100},
            clock=lambda: now,
            **settings,
        )
        stream.add(self.rows[kept], tags={"pump": self.pumps[kept]}, time=START + HOUR * self.hours[kept])
        return stream

    def report(self, kept=slice(None), **settings):
        return self.stream(kept, **settings).drift({"until": EDGE}, {"since": EDGE}, by="pump")


def blamed(report):
    return {group.value for group in report.groups if group.drifted}


def changed(report):
    return {column.name for column in report.columns if column.score > 1}


@pytest.mark.parametrize("seed", range(4))
def test_a_daily_cycle_and_wander_raise_no_alarm(seed):
    report = Feed(seed).report()
    assert (report.drifted, report.onset, blamed(report), report.notes) == (False, None, set(), [])
    assert 0 < report.score < 1


@pytest.mark.parametrize("settings", [{}, {"size": 20}], ids=["as sent", "reduced"])
def test_a_move_of_level_is_named_dated_sized_and_blamed_on_no_group(settings):
    feed = Feed(per_hour=3000 if settings else 300)
    deviation = feed.rows[:, 2].std()
    feed.rows[feed.after, 2] -= 0.7 * deviation
    stream = feed.stream(**settings)
    assert stream.evaluate({"type": "kmeans", "centers": [[0] * 4]}).bound == (
        "confidence" if settings else "exact"
    )
    report = stream.drift({"until": EDGE}, {"since": EDGE}, by="pump")
    assert (report.drifted, report.change, report.onset, report.ended) == (
        True,
        "level",
        START + ONSET * HOUR,
        None,
    )
    first = report.columns[0]
    assert (first.name, first.change, changed(report), blamed(report)) == ("2", "level", {"2"}, set())
    assert (first.shift, first.spread) == pytest.approx((-0.7, 1), abs=0.06)


def test_a_change_of_spread_is_sized():
    feed = Feed()
    feed.rows[feed.after, 1] += feed.rng.normal(0, 3**0.5, feed.after.sum())
    report = feed.report()
    assert (report.columns[0].name, report.columns[0].change, blamed(report)) == ("1", "spread", set())
    assert report.columns[0].spread == pytest.approx(2, abs=0.06)


def test_a_correlation_is_seen_though_each_column_is_as_it_was():
    feed = Feed()
    shared = feed.rng.normal(size=len(feed.rows))
    feed.rows[:, 0] += shared
    feed.rows[:, 3] += np.where(feed.after, -shared, shared)
    found = {(c.name, c.change, c.other) for c in feed.report().columns[:2]}
    assert found == {("0", "correlation", "3"), ("3", "correlation", "0")}


def test_a_column_that_moves_is_not_blamed_on_those_that_it_was_tied_to():
    feed = Feed()
    feed.rows += 5 * feed.rng.normal(size=(len(feed.rows), 1))
    feed.rows[feed.after & (feed.pumps == "b"), 2] += 15
    report = feed.report()
    assert (report.change, changed(report), blamed(report)) == ("level", {"2"}, {"b"})


def test_a_rare_cluster_between_the_usual_ones_is_seen():
    feed = Feed(per_hour=1000, d=2)
    feed.rows = 0.05 * feed.rows + feed.rng.choice([-1, 1], (len(feed.rows), 2))
    chosen = feed.after & (feed.rng.random(len(feed.rows)) < 0.01)
    feed.rows[chosen] = feed.rng.normal(0, 0.05, (chosen.sum(), 2))
    report = feed.report()
    assert (report.drifted, report.change) == (True, "outliers")


def test_only_the_groups_that_depart_are_named_with_their_columns():
    feed = Feed()
    feed.rows[feed.after & (feed.pumps == "b"), 0] += 2
    feed.rows[feed.after & (feed.pumps == "e"), 3] *= 3
    report = feed.report()
    found = {group.value: (group.change, group.columns) for group in report.groups if group.drifted}
    assert found == {"b": ("level", ["0"]), "e": ("spread", ["3"])}


def test_of_two_groups_only_the_one_that_moved_is_blamed():
    feed = Feed()
    feed.rows[feed.after & (feed.pumps == "b"), 0] += 2
    assert blamed(feed.report(np.isin(feed.pumps, ["a", "b"]))) == {"b"}


def test_a_group_that_falls_silent_and_a_new_one_are_named():
    feed = Feed()
    feed.pumps[feed.after & (feed.pumps == "c")] = "z"
    report = feed.report()
    assert {group.value: group.change for group in report.groups if group.drifted} == {
        "c": "share",
        "z": "share",
    }


def test_a_change_that_has_passed_has_an_end():
    feed = Feed()
    feed.rows[feed.after & (feed.hours < ONSET + 4), 0] += 2
    report = feed.report()
    assert (report.onset, report.ended) == (START + ONSET * HOUR, START + (ONSET + 4) * HOUR)


def test_one_wild_value_neither_raises_an_alarm_nor_hides_a_change():
    feed = Feed()
    feed.rows[[5, -5], 0] = 1e90
    assert not feed.report().drifted
    feed.rows[feed.after, 0] += 1
    assert "0" in changed(feed.report())


def test_a_bucket_that_only_one_sender_has_reached_raises_no_alarm():
    feed = Feed(per_hour=2000)
    feed.rows[feed.pumps == "a"] += 2
    stream = feed.stream((feed.hours < HOURS - 1) | (feed.pumps == "a"), now=START + (HOURS - 0.9) * HOUR)
    assert not stream.drift(current={"since": "-3h"}, by="pump").drifted


def test_units_and_offsets_change_no_score():
    feed = Feed()
    feed.rows[feed.after, 0] += 1
    plain = feed.report()
    feed.rows = feed.rows * [1e-60, 1e60, 1, 1] + [0, 0, 1e6, 0]
    assert feed.report().score == pytest.approx(plain.score, rel=1e-3)


def test_constant_and_repeated_columns_are_quiet_until_they_move():
    feed = Feed()
    feed.rows[:, 0] = 0.1
    feed.rows[:, 1] = feed.rows[:, 2]
    assert not feed.report().drifted
    feed.rows[feed.after, 0] = 0.2
    report = feed.report()
    assert (report.columns[0].name, report.columns[0].change, report.columns[0].spread) == (
        "0",
        "level",
        None,
    )
    assert json.loads(report.model_dump_json())["score"] == report.score


def test_a_column_that_goes_missing_is_named():
    feed = Feed()
    feed.rows[feed.rng.random(feed.rows.shape) < 0.05] = np.nan
    assert not feed.report(kind="incomplete_points").drifted
    feed.rows[feed.after, 1] = np.nan
    report = feed.report(kind="incomplete_points")
    assert (report.columns[0].name, report.columns[0].change) == ("1", "missing")


def test_lines_that_turn_are_seen():
    feed = Feed(per_hour=100, d=2)
    directions = feed.rng.normal([1, 0], 0.3, feed.rows.shape)
    directions[feed.after, 1] += 0.5
    feed.rows = np.stack([feed.rows, directions], 1)[:, None]
    assert feed.report(kind="line_sets", set_size=1).columns[0].name == "direction of 1"


def test_a_new_topic_among_embeddings_is_seen():
    feed = Feed(per_hour=150, d=96)
    topics = feed.rng.normal(size=(21, 96))
    labels = feed.rng.integers(20, size=len(feed.rows))
    noise = feed.rng.normal(0, 0.7, feed.rows.shape)
    feed.rows = (topics[labels] + noise).astype(np.float32)
    assert not feed.report().drifted
    labels[feed.after & (feed.rng.random(len(labels)) < 0.08)] = 20
    feed.rows = (topics[labels] + noise).astype(np.float32)
    assert feed.report().drifted


@pytest.mark.parametrize("timed", [True, False], ids=["with a window", "without"])
def test_two_groups_are_compared(timed):
    feed = Feed()
    feed.rows[feed.pumps == "a", 1] += 3
    stream = feed.stream() if timed else Stream(dim=4, tags=["pump"])
    if not timed:
        stream.add(feed.rows, tags={"pump": feed.pumps})
    others = {"where": {"pump": ["c", "d", "e"]}}
    assert not stream.drift(others, {"where": {"pump": "b"}}).drifted
    report = stream.drift(others, {"where": {"pump": "a"}})
    assert (report.columns[0].name, report.columns[0].change) == ("1", "level")
    assert report.current.total_weight == (feed.pumps == "a").sum()


def test_a_trickle_of_one_row_a_bucket_is_judged():
    rng = np.random.default_rng(0)
    minutes = np.arange(1400)
    for move in (0, 3):
        stream = Stream(dim=2, window={"bucket_seconds": 60}, clock=lambda: START + 60 * 1400)
        stream.add(rng.normal(size=(1400, 2)) + move * (minutes[:, None] >= 1300), time=START + 60 * minutes)
        assert stream.drift(current={"since": "-3h"}).drifted == bool(move)


def test_the_reference_leaves_out_the_current_sides_buckets_and_a_copy_agrees():
    stream = Feed().stream()
    report = stream.drift(current={"since": timedelta(hours=-24)})
    assert report.reference.until == report.current.since
    assert report == stream.drift({"until": EDGE}, {"since": EDGE})
    copy = Stream.restore(stream.export(), clock=lambda: START + HOURS * HOUR)
    assert report.columns == copy.drift(current={"since": "-1d"}).columns


@pytest.mark.parametrize(
    ("asked", "error", "message"),
    [
        ({"reference": {"until": START + 5 * HOUR}}, InvalidInput, "too short.*1500 rows in 5 buckets"),
        ({"reference": {"where": {"pump": "x"}}}, InvalidInput, "too short.*0 rows in 0 buckets"),
        ({"reference": {"since": "-1h"}}, InvalidInput, "too short"),
        ({"reference": {"since": "soon"}}, InvalidInput, "reference: since is 'soon'"),
        ({"reference": {"since": "-1d"}}, InvalidInput, "are the same"),
        ({"reference": {"from": "-1d"}}, InvalidInput, "reference.from: unknown field"),
        ({"current": {"where": {"site": "x"}}}, InvalidInput, "current: .*site"),
        ({"current": {"where": {"pump": "x"}}}, EmptyStream, "current side has no items"),
        ({"current": {"until": START - HOUR}}, EmptyStream, "current side has no items"),
        ({"by": "site"}, InvalidInput, "site"),
    ],
)
def test_a_request_that_cannot_be_answered_says_why(asked, error, message):
    with pytest.raises(error, match=message):
        Feed().stream().drift(**{"current": {"since": "-1d"}} | asked)


def test_too_many_groups_are_refused():
    feed = Feed()
    feed.pumps = np.arange(len(feed.rows))
    with pytest.raises(TooLarge, match="more than 1000 values"):
        feed.report()


def test_a_request_keeps_its_times_as_json():
    request = DriftRequest(current={"since": timedelta(hours=-1), "where": {"pump": ("a", 7)}})
    assert DriftRequest.model_validate_json(request.model_dump_json()) == request


@pytest.mark.parametrize("column", ["normal", "skewed", "flag"])
def test_groups_with_a_row_now_and_then_raise_no_alarm(column):
    for seed in range(3):
        feed = Feed(seed, per_hour=60, d=2)
        count = len(feed.rows)
        feed.pumps = np.minimum(feed.rng.zipf(1.6, count), 300)
        drawn = feed.rng.normal(size=count)
        feed.rows[:, 1] = {"normal": drawn, "skewed": np.exp(drawn), "flag": drawn > 1.3}[column]
        assert not feed.report().drifted


@pytest.mark.parametrize(("readings", "expected"), [(1, set()), (4, {7})])
def test_with_one_reading_a_bucket_a_lasting_fault_is_drift_and_a_wild_reading_is_not(readings, expected):
    feed = Feed(per_hour=50, d=2)
    feed.pumps = np.resize(np.arange(50), len(feed.rows))
    feed.rows = feed.pumps[:, None] + feed.rng.normal(0, 0.1, feed.rows.shape)
    feed.rows[(feed.pumps == 7) & (feed.hours >= HOURS - readings), 0] += 5
    report = feed.report()
    assert (report.drifted, blamed(report)) == (bool(expected), expected)


def test_one_reading_off_the_line_of_two_close_columns_raises_no_alarm():
    feed = Feed(d=2)
    feed.rows[:, 1] = feed.rows[:, 0] + feed.rng.normal(0, 0.02, len(feed.rows))
    feed.rows[-1000] = [0, 3]
    assert not feed.report().drifted


def test_the_close_elements_of_a_set_count_as_one_draw():
    feed = Feed(per_hour=60, d=2)
    feed.pumps = np.minimum(feed.rng.zipf(1.6, len(feed.rows)), 300)
    feed.rows = feed.rows[:, None] + feed.rng.normal(0, 0.01, (len(feed.rows), 8, 2))
    assert not feed.report(kind="point_sets", set_size=8).drifted


def test_a_current_side_of_a_few_usual_rows_raises_no_alarm():
    feed = Feed(per_hour=60, d=2)
    stream = Stream(dim=2, tags=["is_rare"])
    stream.add(feed.rows, tags={"is_rare": np.arange(len(feed.rows)) % 200 == 0})
    assert not stream.drift({"where": {"is_rare": False}}, {"where": {"is_rare": True}}).drifted


def test_a_wild_reading_that_is_alone_in_its_bucket_raises_no_alarm():
    feed = Feed(per_hour=60, d=2)
    last = np.searchsorted(feed.hours, HOURS - 1)
    feed.rows[last] = 8
    assert not feed.report(slice(last + 1)).drifted


def test_a_rare_value_of_a_column_moves_no_row_that_lacks_it():
    feed = Feed(per_hour=100, d=3)
    feed.rows[feed.rng.random(len(feed.rows)) > 0.01, 2] = np.nan
    feed.rows[feed.hours == 60, 2] = [8, *[np.nan] * 99]
    assert not feed.report(kind="incomplete_points").drifted


def test_groups_that_send_in_bursts_are_quiet_until_one_moves():
    feed = Feed(d=2)
    feed.pumps = np.repeat(feed.rng.integers(50, size=len(feed.rows) // 10), 10)
    feed.rows = np.repeat(feed.rows[::10], 10, 0) + feed.rng.normal(0, 0.05, feed.rows.shape)
    assert blamed(feed.report()) == set()
    feed.pumps[feed.pumps < 5] = 0
    feed.rows[feed.after & (feed.pumps == 0), 0] += 5
    assert blamed(feed.report()) == {0}
