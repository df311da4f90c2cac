"""The mixture paper's own statements, on small inputs and many queries."""

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from corestream import Stream
from corestream.methods.framework import framework_sample
from corestream.methods.projective import grid_sensitivities
from corestream.methods.projective.ellipsoid import cone_queues
from corestream.methods.projective.grid import GRID_RADIUS, on_grid, projective_coreset
from corestream.methods.projective.peeling import (
    copies_of,
    queued_sensitivities,
    sensitivities,
    weighted_sensitivities,
)

EPSILON = 1 / 3


def clumps(rng, n, d):
    """Tight and loose groups at very different distances, on the grid."""
    centers, spreads = rng.standard_cauchy((4, d)), 10.0 ** rng.uniform(-3, 0, (4, 1))
    labels = rng.integers(4, size=n)
    return on_grid(centers[labels] + spreads[labels] * rng.standard_t(3, (n, d)))


def plane_distances(points, k, rng, queries=2000):
    """(queries, n) distances to k planes, each through d points or through the middles of d pairs."""
    n, d = points.shape
    ends = points[rng.integers(n, size=(2, queries, k, d))]
    through = np.where(rng.random((queries, k, 1, 1)) < 0.5, ends[0], ends.mean(0))
    normals = np.linalg.svd(through - through[:, :, :1])[2][:, :, -1]
    return np.abs(normals @ points.T - (normals * through[:, :, 0]).sum(2, keepdims=True)).min(1)


def first_of_queues(queues):
    def coreset(rows):
        return np.array([left[0] for queue in queues if len(left := queue[np.isin(queue, rows)])])

    return coreset


@pytest.mark.parametrize(("d", "k", "n"), [(1, 1, 300), (2, 1, 300), (3, 1, 300), (1, 2, 600)])
@pytest.mark.parametrize("seed", range(3))
def test_g1_keeps_the_farthest_point_within_one_plus_epsilon(d, k, n, seed):
    rng = np.random.default_rng(seed)
    points = clumps(rng, n, d)
    kept, distances = projective_coreset(points, k, EPSILON), plane_distances(points, k, rng)
    assert len(kept) < n
    assert (distances.max(1) <= (1 + EPSILON) * distances[:, kept].max(1)).all()


@pytest.mark.parametrize("seed", range(20))
def test_g1_holds_for_the_two_centres_that_best_cover_its_output(seed):
    points = clumps(np.random.default_rng(seed), 400, 1)
    kept = np.sort(points[projective_coreset(points, 2, EPSILON), 0])
    centers = np.stack([(kept[0] + kept[:-1]) / 2, (kept[1:] + kept[-1]) / 2], 1)[..., None]
    farthest, farthest_kept = (np.abs(centers - some).min(1).max(1) for some in (points[:, 0], kept))
    assert (farthest <= (1 + EPSILON) * farthest_kept).all()


def test_g1_keeps_a_stray_point_that_lies_between_two_lines():
    rng = np.random.default_rng(0)
    points = np.c_[rng.integers(-1000, 1000, 801), np.r_[np.repeat([-50, 50], 400), 3]].astype(float)
    kept, distances = projective_coreset(points, 2, EPSILON), plane_distances(points, 2, rng)
    assert 800 in kept
    assert 800 not in projective_coreset(points, 1, EPSILON)
    assert len(kept) < len(points)
    assert (distances.max(1) <= (1 + EPSILON) * distances[:, kept].max(1)).all()


def test_the_coreset_of_a_circle_does_not_grow_with_it():
    angles = np.linspace(0, 2 * np.pi, 5000)
    points = on_grid(np.c_[np.cos(angles), np.sin(angles)])
    kept, distances = (
        projective_coreset(points, 1, EPSILON),
        plane_distances(points, 1, np.random.default_rng(0)),
    )
    assert len(kept) < 100
    assert (distances.max(1) <= (1 + EPSILON) * distances[:, kept].max(1)).all()


def test_the_grid_holds_integers_up_to_its_radius_whatever_the_units():
    rows = np.c_[1.8e9 + np.arange(50.0), np.linspace(0, 1e-8, 50), np.full(50, 7.0)]
    points = on_grid(rows)
    assert (points == np.rint(points)).all()
    assert np.abs(points).max() == GRID_RADIUS
    assert [len(np.unique(column)) for column in points.T] == [50, 50, 1]


