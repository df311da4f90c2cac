import io
import json

import numpy as np
import pytest
from processes import refusal

from corestream import Stream
from corestream.cache import Cache

CENTERS = [[0, 0], [3, 3]]
MIXTURE = {"type": "gmm", "weights": [0.5, 0.5], "means": CENTERS, "covariances": [np.eye(2).tolist()] * 2}
QUERIES = [MIXTURE, {"type": "kmeans", "centers": CENTERS}, {"type": "kcenter", "centers": CENTERS}]


def npz_of(stream):
    return np.load(io.BytesIO(stream.http.get(f"{stream.path}/coreset?format=npz").content))


def test_the_service_and_the_library_give_the_same_answers(new_stream):
    rng, remote, local = np.random.default_rng(0), new_stream(dim=2, size=40), Stream(dim=2, size=40)
    for turn, count in enumerate([3, 5000, 5000, 30_000, 1, 9000, 7000, 20_000, 700]):
        rows = rng.normal(turn % 3, 1, (count, 2))
        if turn % 2:
            weights, ids = rng.integers(0, 4, count) / 2, [f"{turn}-{row}" for row in range(count)]
            receipt = remote.add({"points": rows.tolist(), "weights": weights.tolist(), "ids": ids})
            assert receipt == local.add(rows, weights, ids).model_dump(exclude_none=True)
        else:
            assert remote.add(rows) == local.add(rows).model_dump(exclude_none=True)
        served, expected = remote.get("/coreset", size=25), local.coreset(25)
        for field in ("points", "weights", "indices", "version", "count", "total_weight", "exact"):
            assert np.array_equal(served[field], getattr(expected, field)), field
        assert served.get("ids") == expected.ids
    assert not served["exact"]
    assert remote.get("/summary") == local.summary().model_dump()
    for query in QUERIES:
        assert remote.ask("/evaluate", query) == local.evaluate(query).model_dump(exclude_none=True)


@pytest.mark.parametrize(
    ("settings", "key", "items"),
    [
        ({"kind": "point_sets", "set_size": 2}, "point_sets", [[[0, 0], [4, 4]], [[1, 1]]]),
        ({"kind": "line_sets", "set_size": 2}, "line_sets", [[{"point": [0, 5], "direction": [1, 3]}]] * 2),
        ({"kind": "incomplete_points"}, "points", [[1, None], [None, 2]]),
    ],
)
def test_other_kinds_come_back_as_sent_under_their_own_key(new_stream, settings, key, items):
    stream = new_stream(dim=2, size=10_000, **settings)
    stream.add({key: items})
    stream.add({key: items * 4500})
    assert stream.get("/coreset")[key] == items * 4501
    assert len(npz_of(stream)[key]) == 9002
    other = "point_sets" if key == "points" else "points"
    detail = refusal(stream.post({other: items}), 422)
    assert f"'{other}'; the stream's kind is {settings['kind']}" in detail


def test_an_empty_stream_has_an_empty_exact_coreset_and_costs_nothing(new_stream):
    stream = new_stream(dim=2)
    totals = {"version": 0, "count": 0, "total_weight": 0}
    assert stream.get("/coreset") == totals | {"exact": True, "points": [], "weights": [], "indices": []}
    assert npz_of(stream)["points"].shape == (0, 2)
    assert stream.get("/summary")["mean"] is None
    assert [stream.ask("/evaluate", query)["cost"] for query in QUERIES] == [0, 0, 0]


@pytest.mark.parametrize("ids", [["a", "é"], [1, -(2**63)], [1, "1"], [2**64 - 1, 0], ["a\0", ""]])
def test_npz_holds_what_json_does_without_a_pickle(new_stream, ids):
    stream = new_stream(dim=2)
    stream.add({"points": [[0.1, 5e-324], [1 / 3, -1e100]], "weights": [0.1, 7], "ids": ids})
    arrays, reply = dict(npz_of(stream)), stream.get("/coreset")
    if "ids_json" in arrays:
        arrays["ids"] = np.array(json.loads(arrays.pop("ids_json").tobytes()), object)
    assert {name: array.tolist() for name, array in arrays.items()} == reply
    assert (reply["points"], reply["ids"]) == ([[0.1, 5e-324], [1 / 3, -1e100]], ids)


