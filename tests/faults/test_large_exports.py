"""Exports that are many times the largest body: each can be restored, whole or not at all."""

import gzip
import io
import shutil
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from forests import LEAF, export_with, records_in, rows
from processes import Remote, checked, eventually, refusal
from traffic import SETTINGS, Traffic

from corestream import Incompatible, Stream
from corestream.trees.tree import keys_in
from corestream_cli import main
from corestream_client import Client
from corestream_service.store.keys import STAGES, keys_of

EXPORT = {"Content-Type": "application/octet-stream"}
RETAINED = SETTINGS | {"retain": True}
COUNT = 16 * LEAF + 5


@pytest.fixture(scope="module")
def source():
    stream = Stream(**RETAINED)
    stream.add(rows(COUNT - 5), ids=np.arange(COUNT - 5))
    stream.add(rows(5, 1))
    assert len(stream.export()) > 2 * 2**20
    return stream


@pytest.fixture
def target(own, stream):
    return Remote(own.http, "target").create(**RETAINED)


def merged(target, body, **headers):
    return target.http.post(f"{target.path}/merge", content=body, headers=EXPORT | headers)


def stored_parts(own, target):
    """How many parts the stream has in Redis, once no merge has any on a stage."""
    with own.redis() as redis:
        eventually(lambda: not redis.exists(STAGES, keys_of(target.name).staged))
        return redis.hlen(keys_of(target.name).parts)