@pytest.mark.parametrize("d", [2, 5, 10])
def test_the_cones_keep_the_farthest_point_within_a_factor_of_root_d(d):
    rng = np.random.default_rng(d)
    rows = rng.standard_t(3, (2000, d)) @ rng.normal(size=(d, d)) * 10.0 ** rng.uniform(-3, 3, d)
    kept = [queue[0] for queue in cone_queues(rows, np.ones(len(rows)), 1, rng)]
    distances = plane_distances(rows, 1, rng)
    assert len(kept) == 2 * d
    assert (distances.max(1) <= d**0.5 * distances[:, kept].max(1)).all()


@pytest.mark.parametrize(("d", "k", "n"), [(2, 1, 30), (2, 1, 600), (1, 2, 30), (1, 2, 600)])
@pytest.mark.parametrize("weighted", [False, True])
def test_peeled_sensitivities_bound_the_true_ones(d, k, n, weighted):
    rng = np.random.default_rng(n + d)
    points, weights = clumps(rng, n, d), np.exp(rng.normal(0, 1.5 * weighted, n))
    costs = weights * plane_distances(points, k, rng)
    assert ((costs / costs.sum(1, keepdims=True)).max(0) <= grid_sensitivities(points, weights, k)).all()


@pytest.mark.parametrize("d", [1, 3, 8])
def test_the_cones_bound_every_single_hyperplanes_sensitivity_up_to_d_plus_one(d):
    rng = np.random.default_rng(d)
    rows, weights = rng.standard_t(2, (500, d)), rng.lognormal(0, 2, 500)
    lifted = np.c_[rows, np.ones(500)] * np.sqrt(weights)[:, None]
    exact = (np.linalg.qr(lifted)[0] ** 2).sum(1)  # The supremum over all planes is the leverage.
    assert (
        exact <= (d + 1) * queued_sensitivities(weights, EPSILON, cone_queues(rows, weights, 1, rng))
    ).all()


def test_the_total_sensitivity_is_the_coresets_size_times_log_n():
    totals = []
    for n in (400, 1600, 6400):
        points = on_grid(np.random.default_rng(0).uniform(size=(n, 1)))
        bounds = sensitivities(
            np.arange(n),
            EPSILON,
            lambda rows, points=points: rows[projective_coreset(points[rows], 2, EPSILON)],
        )
        size = len(projective_coreset(points, 2, EPSILON))
        totals.append(bounds.sum() / ((1 + EPSILON) * size * np.log(n)))
    assert max(totals) < 1
    assert max(totals) < 1.5 * min(totals)


