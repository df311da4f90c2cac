"""The default mixture fit finds what is there, whatever the axes."""

import numpy as np
import pytest
from scipy.stats import special_ortho_group

from corestream import Stream
from corestream_cli.demo_streams import FEEDS


def fitted(rows, k, **request):
    stream = Stream(dim=rows.shape[1])
    stream.add(rows)
    return stream.fit({"type": "gmm", "k": k, **request})


def has_mean(model, mean, within):
    return np.linalg.norm(np.subtract(model.means, mean), axis=1).min() < within


@pytest.mark.parametrize("seed", range(4))
def test_all_five_clusters_of_the_demo_are_found(seed):
    feed = FEEDS["points"]
    rng = np.random.default_rng(seed)
    stream = Stream(dim=2, **feed.settings)
    for _ in range(10 + 10 * seed):
        stream.add(feed.batch(rng, feed.per_beat))
    model = stream.fit({"type": "gmm", "seed": seed}).model
    for mean in [0, 0], [7, 3], [-5, 6], [4, -7], [-11, -8]:
        assert has_mean(model, mean, 0.3)


@pytest.mark.parametrize("covariance_type", ["full", "tied"])
@pytest.mark.parametrize("d", [2, 5])
def test_thin_parallel_lanes_are_found_in_any_direction(d, covariance_type):
    rng = np.random.default_rng(d)
    lanes = rng.integers(3, size=6000)
    rows = rng.normal(size=(6000, d)) * np.r_[0.25, np.full(d - 1, 30)] + 2 * np.outer(lanes, np.eye(d)[0])
    rows = rows @ special_ortho_group.rvs(d, random_state=rng)
    labels = fitted(rows, 3, covariance_type=covariance_type).model.predict(rows)
    assert np.sort(np.bincount(3 * lanes + labels))[-3:].sum() > 5990


@pytest.mark.parametrize("k", [5, 8])
def test_a_tied_mixture_finds_many_lanes(k):
    rng = np.random.default_rng(k)
    lanes = rng.integers(k, size=4000)
    rows = rng.normal(np.outer(lanes, [2, 0]), [0.25, 30]) @ [[1, 1], [-1, 1]]
    labels = fitted(rows, k, covariance_type="tied").model.predict(rows)
    assert np.sort(np.bincount(k * lanes + labels))[-k:].sum() > 3990


def test_a_small_dense_group_inside_a_wide_one_is_found():
    rng = np.random.default_rng(0)
    rows = np.vstack([rng.normal(size=(5000, 3)), rng.normal([0.5, -0.3, 0.2], 0.02, (200, 3))])
    assert has_mean(fitted(rows, 2).model, [0.5, -0.3, 0.2], 0.01)


def test_rows_that_are_zero_in_one_column_get_their_own_component():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3000, 6))
    rows[:900, 4] = 0
    labels = fitted(rows, 2).model.predict(rows)
    assert np.mean((labels == labels[0]) == (np.arange(3000) < 900)) > 0.999


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag"])
def test_many_small_groups_are_found_beside_a_far_row(covariance_type):
    rng = np.random.default_rng(0)
    means = 9.0 * np.indices((7, 7)).reshape(2, -1).T
    rows = np.vstack([rng.normal(size=(4900, 2)) + means.repeat(100, 0), [9.97e36, 0]]) * [1, 1e-4]
    model = fitted(rows, 50, covariance_type=covariance_type).model
    assert len(set(model.predict(means * [1, 1e-4]))) == 49


def random_table(seed):
    """Skewed groups that overlap, with more of them than are fitted, so that there are many local optima."""
    rng = np.random.default_rng(seed)
    d = rng.integers(2, 6)
    labels = rng.integers(9, size=(1500, 6000)[seed % 2])
    noise = np.einsum("nd,nde->ne", rng.gamma(4, 0.5, (len(labels), d)), rng.normal(size=(9, d, d))[labels])
    return noise + rng.normal(0, 3, (9, d))[labels], rng


@pytest.mark.parametrize("seed", range(6))
def test_turning_reordering_or_rescaling_the_columns_leaves_the_likelihood(seed):
    rows, rng = random_table(seed)
    d = rows.shape[1]
    upright = fitted(rows, 4).mean_log_likelihood
    turn = special_ortho_group.rvs(d, random_state=rng)
    for change in turn, np.eye(d)[::-1], np.diag(10 ** rng.uniform(-4, 4, d)):
        changed = fitted(rows @ change, 4).mean_log_likelihood
        assert changed + np.linalg.slogdet(change)[1] == pytest.approx(upright, abs=1e-4)


def test_a_k_has_the_same_model_alone_as_in_a_range():
    rows, _ = random_table(0)
    assert fitted(rows, [2, 3]).scores[1].cost == fitted(rows, 3).cost
