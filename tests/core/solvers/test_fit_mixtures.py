import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from corestream import InvalidInput, MixtureQuery, Stream, TooLarge, from_sklearn, to_sklearn

FORMS = ["full", "tied", "diag", "spherical"]


def stream_of(rows, weights=None, **settings):
    stream = Stream(dim=np.shape(rows)[1], **settings)
    stream.add(rows, weights)
    return stream


def groups(n, d=3, k=3, apart=8.0, seed=0):
    rng = np.random.default_rng(seed)
    shapes = np.eye(d) + 0.3 * rng.normal(size=(k, d, d)) / np.sqrt(d)
    labels = rng.integers(k, size=n)
    return np.einsum("nd,nde->ne", rng.normal(size=(n, d)), shapes[labels]) + apart * np.eye(k, d)[labels]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("steps", [1, 7])
@pytest.mark.parametrize("form", FORMS)
def test_em_matches_scikit_learn_step_for_step(form, steps):
    rows = groups(900, apart=2.5)
    start = from_sklearn(GaussianMixture(3, covariance_type=form, max_iter=1, random_state=0).fit(rows[:90]))
    theirs = to_sklearn(start).set_params(max_iter=steps, tol=0, reg_covar=0).fit(rows)
    ours = stream_of(rows).fit({"type": "gmm", "init": start, "max_iter": steps, "tol": 0})
    assert ours.model.covariance_type == form
    assert not ours.converged
    for name in ("weights", "means", "covariances"):
        np.testing.assert_allclose(getattr(ours.model, name), getattr(theirs, f"{name}_"), rtol=0, atol=1e-8)
    assert ours.bic == pytest.approx(theirs.bic(rows), rel=1e-9)
    assert ours.aic == pytest.approx(theirs.aic(rows), rel=1e-9)


@pytest.mark.parametrize("form", FORMS)
def test_one_component_has_the_weighted_mean_and_variance(form):
    model = stream_of([[0], [10]], [3, 1]).fit({"type": "gmm", "k": 1, "covariance_type": form}).model
    assert model.means == [[2.5]]
    assert np.ravel(model.covariances) == pytest.approx([18.75], rel=1e-9)


def test_one_component_is_exact_on_a_reduced_stream():
    rows = groups(20_000)
    model = stream_of(rows, size=50).fit({"type": "gmm", "k": 1}).model
    np.testing.assert_allclose(model.covariances[0], np.cov(rows.T, bias=True), rtol=1e-9)


@pytest.mark.parametrize("form", FORMS)
def test_a_reduced_stream_gives_a_model_as_good_as_all_its_rows(form):
    rows = groups(30_000)
    fit = stream_of(rows, size=250).fit({"type": "gmm", "k": 3, "covariance_type": form})
    theirs = GaussianMixture(3, covariance_type=form, random_state=0).fit(rows)
    assert fit.converged
    assert fit.model.score_samples(rows).mean() > theirs.score(rows) - 0.02


def test_floors_follow_each_columns_own_scale():
    rows = groups(3000, d=2, k=2)
    units, origin = np.array([1e-5, 1e6]), np.array([0, 1.8e9])
    request = {"type": "gmm", "init": stream_of(rows).fit({"type": "gmm", "k": 2}).model}
    plain = stream_of(rows).fit(request).model
    scaled = stream_of(rows * units + origin).fit({"type": "gmm", "k": 2}).model
    variances = [np.sort(np.diagonal(m.covariances, axis1=1, axis2=2), 0) for m in (plain, scaled)]
    np.testing.assert_allclose(variances[1], variances[0] * units**2, rtol=0.01)


@pytest.mark.parametrize("criterion", ["bic", "aic"])
@pytest.mark.parametrize("k", [range(1, 6), [5, 1, 2, 3, 4], {"min": 1, "max": 5}])
def test_a_range_of_k_reports_each_and_returns_the_best(k, criterion):
    fit = stream_of(groups(600)).fit({"type": "gmm", "k": k, "criterion": criterion, "n_init": 2})
    assert [score.k for score in fit.scores] == [1, 2, 3, 4, 5]
    best = min(fit.scores, key=lambda score: getattr(score, criterion))
    assert (len(fit.model.weights), fit.cost, fit.bic) == (best.k, best.cost, best.bic)
    assert criterion == "aic" or best.k == 3


def test_bic_does_not_reward_components_that_fit_the_samples_noise():
    stream = stream_of(groups(150_000), size=100)
    assert len(stream.fit({"type": "gmm", "k": [2, 3, 6], "n_init": 3}).model.weights) == 3