def test_the_cones_total_sensitivity_gains_the_same_for_each_tenfold():
    rng, totals = np.random.default_rng(0), []
    for n in (1000, 10_000, 100_000):
        queues = cone_queues(rng.normal(size=(n, 3)), np.ones(n), 1, rng)
        totals.append(queued_sensitivities(np.ones(n), EPSILON, queues).sum())
    assert np.diff(totals) == pytest.approx(6 * (1 + EPSILON) ** 2 * np.log(10), rel=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_e4_agrees_with_e2_on_the_expanded_copies(seed):
    rng = np.random.default_rng(seed)
    points, weights = clumps(rng, 25, 2), rng.uniform(1, 4, 25)
    owners = np.repeat(np.arange(25), copies_of(weights, EPSILON).astype(int))

    def of_rows(rows):
        return rows[projective_coreset(points[rows], 1, EPSILON)]

    def of_copies(copies):
        rows, firsts = np.unique(owners[copies], return_index=True)
        return copies[firsts[np.isin(rows, of_rows(rows))]]

    expanded = np.bincount(owners, sensitivities(np.arange(len(owners)), EPSILON, of_copies))
    assert weighted_sensitivities(weights, EPSILON, of_rows) == pytest.approx((1 + EPSILON) * expanded)


@pytest.mark.parametrize("spread", [0, 1, 4])
def test_the_closed_form_for_queues_is_e4(spread):
    rng = np.random.default_rng(spread)
    rows, weights = rng.normal(size=(80, 2)), rng.lognormal(0, spread, 80)
    queues = cone_queues(rows, weights, 2, rng)
    expected = weighted_sensitivities(weights, EPSILON, first_of_queues(queues))
    assert queued_sensitivities(weights, EPSILON, queues) == pytest.approx(expected, rel=1e-8)


def test_a_light_row_behind_a_very_heavy_one_keeps_its_small_sensitivity():
    bounds = queued_sensitivities(np.array([1e40, 1.0]), EPSILON, [np.arange(2)])
    assert bounds[1] == pytest.approx((1 + EPSILON) ** 2 * 1e-40, rel=1e-9, abs=0)


@pytest.mark.parametrize("size", [1, 7, 50])
def test_b6_keeps_the_total_weight_within_its_size(size):
    rng = np.random.default_rng(size)
    weights = rng.lognormal(0, 3, 200)
    sample = framework_sample(weights, rng.pareto(1, 200), size, rng.permutation(200), rng)
    assert len(set(sample.rows)) == len(sample.rows) == size
    assert (sample.weights > 0).all()
    assert sample.weights.sum() == pytest.approx(weights.sum(), rel=1e-12)


def test_b6_keeps_each_row_as_often_as_it_says():
    rng, weights = np.random.default_rng(0), np.arange(1.0, 21)
    sensitivity, kept, stated = np.r_[50, np.linspace(0, 1, 19)], np.zeros(20), np.zeros(20)
    for _ in range(4000):
        sample = framework_sample(weights, sensitivity, 6, np.arange(20), rng)
        kept[sample.rows] += 1 / 4000
        stated[sample.rows] = sample.probabilities
    assert stated[0] == 1
    assert kept == pytest.approx(stated, abs=0.03)


@pytest.mark.parametrize("seed", range(20))
def test_phi_is_the_negative_log_likelihood_plus_log_z_and_at_least_one(seed):
    rng = np.random.default_rng(seed)
    shares, means = rng.dirichlet(np.ones(3)), rng.normal(size=(3, 2)) * (seed % 2)
    roots = rng.normal(size=(3, 2, 2)) * 10.0 ** rng.uniform(-4, 4, (3, 1, 1))
    covariances, row = roots @ roots.transpose(0, 2, 1), means[0] + rng.normal(size=2) * (seed % 3)
    stream = Stream(dim=2)
    stream.add([row], [2.5])
    reply = stream.evaluate({"type": "gmm", "weights": shares, "means": means, "covariances": covariances})

    peaks = shares * np.e / np.sqrt(np.linalg.det(2 * np.pi * covariances))  # Equations 51, 52 and 54.
    halves = [
        (row - mean) @ np.linalg.solve(c, row - mean) / 2 for mean, c in zip(means, covariances, strict=True)
    ]
    phi = -logsumexp(-np.array(halves) - 1, b=peaks / peaks.sum())
    logs = [multivariate_normal.logpdf(row, mean, c) for mean, c in zip(means, covariances, strict=True)]
    assert reply.phi / 2.5 == pytest.approx(phi, rel=1e-7)
    assert reply.phi / 2.5 == pytest.approx(np.log(peaks.sum()) - logsumexp(logs, b=shares), rel=1e-7)
    assert reply.phi / 2.5 >= 1 - 1e-12


@pytest.mark.parametrize(
    ("d", "k", "routine"),
    [(1, 2, "grid"), (2, 1, "grid"), (3, 1, "grid"), (2, 2, "ellipsoid"), (10, 10, "ellipsoid")],
)
def test_a_stream_says_which_routine_runs_and_keeps_far_rows(d, k, routine):
    rng = np.random.default_rng(d)
    rows, weights = rng.normal(size=(20_000, d)), rng.uniform(1, 3, 20_000)
    rows[777] += 1e4
    stream = Stream(dim=d, k=k, method="projective")
    stream.add(rows, weights)
    assert stream.settings.linf_routine == routine
    coreset = stream.coreset()
    assert coreset.weights[coreset.indices == 777] == pytest.approx([weights[777]], rel=0.05)
    assert coreset.weights @ np.abs(coreset.points) == pytest.approx(weights @ np.abs(rows), rel=0.05)


AWKWARD = {
    "all equal": lambda rows: np.ones_like(rows),
    "constant column": lambda rows: rows * (np.arange(rows.shape[1]) > 0),
    "equal columns": lambda rows: rows[:, [0] * rows.shape[1]],
    "three values": lambda rows: np.sign(np.rint(rows)),
    "huge": lambda rows: rows * 1e99,
    "tiny": lambda rows: rows * 1e-200,
}


@pytest.mark.parametrize("shape", AWKWARD)
@pytest.mark.parametrize(("d", "k"), [(1, 2), (3, 1), (4, 3), (200, 2)])
def test_awkward_rows_and_weights_give_a_sound_coreset(shape, d, k):
    rng = np.random.default_rng(0)
    rows, weights = AWKWARD[shape](rng.normal(size=(150, d))), 10.0 ** rng.choice([-40, 0, 0, 40], 150)
    stream = Stream(dim=d, k=k, size=40, method="projective")
    stream.add(rows, weights)
    coreset = stream.coreset()
    assert len(set(coreset.indices)) == 40
    assert (coreset.weights > 0).all()
    assert coreset.weights.sum() == pytest.approx(weights.sum())
