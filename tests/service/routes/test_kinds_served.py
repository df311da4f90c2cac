"""The other kinds of item, through the real service."""

import json
import signal

import numpy as np
import pytest
from brute_sets import KINDS, case
from processes import Remote, Service, refusal

from corestream import Stream

LINE = {"point": [0, 0], "direction": [1, 0]}


def test_each_kind_matches_brute_force_across_a_restart(tmp_path):
    rng = np.random.default_rng(0)
    cases = {kind: case(kind, 20_000, rng) for kind in KINDS}
    twins = {kind: Stream(**data.settings, size=200, k=4) for kind, data in cases.items()}
    weights = rng.uniform(0.5, 2, 20_000)
    weights[300:] = 1

    with Service(tmp_path) as service:
        streams = {kind: Remote(service.http, kind) for kind in KINDS}
        for kind, data in cases.items():
            reader, ids = twins[kind].snapshot().scheme.kind, [f"item-{i}" for i in range(300)]
            first = {
                reader.key: reader.plain(data.values[:300]),
                "weights": weights[:300].tolist(),
                "ids": ids,
            }
            streams[kind].create(**data.settings, size=200, k=4).add(first)
            streams[kind].add(data.values[300:10_000])
            twins[kind].add(data.values[:300], weights[:300], ids)
            twins[kind].add(data.values[300:10_000])
        service.stop(signal.SIGKILL)
        service.start()

        for kind, data in cases.items():
            stream, twin, reader = streams[kind], twins[kind], twins[kind].snapshot().scheme.kind
            stream.add(data.values[10_000:])
            twin.add(data.values[10_000:])
            served, expected = stream.get("/coreset"), twin.coreset()
            assert served["indices"] == expected.indices.tolist()
            assert served["weights"] == expected.weights.tolist()
            assert served["ids"] == expected.ids
            assert served[reader.key] == reader.plain(data.values[served["indices"]])
            assert stream.get("/summary")["mean"] == twin.summary().mean

            model = stream.ask("/fit", {"type": "kmeans", "k": 5, "n_init": 2})["model"]
            for query in (model, data.query(rng), data.query(rng, loss="huber", scale=1.0)):
                true = data.cost(query, weights)
                assert stream.ask("/evaluate", query)["cost"] == pytest.approx(true, rel=0.05)
            query = data.query(rng, type="kcenter")
            reply = stream.ask("/evaluate", query)
            assert reply["lower"] <= data.cost(query) <= reply["upper"]


@pytest.mark.parametrize(
    ("body", "detail"),
    [
        ({"line_sets": [[LINE], [{"point": [0, 0], "direction": [0, 0]}]]}, "line_sets[1][0].direction"),
        ({"line_sets": [[LINE], []]}, "line_sets[1] is empty"),
        ({"line_sets": [[LINE], [LINE] * 3]}, "line_sets[1] has 3 lines"),
        ({"line_sets": [[LINE], [{"point": [0, None], "direction": [1, 0]}]]}, "line_sets[1][0].point[1]"),
        ({"line_sets": [[LINE | {"colour": 1}]]}, "colour"),
        ({"points": [[1, 2]]}, "line_sets"),
    ],
)
def test_a_bad_set_is_a_422_that_names_it(new_stream, body, detail):
    stream = new_stream(kind="line_sets", dim=2, set_size=2)
    assert detail in refusal(stream.post(body), 422)
    assert stream.get()["version"] == 0


def test_a_mixture_on_line_sets_is_a_422_that_says_why(new_stream):
    stream = new_stream(kind="line_sets", dim=1, set_size=1)
    mixture = {"type": "gmm", "weights": [1], "means": [[0]], "covariances": [[[1]]]}
    assert "holds line_sets" in refusal(stream.http.post(f"{stream.path}/evaluate", json=mixture), 422)


def test_a_missing_value_is_null_in_json(new_stream):
    stream = new_stream(kind="incomplete_points", columns=["a", "b"])
    stream.add(json.dumps({"points": [[1.5, None]]}))
    stream.add(np.array([[2.5, np.nan]]))
    assert stream.get("/coreset")["points"] == [[1.5, None], [2.5, None]]
    assert stream.get("/summary")["mean"] == [2, None]
