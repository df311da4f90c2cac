"""What Redis and redis-py do at their edges: failovers, their limits on size, and careless URLs."""

import signal
from contextlib import closing

import numpy as np
import pytest
from processes import OutsideRedis, Remote, Service, eventually, free_port, npy, redis_cluster
from redis.client import Pipeline
from traffic import SETTINGS, Traffic

from corestream import Settings, TooLarge
from corestream.io.bodies import BodyReader
from corestream.trees.windows import Span
from corestream_service.errors import CannotStart, Unavailable
from corestream_service.process.preflight import check_at_start
from corestream_service.store import connection
from corestream_service.store.catalog import Catalog
from corestream_service.store.connection import Connection
from corestream_service.store.keys import keys_of
from corestream_service.store.trees import Trees
from corestream_service.store.write_request import WriteRequest
from corestream_service.store.writer import Writer

MEGABYTE = 2**20


def batch(count, dim=2):
    rows = np.random.default_rng(count).normal(size=(count, dim))
    return WriteRequest(bytearray(npy(rows)), BodyReader("npy", 2**28), None)


def add(writer, request):
    [outcome] = writer.add("a", [request])
    if isinstance(outcome, Exception):
        raise outcome


def writer_of(redis, dim=2, **settings):
    Catalog(redis).create("a", Settings(dim=dim, method="uniform", **settings))
    return Writer(redis, Trees(redis, 0))


@pytest.mark.parametrize("noticed_by", ["a write", "a check"])
def test_an_address_that_follows_a_failover_is_followed(tmp_path, noticed_by):
    """A link stands for the name that a hosted Redis points at its new primary."""
    old, new = (
        OutsideRedis(tmp_path / name, "--unixsocket", "s", "--repl-diskless-sync-delay", "0") for name in "ab"
    )
    (link := tmp_path / "s").symlink_to(old.directory / "s")
    with old, new, closing(Connection(f"unix://:{old.password}@{link}")) as redis:
        writer = writer_of(redis)
        writer.add("a", [batch(1)])
        for each in (old, new):
            each.client.config_set("masterauth", old.password)
        new.client.replicaof("127.0.0.1", old.port)
        eventually(lambda: new.client.exists(keys_of("a").state))
        with pytest.raises(CannotStart, match="replica"):
            check_at_start(new.url)
        new.client.replicaof("no", "one")
        old.client.replicaof("127.0.0.1", new.port)
        link.unlink()
        link.symlink_to(new.directory / "s")
        with pytest.raises(Unavailable, match=r"replica|loading"):
            add(writer, batch(1)) if noticed_by == "a write" else redis.check()
        assert writer.add("a", [batch(2)])[0].count == 3


def test_writers_go_on_through_failovers_in_a_cluster(tmp_path):
    options = ("--cluster-enabled", "yes", "--cluster-port", str(bus := free_port()))
    with redis_cluster(tmp_path, 1) as [first], OutsideRedis(tmp_path / "second", *options) as second:
        for node in (first, second):
            node.client.config_set("masterauth", node.password, "repl-diskless-sync-delay", 0)
        first.client.execute_command("CLUSTER", "MEET", "127.0.0.1", second.port, bus)
        eventually(lambda: second.client.execute_command("CLUSTER INFO")["cluster_state"] == "ok")
        second.client.execute_command("CLUSTER", "REPLICATE", first.client.execute_command("CLUSTER", "MYID"))

        def has_caught_up(node):
            return node.client.info("replication").get("master_link_status") == "up"

        with Service(tmp_path / "service", until="/healthz", CORESTREAM_REDIS_URL=first.url) as service:
            with Traffic(Remote(service.http, "a").create(**SETTINGS), sizes=(1, 50, 20_000)) as traffic:
                eventually(lambda: has_caught_up(second))
                second.client.execute_command("CLUSTER", "FAILOVER")
                eventually(lambda: has_caught_up(first))
            eventually(lambda: in_step(first, second))
            second.stop(signal.SIGKILL)
            first.client.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")
            eventually(lambda: traffic.stream.post(np.ones((1, 2)), key="last").is_success)
            assert traffic.stream.get()["version"] == len(traffic.acknowledged) + 1
            eventually(lambda: "Redis" not in service.http.get("/readyz").text)


def in_step(*nodes):
    return len({node.client.info("replication")["master_repl_offset"] for node in nodes}) == 1


@pytest.mark.parametrize(
    ("limit", "what"), [("_LARGEST_VALUE", "value"), ("_LARGEST_TRANSACTION", "transaction")]
)
def test_a_write_past_the_sizes_that_redis_takes_is_refused_alone(outside_redis, monkeypatch, limit, what):
    monkeypatch.setattr(connection, limit, 2 * MEGABYTE)
    with closing(Connection(outside_redis.url)) as redis:
        writer = writer_of(redis, dim=4, size=10_000)
        small, large, _ = writer.add("a", [batch(count, 4) for count in (1, 100_000, 2)])
        assert isinstance(large, TooLarge)
        assert f"Redis {what}" in str(large)
        assert (small.count, Catalog(redis).state("a").head.count) == (1, 3)


def test_the_limits_are_those_of_redis_and_a_large_commit_names_a_lack_of_memory(outside_redis):
    found = outside_redis.client.config_get("proto-max-bulk-len", "client-query-buffer-limit")
    assert int(found["proto-max-bulk-len"]) == connection._LARGEST_VALUE
    assert int(found["client-query-buffer-limit"]) == connection._LARGEST_TRANSACTION
    with closing(Connection(outside_redis.url)) as redis:
        writer = writer_of(redis, size=10_000)
        used = outside_redis.client.info("memory")["used_memory"]
        outside_redis.client.config_set("maxmemory", used + MEGABYTE)
        with pytest.raises(Unavailable, match="out of memory"):
            add(writer, batch(200_000))
        assert outside_redis.client.keys("*{a}*") == [keys_of("a").state.encode()]


def test_a_transaction_is_not_sent_on_a_new_connection_that_watches_nothing(outside_redis, monkeypatch):
    """Another thread closes the connection, as after a failover, and redis-py would reopen it silently."""
    with closing(Connection(outside_redis.url)) as redis, closing(Connection(outside_redis.url)) as other:
        writer, rival = writer_of(redis, dim=8, size=10_000), Writer(other, Trees(other, 0))

        def multi(pipeline):
            monkeypatch.undo()
            redis.close()
            rival.add("a", [batch(1, 8)])
            pipeline.multi()

        monkeypatch.setattr(Pipeline, "multi", multi)
        assert writer.add("a", [batch(5000, 8)])[0].version == 2
        pending = Trees(other, 0).read("a", Span(), lambda _, view: view.forest.source.buffer())
        assert list(map(len, pending)) == [1, 5000]


@pytest.mark.parametrize(
    "ending", ["/zero", "?no_such_option=1", "?decode_responses=1", "/hunter2@x", "#hunter2@x", "?hunter2@x"]
)
def test_a_url_that_redis_py_would_misread_is_refused_unquoted(outside_redis, ending):
    check_at_start(f"{outside_redis.url}/1?socket_timeout=5")
    with pytest.raises(CannotStart, match="must have the form") as raised:
        check_at_start(outside_redis.url + ending)
    assert "hunter2" not in str(raised.value)
