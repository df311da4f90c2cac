import re
import socket
import subprocess
from contextlib import closing
from http.client import HTTPConnection

import psutil
import pytest
from processes import COMMAND, Service, environment, refusal


def test_by_default_it_listens_on_loopback_only(service):
    processes = [psutil.Process(service.process.pid), service.redis_process()]
    sockets = [each for process in processes for each in process.net_connections() if each.status == "LISTEN"]
    assert [tuple(each.laddr) for each in sockets] == [("127.0.0.1", service.port)]


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:1", "127.0.0.1:80", "[::1]:8000"])
def test_loopback_names_and_their_own_pages_are_served(service, host):
    headers = {"Host": host, "Origin": f"http://{host}"}
    assert service.http.get("/v1/streams", headers=headers).status_code == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "site.example"},
        {"Host": "127.0.0.1.site.example"},
        {"Host": "localhost@site.example"},
        {"Host": "site.example", "Origin": "http://site.example"},
        {"Origin": "http://site.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_another_sites_page_cannot_read_or_write(new_stream, headers):
    stream = new_stream(dim=1)
    assert next(iter(headers)) in refusal(stream.http.get(stream.path, headers=headers), 403)
    refusal(stream.http.post(f"{stream.path}/batches", json={"points": [[1]]}, headers=headers), 403)
    assert stream.get()["version"] == 0


@pytest.fixture(scope="module")
def guarded(service, tmp_path_factory):
    options = ("--redis-url", service.redis_url, "--allowed-hosts", "Proxy.example")
    options += ("--allowed-origins", "HTTPS://Wall.example:443/, http://other.example:8080")
    tokens = {"CORESTREAM_TOKEN": "open-sesame", "CORESTREAM_READ_TOKEN": "open-sesame-ajar"}
    with Service(tmp_path_factory.mktemp("guarded"), *options, until="/healthz", **tokens) as running:
        yield running
    assert "open-sesam" not in running.log


def routes_with_data(http):
    """The method, a path and the description of each."""
    paths = http.get("/openapi.json").json()["paths"]
    routes = [
        (method, path.replace("{name}", "never-made"), operation)
        for path, operations in paths.items()
        for method, operation in operations.items()
        if path not in ("/healthz", "/readyz")
    ]
    assert len(routes) >= 11
    return routes


def test_a_set_token_guards_every_route_with_data(guarded):
    http = guarded.http
    for method, path, operation in routes_with_data(http):
        assert operation["security"] == [{"token": []}]
        for sent in ("Bearer open-sesam", "Bearer", "open-sesame", None):
            response = http.request(method, path, headers={"Authorization": sent} if sent else {})
            assert "token" in refusal(response, 401)
            assert response.headers["www-authenticate"].startswith("Bearer")
    proxied = {"Authorization": "bearer open-sesame", "Host": "proxy.example"}
    assert http.get("/v1/streams", headers=proxied).status_code == 200
    assert {http.get(path).status_code for path in ("/", "/docs", "/healthz")} == {200}


@pytest.mark.parametrize(
    "path",
    ["/dashboard/../v1/streams", "/dashboard/%2e%2e/__init__.py", "//v1/streams", "/healthz/../metrics"],
)
def test_an_open_path_leads_to_nothing_else(guarded, path):
    with closing(HTTPConnection("127.0.0.1", guarded.port)) as client:  # httpx would tidy the path.
        client.request("GET", path)
        assert client.getresponse().status in (401, 404)


def test_a_token_sent_in_the_wrong_place_or_a_bad_request_is_not_logged_or_echoed(guarded):
    for options in (
        {"params": {"access_token": "open-sesame"}},
        {"headers": {"Authorization": "Basic open-sesame"}},
    ):
        assert "open-sesam" not in refusal(guarded.http.get("/v1/streams", **options), 401)
    with socket.create_connection(("127.0.0.1", guarded.port), 30) as client:
        client.sendall(b"GET / HTTP/1.1\r\nAuthorization: Bearer open-sesame\0\r\n\r\n")
        assert b"open-sesam" not in client.recv(4096)
    assert "open-sesam" not in guarded.log


def test_the_read_token_opens_the_routes_that_change_nothing_and_no_other(guarded, new_stream):
    reader = {"Authorization": "Bearer open-sesame-ajar"}
    for method, path, _ in routes_with_data(guarded.http):
        response = guarded.http.request(method, path, headers=reader)
        if method == "get" or path.endswith(
            ("/evaluate", "/fit", "/trend", "/clusters", "/predict", "/outliers", "/drift")
        ):
            assert response.status_code not in (401, 403), path
        else:
            assert "only read" in refusal(response, 403)
    stream = new_stream(dim=1)
    refusal(guarded.http.post(f"{stream.path}/batches", json={"points": [[1]]}, headers=reader), 403)
    assert guarded.http.get(stream.path, headers=reader).json()["version"] == 0
    for query in ("save=m", "since=-1h&s%61ve=m"):
        refusal(guarded.http.post(f"{stream.path}/fit?{query}", json={"type": "gmm"}, headers=reader), 403)
    for method, name in (("PUT", "fit"), ("DELETE", "evaluate")):
        refusal(guarded.http.request(method, f"/v1/streams/{name}", json={"dim": 1}, headers=reader), 403)


@pytest.mark.parametrize("origin", ["https://wall.example", "http://other.example:8080"])
def test_an_allowed_origin_can_see_replies_and_still_needs_a_token(guarded, origin):
    asking = {"Access-Control-Request-Method": "GET", "Access-Control-Request-Headers": "authorization"}
    replies = [
        guarded.http.options("/v1/streams", headers={"Origin": origin, **asking}),
        guarded.http.get("/v1/streams", headers={"Origin": origin, "Authorization": "Bearer open-sesame"}),
        guarded.http.get("/v1/streams", headers={"Origin": origin}),
    ]
    assert [reply.status_code for reply in replies] == [200, 200, 401]
    assert {reply.headers["access-control-allow-origin"] for reply in replies} == {origin}


@pytest.mark.parametrize(
    "origin", ["http://wall.example", "https://wall.example.net", "http://other.example"]
)
def test_an_origin_must_match_in_scheme_name_and_port(guarded, origin):
    response = guarded.http.get(
        "/v1/streams", headers={"Origin": origin, "Authorization": "Bearer open-sesame"}
    )
    assert "--allowed-origins" in refusal(response, 403)
    assert "access-control-allow-origin" not in response.headers


def test_without_a_token_an_allowed_origin_can_only_read(service, new_stream, tmp_path):
    stream, page = new_stream(dim=1), {"Origin": "https://wall.example"}
    options = ("--redis-url", service.redis_url, "--allowed-origins", page["Origin"])
    with Service(tmp_path, *options, until="/healthz") as shared:
        assert "only read" in refusal(shared.http.delete(stream.path, headers=page), 403)
        assert shared.http.get(stream.path, headers=page).status_code == 200


def test_beyond_loopback_a_token_is_made_shown_once_and_kept(service, tmp_path):
    with Service(tmp_path, "--host", "0.0.0.0", "--redis-url", service.redis_url, until="/healthz") as public:
        token = re.search(r"Bearer (\S{32,})", public.log)[1]
        public.stop()
        public.start()
        refusal(public.http.get("/v1/streams"), 401)
        headers = {"Authorization": f"Bearer {token}", "Host": "any.example"}
        assert public.http.get("/v1/streams", headers=headers).status_code == 200
    assert public.log.count(token) == 1
    assert (public.data_dir / "token").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--token", " "), "printable"),
        (("--read-token", "a"), "needs --token"),
        (("--read-token", "a", "--token", "a"), "the same as --token"),
        (("--allowed-origins", "*"), "not an origin"),
        (("--allowed-origins", "https://wall.example/page"), "not an origin"),
    ],
)
def test_options_that_would_switch_a_guard_off_are_refused(tmp_path, options, cause):
    command = [*COMMAND, "serve", "--port", "0", *options]
    ended = subprocess.run(
        command, capture_output=True, text=True, cwd=tmp_path, env=environment(), timeout=60
    )
    assert ended.returncode != 0
    assert cause in ended.stderr
    assert "Traceback" not in ended.stderr
