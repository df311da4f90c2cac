"""Line-sets, point-sets and incomplete points: what they accept, and what they cost."""

import re

import numpy as np
import pytest
from brute_sets import KINDS, case

from corestream import InvalidInput, Stream, TooLarge
from corestream.settings import parse_settings

LINES = {"kind": "line_sets", "dim": 2, "set_size": 2}
SETS = {"kind": "point_sets", "dim": 2, "set_size": 2}
HOLES = {"kind": "incomplete_points", "columns": ["x", "floor"], "levels": {"floor": [0, 10]}}
LOSSES = [{}, {"loss": "distance"}, {"loss": "huber", "scale": 2.0}, {"loss": "tukey", "scale": 4.0}]
NAN = float("nan")


def line(point, direction):
    return {"point": point, "direction": direction}


X_AXIS = line([0, 0], [1, 0])


def holding(items, weights=None, **settings):
    stream = Stream(**settings)
    stream.add(items, weights)
    return stream


def cost(stream, centers, **fields):
    return stream.evaluate({"type": "kmeans", "centers": centers, **fields}).cost


@pytest.mark.parametrize("start", [0, -7.5, 1e9])
@pytest.mark.parametrize("length", [1, -1, 250, 1e-200, -1e99])
def test_a_line_is_the_same_however_it_is_given(start, length):
    assert cost(holding([[line([start, 0], [length, 0])]], **LINES), [[5, 3]]) == 9


def test_a_set_is_as_near_as_its_nearest_line():
    assert cost(holding([[X_AXIS, line([0, 10], [1, 0])]], **LINES), [[0, 8]]) == 4


def test_a_missing_value_is_free_unless_its_column_has_levels():
    costs = [cost(holding([row], **HOLES), [[5, 3]]) for row in ([None, 10], [1, None], [None, None])]
    assert costs == [49, 16 + 9, 9]


def test_each_discrete_column_has_its_own_levels():
    levels = {0: [0, 10], 1: [1, 2], 3: [0, 10]}
    assert (
        cost(holding([[None] * 4], kind="incomplete_points", dim=4, levels=levels), [[3, 4, 5, 9]])
        == 9 + 4 + 1
    )


def test_a_centre_serves_only_its_colour_and_its_weight_multiplies_the_loss():
    stream = holding([[[0, 0], [10, 0]]], **SETS, colored=True)
    assert cost(stream, [[9, 0]], colors=[0]) == 81
    assert cost(stream, [[2, 0], [9, 0]], colors=[0, 1]) == 1
    assert cost(stream, [[2, 0], [9, 0]], colors=[0, 1], center_weights=[0.5, 3]) == 2


@pytest.mark.parametrize("dim", [1, 2, 3, 6])
@pytest.mark.parametrize("kind", KINDS)
def test_an_exact_stream_costs_what_brute_force_does(kind, dim):
    rng = np.random.default_rng(dim)
    data, weights = case(kind, 300, rng, dim), rng.uniform(0.1, 3, 300)
    stream = holding(data.values, weights, **data.settings)
    for fields in [*LOSSES, {"type": "kcenter"}]:
        query = data.query(rng, **fields)
        reply = stream.evaluate(query)
        assert reply.bound == "exact"
        assert reply.cost == pytest.approx(data.cost(query, weights), rel=1e-10, abs=1e-12)
        if dim == 6 and kind != "incomplete_points" and fields.get("loss") != "tukey":  # There are no ties.
            served = np.bincount(data.losses(query).argmin(0), weights, 4)
            assert reply.shares == pytest.approx(served / weights.sum())


@pytest.mark.parametrize("kind", KINDS)
def test_items_come_back_as_sent_and_their_json_form_reads_the_same(kind):
    data = case(kind, 50, np.random.default_rng(0))
    stream = holding(data.values, **data.settings)
    coreset = stream.coreset()
    assert coreset.exact
    np.testing.assert_array_equal(getattr(coreset, coreset.key), data.values)
    plain = stream.snapshot().scheme.kind.plain(coreset.values)
    assert "nan" not in repr(plain)
    np.testing.assert_array_equal(holding(plain, **data.settings).coreset().values, data.values)


