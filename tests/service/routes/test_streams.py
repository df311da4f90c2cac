import numpy as np
import pytest
from processes import Remote, checked, refusal


def test_creating_is_safe_to_repeat_and_names_a_differing_setting(service):
    path = "/v1/streams/Created.once_1-a"
    made = service.http.put(path, json={"columns": ["x", "y"], "size": 50})
    again = service.http.put(path, json={"columns": ["x", "y"], "dim": 2, "size": 50, "seed": 0})
    assert (made.status_code, again.status_code) == (201, 200)
    assert made.json() == again.json() == checked(service.http.get(path))
    assert made.json()["name"] == "Created.once_1-a"
    assert [made.json()[field] for field in ("version", "count", "total_weight")] == [0, 0, 0]
    other = service.http.put(path, json={"columns": ["x", "y"], "size": 60})
    assert "size is 50, not 60" in refusal(other, 409)


def test_the_settings_of_a_reply_make_the_same_stream(new_stream):
    stream = new_stream(dim=3, k=4)
    assert stream.http.put(stream.path, json=stream.get()["settings"]).status_code == 200


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "give dim"),
        ({"dim": 0}, "dim"),
        ({"dim": "2"}, "dim"),
        ({"dim": 10**6}, "dim"),
        ({"dim": 2, "size": 0}, "size"),
        ({"dim": 2, "k": 10**6}, "k"),
        ({"dim": 4000, "size": 100_000}, "size"),
        ({"dim": 2, "sise": 5}, "sise: unknown field"),
        ({"dim": 2, "kind": "cubes"}, "'cubes'"),
        ({"dim": 2, "method": "magic"}, "'magic'"),
        ([2], "JSON object"),
    ],
)
def test_bad_settings_make_no_stream(service, settings, cause):
    assert cause in refusal(service.http.put("/v1/streams/never", json=settings), 422)
    assert service.http.get("/v1/streams/never").status_code == 404


def test_settings_far_longer_than_any_valid_ones_are_not_parsed(service):
    assert "limit" in refusal(service.http.put("/v1/streams/never", json={"columns": [0] * 300_000}), 413)


@pytest.mark.parametrize("name", ["a b", "a{b}", "é", "a%0A", "%ff", "x" * 129])
def test_bad_names_are_refused(service, name):
    assert "1 to 128" in refusal(service.http.put(f"/v1/streams/{name}", json={"dim": 1}), 422)


@pytest.mark.parametrize(
    "route",
    ["GET ", "DELETE ", "GET /coreset", "GET /summary", "POST /batches", "POST /evaluate", "POST /fit"],
)
def test_an_unknown_stream_says_how_to_create_it(service, route):
    method, tail = route.split(" ")
    response = service.http.request(method, f"/v1/streams/absent{tail}", json={})
    assert "PUT /v1/streams/absent" in refusal(response, 404)


def test_unknown_routes_methods_and_parameters_are_problems(service, new_stream):
    assert "/docs" in refusal(service.http.get("/v2/streams"), 404)
    assert "PATCH" in refusal(service.http.patch("/v1/streams/a"), 405)
    stream = new_stream(dim=1)
    assert "'sise'" in refusal(service.http.get(f"{stream.path}/coreset?sise=3"), 422)
    assert "'weights'" in refusal(stream.post({"points": [[1]]}, params={"weights": 2}), 422)


def test_pages_list_every_stream_once_in_order(service):
    names = ["page", "page-", "page.1", "page0", "pageA", "page_", "pagea"]
    for name in reversed(names):
        Remote(service.http, name).create(dim=1).add({"points": [[1]]})
    listed, cursor = [], "pagd"
    while cursor:
        page = checked(service.http.get("/v1/streams", params={"limit": 2, "cursor": cursor}))
        assert len(page["streams"]) <= 2
        listed, cursor = listed + page["streams"], page.get("cursor")
    assert [(each["name"], each["count"]) for each in listed[: len(names)]] == [(name, 1) for name in names]
    assert "limit" in refusal(service.http.get("/v1/streams?limit=0"), 422)


def test_deleting_leaves_no_key_and_no_tag_comes_back(service, new_stream):
    stream, tags = new_stream(dim=2, size=10), set()
    for _ in range(2):
        stream.add(np.arange(40_000.0).reshape(-1, 2), key="large")
        assert stream.add({"points": [[1, 2]]}, key="small")["count"] == 20_001
        tags.add(service.http.get(f"{stream.path}/coreset").headers["etag"])
        with service.redis() as redis:
            held = {key.rpartition(b":")[2] for key in redis.keys(f"*{stream.name}*")}
            assert held == {b"state", b"parts", b"pending", b"marks", b"receipts", b"expiries", b"log"}
            assert service.http.delete(stream.path).status_code == 204
            assert redis.keys(f"*{stream.name}*") == []
            assert stream.name not in str(redis.zrange("corestream:streams", 0, -1))
        assert stream.create(dim=2, size=10).get("/coreset")["points"] == []
    assert len(tags) == 2
