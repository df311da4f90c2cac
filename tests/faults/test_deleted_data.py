"""What is deleted, or expires, leaves the embedded Redis's files."""

import signal
from contextlib import suppress

import numpy as np
import pytest
import redis
from processes import Remote, eventually, start_rewrite
from traffic import SETTINGS

from corestream_service.process import compaction
from corestream_service.process.embedded import embedded_redis

PROMISED_SECONDS = 60


def on_disk(directory, secret):
    """Whether any file holds these bytes. A rewrite that replaces a file meanwhile starts the search anew."""
    while True:
        with suppress(FileNotFoundError):
            paths = set(directory.rglob("*"))
            found = any(secret in path.read_bytes() for path in paths if path.is_file())
            if paths == set(directory.rglob("*")):
                return found


def with_secret(service, name):
    """A stream with one row to keep and one to delete, and the bytes of the second's first coordinate."""
    stream = Remote(service.http, name).create(**SETTINGS, retain=True)
    value = np.random.default_rng(list(name.encode())).random()
    stream.add({"points": [[1, 2], [value, 0]], "ids": ["kept", f"secret-{name}"]})
    secret = np.float64(value).tobytes()
    assert on_disk(service.data_dir, secret)
    return stream, secret


def assert_leaves(service, secret):
    eventually(lambda: not on_disk(service.data_dir, secret), PROMISED_SECONDS)


def test_a_deleted_item_and_a_deleted_stream_leave_the_files(own, stream):
    source, secret = with_secret(own, "item")
    centre = Remote(own.http, "centre").create(**SETTINGS, retain=True)
    centre.ask("/merge", {"streams": ["item"]})
    source.ask("/deletions", {"ids": ["secret-item"]})
    eventually(lambda: not any(path.stat().st_size for path in own.data_dir.rglob("*.incr.aof")))
    centre.ask("/merge", {"streams": ["item"]})
    assert_leaves(own, secret)
    assert not on_disk(own.data_dir, b"secret-item")
    whole, secret = with_secret(own, "whole")
    own.http.delete(whole.path)
    assert_leaves(own, secret)
    assert source.get("/coreset")["ids"] == centre.get("/coreset")["ids"] == ["kept"]


@pytest.mark.parametrize("redis_dies", [False, True])
def test_a_rewrite_that_began_before_the_deletion_or_was_killed_is_not_the_last(own, stream, redis_dies):
    doomed, secret = with_secret(own, "during")
    with own.redis() as client:
        client.config_set("rdb-key-save-delay", 50_000)
        if not redis_dies:
            start_rewrite(client)
        doomed.ask("/deletions", {"ids": ["secret-during"]})
        if redis_dies:
            eventually(lambda: not client.exists("corestream:rewrite"))
            own.redis_process().kill()
        else:
            client.config_set("rdb-key-save-delay", 0)
    assert_leaves(own, secret)
    assert doomed.get("/coreset")["ids"] == ["kept"]


def test_a_deletion_leaves_the_files_even_if_the_service_is_killed_at_once(own, stream):
    doomed, secret = with_secret(own, "killed")
    own.hold_rewrites()
    doomed.ask("/deletions", {"ids": ["secret-killed"]})
    own.stop(signal.SIGKILL)
    stayed = on_disk(own.data_dir, secret)
    own.start()
    assert stayed
    assert_leaves(own, secret)
    assert doomed.get("/coreset")["ids"] == ["kept"]


def test_a_rewrite_that_is_owed_is_made_before_redis_stops(tmp_path, monkeypatch):
    monkeypatch.setattr(compaction, "_POLL_SECONDS", 1)
    with embedded_redis(tmp_path, 2**24) as url, redis.Redis.from_url(url) as client:
        client.pipeline().set("a", "secret").delete("a").set("corestream:rewrite", 1).execute()
    assert not on_disk(tmp_path, b"secret")


def test_what_leaves_redis_without_a_deletion_leaves_the_files_with_a_routine_rewrite(tmp_path, monkeypatch):
    """An expired bucket is a hash's field that a commit removes."""
    monkeypatch.setattr(compaction, "_ROUTINE_SECONDS", (0.5, 0.5))
    with embedded_redis(tmp_path, 2**24) as url, redis.Redis.from_url(url) as client:
        client.hset("parts", mapping={"old": "expired", "new": "current"})
        client.hdel("parts", "old")
        eventually(lambda: not on_disk(tmp_path, b"expired"))
        assert on_disk(tmp_path, b"current")
