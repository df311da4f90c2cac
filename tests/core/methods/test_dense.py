"""The line-set paper's construction, step by step and against brute force."""

import numpy as np
import pytest

from corestream import Stream
from corestream.geometry.flats import Geometry
from corestream.methods.dense import dense_sensitivities, practical_constants
from corestream.methods.dense.anchors import Constants, closest, projection, proved_constants, robust_median
from corestream.methods.dense.groups import cs_dense, grouped_sensitivity, ls_dense

LINES, POINTS, COLORED = Geometry(2, 2, lines=True), Geometry(2, 2), Geometry(2, 2, colored=True)


def with_strays(geometry, n, rng):
    """Sets about the origin. The first five lie far off, and their lines pass far from it."""
    points = rng.normal(size=(n, geometry.set_size, geometry.dim))
    points[:5] += 300
    if not geometry.lines:
        return points
    directions = rng.normal(size=points.shape)
    directions[:5] = [1, -1] + 0.01 * directions[:5]
    return np.stack([points, directions], 2)


def largest_shares(geometry, values, weights, k, rng, queries=1500):
    """Each set's largest share of any query's cost, with centres near to and far from the sets."""
    points = values[:, :, 0] if geometry.lines else values
    near = points[rng.integers(len(points), size=(queries, k)), 0]
    centers = near + rng.normal(size=near.shape) * 10.0 ** rng.uniform(-2, 3, (queries, k, 1))
    offsets = centers[:, :, None, None] - points
    if geometry.lines:
        units = values[:, :, 1] / np.linalg.norm(values[:, :, 1], axis=2, keepdims=True)
        offsets -= (offsets * units).sum(4, keepdims=True) * units
    squared = (offsets**2).sum(4)
    if geometry.colored:
        colors = rng.integers(geometry.set_size, size=(queries, k, 1, 1))
        squared = np.take_along_axis(squared, colors, 3) * rng.lognormal(0, 2, colors.shape)
    costs = weights * squared.min((1, 3))
    return (costs / costs.sum(1, keepdims=True)).max(0)


def test_closest_takes_its_share_by_weight():
    distances = np.array([3.0, 1.0, 2.0, 4.0])
    assert closest(distances, np.ones(4), 0.5).tolist() == [1, 2]
    assert closest(distances, np.ones(4), 0.51).tolist() == [1, 2, 0]
    assert closest(distances, np.array([1.0, 10, 1, 1]), 0.5).tolist() == [1]


def test_the_robust_median_of_lines_is_where_the_heavy_ones_meet():
    rng = np.random.default_rng(0)
    directions, heavy = rng.normal(size=(400, 1, 3)), np.arange(400) < 100
    targets = np.where(heavy[:, None, None], [5.0, 6, 7], rng.normal(0, 50, (400, 1, 3)))
    lines = Geometry(3, 1, lines=True).flats(np.stack([targets + 9 * directions, directions], 2))
    assert robust_median(lines, np.where(heavy, 6.0, 1), 2, rng).points[0] == pytest.approx(
        [5, 6, 7], abs=1e-5
    )


def test_projection_parts_the_moved_element_from_the_others():
    sets = Geometry(1, 3).flats(np.array([[[1.0], [2], [3]], [[4], [5], [6]]]))
    moved, others = projection(sets, np.array([2, 0]))
    assert moved.ravel().tolist() == [3, 4]
    assert np.sort(others.rows.reshape(2, 2)).tolist() == [[1, 2], [5, 6]]


@pytest.mark.parametrize(("geometry", "dense"), [(COLORED, cs_dense), (POINTS, cs_dense), (LINES, ls_dense)])
@pytest.mark.parametrize("weighted", [False, True])
def test_with_the_proofs_constants_a_groups_sets_have_at_most_2k_times_their_share(geometry, dense, weighted):
    rng = np.random.default_rng(1)
    values, weights = with_strays(geometry, 1200, rng), rng.uniform(1, 1 + 3 * weighted, 1200)
    group = dense(geometry.flats(values), weights, proved_constants(1), rng)
    assert len(group) > 1
    true = largest_shares(geometry, values, weights, 1, rng, 500)
    assert (true[group] <= 2 * weights[group] / weights[group].sum()).all()


@pytest.mark.parametrize("geometry", [COLORED, POINTS, LINES])
@pytest.mark.parametrize("k", [1, 2])
def test_with_practical_constants_no_set_exceeds_2k_times_its_sensitivity(geometry, k):
    rng = np.random.default_rng(k)
    values, weights = with_strays(geometry, 500, rng), rng.uniform(1, 4, 500)
    bounds = dense_sensitivities(
        geometry.flats(values), weights, practical_constants(geometry), rng
    ).sensitivity
    assert (largest_shares(geometry, values, weights, k, rng) <= 2 * k * bounds).all()
    assert bounds[:5].min() > 3 * np.median(bounds)


