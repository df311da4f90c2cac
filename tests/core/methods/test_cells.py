"""The steps that `cells` shares between kinds."""

import numpy as np
import pytest
from brute_sets import KINDS, case

from corestream import Stream
from corestream.methods import Reduction
from corestream.methods.cells import node_features, sample_node, stratify
from corestream.methods.scheme import scheme_for

N = 4000


def job_of(kind, size, k=4):
    rng = np.random.default_rng(0)
    if kind == "points":
        settings = {"dim": 3}
        values = rng.normal(size=(N, 3)) * [1, 30, 0.01] + 5 * rng.integers(3, size=(N, 1))
    else:
        data = case(kind, N, rng)
        settings = data.settings
        values = data.values
    weights = rng.exponential(size=N)
    scheme = scheme_for(Stream(**settings).settings)
    return Reduction(scheme.kind, values, weights / weights.sum(), size, k, rng, served=False)


def test_a_nodes_features_span_those_that_it_was_raked_on():
    job = job_of("points", 2000)
    sample = sample_node(job)
    rows = job.values[sample.rows]
    costs = np.square((rows - [1, 2, 3]) @ np.triu(np.ones((3, 3)))).sum(1)
    seen = []
    for members, features, ridges in node_features(job.kind, rows, sample.weights, sample.groups, job.rng):
        assert features.shape == (len(members), len(ridges))
        assert len(set(sample.groups[members, 0])) == 1
        if len(members) >= 20:
            fitted = features @ np.linalg.lstsq(features.astype(float), costs[members], 1e-6)[0]
            np.testing.assert_allclose(fitted, costs[members], atol=1e-3 * costs[members].mean())
        seen += members.tolist()
    assert sorted(seen) == list(range(2000))


@pytest.mark.parametrize("kind", KINDS)
def test_a_node_of_sets_has_features_for_each_item(kind):
    job = job_of(kind, 500)
    sample = sample_node(job)
    groups = list(node_features(job.kind, job.values[sample.rows], sample.weights, sample.groups, job.rng))
    assert sum(len(members) for members, _, _ in groups) == 500
    assert all(np.isfinite(features).all() for _, features, _ in groups)
    assert max(features.shape[1] for _, features, _ in groups) > 3


def test_raking_makes_the_mean_and_the_spread_far_more_exact_than_sampling_does():
    job = job_of("points", 1000)
    sample = sample_node(job)
    standard = (job.values - job.values.mean(0)) / job.values.std(0)
    moments = np.hstack([standard, standard**2])
    errors = sample.weights @ moments[sample.rows] - job.weights @ moments
    assert np.abs(errors).max() < 0.1 / np.sqrt(1000)


@pytest.mark.parametrize("kind", ["points", *KINDS])
def test_a_pool_costs_an_item_alike_in_any_company(kind):
    job = job_of(kind, 100, k=2)
    pool = stratify(job).random_queries(job.rng)
    few = np.arange(5, N, 300)
    np.testing.assert_allclose(pool.costs(job.values[few]), pool.costs(job.values)[:, few], rtol=1e-4)


def test_a_pool_stops_growing_with_k():
    jobs = [job_of("points", 100, k) for k in (100, 10_000)]
    small, large = (stratify(job).random_queries(job.rng).nbytes for job in jobs)
    assert large == small