@contextmanager
def half_sent(own, target, export):
    """Gives a function that sends the rest and returns the reply, once some parts are staged."""
    head = f"POST {target.path}/merge HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
    head += f"Content-Type: application/octet-stream\r\nContent-Length: {len(export)}\r\n\r\n"

    def finish():
        client.sendall(export[len(export) // 2 :])
        with client.makefile("rb") as reply:
            return reply.read().decode()

    with socket.create_connection(("127.0.0.1", own.port)) as client, own.redis() as redis:
        client.sendall(head.encode() + export[: len(export) // 2])
        eventually(lambda: redis.zcard(keys_of(target.name).staged))
        yield finish


def test_a_large_export_is_restored_once_and_leaves_no_spare_part(own, target, source):
    twin, export = Stream.restore(source.export()), source.export()
    forest = twin._view().forest
    needed = len(forest.manifest) + sum(len(keys_in(forest.source, tree)) for tree in forest.trees())
    for key, accepted in (("a", COUNT), ("a", COUNT), ("b", 0)):
        chunks = (export[start : start + 70_000] for start in range(0, len(export), 70_000))
        reply = checked(merged(target, chunks, **{"Idempotency-Key": key}))
        assert reply == {"version": 1, "accepted": accepted, "count": COUNT}
        assert stored_parts(own, target) == needed
    assert "another body" in refusal(merged(target, twin.export(), **{"Idempotency-Key": "a"}), 422)
    assert target.ask("/deletions", {"ids": [9 * LEAF]})["count"] == twin.delete_items([9 * LEAF]).count
    assert target.get("/coreset")["weights"] == twin.coreset().weights.tolist()
    assert stored_parts(own, target) == needed


def test_parts_that_two_sources_share_outlast_the_stage(own, stream):
    settings = SETTINGS | {"window": {"bucket_seconds": 60, "keep_buckets": 200}}
    north, south, target = (Remote(own.http, name).create(**settings) for name in ("north", "south", "both"))
    north.add({"points": rows(100).tolist(), "time": (time.time() - 60 * np.arange(100)).tolist()})
    south.ask("/merge", {"streams": ["north"]})
    assert target.ask("/merge", {"streams": ["north", "south"]})["count"] == 100
    assert stored_parts(own, target) == stored_parts(own, south)
    assert target.get("/summary")["mean"] == pytest.approx(north.get("/summary")["mean"])


def test_a_long_window_is_restored(own, stream):
    window = SETTINGS | {"window": {"bucket_seconds": 60, "keep_buckets": 500}}
    source = Stream(**window)
    source.add(rows(120 * 1000), time=time.time() - 60 * (np.arange(120 * 1000) % 120))
    target = Remote(own.http, "target").create(**window)
    assert len(source.export()) > 2 * 2**20
    assert checked(merged(target, source.export()))["count"] == 120 * 1000
    assert target.get("/summary")["mean"] == pytest.approx(source.summary().mean)


def test_the_client_and_the_command_save_and_restore_files(
    own, stream, source, tmp_path, monkeypatch, capsysbinary
):
    with Client(own.url) as client:
        (first := client.create("first", **RETAINED)).merge(source)
        assert first.export_to(tmp_path / "saved") == (tmp_path / "saved").stat().st_size
        assert client.create("second", **RETAINED).merge(tmp_path / "saved").count == COUNT
        assert main(["export", "second", "--url", own.url]) == 0
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(capsysbinary.readouterr().out)))
        assert main(["merge", "third", "--url", own.url]) == 0
        assert client.stream("third").summary().mean == source.summary().mean
        first.delete()
        with pytest.raises(LookupError):
            first.export_to(tmp_path / "saved")
    assert [path.name for path in tmp_path.iterdir()] == ["saved"]
    assert Stream.restore((tmp_path / "saved").read_bytes()).info().count == COUNT


def test_a_fault_at_the_end_of_a_large_export_stores_nothing(own, target, source):
    export = source.export()
    for bad in (export[:-1], export[:-1] + b"?", export + b"\0"):
        assert "not a sound export" in refusal(merged(target, bad), 422)
        assert (target.get()["version"], stored_parts(own, target)) == (0, 0)


def test_what_cannot_be_read_in_parts_keeps_to_the_limit_of_a_body(target, source):
    records = records_in(source.export())
    records[-1]["padding"] = bytes(3 * 2**20)
    assert "limit is 2 MB" in refusal(merged(target, export_with(records)), 413)
    assert "1 MB" in refusal(merged(target, bytes(2**21)), 413)
    assert "once unpacked" in refusal(merged(target, gzip.compress(b"CSTR" + bytes(2**21))), 413)
    assert checked(merged(target, gzip.compress(Stream(**RETAINED).export())))["count"] == 0


def test_others_write_and_read_during_an_upload_and_see_none_of_it(own, target, source):
    with Traffic(target), half_sent(own, target, source.export()):
        assert target.get()["count"] < COUNT
    with own.redis() as redis:
        eventually(lambda: not redis.exists(STAGES, keys_of(target.name).staged))


def test_the_parts_of_a_killed_service_lapse(own, target, source):
    with half_sent(own, target, source.export()):
        own.stop(signal.SIGKILL)
    own.start()
    with own.redis() as redis:
        assert redis.hlen(keys_of(target.name).parts)
        redis.zadd(STAGES, dict.fromkeys(redis.zrange(STAGES, 0, -1), 0))
    assert (target.get()["version"], stored_parts(own, target)) == (0, 0)


def test_a_merge_whose_first_parts_are_gone_is_not_committed(own, target, source):
    with half_sent(own, target, source.export()) as finish, own.redis() as redis:
        [(key, _)] = redis.zpopmin(keys_of(target.name).staged)
        redis.hdel(keys_of(target.name).parts, key)
        assert "first parts" in finish()
    assert (target.get()["version"], stored_parts(own, target)) == (0, 0)


def test_a_stream_that_is_made_again_during_an_upload_gets_none_of_it(own, target, source):
    with half_sent(own, target, source.export()) as finish:
        own.http.delete(target.path)
        target.create(**RETAINED)
        assert finish().split()[1] in ("409", "503")
    assert (target.get()["version"], stored_parts(own, target)) == (0, 0)


def test_an_export_made_while_writers_run_is_one_state(own, stream):
    with Traffic(stream, sizes=(50, LEAF)) as traffic, ThreadPoolExecutor(4) as pool:
        exports = list(pool.map(lambda _: own.http.get(f"{stream.path}/export").content, range(24)))
    counts = {Stream.restore(export).info().count for export in exports}
    assert counts <= {receipt["count"] for receipt, _ in traffic.acknowledged}


def test_a_redis_that_was_restored_from_a_backup_is_known_for_a_copy(own, stream, tmp_path):
    def restart_redis(meanwhile):
        (redis := own.redis_process()).suspend()
        meanwhile()
        redis.kill()
        redis.wait(30)
        eventually(lambda: own.http.get(stream.path).is_success)

    files, centre = own.data_dir / "redis" / "appendonlydir", Remote(own.http, "centre").create(**SETTINGS)
    stream.add(rows(100))
    centre.ask("/merge", {"streams": [stream.name]})
    with own.redis() as redis:
        eventually(lambda: not redis.info("persistence")["aof_rewrite_in_progress"])
    restart_redis(lambda: shutil.copytree(files, tmp_path / "backup"))
    stream.add(rows(20, 1))
    assert centre.ask("/merge", {"streams": [stream.name]})["count"] == 120  # A restart makes no copy.
    lost = own.http.get(f"{stream.path}/export").content
    restart_redis(lambda: shutil.copytree(tmp_path / "backup", files, dirs_exist_ok=True))
    stream.add(rows(3, 2))
    with Client(own.url) as client:
        centre, source = client.stream("centre"), client.stream(stream.name)
        centre.merge(lost)
        with ThreadPoolExecutor(4) as pool:  # Batches that share the commit of a refused merge are stored.
            batches = pool.map(lambda _: centre.add(rows(1)), range(100))
            for _ in range(10):
                with pytest.raises(Incompatible, match="from index 100"):
                    centre.merge(source)
            assert max(receipt.count for receipt in batches) == 220
        assert centre.merge(source, overwrite=True).count == 203
