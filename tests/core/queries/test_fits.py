"""What every type of fit promises, and the use of its model."""

import json
import subprocess
import sys
import threading

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture

from corestream import (
    EmptyStream,
    InvalidInput,
    KMeansQuery,
    MixtureQuery,
    Stopped,
    Stream,
    TooLarge,
    from_sklearn,
    to_sklearn,
)
from corestream.queries import parse_fit
from corestream.work import Work

TYPES = ["gmm", "kmeans", "kcenter", "hyperplanes", "kernel_kmeans"]
VARIANTS = [
    *({"type": name} for name in TYPES),
    *({"type": "gmm", "covariance_type": form} for form in ("tied", "diag", "spherical")),
    {"type": "kernel_kmeans", "kernel": "polynomial"},
]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def stream_of(rows, weights=None, **settings):
    stream = Stream(dim=np.shape(rows)[1], **settings)
    stream.add(rows, weights)
    return stream


@pytest.fixture(scope="module")
def reduced():
    return stream_of(normal(9000, 3) + 4 * np.eye(3)[np.arange(9000) % 3], size=50)


@pytest.mark.parametrize("kind", TYPES)
def test_an_empty_stream_says_why_it_cannot_be_fitted(kind):
    with pytest.raises(EmptyStream, match="no items of positive weight"):
        stream_of([[1.0]], [0]).fit({"type": kind})


def test_an_integer_may_be_written_with_a_point_but_not_with_a_fraction():
    assert parse_fit({"type": "kmeans", "k": 2.0}) == parse_fit({"type": "kmeans", "k": 2})
    with pytest.raises(InvalidInput, match="k: Input should be a valid integer"):
        parse_fit({"type": "kmeans", "k": 2.5})


@pytest.mark.parametrize(
    ("fields", "found"), [({}, "missing"), ({"type": "k-means"}, "'k-means'"), ({"type": []}, "..")]
)
def test_a_wrong_type_is_told_the_choices(fields, found):
    with pytest.raises(InvalidInput, match=f"^type is {found}; it must be one of gmm, .*kmeans"):
        parse_fit(fields)


@pytest.mark.parametrize("kind", TYPES)
def test_evaluate_takes_the_model_as_json_and_gives_the_same_reply(reduced, kind):
    fit = reduced.fit({"type": kind, "k": 3, "n_init": 2})
    again = reduced.evaluate(json.loads(fit.model_dump_json(exclude_none=True))["model"]).model_dump()
    assert again == fit.model_dump(include=set(again))
    assert reduced.fit({"type": kind, "k": 3, "n_init": 2}).model_dump() == fit.model_dump()


@pytest.mark.parametrize("kind", ["gmm", "kcenter", "kernel_kmeans"])
def test_a_weight_of_three_is_the_row_three_times_and_zero_is_no_row(kind):
    rows, weights = normal(200, 2), np.arange(200) % 4
    rows[0] = 1e9
    request = {"type": kind, "k": 3} | ({"n_landmarks": 20} if kind == "kernel_kmeans" else {})
    weighted, repeated = (
        stream_of(rows, weights).fit(request),
        stream_of(rows.repeat(weights, 0)).fit(request),
    )
    assert weighted.cost == pytest.approx(repeated.cost, rel=1e-9)
    assert weighted.shares == pytest.approx(repeated.shares, rel=1e-6)


AWKWARD = {
    "a constant column": lambda n: np.c_[normal(n, 2), np.full(n, 1.8e9)],
    "two equal columns": lambda n: normal(n, 2)[:, [0, 1, 1]],
    "all rows equal": lambda n: np.full((n, 3), 7.0),
    "all zeros": lambda n: np.zeros((n, 3)),
    "one column": lambda n: normal(n, 1),
    "huge values": lambda n: 1e98 * normal(n, 2),
    "tiny values": lambda n: 1e-120 * normal(n, 2),
    "few distinct rows": lambda n: np.eye(4)[np.arange(n) % 4],
}


@pytest.mark.parametrize("n", [1, 60, 8300])
@pytest.mark.parametrize("name", AWKWARD)
def test_every_fit_works_on_awkward_columns(name, n):
    stream = stream_of(AWKWARD[name](n), size=20)
    for variant in VARIANTS:
        fit = stream.fit({**variant, "k": 2, "n_init": 1})
        assert np.isfinite([fit.lower, fit.upper]).all()
        assert fit.lower <= fit.cost <= fit.upper


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_every_fit_works_on_more_columns_than_rows_and_on_extreme_weights(variant):
    assert np.isfinite(stream_of(normal(8, 40)).fit({**variant, "k": 3}).cost)
    assert np.isfinite(stream_of(normal(70, 2), np.logspace(-300, 50, 70)).fit({**variant, "k": 3}).cost)


@pytest.mark.parametrize("kind", ["gmm", "kmeans", "kcenter", "kernel_kmeans"])
def test_three_distinct_rows_give_three_centres_and_a_note(kind):
    fit = stream_of(np.tile([[0, 0], [5, 1], [2, 9]], (4, 1))).fit({"type": kind, "k": 5})
    assert fit.shares == pytest.approx([1 / 3] * 3)
    assert "k is 5, but 3" in fit.notes[0]
    assert kind == "gmm" or fit.cost == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("steps", [1, 6])