@pytest.mark.parametrize("form", ["full", "spherical"])
def test_a_tight_cluster_inside_a_wide_one_is_found(form):
    rng = np.random.default_rng(0)
    rows, angles = rng.normal(size=(6000, 2)), rng.uniform(0, 2 * np.pi, 3000)
    rows[3000:] += 8 * np.c_[np.cos(angles), np.sin(angles)]
    fit = stream_of(rows).fit({"type": "gmm", "k": 2, "covariance_type": form})
    assert np.abs(fit.model.means).max() < 0.5


def test_wide_components_from_few_rows_are_shrunk_toward_the_truth():
    rows = groups(12_000, d=40, k=4)
    stream = stream_of(rows, size=100, k=4, retain=True)
    model = stream.fit({"type": "gmm", "k": 4, "n_init": 4}).model
    kept = stream.snapshot().items()
    unshrunk = stream_of(kept.values, kept.weights).fit({"type": "gmm", "init": model}).model
    assert model.score_samples(rows).mean() > unshrunk.score_samples(rows).mean() + 0.05


@pytest.mark.parametrize(("widening", "shift", "gain"), [(1, 0, 0.1), (3, 0, -0.01), (1, 50, -0.01)])
def test_wide_shapes_lean_on_pending_rows_only_as_far_as_they_are_alike(widening, shift, gain, monkeypatch):
    rows = groups(30_000, d=40, k=2)
    rows[-6000:] = rows[-6000:] * np.where(np.arange(40) < 20, 1, widening) + shift
    stream = stream_of(rows[:-6000], size=100, retain=True)  # Its buffer has many more rows than a node.
    request = {"type": "gmm", "k": 4 if shift else 2, "n_init": 2}
    stream.add(rows[-6000:])
    leaning = stream.fit(request).model.score_samples(rows).mean()
    monkeypatch.setattr("corestream.solvers.mixtures.sampling._HEAVY_TAILS", 0)
    assert leaning > stream.fit(request).model.score_samples(rows).mean() + gain


def test_wide_components_are_found_although_their_rows_are_few():
    rows = groups(40_000, d=40, k=4, apart=6.0)
    model = stream_of(rows, size=100).fit({"type": "gmm", "k": 4}).model
    np.testing.assert_allclose(
        np.array(model.means)[np.argmax(model.means, 0)[:4]], 6 * np.eye(4, 40), atol=0.3
    )


@pytest.mark.parametrize("form", ["full", "diag"])
def test_discrete_rows_that_were_not_sampled_stay_likely(form):
    rng = np.random.default_rng(0)
    flags = np.eye(2)[rng.integers(2, size=16_384)]
    rows = np.c_[rng.normal(size=16_384), 10 * flags]
    stream = stream_of(rows, size=100)
    model = stream.fit({"type": "gmm", "k": 2, "covariance_type": form}).model
    assert model.score_samples([[0, 5, 5]])[0] > -100


def test_a_warm_start_keeps_the_order_of_components():
    stream = stream_of(groups(900))
    start = MixtureQuery(
        weights=[0.2, 0.3, 0.5], means=7 * np.eye(3)[::-1], covariances=[1, 1, 1], covariance_type="spherical"
    )
    model = stream.fit({"type": "gmm", "init": start, "covariance_type": "full"}).model
    assert np.shape(model.covariances) == (3, 3, 3)
    np.testing.assert_allclose(model.means, 8 * np.eye(3)[::-1], atol=0.3)


ONE = {"weights": [1], "means": [[0, 0]], "covariances": [[[1, 0], [0, 1]]]}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"k": []}, "from 1 to 50 values"),
        ({"k": {"min": 4, "max": 2}}, "from 1 to 50 values"),
        ({"k": 0}, "greater than or equal to 1"),
        ({"k": 2, "init": ONE}, "init has 1 components"),
        ({"init": ONE}, "the stream has 3 columns"),
        ({"init": {**ONE, "means": [[1e100] * 3], "covariances": [1e-300 * np.eye(3)]}}, "overflows"),
    ],
)
def test_bad_requests_name_their_cause(options, cause):
    with pytest.raises(InvalidInput, match=cause):
        stream_of(groups(50)).fit({"type": "gmm", **options})


def test_a_model_that_evaluate_would_refuse_is_refused_before_the_work():
    with pytest.raises(TooLarge, match=r"would have 20000000 numbers.*choose covariance_type 'diag'"):
        stream_of(groups(20, d=1000, k=1)).fit({"type": "gmm", "k": 20})
