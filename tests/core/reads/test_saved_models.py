"""Saved models in process: keeping them, finding them by name, and scoring items with them."""

import pickle

import numpy as np
import pandas as pd
import pytest

from corestream import InvalidInput, NotSaved, Stream, TooLarge, limits
from corestream.trees import codec
from corestream.trees.saved_parts import Saved

ORIGIN = {"type": "kmeans", "centers": [[0, 0]]}
PAIR = {"type": "kmeans", "centers": [[0, 0], [9, 9]]}
MIXTURE = {
    "type": "gmm",
    "weights": [0.7, 0.3],
    "means": [[0, 0], [2, 2]],
    "covariances": [[[1, 0.3], [0.3, 1]], [[2, 0], [0, 0.5]]],
}


def filled(count=100, **settings):
    stream = Stream(**settings or {"dim": 2})
    stream.add(np.random.default_rng(0).normal(size=(count, stream.settings.dim)))
    return stream


def centers_by_name(stream):
    return {info.name: stream.model(info.name).centers for info in stream.models()}


def test_a_name_stands_for_its_latest_model_wherever_a_query_is_taken():
    stream = filled(dim=2, window={"bucket_seconds": 3600}, clock=lambda: 1e9)
    for model in (ORIGIN, PAIR, MIXTURE):
        stream.save_model("baseline", model)
        for name in ("baseline", {"model": "baseline"}):
            assert stream.evaluate(name) == stream.snapshot().evaluate(name) == stream.evaluate(model)
            assert stream.trend(name) == stream.trend(model)
            assert stream.outliers(name).indices.tolist() == stream.outliers(model).indices.tolist()
    started = stream.fit({"type": "gmm", "init": {"model": "baseline"}})
    assert started.model == stream.fit({"type": "gmm", "init": MIXTURE}).model
    assert stream.info().version == 1


def test_a_fit_is_saved_with_the_range_that_it_was_fitted_on():
    stream = Stream(dim=1, window={"bucket_seconds": 100}, clock=lambda: 1e9 + 50)
    stream.add([[0], [1], [5]], time=1e9 - 50)
    stream.add([[1000]] * 7)
    fitted = stream.fit({"type": "kmeans", "k": 1}, save="past", until=1e9)
    (info,) = stream.models()
    assert (info.name, info.type, info.count, info.until.timestamp()) == ("past", "kmeans", 3, 1e9)
    assert stream.model("past") == fitted.model
    assert stream.predict("past", [[2], [0], [6]]).percentiles == pytest.approx([0, 100 / 3, 100])


def test_a_deleted_model_is_gone_from_the_stream_and_from_its_pickle():
    stream = filled()
    size = len(pickle.dumps(stream))
    stream.save_model("a", ORIGIN)
    stream.save_model("a", PAIR)
    stream.predict("a", [[0, 0]])
    stream.delete_model("a")
    for use in (
        stream.model,
        stream.delete_model,
        stream.evaluate,
        lambda name: stream.predict(name, [[0, 0]]),
    ):
        with pytest.raises(NotSaved, match="no model named 'a'; it has none"):
            use("a")
    assert len(pickle.dumps(stream)) == size


@pytest.mark.parametrize("count", [0, 100])
def test_exports_and_pickles_keep_models_and_their_percentiles(count):
    stream = filled(count) if count else Stream(dim=2)
    stream.save_model("b", MIXTURE)
    rows = [[0.5, 1], [4, -4]]
    for copy in (pickle.loads(pickle.dumps(stream)), Stream.restore(stream.export())):
        assert copy.models() == stream.models()
        assert copy.model("b") == stream.model("b")
        percentiles = copy.predict("b", rows).percentiles
        assert np.array_equal(percentiles, stream.predict("b", rows).percentiles)
        assert (percentiles is None) == (count == 0)


def test_a_merge_takes_a_model_only_if_its_name_is_free():
    centre, edge = filled(), filled()
    centre.save_model("both", ORIGIN)
    edge.save_model("both", PAIR)
    centre.merge(edge)
    edge.save_model("later", PAIR)
    assert centre.merge(edge, edge).accepted == 0
    assert centers_by_name(centre) == {"both": ORIGIN["centers"], "later": PAIR["centers"]}


def test_the_limits_refuse_a_save_and_never_stop_a_merge(monkeypatch):
    monkeypatch.setitem(limits.MAX_SAVED, "model", 2)
    centre, edge = filled(), filled()
    for stream, names in ((centre, "a"), (edge, "bc")):
        for name in names:
            stream.save_model(name, ORIGIN)
    assert centre.merge(edge).count == 200
    with pytest.raises(TooLarge, match="2 models, which is the limit"):
        centre.save_model("d", ORIGIN)
    centre.save_model("b", PAIR)
    monkeypatch.setitem(limits.MAX_SAVED_BYTES, "model", 100)
    with pytest.raises(TooLarge, match="the limit is 100"):
        centre.save_model("b", ORIGIN)
    assert centers_by_name(centre) == {"a": ORIGIN["centers"], "b": PAIR["centers"]}


@pytest.mark.parametrize("name", ["", "..", "a/b", 'a"}', "é", "a\n", "x" * 129, 7])
def test_a_name_that_could_not_stand_in_a_url_or_a_metric_is_refused(name):
    with pytest.raises(InvalidInput, match="the model's name is"):
        filled().save_model(name, ORIGIN)


