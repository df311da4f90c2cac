"""One far row, such as a file format's fill value, sets no scale, floor or tolerance of any solver."""

import numpy as np
import pytest

from corestream import InvalidInput, Stream

FILL = 9.97e36


def clusters(n):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, 3)) + 7 * np.eye(3)[rng.integers(3, size=n)]


def sheets(n):
    rows = np.random.default_rng(0).normal(0, 5, (n, 3))
    rows[np.arange(n), np.arange(n) % 2] *= 0.01
    return rows


def model_of(rows, request):
    stream = Stream(dim=3, size=100)
    stream.add(rows)
    return stream.fit(request).model


# Each request, and whether the far row needs a centre of its own.
REQUESTS = [
    *(
        ({"type": "gmm", "k": 3, "covariance_type": each}, True)
        for each in ("full", "tied", "diag", "spherical")
    ),
    ({"type": "kmeans", "k": 3}, True),
    ({"type": "kmeans", "k": 1, "loss": "distance"}, False),
    ({"type": "kmeans", "k": 1, "loss": "huber", "scale": 1}, False),
    ({"type": "kmeans", "k": 3, "loss": "distance", "init": [[1, 0, 0], [0, 1, 0], [0, 0, 1]]}, False),
    ({"type": "hyperplanes", "k": 2}, True),
    ({"type": "kernel_kmeans", "k": 3, "n_landmarks": 100}, False),
]


@pytest.mark.parametrize(("n", "far"), [(600, [FILL, 0, 0]), (600, [FILL] * 3), (9000, [0, -FILL, 0])])
@pytest.mark.parametrize(("fit", "needs_center"), REQUESTS, ids=str)
def test_the_other_rows_are_fitted_as_well_as_without_it(fit, needs_center, n, far):
    rows = (sheets if fit["type"] == "hyperplanes" else clusters)(n)
    alone = model_of(rows, fit)
    beside = model_of(np.vstack([far, rows]), fit | {"k": fit["k"] + needs_center})
    slack = 0.05 if fit["type"] in ("hyperplanes", "kernel_kmeans") else 0.002
    assert -beside.score_samples(rows).mean() < -alone.score_samples(rows).mean() * (1 + slack)


def test_a_far_value_in_a_constant_column_sets_no_floor():
    rows = clusters(600) * [1, 1, 0] + [0, 0, 0.5]
    model = model_of(np.vstack([rows, [0, 0, FILL]]), {"type": "gmm", "k": 4})
    assert np.max(model.covariances) < 2


def test_a_polynomial_kernel_keeps_its_scale_or_names_the_row():
    request = {"type": "kernel_kmeans", "kernel": "polynomial", "degree": 1, "k": 4}
    plain = model_of(clusters(600), request)
    assert model_of(np.vstack([clusters(600), [1e6, 0, 0]]), request).gamma > 0.7 * plain.gamma
    with pytest.raises(InvalidInput, match="row at index 600 is so far out"):
        model_of(np.vstack([clusters(600), [FILL, 0, 0]]), request)