@pytest.mark.parametrize(
    ("accept", "chosen"),
    [
        ("*/*", "application/json"),
        ("text/html,application/xml;q=0.9,*/*;q=0.8", "application/json"),
        ("application/x-npz, */*", "application/x-npz"),
        ("application/json;q=0.2, application/*", "application/x-npz"),
    ],
)
def test_accept_chooses_the_format(new_stream, accept, chosen):
    stream = new_stream(dim=2)
    response = stream.http.get(f"{stream.path}/coreset", headers={"Accept": accept})
    assert response.headers["content-type"] == chosen


def test_a_size_or_format_that_cannot_be_served_is_refused(new_stream):
    stream = new_stream(dim=2, size=10)
    path = f"{stream.path}/coreset"
    for size in ("0", "11", "-1", "ten", "9" * 5000):
        assert "size" in refusal(stream.http.get(path, params={"size": size}), 422)
    assert "json, npz" in refusal(stream.http.get(path, params={"format": "xml"}), 422)
    assert "application/json" in refusal(stream.http.get(path, headers={"Accept": "image/png"}), 406)


def test_a_tag_matches_only_the_same_reply(new_stream):
    stream = new_stream(dim=2)
    routes = ["/coreset", "/coreset?size=1", "/coreset?format=npz", "/summary"]
    tags = [stream.http.get(stream.path + route).headers["etag"] for route in routes]
    assert len(set(tags)) == len(routes)
    for route, tag in zip(routes, tags, strict=True):
        for sent in (tag, f'"other", W/{tag}'):
            response = stream.http.get(stream.path + route, headers={"If-None-Match": sent})
            assert (response.status_code, response.content, response.headers["etag"]) == (304, b"", tag)
    stream.add({"points": [[1, 2]]})
    assert stream.http.get(f"{stream.path}/coreset", headers={"If-None-Match": tags[0]}).json()["count"] == 1


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        (MIXTURE | {"weights": [-0.5, 1.5]}, "weights[0]"),
        (MIXTURE | {"weights": [0.5, 0.4]}, "sum to 0.9"),
        (MIXTURE | {"covariances": [[[1, 0], [0, 1]], [[1, 2], [2, 1]]]}, "covariances[1]"),
        (MIXTURE | {"covariances": [[[1, 0.5], [0, 1]]] * 2}, "symmetric"),
        (MIXTURE | {"covariances": json.loads("[" * 100 + "]" * 100)}, "covariances"),
        (MIXTURE | {"covariances": json.loads("[" * 300 + "]" * 300)}, "nests more than 200"),
        ({"type": "kmeans", "centers": []}, "centers"),
        ({"type": "kmeans", "centers": [[1, float("nan")]]}, "centers[0][1]"),
        ({"type": "kmeans", "centers": [[1, "2"]]}, "centers[0][1]"),
        ({"type": "kcenter", "centers": [[1, 2, 3]]}, "the stream has 2 columns"),
        ({"type": "kmeans", "centers": CENTERS, "los": "huber"}, "los: unknown field"),
        ({"type": "\ud800"}, "not valid JSON"),
        ({"centers": CENTERS}, "type"),
        (dict.fromkeys(map(str, range(1000))), "1000 fields"),
    ],
)
def test_a_bad_query_is_refused_with_its_cause(new_stream, query, cause):
    stream, headers = new_stream(dim=2), {"Content-Type": "application/json"}
    stream.add({"points": [[1, 2]]})
    response = stream.http.post(f"{stream.path}/evaluate", content=json.dumps(query), headers=headers)
    assert cause in refusal(response, 422)
    assert stream.get()["version"] == 1


def test_a_query_of_nothing_but_faults_is_checked_only_up_to_the_first(new_stream):
    stream = new_stream(dim=2)
    response = stream.http.post(
        f"{stream.path}/evaluate", json={"type": "kmeans", "centers": [["", ""]] * 1000}
    )
    assert refusal(response, 422).endswith("centers[0][0]: Input should be a valid number")


def test_the_cache_keeps_to_its_budget():
    cache = Cache(1_000_000)
    for key in "abc":
        cache.put(key, key, 300_000)
    cache.get("a")
    cache.put("d", "d", 300_000)
    cache.put("c", "too large", 1_000_001)
    assert [cache.get(key) for key in "abcd"] == ["a", None, None, "d"]
