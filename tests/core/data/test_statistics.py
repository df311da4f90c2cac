"""The summary is that of every row, whatever the tree has dropped."""

import numpy as np
import pytest

from corestream import Stream
from corestream.settings import DEFAULT_COVARIANCE_DIM


def summary_of(rows, weights, cuts=()):
    stream = Stream(dim=len(rows[0]), size=5, method="uniform")
    for batch in zip(np.split(np.array(rows), cuts), np.split(np.array(weights), cuts), strict=True):
        stream.add(*batch)
    return stream.summary()


def test_two_weighted_points_have_their_textbook_moments():
    summary = summary_of([[0], [10]], [3, 1])
    assert (summary.mean, summary.variance, summary.covariance) == ([2.5], [18.75], [[18.75]])
    assert (summary.min, summary.max, summary.total_weight) == ([0], [10], 4)


@pytest.mark.parametrize(
    ("n", "dim"), [(60_000, 3), (4000, DEFAULT_COVARIANCE_DIM), (4000, DEFAULT_COVARIANCE_DIM + 1)]
)
def test_the_summary_is_numpys_through_the_tree(n, dim):
    rng = np.random.default_rng(dim)
    rows, weights = rng.normal(size=(n, dim)).cumsum(0), rng.lognormal(size=n)
    if dim > 3:
        rows, weights = np.vstack([rows, -rows]), np.r_[weights, 2 * weights]
    summary = summary_of(rows, weights, [1, 700, -300])
    assert {node.level >= 0 for node in summary.nodes} == {True, False}
    covariance = np.cov(rows.T, aweights=weights, bias=True)
    np.testing.assert_allclose(summary.mean, np.average(rows, 0, weights), atol=1e-10)
    np.testing.assert_allclose(summary.variance, covariance.diagonal(), rtol=1e-11)
    assert (summary.min, summary.max) == (rows.min(0).tolist(), rows.max(0).tolist())
    if dim > DEFAULT_COVARIANCE_DIM:
        assert summary.covariance is None
    else:
        np.testing.assert_allclose(summary.covariance, covariance, atol=1e-12 * covariance.max())
        np.testing.assert_array_equal(summary.covariance, np.transpose(summary.covariance))


def test_a_far_origin_takes_no_digits_and_a_constant_has_no_variance():
    rng = np.random.default_rng(0)
    steps, weights = rng.integers(8, size=30_000) / 8, rng.random(30_000)
    rows = np.column_stack([1e15 + steps, np.full(len(steps), 0.1)])
    summary = summary_of(rows, weights, [9000, 29_000])
    assert summary.variance[0] == pytest.approx(np.cov(steps, aweights=weights, bias=True), rel=1e-12)
    assert (summary.mean[1], summary.covariance[1]) == (0.1, [0, 0])


@pytest.mark.parametrize("weight", [1e-300, 1e49])
@pytest.mark.parametrize("unit", [1e-100, 1e99])
def test_the_moments_do_not_depend_on_the_units_of_weights_and_values(weight, unit):
    summary = summary_of([[0], [10 * unit]] * 5000, [3 * weight, weight] * 5000, [9001])
    np.testing.assert_allclose(
        [summary.mean, summary.variance], [[2.5 * unit], [18.75 * unit**2]], rtol=1e-12
    )
