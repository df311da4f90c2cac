"""The k-means fit, on every kind of item."""

import re

import numpy as np
import pytest
from brute_sets import KINDS, Case, case
from scipy.optimize import minimize
from sklearn.cluster import KMeans

from corestream import InvalidInput, Stream

LOSSES = [{}, {"loss": "distance"}, {"loss": "huber", "scale": 0.5}, {"loss": "tukey", "scale": 3.0}]


def fitted(items, weights=None, settings=None, **request):
    items = np.asarray(items, float)
    stream = Stream(**{"dim": items.shape[-1], "method": "uniform", **(settings or {})})
    stream.add(items, weights)
    return stream.fit({"type": "kmeans", **request})


def lines_fitted(points, directions, **request):
    lines = np.stack(np.broadcast_arrays(points, directions), 1)[:, None]
    return fitted(lines, settings={"kind": "line_sets", "set_size": 1}, **request)


def farthest_miss(targets, centers):
    return np.linalg.norm(targets[:, None] - np.array(centers), axis=2).min(1).max()


@pytest.mark.parametrize("steps", [1, 2, 7, 300])
@pytest.mark.parametrize("idle", [False, True])
def test_steps_match_scikit_learns(steps, idle):
    rows = np.random.default_rng(0).normal(size=(1500, 4))
    start = rows[:6] + 100 * idle * np.eye(6, 4, -5)
    theirs = KMeans(6, init=start, n_init=1, max_iter=steps, tol=0).fit(rows)
    ours = fitted(rows, init=start, max_iter=steps, tol=0)
    np.testing.assert_allclose(ours.model.centers, theirs.cluster_centers_, atol=1e-8)
    assert ours.cost == pytest.approx(theirs.inertia_, rel=1e-10)
    assert ours.converged == (steps == 300)


def test_it_beats_scikit_learn_on_many_uneven_groups():
    rng = np.random.default_rng(1)
    rows = rng.normal(0, 6, (25, 3))[rng.geometric(0.15, 10_000) % 25] + rng.normal(size=(10_000, 3))
    theirs = min(KMeans(15, n_init=1, random_state=seed).fit(rows).inertia_ for seed in range(3))
    assert fitted(rows, k=15).cost <= theirs


def test_a_weight_counts_as_repeats_and_a_weight_of_zero_as_nothing():
    weighted, repeated = fitted([[0], [10], [1e9]], [3, 1, 0], k=1), fitted([[0], [0], [0], [10]], k=1)
    assert weighted.model.centers == repeated.model.centers == [[2.5]]
    assert weighted.cost == repeated.cost == 75


def test_a_far_origin_costs_no_precision():
    assert fitted([[1e9], [1e9 + 2]], k=1).cost == 2


@pytest.mark.parametrize("loss", LOSSES)
def test_three_distinct_rows_get_three_centres(loss):
    rows = [[0.1, 1], [5, 0.3], [9, 9]]
    fit = fitted(rows * 2000, k=5, **loss)
    assert (sorted(fit.model.centers), fit.cost, fit.converged) == (rows, 0, True)
    assert "k is 5" in fit.notes[0]


@pytest.mark.parametrize("columns", [[0, 0], [0, 1, 2], [2] * 3, [0, 1] * 20])
def test_degenerate_tables_are_fitted(columns):
    rows = np.c_[np.random.default_rng(0).normal(size=(12, 2)), np.full(12, 7.0)][:, columns]
    assert fitted(rows, k=3).cost <= ((rows - rows.mean(0)) ** 2).sum() / 2


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("kind", KINDS)
def test_the_cost_is_the_models_and_no_small_move_lowers_it(kind, loss):
    rng = np.random.default_rng(2)
    data, weights = case(kind, 300, rng), rng.uniform(0.5, 2, 300)
    fit = fitted(data.values, weights, data.settings, k=5, n_init=2, **loss)
    model = fit.model.model_dump(exclude_none=True)
    assert fit.converged
    assert fit.cost == pytest.approx(data.cost(model, weights), rel=1e-9)
    for _ in range(20):
        nudged = model | {"centers": model["centers"] + rng.normal(0, 0.003, (5, 3))}
        assert data.cost(nudged, weights) > fit.cost * (1 - 1e-4)


