"""The settings `metric` and `covariance`, in the library, the service, the client and the command."""

import pickle

import numpy as np
import pandas as pd
import pytest

from corestream import InvalidInput, Stream, from_sklearn, to_sklearn
from corestream.queries import parse_query
from corestream.settings import stored_settings
from corestream_client import Conflict

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(300, 3)) * RNG.lognormal(0, 2, (300, 1))
UNIT = ROWS / np.linalg.norm(ROWS, axis=1, keepdims=True)
NAMES = ["a", "b", "c"]


def holding(rows, **settings):
    stream = Stream(dim=rows.shape[1], **settings)
    stream.add(rows)
    return stream


@pytest.mark.parametrize(
    ("dtype", "scale"), [("f8", 1), ("f8", 1e-200), ("f8", 1e90), ("f4", 1), ("f4", 1e-25), ("f4", 1e25)]
)
def test_cosine_keeps_rows_of_length_one_and_leaves_the_callers_alone(dtype, scale):
    sent = (ROWS * scale).astype(dtype)
    before = sent.copy()
    kept = holding(sent, metric="cosine").coreset().values
    assert kept.dtype == dtype
    np.testing.assert_allclose(kept, UNIT, atol=10 * np.finfo(dtype).eps)
    assert np.array_equal(sent, before)
    assert np.array_equal(holding(kept, metric="cosine").coreset().values, kept)


def test_cosine_refuses_a_row_of_zeros_by_its_place_and_stores_nothing():
    stream = Stream(columns=NAMES, metric="cosine")
    rows = np.array([[0.0, 0, 1], [0, -0.0, 0]])
    with pytest.raises(InvalidInput, match=r"points\[1\] is all zeros"):
        stream.add(rows)
    with pytest.raises(InvalidInput, match=r"row 1.* is all zeros"):
        stream.add(pd.DataFrame(rows, columns=NAMES))
    assert stream.info().count == 0


@pytest.mark.parametrize("type", ["kmeans", "gmm", "kcenter"])
def test_a_model_of_a_cosine_stream_scales_what_it_is_given(type):
    fitted = holding(ROWS, columns=NAMES, metric="cosine").fit({"type": type, "k": 3, "n_init": 1}).model
    model = parse_query(pickle.loads(pickle.dumps(fitted)).model_dump(exclude_none=True))
    plain = model.model_copy(update={"metric": None})
    for rows in ROWS, pd.DataFrame(ROWS, columns=NAMES)[NAMES[::-1]]:
        assert np.array_equal(model.predict(rows), plain.predict(UNIT))
        np.testing.assert_allclose(model.score_samples(rows), plain.score_samples(UNIT), atol=1e-7)
    with pytest.raises(InvalidInput, match="metric is cosine, but the stream's is euclidean"):
        holding(ROWS).evaluate(model)
    if type != "kcenter":
        estimator = to_sklearn(model)
        assert np.array_equal(estimator.predict(pd.DataFrame(ROWS, columns=NAMES)), plain.predict(UNIT))
        assert from_sklearn(estimator).metric == "cosine"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dim": 2, "metric": "manhattan"}, "euclidean"),
        ({"dim": 2, "metric": "cosine", "kind": "incomplete_points"}, "cosine is for points"),
        ({"dim": 2, "covariance": True, "kind": "incomplete_points"}, "covariance is for points"),
        ({"dim": 2049, "covariance": True}, "up to 2048 columns"),
    ],
)
def test_settings_that_cannot_hold_are_refused(settings, message):
    with pytest.raises(InvalidInput, match=message):
        Stream(**settings)


@pytest.mark.parametrize(
    ("dim", "asked", "kept"), [(128, None, True), (129, None, False), (3, False, False), (600, True, True)]
)
def test_the_summary_has_the_covariance_if_the_setting_says_so(dim, asked, kept):
    rows = np.random.default_rng(dim).normal(size=(50, dim)).astype(np.float32)
    stream = Stream.restore(holding(rows, covariance=asked).export())
    summary = stream.summary()
    assert stream.settings.covariance is kept
    np.testing.assert_allclose(summary.variance, rows.astype(float).var(0), rtol=1e-12)
    if kept:
        np.testing.assert_allclose(summary.covariance, np.cov(rows.T, bias=True), atol=1e-12)
    else:
        assert summary.covariance is None


@pytest.mark.parametrize(("dim", "kept"), [(3, True), (512, True), (513, False)])
def test_a_stream_stored_without_the_setting_keeps_what_it_has(dim, kept):
    assert stored_settings({"dim": dim}).covariance is kept


@pytest.mark.parametrize("here", [True, False])
def test_streams_that_differ_in_covariance_merge(here):
    rows = np.random.default_rng(1).normal(size=(40_000, 2))
    stream = holding(rows[:20_000], size=10, covariance=here)
    stream.merge(holding(rows[20_000:], size=10, covariance=not here))
    for each in stream, Stream.restore(stream.export()):
        assert each.summary().covariance is None
        np.testing.assert_allclose(each.summary().variance, rows.var(0), rtol=1e-12)


def test_a_repeated_put_that_leaves_covariance_out_matches_the_stored_value(client, name):
    client.create(name, dim=200, covariance=True)
    assert client.create(name, dim=200).settings.covariance is True
    with pytest.raises(Conflict, match="covariance"):
        client.create(name, dim=200, covariance=False)


def test_a_served_cosine_stream_has_the_rows_of_one_in_process(client, name):
    stream = client.create(name, dim=3, metric="cosine")
    stream.add(ROWS)
    assert np.array_equal(stream.coreset().points, holding(ROWS, metric="cosine").coreset().points)
    model = stream.fit({"type": "kmeans", "k": 2}).model
    assert model.metric == "cosine"
    stream.save_model("topics", model)
    np.testing.assert_allclose(stream.predict("topics", ROWS).scores, model.score_samples(UNIT), atol=1e-12)
    with stream.writer() as writer, pytest.raises(InvalidInput, match="all zeros"):
        writer.add([0, 0, 0])


def test_the_command_takes_both_settings(run, client, name):
    np.save("rows.npy", ROWS)
    assert run("push", name, "rows.npy", "--metric", "cosine", "--no-covariance").code == 0
    stream = client.stream(name)
    assert (stream.settings.metric, stream.summary().covariance) == ("cosine", None)
    np.testing.assert_allclose(stream.coreset().points, UNIT, atol=1e-15)
