"""A model of named columns finds them by name, wherever it meets a table or a stream."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture

from corestream import InvalidInput, KMeansQuery, Stream, from_sklearn, to_sklearn

TYPES = ["gmm", "kmeans", "kcenter", "hyperplanes", "kernel_kmeans"]
NAMES = ["km", "minutes", "fare"]


def frame(n):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(n, 3)) * [1, 2, 3] + np.array([[0, 20, 0], [20, 0, 5]])[rng.integers(2, size=n)]
    return pd.DataFrame(rows, columns=NAMES).assign(tip=rng.normal(500, 100, n), driver="a")


def stream_of(table, columns, **settings):
    stream = Stream(columns=columns, size=50, **settings)
    stream.add(table)
    return stream


TRIPS = frame(400)


@pytest.fixture(scope="module", params=TYPES)
def model(request):
    return stream_of(TRIPS, NAMES).fit({"type": request.param, "k": 2}).model


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_a_tables_columns_are_found_in_any_order_and_case(model, form):
    assert model.columns == NAMES
    shuffled = form(TRIPS[["tip", "fare", "driver", "km", "minutes"]].rename(columns={"km": " KM"}))
    for method in "predict", "score_samples", "predict_proba":
        if hasattr(model, method):
            assert np.array_equal(
                getattr(model, method)(shuffled), getattr(model, method)(TRIPS[NAMES].values)
            )


def test_a_missing_column_is_refused_by_name(model):
    with pytest.raises(InvalidInput, match="no column 'fare'"):
        model.predict(TRIPS[["km", "minutes", "tip"]])
    with pytest.raises(InvalidInput, match="stream has no column 'fare', which the model needs"):
        stream_of(TRIPS, ["km", "minutes", "tip"]).evaluate(model)


def test_without_names_on_either_side_columns_go_by_position(model):
    expected = stream_of(TRIPS, NAMES).evaluate(model).cost
    unnamed = Stream(dim=3)
    unnamed.add(TRIPS[NAMES].values)
    assert unnamed.evaluate(model).cost == expected
    nameless = model.model_copy(update={"columns": None})
    renamed = TRIPS[NAMES].set_axis(["c", "b", "a"], axis=1)
    assert stream_of(renamed, ["c", "b", "a"]).evaluate(nameless).cost == expected
    assert np.array_equal(nameless.predict(renamed), model.predict(TRIPS))


@pytest.mark.parametrize("columns", [NAMES[::-1], ["tip", "fare", "km", "minutes"]], ids=["turned", "more"])
def test_evaluate_finds_the_columns_of_a_reduced_stream(model, columns):
    table = frame(20_000)
    costs = -model.score_samples(table)
    true = costs.max() if model.type == "kcenter" else costs.sum()
    saved = json.loads(model.model_dump_json()) | ({} if model.type == "kcenter" else {"confidence": 0.999})
    reply = stream_of(table, columns).evaluate(saved)
    assert reply.lower <= true <= reply.upper
    assert model.type != "kcenter" or reply.upper < 100  # The ignored column spreads over 800.


def test_a_trend_finds_the_columns():
    model = stream_of(TRIPS, NAMES).fit({"type": "gmm", "k": 2}).model
    recent = stream_of(TRIPS, ["tip", *NAMES[::-1]], window={}, clock=lambda: 1e9)
    assert recent.trend(model).buckets[0].cost == pytest.approx(-model.score_samples(TRIPS).sum())


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("columns", [NAMES[::-1], ["fare", "tip", "minutes", "km"]], ids=["turned", "more"])
def test_a_start_is_matched_to_the_stream(columns, covariance_type):
    start = stream_of(TRIPS, NAMES).fit({"type": "gmm", "k": 2, "covariance_type": covariance_type}).model
    model = stream_of(TRIPS, columns).fit({"type": "gmm", "init": start, "max_iter": 1}).model
    assert model.columns == NAMES[::-1]
    np.testing.assert_allclose(model.predict_proba(TRIPS), start.predict_proba(TRIPS), atol=1e-6)
    np.testing.assert_allclose(model.score_samples(TRIPS), start.score_samples(TRIPS), atol=1e-6)


@pytest.mark.parametrize("kind", ["point_sets", "line_sets", "incomplete_points"])
@pytest.mark.parametrize("model_type", ["kmeans", "kcenter"])
def test_other_kinds_are_matched_too(kind, model_type):
    rng = np.random.default_rng(0)
    shape = {"point_sets": (2, 3), "line_sets": (2, 2, 3), "incomplete_points": (3,)}[kind]
    items = rng.normal(size=(12_000, *shape)) * [1, 5, 25]
    settings = {"kind": kind, "size": 20, "set_size": None if kind == "incomplete_points" else 2}
    if kind == "incomplete_points":
        items[::3, 0] = np.nan
    stream = Stream(columns=NAMES, **settings)
    stream.add(items)
    some = [2, 0, 1] if kind == "line_sets" else [2, 0]
    fewer = Stream(columns=[NAMES[c] for c in some], **settings)
    fewer.add(items[:300][..., some])
    model = fewer.fit({"type": model_type, "k": 3}).model
    costs = -model.score_samples(items[..., some], fewer.settings)
    np.testing.assert_array_equal(-model.score_samples(items, stream.settings), costs)
    reply = stream.evaluate(
        model if model_type == "kcenter" else model.model_copy(update={"confidence": 0.999})
    )
    assert reply.lower <= (costs.max() if model_type == "kcenter" else costs.sum()) <= reply.upper


def test_a_table_of_sets_is_scored_by_name():
    settings = Stream(kind="point_sets", columns=["x", "y"], set_size=2).settings
    table = pd.DataFrame({"y": [0, 9, 5.0], "who": ["a", "a", "b"], "x": [50, 50, 0.0]})
    model = KMeansQuery(columns=["x", "y"], centers=[[0, 4], [50, 7]])
    assert model.score_samples(table, settings, sets="who").tolist() == [-4, -1]


@pytest.mark.parametrize(
    ("columns", "cause"), [(["x"], "1 names; the model has 2 columns"), (["x", "X"], "'x' 2 times")]
)
def test_names_that_do_not_suit_the_model_are_refused(columns, cause):
    with pytest.raises(InvalidInput, match=cause):
        Stream(dim=2).evaluate({"type": "kmeans", "centers": [[0, 0]], "columns": columns})


@pytest.mark.parametrize(
    "estimator", [KMeans(2, random_state=0), GaussianMixture(2, random_state=0)], ids=str
)
def test_names_go_to_and_from_scikit_learn(estimator):
    turned = TRIPS[NAMES[::-1]]
    labels = estimator.fit(turned).predict(turned)
    model = from_sklearn(estimator)
    assert model.columns == NAMES[::-1]
    assert stream_of(TRIPS, NAMES).evaluate(model).shares == pytest.approx(np.bincount(labels) / 400)
    back = pickle.loads(pickle.dumps(to_sklearn(model)))
    assert isinstance(back, type(estimator))
    assert back.feature_names_in_.tolist() == NAMES[::-1]
    for rows in TRIPS, turned.values, turned.values.astype(np.float32), turned.astype(np.float32):
        assert np.array_equal(back.predict(rows), labels)
    assert back.score(TRIPS) == pytest.approx(estimator.score(turned))
    assert np.array_equal(back.fit(TRIPS).predict(TRIPS), labels)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_an_exported_kmeans_takes_rows_of_any_number_type(dtype):
    estimator = to_sklearn(KMeansQuery(centers=[[0, 0], [9, 9]]))
    assert estimator.predict(np.array([[8, 8], [1, 0]], dtype)).tolist() == [1, 0]


def test_an_exported_estimator_learns_names_from_a_table_and_keeps_its_index():
    estimator = clone(to_sklearn(KMeansQuery(centers=[[0, 20, 0], [20, 0, 5]]))).fit(TRIPS[NAMES])
    assert np.array_equal(estimator.predict(TRIPS[NAMES[::-1]]), estimator.labels_)
    distances = estimator.set_output(transform="pandas").transform(TRIPS[100:])
    assert distances.index.equals(TRIPS.index[100:])
