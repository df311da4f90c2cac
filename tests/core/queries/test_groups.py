"""`where` and `by`."""

from collections import Counter

import numpy as np
import pytest
from tagged import ROWS, assert_own_tags, filled, tagged_rows

from corestream import EmptyStream, InvalidInput, Stream

CENTERS = np.array([[-1.0, 0, 0], [1, 0, 0], [0, 2, 0]])
KMEANS = {"type": "kmeans", "centers": CENTERS}
KCENTER = {"type": "kcenter", "centers": CENTERS}
MIXTURE = {"type": "gmm", "weights": [0.2, 0.3, 0.5], "means": CENTERS, "covariances": [np.eye(3)] * 3}
HOUR = 3600
NOW = 500_000 * HOUR


def nearest(rows):
    squares = ((rows[:, None] - CENTERS) ** 2).sum(2)
    return squares.argmin(1), squares.min(1)


@pytest.fixture(scope="module")
def data():
    rows, tags = tagged_rows()
    rows[tags["shop"] == "east"] += [2, 0, 0]
    return rows, tags


@pytest.fixture(scope="module")
def stream(data):
    return filled(*data)


@pytest.mark.parametrize("query", [KMEANS, KCENTER, MIXTURE])
def test_groups_of_an_unreduced_stream_are_those_of_separate_streams(data, query):
    rows, tags = data[0][:300], data[1]["till"][:300]
    weights = np.linspace(0.5, 2, 300)
    whole = Stream(dim=3, tags=["till"])
    whole.add(rows, weights, tags={"till": tags})
    reply = whole.evaluate(query, by="till")
    assert [group.value for group in reply.groups] == list(range(7))
    assert reply.estimates == []
    for group in reply.groups:
        alone = Stream(dim=3)
        alone.add(rows[tags == group.value], weights[tags == group.value])
        expected = alone.evaluate(query)
        narrowed = whole.evaluate(query, where={"till": str(group.value)})
        assert narrowed.bound == "exact"
        for name in ("count", "total_weight", "cost", "lower", "upper", "shares"):
            assert getattr(group, name) == pytest.approx(getattr(expected, name))
            assert getattr(narrowed, name) == pytest.approx(getattr(expected, name))


def test_groups_have_exact_counts_and_a_small_one_has_close_shares(data, stream):
    rows, tags = data
    labels, costs = nearest(rows)
    reply = stream.evaluate(KMEANS, by="shop")
    assert reply.bound == "confidence"
    assert reply.estimates == []
    assert {group.value: group.count for group in reply.groups} == Counter(tags["shop"].tolist())
    for group in reply.groups:
        own = tags["shop"] == group.value
        assert group.shares == pytest.approx(np.bincount(labels[own], minlength=3) / own.sum(), abs=0.06)
        assert group.cost == pytest.approx(costs[own].sum(), rel=0.05)
        assert stream.evaluate(KMEANS, where={"shop": group.value}).cost == pytest.approx(group.cost)


def test_intervals_of_groups_and_filters_hold_and_are_not_idle():
    rng = np.random.default_rng(1)
    sizes = 1 / np.arange(1, 151)
    device = rng.choice(150, ROWS, p=sizes / sizes.sum())
    side = rng.integers(3, size=ROWS)
    rows = rng.standard_t(5, (ROWS, 3)) + rng.normal(size=(150, 3))[device]
    costs = nearest(rows)[1]
    stream = filled(rows, {"device": device, "side": side}, size=200)
    for where, chosen in ((None, side >= 0), ({"side": 1}, side == 1)):
        groups = stream.evaluate(KMEANS, by="device", where=where).groups
        truth = np.bincount(device, costs * chosen)[[group.value for group in groups]]
        lower, cost, upper = np.array([[each.lower, each.cost, each.upper] for each in groups]).T
        assert np.mean((lower <= truth) & (truth <= upper)) >= 0.92
        assert np.median(upper - lower) < 20 * np.median(abs(cost - truth))


def test_a_reply_names_the_figures_that_a_filter_makes_estimates(data, stream):
    rows, tags = data
    one = stream.summary(where={"shop": ["south", "kiosk"]})
    chosen = np.isin(tags["shop"], ["south", "kiosk"])
    assert (one.count, one.total_weight) == (chosen.sum(), chosen.sum())
    assert one.estimated
    assert {"mean", "tags.till"} <= set(one.estimates)
    assert not {"count", "tags.shop"} & set(one.estimates)
    assert one.mean == pytest.approx(rows[chosen].mean(0), abs=0.15)

    where = {"shop": "south", "till": [1, 2]}
    two = stream.evaluate(KMEANS, where=where, by="till")
    assert two.estimates == ["count", "total_weight", "groups.count", "groups.total_weight"]
    assert two.count == pytest.approx(
        ((tags["shop"] == "south") & np.isin(tags["till"], [1, 2])).sum(), rel=0.2
    )
    assert stream.snapshot().where({"till": [1, 2, 3]}).where(where).evaluate(KMEANS, "till") == two
    assert stream.summary().estimates is None


def test_a_filtered_coreset_has_only_matching_items_and_their_weight(data, stream):
    for shop in ("north", "east"):
        coreset = stream.coreset(where={"shop": shop})
        assert set(coreset.tags["shop"]) == {shop}
        assert_own_tags(coreset, data[1])
        assert coreset.weights.sum() == pytest.approx((data[1]["shop"] == shop).sum())
    assert set(stream.outliers(KMEANS, 5, where={"till": 3}).tags["till"]) == {3}