def test_the_proofs_constants_come_to_uniform_sampling():
    rng = np.random.default_rng(0)
    sets = LINES.flats(with_strays(LINES, 5000, rng))
    assert (dense_sensitivities(sets, np.ones(5000), proved_constants(2), rng).sensitivity == 1).all()


def test_the_total_sensitivity_gains_the_same_for_each_fourfold():
    rng, totals = np.random.default_rng(0), []
    for n in (1000, 4000, 16_000):
        sets = COLORED.flats(rng.normal(size=(n, 2, 2)))
        totals.append(
            dense_sensitivities(sets, np.ones(n), practical_constants(COLORED), rng).sensitivity.sum()
        )
    assert np.diff(totals) == pytest.approx(32 * np.log(4), rel=0.3)


def test_grouped_sensitivity_singles_out_a_rare_direction_and_ignores_signs():
    rng = np.random.default_rng(0)
    angles = np.r_[np.pi / 2, rng.normal(0, 0.01, 299)]
    directions = np.stack([np.cos(angles), np.sin(angles)], 1)[:, None]
    plain, flipped = (
        grouped_sensitivity(given, np.ones(300), Constants(1, 0.4, 1), np.random.default_rng(1)).sensitivity
        for given in (directions, directions * rng.choice([-1, 1], (300, 1, 1)))
    )
    assert plain[0] == 1
    assert np.median(plain) < 0.02
    assert plain.tolist() == flipped.tolist()


def test_a_heavy_set_does_not_end_the_peeling():
    rng = np.random.default_rng(0)
    sets, weights = POINTS.flats(rng.normal(size=(2000, 2, 2))), np.r_[1e9, np.ones(1999)]
    assert np.median(dense_sensitivities(sets, weights, practical_constants(POINTS), rng).sensitivity) < 0.1


def short_sets(values, rng):
    values[rng.random(len(values)) < 0.3, 1:] = np.nan
    return values


def with_holes(rng):
    rows = np.c_[rng.normal(size=(9000, 2)), rng.integers(3, size=9000)]
    rows[:5, :2] += 300
    rows[5:][rng.random((8995, 3)) < 0.2] = np.nan
    return rows


KINDS = {
    "lines": (
        {"kind": "line_sets", "set_size": 2, "dim": 2},
        lambda r: short_sets(with_strays(LINES, 9000, r), r),
    ),
    "points": (
        {"kind": "point_sets", "set_size": 2, "dim": 2},
        lambda r: short_sets(with_strays(POINTS, 9000, r), r),
    ),
    "colored": (
        {"kind": "point_sets", "set_size": 2, "dim": 2, "colored": True},
        lambda r: short_sets(with_strays(COLORED, 9000, r), r),
    ),
    "holes": ({"kind": "incomplete_points", "dim": 3, "levels": {"2": [0, 1, 2]}}, with_holes),
}


@pytest.mark.parametrize("name", KINDS)
def test_a_stream_of_each_kind_keeps_its_outliers_and_its_cost(name):
    rng, (settings, make) = np.random.default_rng(3), KINDS[name]
    values, weights = make(rng), rng.uniform(1, 2, 9000)
    query = {"type": "kmeans", "centers": np.zeros((1, settings["dim"]))}
    query |= {"colors": [0]} if name == "colored" else {}
    stream, whole = Stream(**settings, size=250, method="dense"), Stream(**settings, size=9000)
    stream.add(values, weights)
    whole.add(values, weights)
    assert set(range(5)) <= set(stream.snapshot().items().indices)
    assert stream.evaluate(query).cost == pytest.approx(whole.evaluate(query).cost, rel=0.1)
    assert stream.coreset().weights.sum() == pytest.approx(weights.sum())


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("scale", [0, 1e-200, 1e97])
def test_equal_or_extreme_sets_give_a_sound_coreset(name, scale):
    rng, (settings, make) = np.random.default_rng(0), KINDS[name]
    values = make(rng)[:200]
    values = values * scale if scale else np.repeat(values[7:8], 200, 0)
    weights = 10.0 ** rng.choice([-40, 0, 0, 40], 200)
    stream = Stream(**settings | {"levels": None}, size=30, method="dense")
    stream.add(values, weights)
    coreset = stream.coreset()
    assert len(set(coreset.indices)) == 30
    assert coreset.weights.sum() == pytest.approx(weights.sum())
