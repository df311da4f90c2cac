"""The float32 models that steer a reduction, each against its definition."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from corestream.numerics.pilot_models import (
    assign_centers,
    assign_components,
    fit_pilot_mixture,
    run_lloyd,
    to_blocks,
)

ROWS = 700  # Not a whole number of blocks.


def clusters(d):
    rng = np.random.default_rng(d)
    labels = rng.integers(3, size=ROWS).astype(np.int32)
    return rng.normal(size=(ROWS, d)) * (1 + labels[:, None]) + 20.0 * labels[:, None], labels


@pytest.mark.parametrize("d", [1, 2, 3, 6, 9])
def test_each_row_gets_its_nearest_centre_in_the_scaled_coordinates(d):
    rows, _ = clusters(d)
    origin, scale = rows.mean(0), np.linspace(0.5, 2, d)
    scaled = (rows - origin) * scale
    labels, squared = assign_centers(to_blocks(rows, origin, scale), scaled[:5] + 0.5)
    expected = cdist(scaled, scaled[:5] + 0.5, "sqeuclidean")
    np.testing.assert_allclose(squared[:ROWS], expected.min(1), rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(expected[np.arange(ROWS), labels[:ROWS]], expected.min(1), rtol=1e-4)


def test_a_step_of_lloyds_moves_each_centre_to_its_mean_and_leaves_an_idle_one():
    rows, _ = clusters(4)
    seeds = np.vstack([rows[:3], np.full(4, 1e4)])
    before = cdist(rows, seeds).argmin(1)
    centers, labels = run_lloyd(rows, seeds, 1)
    np.testing.assert_allclose(centers, [*(rows[before == j].mean(0) for j in range(3)), seeds[3]])
    assert (labels == cdist(rows, centers).argmin(1)).all()


@pytest.mark.parametrize("d", [1, 2, 5, 9])
def test_a_score_is_twice_phi_under_the_likeliest_component(d):
    rows, labels = clusters(d)
    log_densities, log_peaks = [], []
    for j in range(3):
        members = rows[labels == j]
        covariance = np.atleast_2d(np.cov(members.T, bias=True))
        normal = multivariate_normal(members.mean(0), covariance)
        log_densities.append(np.log(len(members)) + normal.logpdf(rows))
        log_peaks.append(np.log(len(members)) + normal.logpdf(members.mean(0)))

    mixture = fit_pilot_mixture(rows, labels, np.full(d, 1e-12), 0)
    found, scores = assign_components(to_blocks(rows), mixture)
    assert (found[:ROWS] == np.argmax(log_densities, 0)).all()
    np.testing.assert_allclose(
        scores[:ROWS] / 2, 1 + logsumexp(log_peaks) - np.max(log_densities, 0), rtol=1e-3
    )
