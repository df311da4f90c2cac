"""The estimators keep scikit-learn's conventions, and fit as well as its own."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import cluster, mixture
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from corestream import from_sklearn
from corestream.estimators import GaussianMixture, KMeans

PAIRS = [(KMeans, cluster.KMeans), (GaussianMixture, mixture.GaussianMixture)]
X, GROUPS = make_blobs(60_000, 3, centers=4, random_state=2)
SOME = X[:600]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [KMeans(n_init=1), GaussianMixture()], ids=str)
def test_scikit_learns_checks_pass(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 40
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}


@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
def test_parameters_attributes_and_scores_are_scikit_learns(ours, theirs):
    assert ours().get_params() == theirs().get_params() | {"size": None}
    fitted = ours(4, random_state=0, size=100).fit(X)
    reference = theirs(4, random_state=0).fit(X)
    assert not fitted.stream_.snapshot().exact
    for name, value in inspect.getmembers(reference):
        if name.endswith("_") and not name.startswith("_") and name != "lower_bounds_":
            assert np.shape(getattr(fitted, name)) == np.shape(value), name
    assert fitted.score(X) == pytest.approx(reference.score(X), rel=2e-3)
    assert np.array_equal(from_sklearn(fitted).predict(SOME), fitted.predict(SOME))


@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
def test_partial_fit_forgets_no_batch_whatever_their_order(ours, theirs):
    estimator = ours(4, random_state=0)
    rows = X[:4000][np.argsort(GROUPS[:4000])]
    estimator.partial_fit(rows[:500])
    early = estimator.score(rows)
    for batch in np.array_split(rows[500:], 30):
        estimator = pickle.loads(pickle.dumps(estimator.partial_fit(batch)))
    assert (
        early
        < estimator.score(rows)
        == pytest.approx(theirs(4, random_state=0).fit(rows).score(rows), rel=1e-3)
    )
    assert estimator.fit(rows[:9]).stream_.info().count == 9


@pytest.mark.parametrize(
    ("estimator", "centers"), [(KMeans, "cluster_centers_"), (GaussianMixture, "means_")]
)
def test_sample_weight_counts(estimator, centers):
    weights = np.where(GROUPS[:600] == 0, 9.0, GROUPS[:600] % 2)
    fitted = estimator(1).partial_fit(SOME, sample_weight=weights)
    np.testing.assert_allclose(getattr(fitted, centers)[0], np.average(SOME, 0, weights))


def test_they_work_in_a_pipeline_and_a_grid_search():
    pipeline = make_pipeline(StandardScaler(), GaussianMixture(random_state=0))
    search = GridSearchCV(pipeline, {"gaussianmixture__n_components": [1, 4]}, cv=2).fit(SOME)
    assert search.best_params_ == {"gaussianmixture__n_components": 4}
    pipeline = make_pipeline(StandardScaler(), KMeans(n_init=1)).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [1, 2]}, cv=2)
    search.fit(SOME, kmeans__sample_weight=np.ones(len(SOME)))
    assert search.transform(SOME).columns.tolist() == ["kmeans0", "kmeans1"]


def test_a_given_start_takes_scikit_learns_steps():
    ours = KMeans(4, init=SOME[:4], max_iter=2, tol=0).fit(SOME)
    theirs = cluster.KMeans(4, init=SOME[:4], max_iter=2, tol=0).fit(SOME)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    assert (ours.n_iter_, ours.inertia_) == (theirs.n_iter_, pytest.approx(theirs.inertia_))


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_a_mixture_starts_from_what_is_given_or_from_its_last_fit(covariance_type):
    theirs = mixture.GaussianMixture(4, covariance_type=covariance_type, reg_covar=0, random_state=0).fit(
        SOME
    )
    for start in {}, {"weights_init": theirs.weights_, "precisions_init": theirs.precisions_}:
        ours = GaussianMixture(4, covariance_type=covariance_type, means_init=theirs.means_, **start).fit(
            SOME
        )
        np.testing.assert_allclose(ours.means_, theirs.means_, atol=0.02)
        np.testing.assert_allclose(ours.precisions_, theirs.precisions_, atol=0.05)
    ours.set_params(warm_start=True, means_init=theirs.means_[::-1], reg_covar=10).fit(SOME)
    np.testing.assert_allclose(ours.means_, theirs.means_, atol=0.02)
    assert 10 < ours.covariances_.max() < 12


@pytest.mark.parametrize(
    ("estimator", "centers"), [(KMeans, "cluster_centers_"), (GaussianMixture, "means_")]
)
def test_too_few_distinct_rows_give_copies_and_a_warning(estimator, centers):
    with pytest.warns(ConvergenceWarning, match="only 2 distinct clusters"):
        fitted = estimator(3).fit(SOME[:2].repeat(5, 0))
    assert getattr(fitted, centers).shape == (3, 3)
    assert np.isfinite(fitted.score(SOME[:2]))


@pytest.mark.parametrize("estimator", [KMeans(3, random_state=0), GaussianMixture(3, random_state=0)])
def test_the_model_of_a_table_matches_columns_by_name(estimator):
    table = pd.DataFrame(make_blobs(300, random_state=0)[0], columns=["km", "minutes"])
    model = estimator.fit(table).model_
    assert (model.predict(table[["minutes", "km"]]) == estimator.predict(table)).all()
    assert estimator.stream_.evaluate(model).cost == pytest.approx(-model.score_samples(table).sum())
