"""What a fit says of each cluster agrees with the rows that its model puts there."""

import numpy as np
import pandas as pd
import pytest

from corestream import Fitted, Stream
from corestream.queries import fit as fit_module

NAMES = ["km", "fare", "clock"]


def trips(n):
    rng = np.random.default_rng(0)
    group = rng.choice(3, n, p=[0.6, 0.3, 0.1])
    rows = rng.normal(size=(n, 3)) * [1, 2, 0.01] + np.array([[0, 0, 1e9], [20, 0, 1e9], [0, 30, 1e9]])[group]
    firm = np.where(
        rng.random(n) < 0.7, np.array(["a", "b", "=c"])[group], rng.integers(9, size=n).astype(str)
    )
    return pd.DataFrame(rows, columns=NAMES), firm


def fitted(n, request):
    table, firm = trips(n)
    stream = Stream(columns=NAMES, tags=["firm"], size=200, k=3)
    stream.add(table.values, ids=[f"trip-{i}" for i in range(n)], tags={"firm": firm})
    return table, firm, stream.fit(request)


@pytest.mark.parametrize("model_type", ["kmeans", "gmm", "kcenter", "hyperplanes", "kernel_kmeans"])
def test_the_clusters_of_an_exact_stream_are_exact_in_every_column(model_type):
    table, firm, fit = fitted(500, {"type": model_type, "columns": ["fare", "km"], "standardize": True})
    labels = fit.model.predict(table)
    assert len(fit.clusters) == 3
    for j, cluster in enumerate(fit.clusters):
        own = table[labels == j]
        assert cluster.share == pytest.approx(len(own) / len(table))
        np.testing.assert_allclose(cluster.mean, own.mean(), rtol=1e-12, atol=1e-12)
        np.testing.assert_allclose(cluster.std, own.std(ddof=0), rtol=1e-6)
        assert cluster.index == (((own - own.mean()) / own.std()) ** 2).sum(axis=1).idxmin()
        assert cluster.id == f"trip-{cluster.index}"
        true = pd.Series(firm[labels == j]).value_counts(normalize=True)
        assert list(cluster.tags["firm"].values()) == pytest.approx(true.head(5).tolist())
        assert cluster.tags["firm"] == pytest.approx(true[list(cluster.tags["firm"])].to_dict())
    assert Fitted.model_validate_json(fit.model_dump_json(exclude_none=True)).clusters == fit.clusters


def test_the_clusters_of_a_reduced_stream_are_close_to_those_of_all_rows():
    table, firm, fit = fitted(80_000, {"type": "kmeans"})
    assert fit.bound == "confidence"
    labels = fit.model.predict(table)
    for j, cluster in enumerate(fit.clusters):
        own = table[labels == j]
        assert cluster.share == pytest.approx(fit.shares[j]) == pytest.approx(np.mean(labels == j), abs=0.005)
        assert (abs(cluster.mean - own.mean()) < 0.05 * own.std()).all()
        np.testing.assert_allclose(cluster.std, own.std(), rtol=0.05)
        assert labels[cluster.index] == j
        value, share = next(iter(cluster.tags["firm"].items()))
        assert share == pytest.approx(np.mean(firm[labels == j] == value), abs=0.04)


def test_missing_values_are_left_out_and_a_typical_row_has_the_fewest():
    stream = Stream(kind="incomplete_points", dim=3)
    stream.add(
        [[1, None, None], [0, 2, None], [2, 4, None], [90, None, None], [92, None, 5]], [1, 1, 3, 1, 1]
    )
    near, far = sorted(stream.fit({"type": "kmeans", "k": 2}).clusters, key=lambda cluster: cluster.mean[0])
    assert near.mean == pytest.approx([1.4, 3.5, None])
    assert near.std == pytest.approx([0.8, 0.75**0.5, None])
    assert (near.index, far.index, far.mean) == (2, 4, [91, None, 5])


def test_a_set_counts_by_its_point_nearest_to_the_centre():
    points = Stream(kind="point_sets", dim=2, set_size=2)
    points.add([[[0, 0], [70, 9]], [[-50, 3], [2, 0]], [[1, 0]]])
    (cluster,) = points.fit({"type": "kmeans", "init": [[1, 1]], "columns": [0, 1]}).clusters
    assert (cluster.mean, cluster.index) == (pytest.approx([1, 0]), 2)
    lines = Stream(kind="line_sets", columns=["x", "y"], set_size=1)
    lines.add(np.array([[[[4, 90], [0, 1]]], [[[6, 80], [0, 1]]], [[[70, 3], [1, 0]]]]))
    (cluster,) = lines.fit({"type": "kmeans", "k": 1, "columns": ["y", "x"], "standardize": True}).clusters
    assert cluster.mean == pytest.approx([5, 3])
    assert cluster.std == pytest.approx([(2 / 3) ** 0.5, 0], abs=1e-9)


def test_a_centre_without_items_has_an_empty_cluster():
    stream = Stream(dim=1)
    stream.add([[0], [1]])
    empty = stream.fit({"type": "kcenter", "k": 1, "fixed": [[99]]}).clusters[0]
    assert (empty.share, empty.mean, empty.index) == (0, None, None)


def test_a_huge_model_has_clusters_without_columns(monkeypatch):
    monkeypatch.setattr(fit_module, "MAX_DESCRIBED_NUMBERS", 8)
    fit = fitted(500, {"type": "kmeans"})[2]
    assert all(cluster.mean is None and cluster.id and cluster.tags for cluster in fit.clusters)
    assert "no mean or std" in fit.notes[0]
