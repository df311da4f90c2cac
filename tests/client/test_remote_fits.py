"""What a fit chooses and describes is the same through a service as in process."""

import numpy as np
import pytest

from corestream import Stream

SETTINGS = {"kind": "incomplete_points", "columns": ["km", "cents", "age"], "tags": ["firm"]}


def test_a_fit_that_chooses_and_standardizes_is_the_same_through_the_client(client, name):
    rng = np.random.default_rng(0)
    group = rng.integers(3, size=300)
    rows = (rng.normal(size=(300, 3)) + 9 * group[:, None]) * [1, 1e6, 1]
    rows[group == 0, 2] = np.nan
    request = {
        "type": "kmeans",
        "k": range(2, 6),
        "columns": ["cents", 0],
        "standardize": True,
        "loss": "huber",
    }
    fits = []
    for stream in Stream(**SETTINGS), client.create(name, **SETTINGS):
        stream.add(rows, ids=range(300), tags={"firm": [[None, "=a", 7][each] for each in group]})
        fits.append(stream.fit(request))
        assert stream.fit({"type": "kmeans", "init": fits[-1].model}).cost == pytest.approx(
            fits[0].cost, rel=1e-4
        )
    local, remote = fits
    assert remote.model_dump() == local.model_dump()
    ordered = sorted(remote.clusters, key=lambda cluster: cluster.mean[0])
    assert [cluster.tags["firm"] for cluster in ordered] == [
        pytest.approx({text: 1}) for text in ("", "=a", "7")
    ]
    assert [cluster.mean[2] is None for cluster in ordered] == [True, False, False]


def test_a_start_gives_its_covariance_type_through_the_client(client, name):
    stream = client.create(name, dim=2)
    stream.add(np.random.default_rng(0).normal(size=(50, 2)))
    start = stream.fit({"type": "gmm", "k": 1, "covariance_type": "diag"}).model
    assert stream.fit({"type": "gmm", "init": start}).model.covariance_type == "diag"
