import numpy as np
import pytest
from sklearn.datasets import make_circles
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel

from corestream import InvalidInput, Stream
from corestream.geometry.features import Kernel


def stream_of(rows, weights=None, **settings):
    stream = Stream(dim=rows.shape[1], **settings)
    stream.add(rows, weights)
    return stream


def gram(model, a, b):
    if model.kernel == "rbf":
        return rbf_kernel(a, b, gamma=model.gamma)
    return polynomial_kernel(a, b, degree=model.degree, gamma=model.gamma, coef0=model.coef0)


def exact_step(kernel, weights, labels):
    """Each row's squared distance to each cluster's mean feature, from the whole kernel matrix."""
    means = np.eye(labels.max() + 1)[labels] * weights[:, None]
    means /= means.sum(0)
    return kernel.diagonal()[:, None] - 2 * kernel @ means + (means.T @ kernel @ means).diagonal()


@pytest.mark.parametrize(("n", "scale"), [(500, 1e-4), (20_000, 1e3)])
def test_rings_that_kmeans_cannot_separate_are_separated_by_default(n, scale):
    rows, rings = make_circles(n, factor=0.3, noise=0.05, random_state=0)
    rows = scale * rows + 1e6
    stream = stream_of(rows, size=200)
    curved, flat = (stream.fit({"type": kind, "k": 2}).model for kind in ("kernel_kmeans", "kmeans"))
    assert adjusted_rand_score(rings, curved.predict(rows)) > 0.99
    assert adjusted_rand_score(rings, flat.predict(rows)) < 0.05


@pytest.mark.parametrize("kernel", ["rbf", "polynomial"])
def test_every_row_as_a_landmark_gives_exact_kernel_kmeans(kernel):
    rng = np.random.default_rng(0)
    rows, weights = (
        rng.normal(size=(150, 3)) + 2 * np.eye(3)[rng.integers(3, size=150)],
        rng.uniform(1, 3, 150),
    )
    fit = stream_of(rows, weights).fit(
        {"type": "kernel_kmeans", "k": 3, "kernel": kernel, "n_landmarks": 150}
    )
    matrix, labels = gram(fit.model, rows, rows), fit.model.predict(rows)
    distances = exact_step(matrix, weights, labels)
    assert np.array_equal(distances.argmin(1), labels)
    np.testing.assert_allclose(-fit.model.score_samples(rows), distances.min(1), rtol=1e-8)
    for _ in range(10):
        labels = rng.integers(3, size=150)
        for _ in range(30):
            labels = exact_step(matrix, weights, labels).argmin(1)
        assert fit.cost <= weights @ exact_step(matrix, weights, labels).min(1) * (1 + 1e-3)


@pytest.mark.parametrize("kernel", ["rbf", "polynomial"])
def test_the_cost_includes_what_lies_outside_the_landmarks_span(kernel):
    rows = np.random.default_rng(0).normal(size=(300, 4))
    fit = stream_of(rows).fit({"type": "kernel_kmeans", "k": 3, "kernel": kernel, "n_landmarks": 5})
    model = fit.model
    centers, landmarks = np.array(model.coefficients), np.array(model.landmarks)
    norms = (centers @ gram(model, landmarks, landmarks) @ centers.T).diagonal()
    table = gram(model, rows, rows).diagonal()[:, None] - 2 * gram(model, rows, landmarks) @ centers.T + norms
    assert fit.cost == pytest.approx(table.min(1).sum(), rel=1e-9)


def test_landmarks_are_the_root_of_the_count_and_no_more_than_are_retained():
    rows = np.random.default_rng(0).normal(size=(10_000, 2))
    model = stream_of(rows, size=100).fit({"type": "kernel_kmeans", "k": 2, "n_init": 1}).model
    assert len(model.landmarks) == 100
    assert set(map(tuple, model.landmarks)) <= set(map(tuple, rows))
    fit = stream_of(rows[:40]).fit({"type": "kernel_kmeans", "k": 2, "n_landmarks": 90})
    assert len(fit.model.landmarks) == 40
    assert fit.notes == ["n_landmarks is 90, but only 40 distinct rows are retained"]


def test_rows_beyond_the_kept_kernel_values_still_move_the_centres(monkeypatch):
    stream = stream_of(np.random.default_rng(0).normal(size=(4000, 2)))
    request = {"type": "kernel_kmeans", "k": 1, "gamma": 1.0, "n_landmarks": 50}
    whole = stream.fit(request)
    monkeypatch.setattr("corestream.solvers.kernel_kmeans._KEPT_VALUES", 1000)
    assert stream.fit(request).cost == pytest.approx(whole.cost, rel=1e-9)


def test_bad_requests_name_their_cause():
    stream = stream_of(np.array([[0, 1e80], [1, 2]]))
    with pytest.raises(InvalidInput, match="are for the polynomial kernel"):
        stream.fit({"type": "kernel_kmeans", "degree": 2})
    with pytest.raises(InvalidInput, match="overflows"):
        stream.fit({"type": "kernel_kmeans", "kernel": "polynomial", "gamma": 1})
    query = {"type": "kernel_kmeans", "gamma": 1, "landmarks": [[0, 1]], "coefficients": [[1]]}
    with pytest.raises(InvalidInput, match="overflows"):
        stream.evaluate({**query, "kernel": "polynomial"})
    with pytest.raises(InvalidInput, match=r"coefficients\[0\] has 2 values; there are 1 landmarks"):
        stream.evaluate({**query, "coefficients": [[1, 2]]})


def test_clusters_found_in_a_rough_span_get_centres_as_good_as_the_whole_span_gives(monkeypatch):
    rng = np.random.default_rng(0)
    stream = stream_of(rng.normal(size=(1500, 20)) + 4 * np.eye(20)[rng.integers(3, size=1500)])
    request = {"type": "kernel_kmeans", "k": 3, "n_init": 2, "n_landmarks": 600}
    whole, few = stream.fit(request).cost, stream.fit(request | {"n_landmarks": 384}).cost
    monkeypatch.setattr("corestream.solvers.kernel_kmeans._KEPT_VALUES", 300_000)
    monkeypatch.setattr("corestream.solvers.kernel_kmeans._STEPPED_VALUES", 0)
    assert abs(stream.fit(request).cost - whole) < 0.05 * (few - whole)


def test_the_rbf_kernel_is_right_to_rounding_at_every_distance():
    rows = np.r_[0, np.geomspace(1e-9, 1e100, 5000)][:, None]
    values = Kernel(0.7, None, 0).table(np.zeros((1, 1)), rows)[0]
    np.testing.assert_allclose(values, np.exp(-0.7 * rows[:, 0] ** 2), rtol=2e-14, atol=1e-17)