def test_other_ways_to_write_the_same_items():
    short = holding([[line([1, 2], [3, 4])]], **LINES).coreset().values
    for items in ([[([1, 2], [3, 4])]], np.array([[[[1, 2], [3, 4]]]]), [np.array([[[1.0, 2], [3, 4]]])]):
        np.testing.assert_array_equal(holding(items, **LINES).coreset().values, short)
    for rows in (np.ma.array([[1, 5]], mask=[[0, 1]]), np.array([[1, None]]), [(1, NAN)]):
        np.testing.assert_array_equal(holding(rows, **HOLES).coreset().values, [[1, NAN]])
    assert holding(np.float32([[0.1]]), kind="incomplete_points", dim=1, levels={0: [0.1]}).info().count == 1


@pytest.mark.parametrize("settings", [LINES, SETS, HOLES])
def test_an_empty_stream_costs_nothing(settings):
    stream = holding([], **settings)
    assert len(stream.coreset()) == 0
    assert cost(stream, [[1, 2]]) == cost(stream, [[1, 2]], type="kcenter") == 0


@pytest.mark.parametrize(
    ("settings", "items", "message"),
    [
        (LINES, [[X_AXIS], [X_AXIS, line([1, 1], [0, -0.0])]], "line_sets[1][1].direction is all zeros"),
        (LINES, [[X_AXIS], []], "line_sets[1] is empty"),
        (LINES, [[X_AXIS], [X_AXIS] * 3], "line_sets[1] has 3 lines; the stream's set_size is 2"),
        (LINES, [[line([1], [1, 0])]], "line_sets[0][0].point has 1 values"),
        (LINES, [[line([1, 1], [1, "2"])]], "line_sets[0][0].direction[1] is '2'"),
        (LINES, [[line([1, 1e200], [1, 2])]], "line_sets[0][0].point[1] is 1e+200"),
        (LINES, [[{"point": [0, 0]}]], "line_sets[0][0] is {'point': [0, 0]}; it must have a point and"),
        (LINES, [X_AXIS], "line_sets[0] is {"),
        (LINES, np.ones((4, 2, 2)), "in the shape (n, m, 2, 2)"),
        (LINES, np.ones((4, 3, 2, 2)), "line_sets[0] has 3 lines"),
        (SETS, [[1, 2]], "point_sets[0][0] is 1; it must be a list of 2 numbers"),
        (SETS, [[[1, True]]], "point_sets[0][0][1] is True"),
        (SETS, [[[1, None]]], "point_sets[0][0][1] is None"),
        (SETS, [[[[1], [2]]]], "point_sets[0][0][0] is [1]"),
        (SETS, [[b"ab"]], "point_sets[0][0] is b'ab'"),
        (SETS, [[{1: 0, 2: 0}]], "point_sets[0][0] is {"),
        (SETS, np.array([[[1, 2], [3, NAN]]]), "point_sets[0][1][1] is nan"),
        (SETS, np.array([[[NAN, NAN], [3, 4]]]), "point_sets[0][0][0] is nan"),
        (SETS, np.full((1, 2, 2), NAN), "point_sets[0] is empty"),
        (SETS, np.ones((1, 0, 2)), "point_sets[0] is empty"),
        (HOLES, [[1, 0], [1, 3]], "points[1][1] is 3.0; the levels of column floor are [0.0, 10.0]"),
        (HOLES, [[None, 0], [np.inf, None]], "points[1][0] is inf"),
        (HOLES, [[None, "NaN"]], "points[0][1] is 'NaN'"),
        (HOLES, [[None]], "points[0] has 1 values"),
    ],
)
def test_a_bad_item_is_named_and_nothing_is_stored(settings, items, message):
    stream = Stream(**settings)
    with pytest.raises(InvalidInput, match=re.escape(message)):
        stream.add(items)
    assert stream.info().version == 0


