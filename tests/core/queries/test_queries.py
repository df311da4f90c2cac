"""Costs on an exact stream are those of the reference libraries, and k-center bounds always hold."""

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import huber, logsumexp, softmax
from scipy.stats import multivariate_normal
from sklearn.mixture import GaussianMixture

from corestream import MixtureQuery, Settings, Stream
from corestream.data.items import Items
from corestream.data.node import joined_covers
from corestream.kinds.points import Points

FORMS = ["full", "tied", "diag", "spherical"]


def stream_of(rows, weights=None, **settings):
    stream = Stream(dim=len(rows[0]), **settings)
    stream.add(rows, weights)
    return stream


def random_mixture(form, dim, rng):
    """A query, and its covariances as three full matrices."""
    roots = rng.normal(size=(3, dim, dim + 2))
    full = roots @ roots.transpose(0, 2, 1)
    diagonals = full.diagonal(axis1=1, axis2=2)
    covariances, matrices = {
        "full": (full, full),
        "tied": (full[0], [full[0]] * 3),
        "diag": (diagonals, [np.diag(diagonal) for diagonal in diagonals]),
        "spherical": (diagonals[:, 0], [variance * np.eye(dim) for variance in diagonals[:, 0]]),
    }[form]
    model = {"weights": [0.2, 0.3, 0.5], "means": rng.normal(size=(3, dim)), "covariances": covariances}
    return MixtureQuery(**model, covariance_type=form), matrices


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dim", [1, 2, 3, 7, 40])
def test_a_mixture_costs_what_scipy_says(form, dim):
    rng = np.random.default_rng(dim)
    rows, weights = rng.normal(0, 3, (300, dim)), rng.uniform(0.1, 5, 300)
    query, matrices = random_mixture(form, dim, rng)
    parts = [multivariate_normal(mean, matrix) for mean, matrix in zip(query.means, matrices, strict=True)]
    terms = np.log(query.weights) + np.column_stack([part.logpdf(rows) for part in parts])
    answer = stream_of(rows, weights).evaluate(query)
    assert answer.lower == answer.cost == answer.upper
    assert answer.bound == "exact"
    assert answer.cost == pytest.approx(-weights @ logsumexp(terms, 1), rel=1e-9)
    assert answer.shares == pytest.approx(weights @ softmax(terms, 1) / weights.sum(), abs=1e-9)

    # φ weighs each component by its peak, and adds 1 to half the squared Mahalanobis distance.
    peaks = np.array([part.logpdf(part.mean) for part in parts]) + np.log(query.weights)
    phi = -logsumexp(terms - peaks - 1, 1, b=softmax(peaks))
    assert phi.min() >= 1
    assert answer.phi == pytest.approx(weights @ phi, rel=1e-9)


@pytest.mark.parametrize("apart", [1, 1e4, 1e12])
def test_wide_tied_components_lose_no_digits_however_far_apart(apart):
    rng = np.random.default_rng(0)
    query, matrices = random_mixture("tied", 40, rng)
    tied = query.model_dump() | {"means": apart * np.array(query.means)}
    stream = stream_of(tied["means"][rng.integers(3, size=200)] + rng.normal(size=(200, 40)))
    full = tied | {"covariances": matrices, "covariance_type": "full"}
    assert stream.evaluate(tied).cost == pytest.approx(stream.evaluate(full).cost, rel=1e-10)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 1e-4)])
def test_a_scikit_learn_mixture_gets_its_own_score(form, dtype, tolerance):
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(500, 4)) @ rng.normal(size=(4, 4)) + 5 * rng.integers(3, size=(500, 1))).astype(
        dtype
    )
    model = GaussianMixture(3, covariance_type=form, random_state=0).fit(rows)
    query = MixtureQuery(
        weights=model.weights_, means=model.means_, covariances=model.covariances_, covariance_type=form
    )
    score = stream_of(rows).evaluate(query).mean_log_likelihood
    assert score == pytest.approx(model.score(rows), rel=tolerance)


def test_a_row_a_thousand_deviations_from_every_component_has_a_finite_likelihood():
    query = MixtureQuery(weights=[0.5, 0.5, 0], means=[[0], [2000], [1000]], covariances=[[[1]]] * 3)
    answer = stream_of([[1000]]).evaluate(query)
    assert answer.cost == pytest.approx(500_000 + np.log(2 * np.pi) / 2, rel=1e-14)
    assert answer.shares == [0.5, 0.5, 0]


def test_a_changed_copy_of_a_query_is_evaluated_as_it_now_is():
    stream, query = stream_of([[0]]), MixtureQuery(weights=[1], means=[[0]], covariances=[[[1]]])
    before = stream.evaluate(query).cost
    assert stream.evaluate(query.model_copy(update={"means": [[2.0]]})).cost == pytest.approx(before + 2)


