"""The kernels that reductions are made of, each against its definition."""

from itertools import pairwise

import numpy as np
import pytest
from scipy.optimize import brentq

from corestream.geometry.balls import enclosing_balls
from corestream.numerics.ordering import kd_order, largest_rows, sort_by_label
from corestream.numerics.products import gram_matrices
from corestream.numerics.raking import preconditioner, rake
from corestream.numerics.repeats import distinct_rows, without_repeats
from corestream.numerics.sampling import draw_rows, inclusion_probabilities, sample_along


@pytest.mark.parametrize("size", [1, 10, 150, 199])
def test_probabilities_are_in_proportion_up_to_one_and_sum_to_the_size(size):
    sensitivity = np.random.default_rng(size).lognormal(0, 2, 200)
    scale = brentq(lambda scale: np.minimum(1, scale * sensitivity).sum() - size, 0, 1e9)
    expected = np.minimum(1, scale * sensitivity)
    np.testing.assert_allclose(inclusion_probabilities(sensitivity, size), expected, rtol=1e-6)


def test_a_row_without_sensitivity_can_still_be_sampled():
    probabilities = inclusion_probabilities(np.array([1.0, 0, 0, 0, 0]), 3)
    np.testing.assert_allclose(probabilities, [1, 0.5, 0.5, 0.5, 0.5])


@pytest.mark.parametrize("size", [1, 4, 11])
def test_pivotal_sampling_keeps_each_row_as_often_as_its_probability(size):
    rng, runs = np.random.default_rng(size), 10_000
    sensitivity, weights, order = rng.lognormal(0, 1.2, 12), rng.uniform(1, 2, 12), rng.permutation(12)
    probabilities, kept = inclusion_probabilities(sensitivity, size), np.zeros((runs, 12))
    for run in range(runs):
        sample = sample_along(order, sensitivity, weights, size, rng)
        kept[run, sample.rows] = 1
    assert (kept.sum(1) == size).all()
    deviation = np.sqrt(probabilities * (1 - probabilities) / runs)
    assert (np.abs(kept.mean(0) - probabilities) <= 4 * deviation).all()
    # Every stretch from the start of the order gets its due, to within one row.
    assert np.abs((kept - probabilities)[:, order].cumsum(1)).max() < 1
    np.testing.assert_allclose(sample.weights, (weights / probabilities)[sample.rows])


def test_rounding_never_changes_the_size_of_a_sample():
    rng = np.random.default_rng(0)
    for n in range(2, 400):
        size, sensitivity = int(rng.integers(1, n)), rng.lognormal(0, rng.choice([0, 1, 30]), n)
        rows = sample_along(np.arange(n), sensitivity, np.ones(n), size, rng).rows
        assert len(rows) == len(set(rows)) == size


def test_draws_follow_the_weights():
    rows = draw_rows(np.array([0.0, 1, 0, 3, 0]), 40_000, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(rows, minlength=5), [0, 10_000, 0, 30_000, 0], rtol=0.03)


@pytest.fixture
def raking():
    """Weights, probabilities and features in very different units, and totals that are a little off."""
    rng = np.random.default_rng(0)
    probabilities = np.r_[np.ones(20), rng.uniform(0.05, 0.5, 380)]
    features = np.column_stack([np.ones(400), rng.normal(size=(400, 4)) * [1e-20, 1, 1, 1e20]])
    return 1 / probabilities, probabilities, features, rng.uniform(0.3, 1.7, 400) / probabilities @ features


def test_raking_meets_the_totals_and_leaves_certain_rows_their_weight(raking):
    weights, _, features, totals = raking
    result = rake(*raking, 0.0)
    assert (np.abs(result @ features - totals) < 0.05 * np.abs(weights @ features - totals)).all()
    np.testing.assert_allclose(result[:20], 1, atol=1e-3)


def test_raking_cancels_the_bias_that_rows_add_by_fitting_themselves():
    rng = np.random.default_rng(0)
    features = np.column_stack([np.ones(3000), rng.normal(size=(3000, 15))])
    costs = (features**2).sum(1)
    errors = []
    for _ in range(400):
        sample = sample_along(rng.permutation(3000), np.ones(3000), np.ones(3000), 150, rng)
        given = sample.weights, sample.probabilities, features[sample.rows]
        # With a preconditioner there is no correction.
        raked = [rake(*given, features.sum(0), 0.0, each) for each in (None, preconditioner(*given, 0.0))]
        errors.append(np.array(raked) @ costs[sample.rows] / costs.sum() - 1)
    corrected, plain = np.mean(errors, 0)
    assert abs(corrected) < 0.004 < 0.008 < -plain


def test_a_ridge_leaves_part_of_the_gap(raking):
    weights, _, features, totals = raking
    left = (rake(*raking, 1.0) @ features - totals) / (weights @ features - totals)
    assert np.median(left) == pytest.approx(0.5, abs=0.15)


def test_raking_copes_with_repeated_and_empty_features(raking):
    weights, probabilities, features, totals = raking
    more = np.column_stack([features, features[:, 2], np.zeros(400)])
    result = rake(weights, probabilities, more, np.r_[totals, totals[2], 5], 0.0)
    np.testing.assert_allclose(result, rake(*raking, 0.0), rtol=0.02)


