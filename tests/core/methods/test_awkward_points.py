"""Input at the edges of what a stream accepts goes through ingest and every read, with no warning."""

import numpy as np
import pytest

from corestream import Stream

COLUMNS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "huge": lambda rng, n: rng.uniform(-1e100, 1e100, n),
    "limits": lambda rng, n: rng.choice([-1e100, 1e100], n),
    "tiny": lambda rng, n: rng.normal(size=n) * 1e-300,
    "small": lambda rng, n: rng.normal(size=n) * 1e-160,
    "every scale": lambda rng, n: rng.choice([-1, 1], n) * 10 ** rng.uniform(-300, 100, n),
    "heavy tails": lambda rng, n: rng.standard_cauchy(n) ** 3,
    "outlier": lambda rng, n: rng.permutation(np.r_[1e30, rng.normal(size=n - 1)]),
    "times": lambda rng, n: 1.7e9 + np.arange(n) / 1000,
    "constant": lambda rng, n: np.full(n, 0.1),
    "rare flag": lambda rng, n: rng.permutation(np.r_[1.0, np.zeros(n - 1)]),
}
WEIGHTS = {
    "equal": lambda rng, n: np.ones(n),
    "tiny": lambda rng, n: rng.uniform(1, 2, n) * 1e-300,
    "huge": lambda rng, n: rng.uniform(0.1, 1, n) * 1e50,
    "skewed": lambda rng, n: rng.lognormal(0, 5, n),
    "every scale": lambda rng, n: 10 ** rng.uniform(-300, 50, n),
    "one giant": lambda rng, n: rng.permutation(np.r_[1e50, np.ones(n - 1)]),
}