@pytest.mark.parametrize("loss", LOSSES[:3])
@pytest.mark.parametrize("dim", [2, 3, 12])
def test_one_centre_of_lines_is_the_least_of_a_convex_cost(dim, loss):
    lines = np.random.default_rng(3).standard_t(2, (40, 1, 2, dim))
    data = Case({"kind": "line_sets", "set_size": 1}, lines)
    least = minimize(lambda c: data.cost({"type": "kmeans", "centers": [c], **loss}), np.zeros(dim)).fun
    assert fitted(lines, settings=data.settings, k=1, n_init=1, tol=1e-10, **loss).cost <= least * (1 + 1e-6)


def test_targets_are_found_among_decoys():
    rng = np.random.default_rng(4)
    targets, cameras = rng.uniform(-10, 10, (6, 3)), rng.normal(0, 30, (20_000, 1, 3)).repeat(3, 1)
    aims = rng.uniform(-10, 10, cameras.shape)
    seen = targets[rng.geometric(0.5, 20_000) % 6] + rng.normal(0, 0.1, (20_000, 3))
    aims[np.arange(20_000), rng.integers(3, size=20_000)] = seen
    lines = np.stack([cameras, aims - cameras], 2)
    fit = fitted(lines, settings={"kind": "line_sets", "set_size": 3}, k=6)
    assert farthest_miss(targets, fit.model.centers) < 0.05


def test_centres_do_not_settle_at_cameras_that_stand_close_together():
    rng = np.random.default_rng(0)
    targets = rng.uniform([-10, -10, 20], [10, 10, 60], (30, 3))
    cameras = rng.uniform([-2, -2, 0], [2, 2, 0], (3000, 3))
    aims = targets[rng.integers(30, size=3000)] + rng.normal(0, 0.03, (3000, 3))
    assert farthest_miss(targets, lines_fitted(cameras, aims - cameras, k=30).model.centers) < 0.5


@pytest.mark.parametrize("loss", LOSSES)
def test_parallel_lines_give_finite_centres_near_the_data(loss):
    rng = np.random.default_rng(5)
    points, direction = rng.normal(50, 1, (500, 3)), np.array([1, 2, 3.0])
    directions = (direction * rng.uniform(-9, 9, (500, 1))).astype(np.float32)
    assert (
        np.abs(np.array(lines_fitted(points, directions, k=3, n_init=2, **loss).model.centers) - 50).max() < 6
    )


@pytest.mark.parametrize("loss", LOSSES)
def test_a_cell_of_one_line_puts_its_centre_on_that_line(loss):
    fit = lines_fitted([[0, 0, 0], [0, 0, 9], [0, 9, 0]], [[1, 0, 0], [0, 1, 0], [1, 0, 0]], k=3, **loss)
    assert fit.cost < 1e-12
    assert np.abs(fit.model.centers).max() < 10


def test_robust_losses_ignore_wild_rows():
    rows = np.r_[np.random.default_rng(6).normal(size=(500, 2)), np.full((20, 2), 1e4)]
    misses = [np.abs(fitted(rows, k=1, n_init=2, **loss).model.centers).max() for loss in LOSSES]
    assert misses[0] > 100
    assert max(misses[1:]) < 0.3


def test_a_column_that_no_row_knows_gets_a_finite_value_or_a_level():
    settings = {"kind": "incomplete_points", "levels": {2: [4, 9]}}
    fit = fitted([[1, np.nan, np.nan], [3, np.nan, np.nan]], settings=settings, k=1)
    assert (fit.model.centers, fit.cost) == ([[2, 0, 4]], 2)


def test_the_fit_chooses_the_colour_that_clusters():
    rng = np.random.default_rng(7)
    sets = np.stack(
        [rng.normal(0, 9, (400, 2)), rng.normal(0, 0.1, (400, 2)) + rng.integers(2, size=(400, 1))], 1
    )
    fit = fitted(sets, settings={"kind": "point_sets", "set_size": 2, "colored": True}, k=2)
    assert fit.model.colors == [1, 1]


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"k": 2, "init": [[0, 0]]}, "k is 2, but init has 1 centres"),
        ({"init": [[0]]}, "init[0] has 1 values"),
        ({"colors": [0]}, "colors needs init"),
        ({"loss": "huber", "scale": 0}, "scale: Input should be greater than 0"),
    ],
)
def test_bad_requests_are_refused(request_, message):
    with pytest.raises(InvalidInput, match=re.escape(message)):
        fitted([[1, 2]], **request_)
