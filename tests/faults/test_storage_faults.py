"""Faults of Redis, its files and the network, each while writers run."""

import signal
import socket
import subprocess

import numpy as np
import psutil
import pytest
from processes import Remote, environment, eventually, npy, refusal, start_rewrite
from traffic import SETTINGS, Traffic, assert_exactly_once


def newest_file(service):
    return max(service.data_dir.glob("redis/appendonlydir/*.incr.aof"), key=lambda path: path.stat().st_mtime)


def restart_redis(service, meanwhile):
    """Redis is frozen before `meanwhile` runs, so that it writes nothing after it."""
    redis = service.redis_process()
    redis.send_signal(signal.SIGSTOP)
    meanwhile()
    redis.kill()
    redis.wait(30)
    eventually(lambda: service.http.get("/v1/streams").is_success)


def test_clients_that_hang_up_within_a_body_store_nothing_and_hold_no_memory(own, stream):
    body = b"1,2\n" * 200_000  # Any number of whole lines would be a valid batch.
    head = (
        f"POST {stream.path}/batches?header_row=0 HTTP/1.1\r\nHost: localhost\r\nContent-Type: text/csv\r\n"
    )
    with Traffic(stream):
        for _ in range(4):
            for framing in (
                f"Content-Length: {len(body)}\r\n\r\n",
                "Transfer-Encoding: chunked\r\n\r\n190\r\n",
            ):
                with socket.create_connection(("127.0.0.1", own.port)) as client:
                    client.sendall((head + framing).encode() + body[:400] + b"\r\n")
                    client.shutdown(socket.SHUT_WR)
                    assert b" 200 " not in client.recv(100)
        assert "npy" in refusal(stream.post(body, "application/x-npy"), 422)


def test_a_writer_that_never_reads_its_reply_sends_the_batch_again_and_it_counts_once(own, stream):
    rows, head = np.ones((5000, 2)), f"POST {stream.path}/batches HTTP/1.1\r\nHost: localhost\r\n"
    head += f"Content-Type: application/x-npy\r\nContent-Length: {len(npy(rows))}\r\n"
    with Traffic(stream) as traffic:
        for key in map(str, range(10)):
            with socket.create_connection(("127.0.0.1", own.port)) as client:
                client.sendall(f"{head}Idempotency-Key: {key}\r\n\r\n".encode() + npy(rows))
            traffic.acknowledged.append((stream.add(rows, key=key), rows))


def test_dropped_connections_and_forgotten_scripts_go_unnoticed(own, stream):
    with Traffic(stream) as traffic, own.redis() as redis:
        for _ in range(5):
            redis.client_kill_filter(_type="normal")
            redis.script_flush()
            traffic.goes_on()
    assert not traffic.refusals


def test_redis_killed_while_it_rewrites_its_file_loses_nothing(own, stream):
    with Traffic(stream) as traffic:
        with own.redis() as redis:
            redis.config_set("rdb-key-save-delay", 50_000)
            start_rewrite(redis)
        traffic.goes_on()
        restart_redis(own, lambda: None)


def test_writers_go_on_when_redis_runs_out_of_memory_and_a_stream_is_deleted(own, stream):
    large = Remote(own.http, "large").create(**SETTINGS, retain=True)
    for _ in range(6):
        large.add(np.ones((50_000, 2)))
    with own.redis() as redis:
        try:
            with Traffic(stream, sizes=(1, 50)) as traffic:
                redis.config_set("maxmemory", redis.info("memory")["used_memory"] - 2**21)
                assert "out of memory" in traffic.is_refused()
                assert stream.get("/coreset")["count"]
                assert own.http.delete(large.path).status_code == 204
        finally:
            redis.config_set("maxmemory", 0)


@pytest.mark.parametrize(("kept", "padding"), [(0.01, 0), (0.5, 0), (0.9999, 0), (0, 4096), (0.5, 70_000)])
def test_a_commit_that_reached_the_disk_in_part_is_dropped_whole(own, stream, kept, padding):
    """A file system can record a file's new length before its contents, which then read as zeros."""
    with Traffic(stream) as traffic:
        own.hold_rewrites()
    path, rows, logged = newest_file(own), np.ones((9000, 2)), len(own.log)
    before = path.stat().st_size
    stream.add(rows, key="torn")
    stream.get("/coreset")
    whole = path.read_bytes()
    restart_redis(
        own, lambda: path.write_bytes(whole[: before + int(kept * (len(whole) - before))] + bytes(padding))
    )
    assert_exactly_once(stream, traffic.acknowledged)
    assert eventually(lambda: "ended within a commit" in own.log[logged:])
    traffic.acknowledged.append((stream.add(rows, key="torn"), rows))
    restart_redis(own, lambda: None)
    assert_exactly_once(stream, traffic.acknowledged)