def check(rows, weights=None, **settings):
    """Streams the rows and checks every promise. Returns the stream."""
    n, dim = rows.shape
    weights = np.ones(n) if weights is None else weights
    stream = Stream(dim=dim, **settings)
    for part in np.split(np.arange(n), [1, n - n // 20]):
        stream.add(rows[part], weights[part])

    coreset, summary = stream.coreset(), stream.summary()
    assert 0 < len(coreset) <= settings["size"]
    assert (coreset.weights > 0).all()
    np.testing.assert_allclose([coreset.weights.sum(), coreset.total_weight], weights.sum(), rtol=1e-10)
    assert (np.diff(coreset.indices) > 0).all()
    assert coreset.points.tobytes() == rows[coreset.indices].tobytes()
    assert np.isfinite([summary.mean, summary.variance]).all()
    assert min(summary.variance) >= 0

    centers = rows[[0, n // 2, -1]]
    distances = np.min([np.hypot.reduce(np.abs(rows - center), 1) for center in centers], 0)
    answer = stream.evaluate({"type": "kcenter", "centers": centers})
    assert answer.bound == "exact" or answer.lower <= distances.max() <= answer.upper

    answer, cost = stream.evaluate({"type": "kmeans", "centers": centers}), weights @ distances**2
    assert answer.lower <= answer.cost <= answer.upper < np.inf
    if settings.get("method", "cells") == "cells":
        assert answer.cost == pytest.approx(cost, rel=0.05, abs=1e-250)

    mixture = {"type": "gmm", "weights": [0.5, 0.25, 0.25], "means": centers, "covariance_type": "spherical"}
    answer = stream.evaluate(mixture | {"covariances": [rows.var() + 1e-200] * 3})
    assert np.isfinite([answer.lower, answer.upper, answer.phi]).all()
    assert sum(answer.shares) == pytest.approx(1)
    return stream


@pytest.mark.parametrize("weight", WEIGHTS)
@pytest.mark.parametrize("column", COLUMNS)
def test_extreme_values_under_extreme_weights(column, weight):
    rng = np.random.default_rng(list(f"{column} {weight}".encode()))
    n, names = rng.choice([60, 27_000], p=[0.2, 0.8]), [column, *rng.choice(list(COLUMNS), rng.integers(3))]
    rows = np.column_stack([COLUMNS[name](rng, n) for name in names])
    check(rows, WEIGHTS[weight](rng, n), size=rng.choice([1, 2, 3, 50]), k=rng.choice([1, 10, 1000]))


@pytest.mark.parametrize("method", ["sensitivity", "uniform"])
@pytest.mark.parametrize("column", COLUMNS)
def test_the_samplers_take_the_same_extremes(method, column):
    rng = np.random.default_rng(0)
    rows = COLUMNS[column](rng, 9000)[:, None]
    for size, weight in enumerate(["equal", "every scale", "one giant"], 1):
        check(rows, WEIGHTS[weight](rng, len(rows)), size=size, method=method)


@pytest.mark.parametrize("method", ["cells", "sensitivity", "uniform"])
@pytest.mark.parametrize("table", ["equal rows", "equal columns", "one-hot", "three rows"])
def test_tables_without_full_rank(method, table):
    rng, n = np.random.default_rng(0), 18_000
    noise = rng.normal(size=(n, 1))
    rows = {
        "equal rows": np.full((n, 3), 7.0),
        "equal columns": np.hstack([noise, noise, 0 * noise, -2 * noise]),
        "one-hot": np.hstack([np.eye(6)[rng.geometric(0.8, n).clip(1, 6) - 1], noise]),
        "three rows": np.eye(3)[rng.integers(3, size=n)],
    }[table]
    check(rows, size=30, method=method)


@pytest.mark.parametrize(("n", "dim"), [(5, 13), (40, 129), (9000, 129), (40, 1536), (2400, 1536)])
@pytest.mark.parametrize("column", ["normal", "limits"])
def test_wide_rows(n, dim, column):
    rng = np.random.default_rng(n)
    weights = WEIGHTS["every scale" if n < 100 else "equal"](rng, n)
    check(COLUMNS[column](rng, n * dim).reshape(n, dim), weights, size=2 if n < 100 else 20)


def test_an_outlier_1e30_deviations_away_is_kept_and_does_not_blur_the_rest():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(27_000, 2))
    rows[12_345] = 1e30
    coreset = check(rows, size=100).coreset()
    far = coreset.indices == 12_345
    assert coreset.weights[far] == pytest.approx([1], rel=0.05)
    bulk = coreset.weights[~far] @ coreset.points[~far] ** 2
    assert bulk == pytest.approx((np.delete(rows, 12_345, 0) ** 2).sum(0), rel=0.03)


@pytest.mark.parametrize("seed", range(4))
def test_the_farthest_of_many_outliers_is_kept_however_light(seed):
    rows, weights = np.random.default_rng(seed).normal(size=(27_000, 2)), np.ones(27_000)
    rows[1000:1003, 0], weights[1000:1003] = [1e15, 1e20, 1e40], [1, 1, 1e-9]
    assert 1002 in check(rows, weights, size=50).coreset().indices


def test_a_far_row_of_negligible_weight_stays_negligible():
    rows, weights = np.random.default_rng(0).normal(size=(9000, 1)), np.ones(9000)
    rows[7], weights[7] = 1e100, 1e-300
    coreset = check(rows, weights, size=50).coreset()
    assert coreset.weights @ coreset.points[:, 0] ** 2 == pytest.approx(9000, rel=0.1)


def test_a_huge_constant_column_does_not_hide_an_outlier_in_wide_rows():
    rows = np.random.default_rng(0).normal(size=(3000, 129))
    rows[:, 0], rows[77, 1] = 1e100, 1e4
    assert 77 in check(rows, size=20).coreset().indices


@pytest.mark.parametrize("n", [3000, 100_000])
def test_the_indices_of_repeated_rows_are_spread_over_the_whole_stream(n):
    stream = Stream(dim=1, size=200)
    for batch in np.array_split(np.random.default_rng(0).integers(150, size=(n, 1)), 20):
        stream.add(batch)
    coreset = stream.coreset()
    assert np.average(coreset.indices < n / 2, weights=coreset.weights) == pytest.approx(0.5, abs=0.12)
