"""k-means and k-center with many centres or columns."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from corestream import InvalidInput, Stream, TooLarge


def stream_of(rows, **settings):
    stream = Stream(dim=rows.shape[-1], **settings)
    stream.add(rows)
    return stream


def planted(k, dim, spread, rng, n=6000):
    """Rows about k centres, the last three of which have four rows each; and their true cost."""
    labels = np.r_[np.repeat(np.arange(k - 3, k), 4), rng.integers(k - 3, size=n - 12)]
    noise = rng.normal(size=(n, dim))
    return spread * rng.normal(size=(k, dim))[labels] + noise, (noise**2).sum()


@pytest.mark.parametrize(("spread", "origin"), [(3, 0), (1e6, 0), (3, 1e9)])
def test_every_wide_cluster_gets_a_centre_however_small_or_far(spread, origin):
    rows, cost = planted(60, 128, spread, np.random.default_rng(0))
    fit = stream_of(rows + origin).fit({"type": "kmeans", "k": 60})
    assert fit.cost < cost
    assert fit.cost == pytest.approx(
        cdist(rows + origin, fit.model.centers, "sqeuclidean").min(1).sum(), 1e-12
    )


@pytest.mark.parametrize("loss", [{}, {"loss": "distance"}, {"loss": "tukey", "scale": 40.0}])
@pytest.mark.parametrize("kind", ["incomplete_points", "point_sets", "colored", "line_sets"])
def test_wide_clusters_are_found_in_every_kind_of_item(kind, loss):
    rng = np.random.default_rng(0)
    targets = 4 * rng.normal(size=(20, 64))
    rows = targets[rng.integers(20, size=1500)] + rng.normal(size=(1500, 64))
    decoys = 8 * rng.normal(size=rows.shape)
    items, settings = {
        "incomplete_points": (np.where(rng.random(rows.shape) < 0.2, np.nan, rows), {}),
        "point_sets": (np.stack([decoys, rows], 1), {"set_size": 2}),
        "colored": (np.stack([decoys, rows], 1), {"kind": "point_sets", "set_size": 2, "colored": True}),
        "line_sets": (np.stack([rows + decoys, decoys], 1)[:, None], {"set_size": 1}),
    }[kind]
    fit = stream_of(items, **{"kind": kind} | settings).fit({"type": "kmeans", "k": 20, "n_init": 2, **loss})
    assert cdist(targets, fit.model.centers).min(1).max() < 2


def test_picks_in_batches_are_those_of_farthest_first():
    rows = np.random.default_rng(0).normal(size=(3000, 100)).astype(np.float32)
    picks = [0]
    distances = np.full(len(rows), np.inf)
    for _ in range(200):
        distances = np.minimum(distances, cdist(rows, rows[picks[-1:]])[:, 0])
        picks.append(distances.argmax())
    fit = stream_of(rows).fit({"type": "kcenter", "k": 200, "n_init": 1})
    assert fit.indices == picks[:-1]
    assert fit.cost == pytest.approx(distances.max(), rel=1e-12)


@pytest.mark.parametrize("model", ["kmeans", "kcenter"])
def test_thousands_of_centres_are_fitted(model):
    rows = np.random.default_rng(0).uniform(size=(3000, 2))
    fit = stream_of(rows).fit({"type": model, "k": 2500, "n_init": 1})
    assert len(np.unique(fit.model.centers, axis=0)) == 2500
    assert cdist(rows, fit.model.centers).min(1).max() < 0.01


@pytest.mark.parametrize("model", ["gmm", "kernel_kmeans", "hyperplanes"])
def test_other_models_name_their_own_limit(model):
    with pytest.raises(InvalidInput, match="k is 2000; the limit for this type of model is 1000"):
        stream_of(np.eye(2), k=2000).fit({"type": model})


def test_a_model_too_large_for_a_query_is_refused_before_the_search(monkeypatch):
    monkeypatch.setattr("corestream.queries.base.MAX_QUERY_NUMBERS", 99)
    with pytest.raises(TooLarge, match="the model has 100 numbers"):
        stream_of(np.eye(20)).fit({"type": "kmeans", "k": 5})


def test_too_few_rows_for_k_are_noted_and_the_interval_allows_for_them():
    rows = np.random.default_rng(0).normal(size=(40_000, 100)).astype(np.float32)
    stream = stream_of(rows, size=100)
    fit = stream.fit({"type": "kmeans", "k": 120})
    (note,) = fit.notes
    assert "setting k is 10, and a stream that is made with k = 120 retains more" in note
    assert fit.cost < -fit.model.score_samples(rows).sum() < fit.upper
    assert not stream.fit({"type": "kmeans", "k": 10, "n_init": 1}).notes