def test_the_bounds_of_k_center_are_certain_for_every_filter_and_group(data, stream):
    rows, tags = data
    distances = np.sqrt(nearest(rows)[1])
    for group in stream.evaluate(KCENTER, by="shop").groups:
        own = tags["shop"] == group.value
        assert group.lower <= distances[own].max() <= group.upper
        for till in set(tags["till"][own].tolist()):
            reply = stream.evaluate(KCENTER, where={"shop": group.value, "till": till})
            farthest = distances[own & (tags["till"] == till)].max()
            assert reply.lower - 1e-12 <= farthest <= reply.upper + 1e-12


@pytest.mark.parametrize("type", ["kmeans", "gmm", "kcenter"])
def test_a_fit_follows_its_filter_and_has_groups(stream, type):
    fitted = stream.fit({"type": type, "k": 1, "n_init": 1}, where={"shop": "east"}, by="till")
    assert fitted.model.vectors[0][0] > 1
    assert sum(group.count for group in fitted.groups) == pytest.approx(fitted.count, abs=4)


def test_a_filter_that_matches_nothing_says_so(stream):
    nothing = {"shop": "moon"}
    reply = stream.evaluate(KMEANS, where=nothing, by="till")
    assert (reply.count, reply.cost, reply.upper, reply.bound, reply.groups) == (0, 0, 0, "exact", [])
    assert len(stream.coreset(where=nothing)) == stream.summary(where=nothing).count == 0
    with pytest.raises(EmptyStream, match="no item matches where"):
        stream.fit({"type": "kmeans"}, where=nothing)
    with pytest.raises(EmptyStream, match="some of those that were summarised may"):
        stream.evaluate(KMEANS, where={"title": "none"})


def test_a_tag_with_many_values_is_filtered_on_but_not_grouped_by(stream):
    titles = stream.coreset().tags["title"][:3]
    assert stream.coreset(where={"title": titles}).tags["title"] == titles
    assert len(stream.evaluate(KMEANS, where={"title": titles}, by="title").groups) == 3
    with pytest.raises(InvalidInput, match="more than 1,000 values"):
        stream.evaluate(KMEANS, by="title")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": {"shoop": "a"}}, "no tag 'shoop'; its tags are 'shop', 'till', 'title'"),
        ({"by": "shoop"}, "no tag 'shoop'"),
        ({"where": "shop:a"}, "must map tags to values"),
        ({"where": {"shop": []}}, "where.shop is an empty list"),
        ({"where": {"till": 0.5}}, "where.till is 0.5"),
    ],
)
def test_a_bad_filter_is_refused(stream, options, message):
    with pytest.raises(InvalidInput, match=message):
        stream.evaluate(KMEANS, **options)


def test_windows_keep_counts_through_roll_ups_and_a_trend_has_groups(data):
    rows, tags = data
    hours = np.arange(ROWS) * 40 // ROWS
    window = {"bucket_seconds": HOUR, "keep_buckets": 50}
    stream = Stream(dim=3, size=20, k=2, tags=["shop"], window=window, clock=lambda: NOW)
    stream.add(rows, time=NOW - HOUR * (39 - hours), tags={"shop": tags["shop"]})
    costs = nearest(rows)[1]
    trend = stream.trend(KMEANS, by="shop")
    assert {group.value: group.count for group in trend.groups} == Counter(tags["shop"].tolist())
    east = stream.trend(KMEANS, where={"shop": "east"}, since=NOW - 9 * HOUR)
    assert east.count == ((tags["shop"] == "east") & (hours >= 30)).sum()
    for hour, bucket in enumerate(trend.buckets):
        assert {group.value: group.count for group in bucket.groups} == Counter(
            tags["shop"][hours == hour].tolist()
        )
    truth = np.bincount(hours, costs * (tags["shop"] == "east"))[30:]
    assert [bucket.cost for bucket in east.buckets] == pytest.approx(truth, rel=0.05)


@pytest.mark.parametrize(
    ("settings", "shape"),
    [
        ({"kind": "point_sets", "set_size": 2}, (2, 3)),
        ({"kind": "line_sets", "set_size": 2}, (2, 2, 3)),
        ({"kind": "incomplete_points"}, (3,)),
    ],
)
def test_every_kind_of_item_has_groups(settings, shape):
    _, tags = tagged_rows(14_000)
    values = np.random.default_rng(2).normal(size=(14_000, *shape))
    stream = filled(values, {"shop": tags["shop"]}, size=20, k=2, **settings)
    query = stream.fit({"type": "kmeans", "k": 2, "n_init": 1}, where={"shop": "south"}).model
    costs = -query.score_samples(values, stream.settings)
    reply = stream.evaluate(query, by="shop")
    assert reply.bound == "confidence"
    assert [group.cost for group in reply.groups] == pytest.approx(
        [costs[tags["shop"] == group.value].sum() for group in reply.groups], rel=0.2
    )
    reach = stream.evaluate({"type": "kcenter", "centers": query.centers}, where={"shop": "south"})
    assert (
        reach.lower <= np.sqrt(costs[tags["shop"] == "south"].max()) * (1 + 1e-9) <= reach.upper * (1 + 2e-9)
    )