def test_kmeans_matches_scikit_learn_step_for_step(steps):
    rows = normal(2000, 3)
    theirs = KMeans(5, init=rows[:5], n_init=1, max_iter=steps, tol=0).fit(rows)
    ours = stream_of(rows).fit({"type": "kmeans", "init": rows[:5], "max_iter": steps, "tol": 0})
    np.testing.assert_allclose(ours.model.centers, theirs.cluster_centers_, rtol=0, atol=1e-8)
    assert ours.cost == pytest.approx(theirs.inertia_, rel=1e-8)


class StopAfter(threading.Event):
    def __init__(self, checks):
        super().__init__()
        self.checks = checks

    def is_set(self):
        self.checks -= 1
        return self.checks < 0


@pytest.mark.parametrize("kind", TYPES)
def test_a_fit_ends_at_its_first_look_after_being_stopped(reduced, kind):
    stop = StopAfter(5)
    with pytest.raises(Stopped):
        reduced.fit({"type": kind}, stop)
    assert stop.checks == -1


@pytest.mark.parametrize("kind", TYPES)
def test_a_fit_that_cannot_start_within_the_limit_is_refused(reduced, kind):
    with pytest.raises(TooLarge, match="units of work"):
        parse_fit({"type": kind}).run(reduced.snapshot(), Work(limit=100))


def test_a_fit_that_reaches_the_limit_returns_its_best_and_says_so(reduced):
    request = parse_fit({"type": "gmm", "k": 5, "tol": 0, "max_iter": 10_000, "n_init": 100})
    fit = request.run(reduced.snapshot(), Work(limit=2e7))
    assert (fit.converged, fit.notes) == (False, ["the search ended early, at the limit of work"])


@pytest.mark.parametrize("kind", ["gmm", "kernel_kmeans"])
def test_models_of_points_refuse_other_kinds(kind):
    with pytest.raises(InvalidInput, match="needs a stream of points"):
        stream_of([[1, np.nan]], kind="incomplete_points").fit({"type": kind})


@pytest.mark.parametrize("kind", TYPES)
def test_scores_and_labels_add_up_to_the_reply(kind):
    rows = normal(500, 2) + 20 * np.eye(2)[(np.arange(500) % 5 == 0) * 1]
    fit = stream_of(rows).fit({"type": kind, "k": 2})
    costs = -fit.model.score_samples(rows)
    assert (costs.max() if kind == "kcenter" else costs.sum()) == pytest.approx(fit.cost)
    assert np.bincount(fit.model.predict(rows)) / 500 == pytest.approx(fit.shares)
    assert -fit.model.score_samples([[-300, 70]])[0] > np.median(costs)
    with pytest.raises(InvalidInput, match=r"points\[0\] has 3 values"):
        fit.model.predict([[1, 2, 3]])


def test_other_kinds_are_scored_with_the_streams_settings():
    model = KMeansQuery(centers=[[0, 8], [50, 0.5]])
    settings = Stream(kind="line_sets", dim=2, set_size=2).settings
    sets = [[[[0, 0], [1, 0]], [[0, 10], [1, 0]]], [[[1, 0], [0, 1]]]]
    assert model.predict(sets, settings).tolist() == [1, 0]
    assert model.score_samples(sets, settings).tolist() == [-0.25, -1]


@pytest.mark.parametrize("form", ["full", "tied", "diag", "spherical"])
def test_mixtures_convert_to_and_from_scikit_learn(form):
    rows = normal(300, 3) @ normal(3, 3)
    original = GaussianMixture(3, covariance_type=form, random_state=0).fit(rows)
    model = from_sklearn(original)
    for other in (model, to_sklearn(model)):
        np.testing.assert_allclose(other.score_samples(rows), original.score_samples(rows), rtol=1e-9)
        np.testing.assert_allclose(other.predict_proba(rows), original.predict_proba(rows), atol=1e-9)
        assert np.array_equal(other.predict(rows), original.predict(rows))
    np.testing.assert_allclose(to_sklearn(model).precisions_, original.precisions_, rtol=1e-9)


def test_kmeans_converts_to_and_from_scikit_learn():
    rows = normal(300, 3)
    original = KMeans(4, random_state=0).fit(rows)
    model = from_sklearn(original)
    assert np.array_equal(model.predict(rows), original.predict(rows))
    assert np.array_equal(to_sklearn(model).transform(rows), original.transform(rows))
    assert np.array_equal(to_sklearn(model).predict(rows), original.predict(rows))
    with pytest.raises(InvalidInput, match="KMeans is not a fitted"):
        from_sklearn(KMeans())


def test_scikit_learn_is_not_imported_until_it_is_needed():
    subprocess.run(
        [sys.executable, "-c", "import sys, corestream; assert 'sklearn' not in sys.modules"], check=True
    )


def test_a_row_too_far_to_measure_still_has_chances_that_sum_to_one():
    model = MixtureQuery(
        weights=[0.25, 0.75], means=[[0], [1]], covariances=[1e-200, 1e-200], covariance_type="spherical"
    )
    np.testing.assert_allclose(model.predict_proba([[1e100], [0]]), [[0.25, 0.75], [1, 0]])


@pytest.mark.parametrize("kind", ["kmeans", "hyperplanes", "kernel_kmeans"])
def test_weights_whose_ratio_underflows_are_fitted_like_any_others(kind):
    rows, stream = np.random.default_rng(0).normal(size=(5000, 2)), Stream(dim=2)
    stream.add(rows, np.r_[np.full(3, 1e50), np.full(4997, 1e-300)])
    fit = stream.fit({"type": kind, "k": 5, "n_init": 1})
    np.testing.assert_allclose(fit.model.score_samples(rows[:3]), 0, atol=1e-9)