def test_padding_cannot_be_made_to_fill_memory():
    with pytest.raises(TooLarge, match="send at most 62500 sets"):
        Stream(kind="point_sets", dim=1, set_size=1024).add(np.zeros((70_000, 1, 1)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kind": "line_sets", "dim": 2}, "line_sets need set_size"),
        ({"dim": 2, "set_size": 2}, "set_size is for line_sets and point_sets"),
        (LINES | {"colored": True}, "colored is for point_sets"),
        (SETS | {"levels": {0: [1]}}, "levels is for incomplete_points"),
        (SETS | {"method": "projective"}, "for point_sets it must be one of"),
        (HOLES | {"levels": {"y": [1]}}, "'y' is not a column's name or a position from 0 to 1"),
        (HOLES | {"levels": {"x": [1], 0: [2]}}, "column 'x' is given twice"),
        (HOLES | {"levels": {"x": []}}, "levels.x: List should have at least 1 item"),
        (HOLES | {"levels": {"x": [NAN]}}, "levels.x[0]: Input should be a finite number"),
        ({"dim": 2, "size": 10, "epsilon": 0.1}, "give size or epsilon, not both"),
        ({"dim": 2, "delta": 0.1}, "delta needs epsilon"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(settings, message):
    with pytest.raises(InvalidInput, match=re.escape(message)):
        Stream(**settings)


@pytest.mark.parametrize("given", [HOLES, SETS, {"dim": 2, "epsilon": 0.1, "method": "projective"}])
def test_settings_read_back_equal(given):
    settings = parse_settings(given)
    assert parse_settings(settings.model_dump(exclude_none=True)) == settings


def test_levels_are_the_same_by_name_or_position_and_in_any_order():
    assert parse_settings(HOLES | {"levels": {1: np.array([10, 0, 10])}}) == parse_settings(HOLES)


@pytest.mark.parametrize(
    ("colored", "query", "message"),
    [
        (False, {"colors": [0]}, "this stream has no colours"),
        (False, {"center_weights": [2]}, "this stream has no colours"),
        (True, {}, "give colors: one per centre, from 0 to 1"),
        (True, {"colors": [2]}, "colors[0] is 2"),
        (True, {"colors": [0, 1]}, "colors has 2 values; centers has 1"),
        (True, {"colors": [0], "center_weights": [-1]}, "center_weights[0]"),
        (True, {"colors": [1]}, "no centre can serve the set at index 1"),
    ],
)
@pytest.mark.parametrize("type_", ["kmeans", "kcenter"])
def test_colours_must_suit_the_stream(type_, colored, query, message):
    stream = holding([[[0, 0], [1, 1]], [[2, 2]]], **SETS, colored=colored)
    with pytest.raises(InvalidInput, match=re.escape(message)):
        cost(stream, [[0, 0]], type=type_, **query)


def test_one_short_set_is_remembered_when_the_sample_has_lost_it():
    sets, weights = np.random.default_rng(0).normal(size=(100_000, 2, 2)), np.ones(100_000)
    sets[5, 1], weights[5] = NAN, 1e-9
    stream = holding(sets, weights, **SETS, colored=True, size=10, k=2, method="uniform")
    with pytest.raises(InvalidInput, match="the set at index 5"):
        cost(stream, [[0, 0]], colors=[1])
    assert stream.fit({"type": "kmeans", "k": 1}).model.colors == [0]


@pytest.mark.parametrize("settings", [LINES, SETS, HOLES])
def test_models_of_plain_points_are_refused(settings):
    stream = holding(np.full((3, *Stream(**settings).coreset().values.shape[1:]), 10), **settings)
    mixture = {"type": "gmm", "weights": [1], "means": [[0, 0]], "covariances": [np.eye(2)]}
    for query in (mixture, {"type": "hyperplanes", "normals": [[1, 0]], "offsets": [0]}):
        with pytest.raises(InvalidInput, match=f"points, and this one holds {settings['kind']}"):
            stream.evaluate(query)
        with pytest.raises(InvalidInput, match=f"points, and this one holds {settings['kind']}"):
            stream.fit({"type": query["type"], "k": 1})


def test_the_summary_of_sets_splits_each_weight_among_the_points():
    summary = holding([[[0, 0], [4, 0]], [[8, 0]]], [2, 2], **SETS).summary()
    assert (summary.count, summary.total_weight) == (2, 4)
    assert (summary.mean, summary.variance, summary.max) == ([5, 0], [11, 0], [8, 0])


def test_the_summary_of_incomplete_points_is_exact_over_known_values():
    rng = np.random.default_rng(0)
    table, weights = rng.normal([1e9, 0, 5, 0], 1, (30_000, 4)), rng.uniform(0.1, 2, 30_000)
    table[rng.random(table.shape) < 0.3] = table[:20_000, 2] = table[:, 3] = NAN
    summary = holding(table, weights, kind="incomplete_points", dim=4, size=10, method="uniform").summary()
    for c in range(3):
        known = ~np.isnan(table[:, c])
        values, mass = table[known, c], weights[known]
        mean = np.average(values, weights=mass)
        assert summary.known[c] == pytest.approx(mass.sum() / weights.sum())
        assert summary.mean[c] == pytest.approx(mean, rel=1e-12, abs=1e-12)
        assert summary.variance[c] == pytest.approx(np.average((values - mean) ** 2, weights=mass))
        assert (summary.min[c], summary.max[c]) == (values.min(), values.max())
    assert (summary.known[3], summary.mean[3], summary.min[3], summary.covariance) == (0, None, None, None)
