import re
import subprocess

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


def test_a_set_token_guards_every_route_with_data_and_is_never_logged(service, tmp_path):
    options = ("--redis-url", service.redis_url, "--allowed-hosts", "Proxy.example")
    with Service(tmp_path, *options, until="/healthz", CORESTREAM_TOKEN="open-sesame") as guarded:
        http = guarded.http
        paths = http.get("/openapi.json").json()["paths"]
        routes = [(method, path) for path in paths for method in paths[path] if path.startswith("/v1")]
        assert len(routes) >= 9
        for method, path in routes:
            assert paths[path][method]["security"] == [{"token": []}]
            for sent in ("Bearer open-sesam", "Bearer", "open-sesame", None):
                headers = {"Authorization": sent} if sent else {}
                response = http.request(method, path.replace("{name}", "a"), headers=headers)
                assert "token" in refusal(response, 401)
                assert response.headers["www-authenticate"].startswith("Bearer")
        proxied = {"Authorization": "bearer open-sesame", "Host": "proxy.example"}
        assert http.get("/v1/streams", headers=proxied).status_code == 200
        assert http.get("/docs").status_code == http.get("/healthz").status_code == 200
    assert "open-sesam" not in guarded.log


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


def test_an_empty_token_cannot_switch_the_guard_off(tmp_path):
    command = [*COMMAND, "serve", "--port", "0", "--token", " "]
    ended = subprocess.run(
        command, capture_output=True, text=True, cwd=tmp_path, env=environment(), timeout=60
    )
    assert ended.returncode == 2
    assert "--token" in ended.stderr