def test_a_stream_in_a_newer_format_is_named_and_left_as_it_is(own, stream):
    newer, key = Remote(own.http, "newer").create(**SETTINGS), "corestream:{newer}:state"
    first = newer.add({"points": [[1, 2]]})
    with Traffic(stream), own.redis() as redis:
        head = redis.hget(key, "head")
        redis.hset(key, "head", head[:4] + b"\xff\x00" + head[6:])
        for reply in (
            own.http.get(f"{newer.path}/coreset"),
            own.http.put(newer.path, json=SETTINGS),
            newer.post({"points": [[3, 4]]}),
        ):
            assert "format version 255" in refusal(reply, 500)
        redis.hset(key, "head", head)
        assert_exactly_once(newer, [(first, np.array([[1, 2]]))])


def test_a_stream_made_again_after_its_state_was_evicted_inherits_nothing(own, stream):
    rows = np.ones((3, 2))
    stream.add(rows, key="a")
    with own.redis() as redis:
        redis.delete(f"corestream:{{{stream.name}}}:state")
    refusal(stream.post(rows), 404)
    assert_exactly_once(stream.create(**SETTINGS), [(stream.add(rows, key="a"), rows)])


def test_writes_stop_while_redis_is_set_to_evict(own, stream):
    with Traffic(stream) as traffic, own.redis() as redis:
        redis.config_set("maxmemory-policy", "volatile-lru")
        try:
            assert "volatile-lru" in traffic.is_refused()
            assert "volatile-lru" in refusal(own.http.get("/readyz"), 503)
            assert stream.get("/coreset")["count"]
        finally:
            redis.config_set("maxmemory-policy", "noeviction")


def test_sigterm_under_load_loses_and_doubles_nothing(own, stream):
    with Traffic(stream, writers=8):
        assert own.stop() == 0
        own.start()


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux can limit another process")
def test_a_write_that_the_disk_cuts_short_is_not_acknowledged(own, stream):
    with Traffic(stream, sizes=(3000,)):
        own.hold_rewrites()
        redis, limit = own.redis_process(), newest_file(own).stat().st_size + 200_000
        redis.rlimit(psutil.RLIMIT_CORE, (0, 0))
        redis.rlimit(psutil.RLIMIT_FSIZE, (limit, limit))
        redis.wait(30)


def test_a_second_service_on_the_directory_disturbs_no_writer(own, stream):
    with Traffic(stream) as traffic:
        second = subprocess.run(
            [*own.command, "--port", "0"], capture_output=True, env=environment(), timeout=60
        )
        assert second.returncode == 1
        assert b"another corestream is using" in second.stderr
    assert not traffic.refusals


@pytest.mark.parametrize("fault", ["missing", "flipped"])
def test_a_damaged_part_is_never_exported_or_merged_and_disturbs_no_other_writer(own, stream, fault):
    rows, damaged = np.ones((9000, 2)), Remote(own.http, "damaged").create(**SETTINGS, retain=True)
    receipt, parts = damaged.add(rows), "corestream:{damaged}:parts"
    with Traffic(stream) as traffic, own.redis() as redis:
        key, leaf = max(redis.hgetall(parts).items(), key=lambda part: len(part[1]))
        redis.hdel(parts, key) if fault == "missing" else redis.hset(parts, key, leaf[:-1] + b"?")
        for reply in (
            own.http.get(f"{damaged.path}/export"),
            own.http.post(f"{stream.path}/merge", json={"streams": ["damaged"]}),
            own.http.post(f"{damaged.path}/deletions", json={"indices": [0]}),
        ):
            assert "damaged cannot be read" in refusal(reply, 500)
        redis.hset(parts, key, leaf)
    assert not traffic.refusals
    assert_exactly_once(damaged, [(receipt, rows)])
