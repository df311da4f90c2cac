"""Export and merge, windows and deletion, through the real service."""

import time
from contextlib import suppress
from datetime import datetime

import dask.array
import numpy as np
import pytest
from forests import LEAF, QUICK, rows
from processes import checked, eventually, refusal

from corestream import Stream
from corestream.dask import reduce

ORIGIN = {"type": "kmeans", "centers": [[0, 0]]}


def merged(stream, data, **headers):
    headers["Content-Type"] = "application/octet-stream"
    return stream.http.post(f"{stream.path}/merge", content=data, headers=headers)


def export_of(stream):
    return stream.http.get(f"{stream.path}/export").raise_for_status().content


def stored(service, stream):
    """Every byte in the stream's keys."""
    readers = {
        b"hash": lambda key: [each for pair in redis.hgetall(key).items() for each in pair],
        b"list": lambda key: redis.lrange(key, 0, -1),
        b"zset": lambda key: redis.zrange(key, 0, -1),
        b"none": lambda key: [],
    }
    with service.redis() as redis:
        return b"".join(b"".join(readers[redis.type(key)](key)) for key in redis.keys(f"*{stream.name}*"))


def test_the_service_and_the_library_merge_alike_and_a_newer_export_replaces(new_stream):
    edge, centre, twin = new_stream(**QUICK), new_stream(**QUICK), Stream(**QUICK)
    from_dask = reduce(dask.array.from_array(rows(30_000, 5), 4000), **QUICK).export()
    for turn, n in enumerate((3 * LEAF, 100, LEAF)):
        edge.add(rows(n, turn))
        for data in (export_of(edge), from_dask):
            assert checked(merged(centre, data)) == twin.merge(data).model_dump(exclude_none=True)
    assert centre.get()["count"] == 30_100 + 4 * LEAF
    assert centre.get("/coreset")["indices"] == twin.coreset().indices.tolist()
    assert Stream.restore(export_of(centre)).coreset().weights.tolist() == centre.get("/coreset")["weights"]


def test_streams_merge_by_name_all_or_none_and_a_key_repeats_the_reply(new_stream):
    north, south, centre = (new_stream(**QUICK) for _ in range(3))
    north.add(rows(3))
    south.add(rows(4))

    def by_name(*names, **headers):
        return centre.http.post(f"{centre.path}/merge", json={"streams": names}, headers=headers)

    assert "absent" in refusal(by_name(north.name, "absent"), 404)
    assert "itself" in refusal(by_name(north.name, centre.name), 409)
    assert "dim is 3" in refusal(by_name(north.name, new_stream(**QUICK | {"dim": 3}).name), 409)
    assert "streams" in refusal(by_name(), 422)
    assert "cut off" in refusal(merged(centre, export_of(north)[:-1]), 422)
    assert centre.get()["version"] == 0
    for _ in range(2):
        reply = checked(by_name(north.name, south.name, **{"Idempotency-Key": "k"}))
        assert reply == {"version": 1, "accepted": 7, "count": 7}
        north.add(rows(1))


def test_reads_take_a_range_and_state_it(new_stream):
    stream, now = new_stream(**QUICK, window={"bucket_seconds": 3600, "keep_buckets": 24}), time.time()
    stream.add({"points": [[1, 1], [2, 2], [3, 3]], "time": [now - 5 * 3600, now, now - 3 * 3600]})
    assert "older" in refusal(stream.post({"points": [[0, 0]], "time": now - 25 * 3600}), 422)
    recent = stream.get("/coreset", since="-1h")
    assert (recent["points"], recent["indices"], recent["count"]) == ([[2, 2]], [1], 1)
    since, until = (datetime.fromisoformat(recent[end]).timestamp() for end in ("since", "until"))
    assert since <= now - 3000 < now < until == since + 7200
    assert stream.get("/summary", until=recent["since"])["mean"] == [2, 2]
    assert stream.ask("/evaluate?until=-2h", ORIGIN)["cost"] == 20
    assert stream.ask("/evaluate", ORIGIN)["cost"] == 28
    assert stream.ask("/fit?since=-1h", {"type": "kmeans", "k": 1})["model"]["centers"] == [[2, 2]]
    assert [each["cost"] for each in stream.ask("/trend", ORIGIN)["buckets"]] == [2, 18, 8]
    assert "since" in refusal(stream.http.get(f"{stream.path}/summary?since=soon"), 422)
    assert "window" in refusal(stream.http.get(f"{new_stream(dim=1).path}/summary?since=-1h"), 422)