def test_a_model_that_does_not_suit_the_stream_is_not_saved():
    stream = Stream(dim=3)
    with pytest.raises(InvalidInput, match="3 columns"):
        stream.save_model("a", ORIGIN)
    assert stream.models() == []


@pytest.mark.parametrize("fault", [{"name": "../x"}, {"description": b"{}"}, {"percentiles": b"123"}])
def test_an_export_with_a_malformed_model_is_refused(fault):
    stream = filled()
    stream.save_model("a", ORIGIN)
    export = stream.export()
    start = export.rindex(codec.MAGIC)
    record = codec.decode_part(export[start:])
    forged = codec.encode_part(
        Saved(**{name: getattr(record, name) for name in Saved.__struct_fields__} | fault)
    )
    with pytest.raises(InvalidInput, match="not a sound export"):
        Stream.restore(export[: start - len(codec.label_for(b""))] + codec.label_for(forged) + forged)


@pytest.mark.parametrize("query", [PAIR, MIXTURE, PAIR | {"type": "kcenter"}])
def test_predict_gives_the_labels_and_scores_of_the_model_and_adds_nothing(query):
    stream = filled()
    stream.save_model("m", query)
    rows = np.random.default_rng(1).normal(3, 3, size=(500, 2))
    found = stream.predict("m", rows)
    assert np.array_equal(found.labels, stream.model("m").predict(rows))
    assert found.scores == pytest.approx(stream.model("m").score_samples(rows), rel=1e-12)
    assert len(stream.predict("m", rows[:0])) == 0
    assert stream.info().count == 100


def test_predict_scores_sets_and_rows_with_missing_values():
    for settings, items in [
        ({"kind": "point_sets", "set_size": 2}, [[[0, 1], [7, 7]], [[9, 7]]]),
        ({"kind": "incomplete_points"}, [[None, 1], [7, None]]),
        ({"kind": "line_sets", "set_size": 1}, [[[[0, 1], [1, 0]]], [[[7, 0], [0, 1]]]]),
    ]:
        stream = Stream(dim=2, **settings)
        stream.add(items)
        stream.save_model("m", PAIR)
        found = stream.predict("m", items)
        assert (found.labels.tolist(), found.percentiles.tolist()) == ([0, 1], [0, 50])
        assert found.scores == pytest.approx([-1, -4])


def test_predict_matches_columns_by_name_and_needs_only_the_models(tmp_path):
    stream = Stream(columns=["a", "b", "c"], tags=["site"])
    stream.save_model("m", {"type": "kmeans", "centers": [[1, 10]], "columns": ["c", "a"]})
    frame = pd.DataFrame({"A": [12], "note": ["x"], "c": [4]})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    np.save(tmp_path / "wide.npy", [[12, 0, 4]])
    for items in (frame, tmp_path / "rows.csv", tmp_path / "wide.npy", [[12, 0, 4]], np.array([[4, 12]])):
        assert stream.predict("m", items).scores.tolist() == [-13]
    with pytest.raises(InvalidInput, match="no column 'c'"):
        stream.predict("m", frame[["A"]])
    with pytest.raises(InvalidInput, match="the stream has 3 columns; give those, or only the model's 2"):
        stream.predict("m", [[1]])
    with pytest.raises(InvalidInput, match="is nan"):
        stream.predict("m", [[1, np.nan]])
    with pytest.raises(InvalidInput, match="out of step"):
        stream.predict("m", frame, skip_bad_rows=True)


@pytest.mark.parametrize(
    ("settings", "fit"),
    [
        ({"dim": 3, "metric": "cosine"}, {"type": "kmeans"}),
        ({"dim": 3}, {"type": "kmeans", "columns": [2, 0], "standardize": True}),
        ({"columns": list("abc")}, {"type": "kcenter", "columns": ["c", "a"], "standardize": True}),
        ({"columns": list("abc")}, {"type": "gmm", "columns": ["c", "a"]}),
    ],
)
def test_predict_measures_rows_as_the_fit_did(settings, fit):
    rows = np.random.default_rng(0).normal(size=(200, 3)) * [1, 10, 100]
    stream = Stream(**settings)
    stream.add(rows)
    cost = stream.fit(fit | {"k": 2}, save="m").cost
    for items in (rows, pd.DataFrame(rows, columns=list("abc"))):
        costs = -stream.predict("m", items).scores
        assert (costs.max() if fit["type"] == "kcenter" else costs.sum()) == pytest.approx(cost)


def test_a_percentile_is_the_weight_that_scored_strictly_higher_when_the_model_was_saved():
    stream = Stream(dim=1)
    stream.add([[0], [1], [1], [3]], weights=[5, 1, 2, 2])
    stream.save_model("m", {"type": "kmeans", "centers": [[0]]})
    stream.add([[50]] * 100)
    found = stream.predict("m", [[0], [0.5], [1], [1 + 1e-13], [2], [3], [4]])
    assert found.percentiles == pytest.approx([0, 50, 50, 50, 80, 80, 100])


def test_percentiles_resolve_the_tail_of_a_reduced_stream():
    rows = np.random.default_rng(0).standard_t(5, size=(150_000, 2))
    stream = Stream(dim=2)
    stream.add(rows)
    stream.save_model("m", ORIGIN)
    assert not stream.snapshot().exact
    ranks = np.array([15, 150, 1500, 15_000, 75_000])
    probes = rows[np.argsort(-(rows**2).sum(1))[ranks - 1]]
    assert (100 - stream.predict("m", probes).percentiles) / 100 * len(rows) == pytest.approx(ranks, rel=0.15)
