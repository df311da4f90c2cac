"""A Redis as providers run it: with a restricted user, and with fields left out of INFO."""

import re
import select
import shutil
import socket
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from processes import OutsideRedis, Remote, Service, eventually, redis_cluster
from traffic import SETTINGS

from corestream import Incompatible, Stream
from corestream_service.errors import CannotStart, Unavailable
from corestream_service.process.preflight import check_at_start
from corestream_service.store.connection import Connection

MANUAL = Path(__file__).parents[2] / "docs/operating.md"


def add_the_manuals_user(redis, *more):
    """Returns the part of a URL that logs in as that user."""
    redis.client.execute_command(*re.search("ACL SETUSER .*", MANUAL.read_text())[0].split(), *more)
    return "redis://corestream:PASSWORD@127.0.0.1"


@contextmanager
def proxy(redis, hidden=(), info=b"INFO"):
    """The port of a relay that garbles these fields' names in replies, and sends `info` in place of INFO."""

    def serve(client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", redis.port)) as server:
            while data := (source := select.select([client, server], [], [])[0][0]).recv(2**20):
                if source is client:
                    server.sendall(data.replace(b"\r\nINFO\r\n", b"\r\n%s\r\n" % info))
                    continue
                for name in hidden:
                    data = data.replace(b"\n%s:" % name, b"\n%s:" % name.upper())
                client.sendall(data)

    def accept(listener):
        with suppress(OSError):
            while True:
                threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, args=[listener], daemon=True).start()
        yield listener.getsockname()[1]


def test_the_manuals_user_can_do_everything_on_a_cluster(tmp_path):
    """A Cluster needs every command that a single server does."""
    with redis_cluster(tmp_path, 1) as [node]:
        url = f"{add_the_manuals_user(node)}:{node.port}"
        with Service(tmp_path, "--max-body-mb", "1", until="/healthz", CORESTREAM_REDIS_URL=url) as service:
            settings = SETTINGS | {"retain": True, "window": {"bucket_seconds": 3600}}
            source, centre = (Remote(service.http, name).create(**settings) for name in "ab")
            for key, count in enumerate([1, 1, 50_000, 50_000, 3]):
                source.add(np.ones((count, 2)), key=str(key))
            export = service.http.get(f"{source.path}/export").content
            binary = {"Content-Type": "application/octet-stream"}
            assert service.http.post(f"{centre.path}/merge", content=export, headers=binary).is_success
            assert centre.ask("/deletions", {"indices": [0]})["deleted"] == 1
            assert centre.get("/coreset")["count"] == 100_004
            assert (
                "data:"
                in service.http.get(f"{source.path}/events?limit=2", headers={"Last-Event-ID": "1"}).text
            )
            assert len(service.http.get("/v1/streams").json()["streams"]) == 2
            assert service.http.delete(source.path).status_code == 204
            assert "Redis" not in service.http.get("/readyz").text
        assert node.client.acl_log()[0]["object"] == "config|get"
        assert len(node.client.acl_log()) == 1


def test_a_hidden_policy_is_never_assumed_to_be_safe(outside_redis):
    user = add_the_manuals_user(outside_redis)
    with proxy(outside_redis, [b"maxmemory_policy"]) as port:
        with pytest.raises(CannotStart, match="--redis-maxmemory-policy noeviction"):
            check_at_start(f"{user}:{port}")
        check_at_start(f"{user}:{port}", "noeviction")
        add_the_manuals_user(outside_redis, "+config|get")
        check_at_start(f"{user}:{port}")
        outside_redis.client.config_set("maxmemory-policy", "volatile-lru")
        with pytest.raises(CannotStart, match="volatile-lru"):
            check_at_start(f"{user}:{port}", "noeviction")


def test_a_hidden_version_and_role_are_tested(outside_redis, tmp_path):
    user = add_the_manuals_user(outside_redis)
    hidden = [b"redis_version", b"role"]
    with proxy(outside_redis, hidden) as port, closing(Connection(f"{user}:{port}")) as redis:
        redis.check()
        with OutsideRedis(tmp_path / "primary") as primary:
            outside_redis.client.replicaof("127.0.0.1", primary.port)
            with pytest.raises(Unavailable, match="replica"):
                redis.check()


def test_a_rollback_is_noticed_although_scripts_cannot_ask_for_info(tmp_path):
    with ExitStack() as stack:
        redis = stack.enter_context(OutsideRedis(tmp_path / "redis", "--rename-command", "INFO", "OFNI"))
        port = stack.enter_context(proxy(redis, info=b"OFNI"))
        options = ("--redis-url", redis.url.replace(str(redis.port), str(port)))
        services = [
            stack.enter_context(Service(tmp_path / name, *options, until="/healthz")) for name in "ab"
        ]
        writers = [Remote(service.http, "a").create(**SETTINGS) for service in services]
        centre = Stream(**SETTINGS)

        def add_and_merge(rounds):
            for stream in writers * rounds:
                eventually(lambda stream=stream: stream.post(np.ones((1, 2))).is_success)
            return centre.merge(services[0].http.get("/v1/streams/a/export").content).count

        assert add_and_merge(1) == 2
        head_bytes = redis.client.hstrlen("corestream:{a}:state", "head")
        assert [add_and_merge(5), add_and_merge(5)] == [12, 22]
        assert redis.client.hstrlen("corestream:{a}:state", "head") < head_bytes + 24
        shutil.copytree(redis.directory, tmp_path / "backup")
        assert add_and_merge(3) == 28
        redis.stop()
        redis.directory = tmp_path / "backup"
        redis.start()
        with pytest.raises(Incompatible):
            add_and_merge(1)
        assert centre.summary().count == 28