def test_a_total_out_of_reach_does_not_wreck_the_weights(raking):
    weights, probabilities, features, _ = raking
    features = np.abs(features)
    result = rake(weights, probabilities, features, weights @ features * [1, 1, 1e9, 1, 1], 0.01)
    assert (result > 0).all()
    assert result.sum() == pytest.approx(weights.sum(), rel=0.5)


@pytest.mark.parametrize(("n", "dim", "count"), [(1, 1, 8), (50, 2, 64), (5000, 1, 40), (5000, 30, 256)])
@pytest.mark.parametrize("radius", [0, 0.5])
def test_enclosing_balls_contain_the_ball_of_every_row(n, dim, count, radius):
    rng = np.random.default_rng(n)
    rows, radii = rng.standard_t(3, (n, dim)).round(1), radius * rng.random(n)
    owners, centers, reach = enclosing_balls(rows, radii, count)
    assert set(owners) == set(range(len(centers)))
    assert len(centers) <= count
    assert (np.linalg.norm(rows - centers[owners], axis=1) + radii <= reach[owners] * (1 + 1e-12)).all()


def test_an_outlier_gets_a_ball_of_its_own():
    rows = np.random.default_rng(0).normal(size=(20_000, 3))
    rows[[5, 19_000]] = [[50, 0, 0], [0, 0, -50]]
    assert enclosing_balls(rows, np.zeros(len(rows)), 64)[2].max() < 6


def test_runs_are_a_stable_sort_by_label():
    labels = np.random.default_rng(0).choice([0, 2, 3], 100)
    order, starts = sort_by_label(labels, 5)
    np.testing.assert_array_equal(order, np.argsort(labels, kind="stable"))
    np.testing.assert_array_equal(starts, np.searchsorted(labels[order], np.arange(6)))


@pytest.mark.parametrize("count", [1, 7, 500, 999, 1000, 1001])
def test_the_largest_rows_are_found_among_ties_and_in_any_order(count):
    values = np.random.default_rng(count).normal(size=1000).round(1)
    for each in (values, np.sort(values), np.sort(values)[::-1], np.ones(1000)):
        rows = largest_rows(each, count)
        assert len(set(rows)) == len(rows)
        np.testing.assert_array_equal(np.sort(each[rows]), np.sort(each)[-count:])


def test_the_split_order_keeps_runs_apart_and_neighbours_close():
    rows = np.random.default_rng(0).random((4000, 2), np.float32)
    rows[3000:] = 0.5
    order = kd_order(rows, np.array([0, 1, 3000, 4000]), np.full(4000, 0.5), 1.0)
    for start, end in [(0, 1), (1, 3000), (3000, 4000)]:
        assert sorted(order[start:end]) == list(range(start, end))
    assert np.linalg.norm(np.diff(rows[order[:3000]], axis=0), axis=1).mean() < 0.06


def test_repeats_are_added_up_under_one_of_their_rows():
    rng = np.random.default_rng(0)
    rows, weights = rng.integers(12, size=(5000, 3)).astype(float), rng.random(5000)
    _, firsts, inverse = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    kept, sums = without_repeats(rows, weights, rng)
    np.testing.assert_array_equal(rows[kept], rows[np.sort(firsts)])
    np.testing.assert_allclose(sums, np.bincount(inverse.ravel(), weights)[np.argsort(firsts)])
    assert without_repeats(rng.random((5000, 3)), weights, rng) is None


def test_the_row_that_stands_for_its_copies_is_drawn_by_weight():
    rows = np.tile(np.arange(3000.0), 3)[:, None]
    kept, _ = without_repeats(rows, np.repeat([1.0, 2.0, 7.0], 3000), np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(kept // 3000) / 3000, [0.1, 0.2, 0.7], atol=0.03)


def test_distinct_rows_come_in_one_order_however_the_rows_were_ordered():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(500, 2)).round()  # Has both 0 and -0.
    shuffled = rng.permutation(rows)
    firsts, groups = distinct_rows(rows)
    assert sorted(firsts) == sorted(np.unique(rows + 0.0, axis=0, return_index=True)[1])
    np.testing.assert_array_equal(rows[firsts][groups], rows)
    np.testing.assert_array_equal(shuffled[distinct_rows(shuffled)[0]], rows[firsts])


@pytest.mark.parametrize("dim", [1, 2, 3, 4, 7, 33])
def test_run_products_are_those_of_a_matrix_product(dim):
    rng = np.random.default_rng(dim)
    rows, origin, weights = rng.normal(size=(900, dim)), rng.normal(size=dim), rng.random(900)
    starts, lifted = np.array([0, 1, 1, 300, 900]), np.column_stack([rows - origin, np.ones(900)])
    expected = [lifted[a:b].T * weights[a:b] @ lifted[a:b] for a, b in pairwise(starts)]
    np.testing.assert_allclose(gram_matrices(rows, origin, weights, starts), expected, atol=1e-10)
