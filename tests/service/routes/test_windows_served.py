"""What a window costs in a real Redis, and what the sweeper does and does not do."""

import sys
import time

import numpy as np
import pytest
from msgspec.structs import replace
from processes import Remote, Service, eventually, refusal

from corestream import Settings
from corestream.methods.scheme import scheme_for
from corestream.trees import codec
from corestream_client import Client

SECONDS = {"bucket_seconds": 1, "keep_buckets": 100_000}
# The service, with a clock that is ahead by the size of a file, in seconds.
WITH_A_MOVABLE_CLOCK = (
    "import os, time; real = time.time; time.time = lambda: real() + os.path.getsize('ahead');"
    "from corestream_cli import main; main()"
)


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("windows")).joinpath("ahead").touch()
    with Service(folder, command=(sys.executable, "-c", WITH_A_MOVABLE_CLOCK)) as service:
        yield service


def key(name, part):
    return f"corestream:{{{name}}}:{part}"


def redis_bytes(redis, name):
    return sum(redis.memory_usage(each, samples=0) or 0 for each in redis.keys(key(name, "*")))


def stored_count(redis, name):
    return codec.decode_head(redis.hget(key(name, "state"), "head")).count


def wait_for_a_sweep(service, name):
    """Until the sweeper has expired the one bucket of a new stream."""
    Remote(service.http, name).create(dim=1, window=SECONDS | {"keep_buckets": 1}).add(np.ones((1, 1)))
    with service.redis() as redis:
        eventually(lambda: stored_count(redis, name) == 0)


@pytest.mark.parametrize(("dim", "per_bucket"), [(2, 1), (2, 30), (2, 2100), (128, 3), (512, 1), (512, 1300)])
def test_redis_holds_little_more_than_the_rows(own, dim, per_bucket):
    settings = {"dim": dim, "size": 100, "method": "uniform", "window": SECONDS}
    count, rng = scheme_for(Settings(**settings)).schedule.leaf + 10, np.random.default_rng(0)
    buckets = np.arange(count) // per_bucket
    times = time.time() - buckets[-1] - 5 + buckets
    with Client(own.url) as client, own.redis() as redis:
        stream = client.create(name := f"bound-{dim}-{per_bucket}", **settings)
        for part in np.array_split(np.arange(count), 3):
            stream.add(rng.normal(size=(len(part), dim)), rng.uniform(1, 2, len(part)), time=times[part])
            row_bytes = (part[-1] + 1) * 8 * (dim + 2)
            assert redis_bytes(redis, name) <= 1.5 * row_bytes + 1024 * (buckets[part[-1]] + 1)
        assert stream.info().count == count
        stream.delete()


def test_rows_that_come_one_at_a_time_cost_little_more_than_themselves(own):
    stream = Remote(own.http, "single").create(dim=2, window={"bucket_seconds": 10**8, "keep_buckets": 2})
    with own.redis() as redis:
        empty = redis_bytes(redis, "single")
        for row in range(200):
            stream.add({"points": [[row, 0]]})
        assert redis_bytes(redis, "single") - empty <= 1.5 * 200 * 32 + 1024
    assert stream.get("/coreset")["points"] == [[row, 0] for row in range(200)]


def test_idle_streams_make_no_commit_while_nothing_expires(own):
    names = [f"idle-{number}" for number in range(20)]
    for name in names:
        Remote(own.http, name).create(dim=1, window=SECONDS).add(np.ones((3, 1)))
    with own.redis() as redis:
        before = [redis.hget(key(name, "state"), "revision") for name in names]
        wait_for_a_sweep(own, "zz-after-idle")
        assert [redis.hget(key(name, "state"), "revision") for name in names] == before


def test_a_short_jump_of_the_clock_purges_nothing_and_expiry_goes_on(own):
    hour = Remote(own.http, "hour").create(dim=1, window={"bucket_seconds": 60, "keep_buckets": 60})
    hour.add(np.ones((5, 1)))
    (own.directory / "ahead").write_bytes(bytes(7200))
    assert hour.add(np.ones((1, 1)))["count"] == hour.get()["count"] == 1
    time.sleep(2.5)  # Two sweeps.
    (own.directory / "ahead").write_bytes(b"")
    assert hour.get()["count"] == hour.get("/coreset")["count"] == 5
    wait_for_a_sweep(own, "after-jump")


def test_a_stream_that_cannot_be_read_fails_alone(own):
    faults = ["method", "setting", "manifest", "type"]
    streams = {fault: Remote(own.http, f"a-{fault}") for fault in faults}
    for stream in streams.values():
        stream.create(dim=1, window=SECONDS | {"keep_buckets": 3}).add(np.ones((1, 1)))
    with own.redis() as redis:
        for fault, unknown in (("method", {"method": "later"}), ("setting", {"later": 1})):
            record = codec._encode({"type": "settings", "settings": {"dim": 1} | unknown})
            redis.hset(key(f"a-{fault}", "state"), "settings", record)
        head = codec.decode_head(redis.hget(key("a-manifest", "state"), "head"))
        redis.hset(key("a-manifest", "state"), "head", codec.encode_head(replace(head, manifest="missing")))
        redis.delete(key("a-type", "state"))
        redis.set(key("a-type", "state"), "no hash")
    eventually(lambda: "a-manifest cannot be removed" in own.log)
    wait_for_a_sweep(own, "b-sound")
    assert own.log.count("a-manifest cannot be removed") == 1
    listing = own.http.get("/v1/streams").json()
    assert listing["damaged"] == ["a-method", "a-setting", "a-type"]
    assert "b-sound" in [each["name"] for each in listing["streams"]]
    assert "later" in refusal(own.http.get(f"{streams['method'].path}/summary"), 500)
    for fault in ("method", "setting", "manifest"):
        assert own.http.delete(streams[fault].path).status_code == 204
