"""A Redis that freezes or fills up, and a Cluster that loses a primary."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import pytest
from processes import OutsideRedis, Remote, Service, eventually, free_port, redis_cluster, refusal
from traffic import SETTINGS, Traffic

from corestream.machine import usable_memory
from corestream_service.errors import Unavailable
from corestream_service.store import watchdog
from corestream_service.store.connection import Connection

SILENT = "has been silent"  # A request that waited out its own timeout has another message.


@contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def test_a_frozen_redis_is_not_waited_for_and_no_batch_is_lost_or_doubled(own, stream):
    with Traffic(stream, sizes=(1, 50, 20_000)) as traffic, frozen(own.redis_process()):
        assert "Redis" in refusal(own.http.get("/readyz"), 503)
        assert SILENT in traffic.is_refused()
        for reply in (own.http.get(stream.path), own.http.get("/v1/streams"), own.http.get("/readyz")):
            assert SILENT in refusal(reply, 503)
        assert own.http.get("/healthz").is_success


def test_a_redis_that_may_be_syncing_a_large_commit_is_waited_for(outside_redis, monkeypatch):
    monkeypatch.setattr(watchdog, "STALL_SECONDS", 0.1)
    monkeypatch.setattr(watchdog, "_SLOW_DISK_BYTES_PER_SECOND", 100)
    with closing(Connection(outside_redis.url)) as redis, ThreadPoolExecutor(1) as pool:
        with frozen(outside_redis.process):
            large = pool.submit(redis.run, "delete", "a", bytes(6000))
            with pytest.raises(TimeoutError):
                large.result(1)
        assert large.result() == 1


def test_the_embedded_redis_has_a_quarter_of_the_memory_by_default(own):
    with own.redis() as redis:
        assert redis.info("memory")["maxmemory"] == usable_memory() // 4


def test_a_full_redis_refuses_writes_and_serves_reads_and_deletions_also_after_a_restart(tmp_path):
    with Service(tmp_path, "--redis-memory-mb", "16", until="/healthz") as service:
        stream, spare = (Remote(service.http, name).create(**SETTINGS, retain=True) for name in "ab")
        stream.add(np.ones((100, 2)))
        replies = (spare.post(np.ones((20_000, 2))) for _ in range(100))
        assert "--redis-memory-mb" in refusal(next(each for each in replies if not each.is_success), 503)
        service.stop()
        service.command[-1] = "8"
        service.start()
        assert "out of memory" in refusal(stream.post(np.ones((1, 2))), 503)
        with ThreadPoolExecutor(4) as pool:
            writes = [pool.submit(stream.post, np.ones((1, 2))) for _ in range(200)]
            for index in range(10):  # They arrive among batches that are refused.
                assert stream.ask("/deletions", {"indices": [index]})["count"] == 99 - index
        assert {write.result().status_code for write in writes} == {503}
        assert stream.get("/coreset")["count"] == 90
        assert service.http.get(f"{spare.path}/export").is_success
        assert service.http.delete(spare.path).status_code == 204
        eventually(lambda: stream.post(np.ones((1, 2))).is_success)


def is_ready(redis):
    try:
        redis.check()
    except Unavailable:
        return False
    return True


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_readiness_returns_without_any_request_when_a_replica_takes_over(tmp_path, monkeypatch, fault):
    """The primary that is lost is the one in the URL."""
    monkeypatch.setattr(watchdog, "STALL_SECONDS", 0.5)
    options = ("--cluster-enabled", "yes", "--cluster-port", str(bus := free_port()))
    with ExitStack() as stack:
        [primary] = stack.enter_context(redis_cluster(tmp_path, 1))
        replica = stack.enter_context(OutsideRedis(tmp_path / "replica", *options))
        stack.callback(primary.process.kill)
        replica.client.config_set("masterauth", replica.password)
        for node in (primary, replica):  # A short timeout makes the nodes gossip often.
            node.client.config_set("repl-diskless-sync-delay", 0, "cluster-node-timeout", 500)
        primary.client.config_set("repl-ping-replica-period", 1)  # Only a pinged replica is listed.
        primary.client.execute_command("CLUSTER", "MEET", "127.0.0.1", replica.port, bus)
        eventually(lambda: replica.client.execute_command("CLUSTER INFO")["cluster_state"] == "ok")
        replica.client.execute_command(
            "CLUSTER", "REPLICATE", primary.client.execute_command("CLUSTER", "MYID")
        )
        eventually(lambda: len(primary.client.execute_command("CLUSTER", "SLOTS")[0]) == 4)
        redis = stack.enter_context(closing(Connection(primary.url)))
        assert is_ready(redis)
        primary.process.send_signal(fault)
        assert not is_ready(redis)
        replica.client.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")
        eventually(lambda: is_ready(redis), 10)
        assert redis.run("delete", "a", b"", b"") == 1