@pytest.mark.parametrize(
    ("options", "loss"),
    [
        ({}, np.square),
        ({"loss": "distance"}, np.abs),
        ({"loss": "huber", "scale": 1.5}, lambda d: huber(1.5, d)),
        ({"loss": "tukey", "scale": 1.5}, lambda d: 1.5**2 / 6 * (1 - (1 - (d / 1.5) ** 2).clip(0) ** 3)),
    ],
)
@pytest.mark.parametrize(("n", "dim", "k"), [(1, 1, 1), (129, 3, 5), (500, 2, 300)])
def test_each_kmeans_loss_is_its_formula(options, loss, n, dim, k):
    rng = np.random.default_rng(n)
    rows, weights, centers = rng.normal(size=(n, dim)), rng.uniform(0.1, 5, n), rng.normal(size=(k, dim))
    distances = cdist(rows, centers)
    answer = stream_of(rows, weights).evaluate({"type": "kmeans", "centers": centers, **options})
    assert answer.cost == pytest.approx(weights @ loss(distances.min(1)), rel=1e-12)
    assert answer.shares == pytest.approx(np.bincount(distances.argmin(1), weights, k) / weights.sum())


def test_a_far_origin_costs_no_precision():
    stream, centers = stream_of([[1e9]]), [[1e9 + 1]]
    assert stream.evaluate({"type": "kmeans", "centers": centers}).cost == 1
    assert stream.evaluate({"type": "kcenter", "centers": centers}).cost == 1
    mixture = MixtureQuery(weights=[1], means=centers, covariances=[[[0.1]]])
    assert stream.evaluate(mixture).phi == pytest.approx(1 + 0.5 / 0.1, rel=1e-12)


def test_a_weight_of_three_is_the_row_three_times():
    rng = np.random.default_rng(0)
    rows, counts = rng.normal(size=(20, 2)), rng.integers(1, 4, 20)
    weighted, repeated = stream_of(rows, counts), stream_of(rows.repeat(counts, 0))
    queries = [{"type": name, "centers": rows[:3]} for name in ("kmeans", "kcenter")]
    for query in [*queries, random_mixture("full", 2, rng)[0]]:
        one, other = weighted.evaluate(query), repeated.evaluate(query)
        assert [one.cost, *one.shares] == pytest.approx([other.cost, *other.shares], rel=1e-12)


def test_the_radius_of_an_exact_stream_is_exact_and_ignores_weights():
    stream = stream_of([[0], [100], [200]], [1, 1, 1e-9])
    for centers, radius in [([[0], [100], [200]], 0), ([[0], [100]], 100), ([[-1]], 201)]:
        answer = stream.evaluate({"type": "kcenter", "centers": centers})
        assert (answer.lower, answer.cost, answer.upper, answer.bound) == (radius, radius, radius, "exact")


SHAPES = {
    "normal": lambda rng, n: rng.normal(size=(n, 2)),
    "heavy tails": lambda rng, n: rng.standard_t(2, (n, 3)),
    "drift": lambda rng, n: rng.normal(size=(n, 2)).cumsum(0),
    "far origin": lambda rng, n: 1e12 + rng.random((n, 2)),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_kcenter_bounds_hold_and_stay_close_through_many_levels(shape):
    rng = np.random.default_rng(0)
    rows = SHAPES[shape](rng, 680_000)
    stream = stream_of(rows, rng.lognormal(0, 3, len(rows)), size=10, method="uniform")
    assert max(node.level for node in stream.summary().nodes) >= 5
    for k in (1, 2, 5, 12):
        centers = rows[rng.integers(len(rows), size=k)]
        answer, radius = (
            stream.evaluate({"type": "kcenter", "centers": centers}),
            cdist(rows, centers).min(1).max(),
        )
        assert answer.bound == "certain"
        assert answer.lower <= radius <= answer.upper < 2 * answer.lower

    # With a centre in the middle of each ball, the upper bound rests on the radii alone.
    balls = np.vstack([node.cover.radii for node in stream.snapshot().nodes])
    answer = stream.evaluate({"type": "kcenter", "centers": balls[:, 1:]})
    assert answer.lower <= KDTree(balls[:, 1:]).query(rows)[0].max() <= answer.upper


@pytest.mark.parametrize("shape", SHAPES)
def test_a_thinned_cover_still_contains_every_row(shape):
    rows = SHAPES[shape](np.random.default_rng(0), 12_000)
    kind = Points(Settings(dim=rows.shape[1]))
    items = Items(rows, np.ones(len(rows)), np.arange(len(rows)))
    joined = joined_covers([kind.cover(items.take(part)) for part in np.split(items.indices, 20)])
    cover = kind.thin_cover(joined, 512)
    assert len(cover) < len(joined)
    assert (cdist(rows, cover.radii[:, 1:]) <= cover.radii[:, 0] * (1 + 1e-12)).any(1).all()


def test_kcenter_bounds_hold_when_the_centres_are_the_rows_that_were_kept():
    rows = np.random.default_rng(0).normal(size=(17_000, 4))
    stream = stream_of(rows, size=10)
    nodes = stream.snapshot().nodes
    centers = np.vstack([items.values for node in nodes for items in (node.items, node.cover.items)])
    answer = stream.evaluate({"type": "kcenter", "centers": centers})
    assert answer.lower == 0
    assert answer.upper >= max(cdist(part, centers).min(1).max() for part in np.split(rows, 17)) > 0
