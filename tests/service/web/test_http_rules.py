"""What RFC 9110 and the Idempotency-Key draft ask of a server."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from processes import Remote, checked, refusal

POINT = {"points": [[1]]}


def post(stream, body=POINT, route="/batches", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return stream.http.post(stream.path + route, json=body, headers=headers)


@pytest.mark.parametrize(
    ("path", "allowed"),
    [
        ("/v1/streams/a", "DELETE, GET, HEAD, PUT"),
        ("/v1/streams/a/batches", "POST"),
        ("/v1/streams/a/coreset", "GET, HEAD"),
        ("/v1/streams", "GET, HEAD"),
        ("/healthz", "GET, HEAD"),
        ("/dashboard/any.js", "GET, HEAD"),
    ],
)
def test_a_405_names_every_method_of_its_path(service, path, allowed):
    for method in ("PATCH", "OPTIONS"):
        response = service.http.request(method, path)
        refusal(response, 405)
        assert response.headers["allow"] == allowed


@pytest.mark.parametrize("route", ["", "/coreset", "/summary", "/export", "/events", "/bookmarks/a"])
def test_head_gives_the_headers_of_get_and_leaves_the_connection_usable(new_stream, route):
    stream = new_stream(dim=1)
    head = stream.http.head(stream.path + route, timeout=10)
    got = stream.http.get(stream.path + route + "?limit=1" * (route == "/events"), timeout=10)
    assert (head.status_code, head.content) == (200, b"")
    for name in ("content-type", "content-length", "etag"):
        assert head.headers.get(name) == got.headers.get(name)


@pytest.mark.parametrize("route", ["", "/coreset", "/summary"])
def test_delete_with_if_match_deletes_only_the_state_that_was_read(new_stream, route):
    stream = new_stream(dim=1)
    stale = stream.http.get(stream.path + route).headers["etag"]
    stream.add(POINT)
    current = stream.http.get(stream.path + route).headers["etag"]
    for wrong in (stale, '"nonsense"', "nonsense", "", f"W/{current}"):
        refusal(stream.http.delete(stream.path, headers={"If-Match": wrong}), 412)
    refusal(stream.http.delete(stream.path, headers={"If-None-Match": "*"}), 412)
    assert stream.get()["count"] == 1
    assert stream.http.delete(stream.path, headers={"If-Match": f"{stale}, {current}"}).status_code == 204
    refusal(stream.http.delete(stream.path, headers={"If-Match": current}), 404)
    assert stream.create(dim=1).http.delete(stream.path, headers={"If-Match": "*"}).status_code == 204


def test_put_can_insist_that_the_stream_is_new_or_that_it_is_not(service):
    def put(header):
        return service.http.put(path, json={"dim": 1}, headers={header: "*"}).status_code

    path = f"/v1/streams/{uuid.uuid4().hex}"
    assert [put(header) for header in ("If-Match", "If-None-Match") * 2] == [412, 201, 200, 412]


def test_reads_honour_their_preconditions(new_stream):
    stream = new_stream(dim=1)
    tag = stream.http.get(stream.path).headers["etag"]
    assert stream.http.get(stream.path, headers={"If-None-Match": tag}).status_code == 304
    assert stream.http.get(f"{stream.path}/summary", headers={"If-Match": tag}).status_code == 200
    stream.add(POINT)
    assert stream.http.get(stream.path, headers={"If-None-Match": tag}).json()["count"] == 1
    refusal(stream.http.get(f"{stream.path}/summary", headers={"If-Match": tag}), 412)


def test_of_concurrent_writes_with_one_if_match_exactly_one_is_stored(new_stream):
    stream = new_stream(dim=1, retain=True)
    tag = stream.http.get(stream.path).headers["etag"]
    with ThreadPoolExecutor(12) as pool:
        replies = list(pool.map(lambda i: post(stream, If_Match=tag, Idempotency_Key=str(i)), range(12)))
    statuses = [reply.status_code for reply in replies]
    assert sorted(statuses) == [200] + [412] * 11
    assert post(stream, If_Match=tag, Idempotency_Key=str(statuses.index(200))).status_code == 200
    refusal(post(stream, {"indices": [0]}, "/deletions", If_Match=tag), 412)
    refusal(post(stream, {"streams": [new_stream(dim=1, retain=True).name]}, "/merge", If_Match=tag), 412)
    assert (stream.get()["version"], stream.get()["count"]) == (1, 1)


@pytest.mark.parametrize(
    ("plain", "quoted"), [("k", '"k"'), ('a "b" \\', r'"a \"b\" \\"'), ("k" * 256, None)]
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_quoted_key_is_the_same_key(new_stream, plain, quoted, order):
    stream = new_stream(dim=1)
    first, second = (stream.add(POINT, key=key) for key in [plain, quoted or f'"{plain}"'][::order])
    assert first == second
    assert stream.get()["count"] == 1


def test_an_empty_quoted_key_and_two_keys_are_refused(new_stream):
    stream = new_stream(dim=1)
    assert "0 characters" in refusal(stream.post(POINT, key='""'), 422)
    headers = [("Idempotency-Key", "a"), ("Idempotency-Key", "b")]
    assert "twice" in refusal(stream.http.post(f"{stream.path}/batches", json=POINT, headers=headers), 422)


@pytest.mark.parametrize("name", [".", ".."])
def test_a_name_that_a_url_cannot_hold_is_refused(service, new_stream, name):
    path = f"/v1/streams/{name.replace('.', '%2E')}"
    assert "cannot be a name" in refusal(service.http.put(path, json={"dim": 1}), 422)
    refusal(service.http.get(path), 404)
    assert "cannot be a name" in refusal(post(new_stream(dim=1), Bookmark=f"{name} - 1"), 422)


def test_other_names_with_dots_are_names(service):
    stream = Remote(service.http, "...").create(dim=1)
    assert checked(post(stream))["count"] == 1
    assert service.http.delete(stream.path).status_code == 204