def test_a_tag_holds_only_while_the_range_does(new_stream):
    stream = new_stream(**QUICK, window={"bucket_seconds": 10**7, "keep_buckets": 5})
    stream.add(rows(3))
    tag = stream.http.get(f"{stream.path}/coreset?since=-1s").headers["ETag"]
    for query, status in (("since=-1s", 304), ("since=-2s", 304), ("since=-1s&size=2", 200), ("", 200)):
        response = stream.http.get(f"{stream.path}/coreset?{query}", headers={"If-None-Match": tag})
        assert response.status_code == status


def test_buckets_leave_reads_and_redis_with_no_write(service, new_stream):
    stream = new_stream(**QUICK, window={"bucket_seconds": 1, "keep_buckets": 3})
    stream.add(np.full((LEAF, 2), 0.123))
    stream.add(np.full((2, 2), 0.123))
    trace, first = np.float64(0.123).tobytes(), stream.http.get(f"{stream.path}/coreset")
    assert first.json()["count"]
    assert trace in stored(service, stream)
    eventually(lambda: not stream.get("/summary")["count"])
    later = stream.http.get(f"{stream.path}/coreset", headers={"If-None-Match": first.headers["ETag"]})
    assert (later.json()["points"], stream.get()["count"], stream.get()["version"]) == ([], 0, 2)
    eventually(lambda: trace not in stored(service, stream))


@pytest.mark.parametrize("place", [5, 2 * LEAF, 3 * LEAF + 1])
def test_a_deleted_item_is_in_no_read_and_no_key(service, new_stream, place):
    stream, points = new_stream(**QUICK, retain=True), rows(3 * LEAF + 4)
    points[place], ids = 98765.4321, ["the secret one" if i == place else i for i in range(len(points))]
    for part in (slice(-4), slice(-4, None)):
        stream.add({"points": points[part].tolist(), "ids": ids[part]})
    traces, widest = (points[place, 0].tobytes(), b"the secret one"), {"type": "kcenter", "centers": [[0, 0]]}
    assert all(trace in stored(service, stream) for trace in traces)
    assert stream.ask("/evaluate", widest)["lower"] > 1e5
    asked = {"indices": [place]} if place == 5 else {"ids": ["the secret one"]}
    assert stream.ask("/deletions", asked) == {"version": 3, "deleted": 1, "count": len(points) - 1}
    assert not any(trace in stored(service, stream) + export_of(stream) for trace in traces)
    assert stream.ask("/evaluate", widest)["upper"] < 10
    assert stream.get("/summary")["max"] == np.delete(points, place, 0).max(0).tolist()


def test_bad_deletions_are_refused(new_stream):
    def asked(body, retain=True):
        stream = new_stream(dim=1, retain=retain)
        return stream.http.post(f"{stream.path}/deletions", json=body)

    assert "retain" in refusal(asked({"ids": [1]}, retain=False), 409)
    for body, fault in (
        ({}, "either"),
        ({"id": [1]}, "unknown"),
        ({"indices": [-1]}, "indices[0]"),
        ({"ids": [None]}, "ids[0]"),
    ):
        assert fault in refusal(asked(body), 422)


def test_a_deleted_item_leaves_the_disk_when_redis_rewrites_its_file(service, new_stream):
    def on_disk():
        with suppress(FileNotFoundError):  # Redis has just removed an old file.
            return sum(
                stream.name.upper().encode() in path.read_bytes() for path in service.data_dir.rglob("*.aof")
            )

    stream = new_stream(dim=1, retain=True)
    stream.add({"points": [[1], [2]], "ids": [stream.name.upper(), "other"]})
    stream.ask("/deletions", {"indices": [0]})
    assert on_disk()
    with service.redis() as redis:
        eventually(lambda: not redis.info("persistence")["aof_rewrite_in_progress"])
        redis.bgrewriteaof()
    eventually(lambda: on_disk() == 0)
