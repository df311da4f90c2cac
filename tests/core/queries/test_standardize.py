"""Fits on some columns, and in each column's standard deviations."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans

from corestream import InvalidInput, KMeansQuery, Stream, from_sklearn, to_sklearn

NAMES = ["grams", "tonnes", "metres"]
UNITS = np.array([1e3, 1e-3, 1.0])
TYPES = ["kmeans", "kcenter", "hyperplanes", "kernel_kmeans"]


def rows_of(n):
    """Four clusters, which the column with the largest numbers does not tell apart."""
    rng = np.random.default_rng(0)
    middles = np.array([[0, 0, 0], [0, 9, 0], [0, 0, 9], [0, 9, 9]])
    return (rng.normal(size=(n, 3)) + middles[rng.integers(4, size=n)] + 50) * UNITS


def stream_of(rows, **settings):
    stream = Stream(**{"columns": NAMES, "size": 100, "k": 4} | settings)
    for part in np.array_split(rows, 3):
        stream.add(part)
    return stream


SMALL = rows_of(600)
LARGE = rows_of(90_000)


@pytest.fixture(scope="module")
def reduced():
    stream = stream_of(LARGE)
    assert not stream.snapshot().exact
    return stream


@pytest.mark.parametrize("model_type", TYPES)
def test_a_standardized_model_costs_what_it_would_on_scaled_rows(model_type):
    fit = stream_of(SMALL).fit({"type": model_type, "k": 4, "standardize": True})
    np.testing.assert_allclose(fit.model.column_scales, SMALL.std(0))
    scaled = stream_of(SMALL / SMALL.std(0)).fit({"type": model_type, "k": 4})
    assert fit.cost == pytest.approx(scaled.cost, rel=0.05)
    costs = -fit.model.score_samples(pd.DataFrame(SMALL[:, ::-1], columns=NAMES[::-1]))
    assert fit.cost == pytest.approx(costs.max() if model_type == "kcenter" else costs.sum())
    saved = json.loads(fit.model.model_dump_json())
    assert stream_of(SMALL[:, ::-1], columns=NAMES[::-1]).evaluate(saved).cost == pytest.approx(fit.cost)


def test_a_standardized_fit_is_accurate_on_all_rows_when_units_differ_by_a_million(reduced):
    fit = reduced.fit({"type": "kmeans", "k": 4, "standardize": True})
    scaled = LARGE / LARGE.std(0)
    true = (((scaled[:, None] - fit.model.centers / LARGE.std(0)) ** 2).sum(2)).min(1).sum()
    assert fit.lower <= true <= fit.upper < 1.03 * true
    assert true < 1.005 * KMeans(4, n_init=3, random_state=0).fit(scaled).inertia_
    assert fit.notes == []


def test_a_note_names_the_column_that_decides_a_fit(reduced):
    (note,) = reduced.fit({"type": "kmeans", "k": 4}).notes
    assert "'grams' decides 100%" in note
    assert "standardize" in note
    assert reduced.fit({"type": "gmm", "k": 4}).notes == []
    assert stream_of(SMALL / UNITS).fit({"type": "kmeans", "k": 2}).notes == []


def test_standardized_k_center_keeps_real_rows_and_a_useful_certain_bound(reduced):
    fixed = LARGE[:1].tolist()
    fit = reduced.fit({"type": "kcenter", "k": 8, "standardize": True, "fixed": fixed})
    assert fit.model.centers == fixed + LARGE[fit.indices[1:]].tolist()
    assert fit.bound == "certain"
    assert fit.lower <= -fit.model.score_samples(LARGE).min() <= fit.upper < 3 * fit.lower


@pytest.mark.parametrize("kind", ["points", "point_sets", "colored", "line_sets", "incomplete_points"])
def test_certain_bounds_hold_under_any_scales(kind):
    rng = np.random.default_rng(1)
    shape = {"point_sets": (2, 3), "colored": (2, 3), "line_sets": (2, 2, 3)}.get(kind, (3,))
    items = rng.standard_t(5, size=(30_000, *shape)) * UNITS
    settings = {"kind": kind, "size": 20, "k": 2, "set_size": 2 if len(shape) > 1 else None}
    if kind == "colored":
        settings |= {"kind": "point_sets", "colored": True}
        items[::7, 1] = np.nan
    if kind == "incomplete_points":
        settings["levels"] = {"metres": [-1, 0, 4]}
        items[:, 2] = rng.choice([-1, 0, 4], len(items))
        items[rng.random(items.shape) < 0.2] = np.nan
    stream = stream_of(items, **settings)
    fit = stream.fit({"type": "kcenter", "k": 3, "standardize": True, "n_init": 1})
    assert fit.bound == "certain"
    assert fit.upper < 20 * fit.lower
    for scales in [fit.model.column_scales, *(10 ** rng.uniform(-3, 3, (10, 3))).tolist()]:
        model = fit.model.model_copy(update={"column_scales": scales})
        reply = stream.evaluate(model)
        assert reply.lower <= -model.score_samples(items, stream.settings).min() <= reply.upper


@pytest.mark.parametrize("covariance_type", ["full", "diag", "spherical"])
def test_a_standardized_mixture_is_a_density_in_the_columns_own_units(covariance_type):
    request = {"type": "gmm", "k": [3, 4], "covariance_type": covariance_type}
    fit = stream_of(SMALL).fit(request | {"standardize": True})
    scaled = stream_of(SMALL / SMALL.std(0)).fit(request)
    shift = len(SMALL) * np.log(SMALL.std(0)).sum()
    assert fit.cost == pytest.approx(scaled.cost + shift, rel=0.02)
    assert min(fit.scores, key=lambda score: score.bic).cost == pytest.approx(fit.cost)
    np.testing.assert_allclose(to_sklearn(fit.model).score_samples(SMALL), fit.model.score_samples(SMALL))
    turned = stream_of(SMALL[:, ::-1], columns=NAMES[::-1])
    again = turned.fit({"type": "gmm", "init": fit.model, "max_iter": 1})
    assert again.model.column_scales == fit.model.column_scales[::-1]
    assert again.cost == pytest.approx(fit.cost, rel=1e-3)


def test_a_standardized_model_serves_trends_starts_and_scikit_learn():
    fit = stream_of(SMALL).fit({"type": "kmeans", "k": 4, "standardize": True})
    recent = stream_of(SMALL, window={}, clock=lambda: 1e9)
    assert recent.trend(fit.model).buckets[0].cost == pytest.approx(fit.cost)
    again = recent.fit({"type": "kmeans", "init": fit.model.centers, "standardize": True, "max_iter": 1})
    np.testing.assert_allclose(again.model.centers, fit.model.centers)
    estimator = to_sklearn(fit.model)
    assert np.array_equal(estimator.predict(SMALL), fit.model.predict(SMALL))
    assert estimator.score(SMALL) == pytest.approx(-fit.cost)
    assert from_sklearn(estimator).column_scales == fit.model.column_scales
    np.testing.assert_allclose(estimator.fit(SMALL).cluster_centers_, fit.model.centers)


def test_a_constant_column_has_the_scale_1():
    rows = np.column_stack([SMALL[:, :2], np.full(len(SMALL), 0.1)])
    assert stream_of(rows).fit({"type": "kmeans", "standardize": True}).model.column_scales[2] == 1


@pytest.mark.parametrize("model_type", [*TYPES, "gmm"])
def test_a_fit_on_some_columns_is_that_of_a_stream_with_only_those(model_type):
    request = {"type": model_type, "k": 2}
    fit = stream_of(SMALL).fit(request | {"columns": ["Metres", 1]})
    alone = stream_of(SMALL[:, [2, 1]], columns=["metres", "tonnes"]).fit(request)
    assert fit.model.columns == ["metres", "tonnes"]
    np.testing.assert_allclose(fit.model.vectors, alone.model.vectors)
    assert fit.cost == pytest.approx(alone.cost)


def test_columns_of_a_stream_without_names_go_by_position():
    stream = stream_of(SMALL, columns=None, dim=3)
    fit = stream.fit({"type": "kmeans", "columns": [2, 1]})
    assert (
        stream.evaluate(fit.model).cost
        == fit.cost
        == pytest.approx(-fit.model.score_samples(SMALL[:, [2, 1]]).sum())
    )


def test_a_list_columns_name_stands_for_its_elements():
    stream = stream_of(SMALL, columns=["v[0]", "v[1]", "year"])
    assert stream.fit({"type": "kmeans", "columns": ["v"]}).model.columns == ["v[0]", "v[1]"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"columns": ["gram"]}, "no column 'gram', which columns names; it has 'grams'"),
        ({"columns": [3]}, "no column '3'"),
        ({"columns": ["grams", 0]}, "'grams' more than once"),
        ({"columns": ["grams"], "init": [[0, 0, 0]], "standardize": True}, "init.0. has 3 values"),
    ],
)
def test_columns_that_do_not_suit_the_stream_are_refused(fields, cause):
    with pytest.raises(InvalidInput, match=cause):
        stream_of(SMALL).fit({"type": "kmeans"} | fields)


@pytest.mark.parametrize("scales", [[1, 1], [1, 0, 1], [1, 1, float("nan")]])
def test_scales_that_do_not_suit_the_model_are_refused(scales):
    with pytest.raises(ValueError, match="column_scales"):
        KMeansQuery(centers=[[0, 0, 0]], column_scales=scales)
