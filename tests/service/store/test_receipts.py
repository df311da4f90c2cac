"""Records of past writes: what they prevent, and that they stay few."""

import hashlib
from contextlib import closing

import numpy as np
import pytest
from processes import OutsideRedis, Service, checked, eventually, npy, refusal

from corestream import Incompatible, InvalidInput, Receipt, Settings
from corestream.io.bodies import BodyReader
from corestream.trees.codec import ExportedBookmark
from corestream.trees.deletion import deletion_for
from corestream_service.errors import RedisFull, Unavailable
from corestream_service.store import bookmarks, receipts
from corestream_service.store.catalog import Catalog
from corestream_service.store.connection import Connection
from corestream_service.store.keys import keys_of
from corestream_service.store.receipts import STEP, RetryKey, parse_idempotency_key
from corestream_service.store.trees import Trees
from corestream_service.store.write_request import WriteRequest
from corestream_service.store.writer import Writer


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with OutsideRedis(tmp_path_factory.mktemp("redis")) as running:
        yield running


@pytest.fixture
def redis(server):
    server.client.flushall()
    with closing(Connection(server.url)) as connection:
        Catalog(connection).create("a", Settings(dim=1, retain=True))
        yield connection


def batch(value, key=None, **options):
    key = parse_idempotency_key(key) if isinstance(key, str) else key
    return WriteRequest(bytearray(npy(np.array([[value]], float))), BodyReader("npy", 2**28), key, **options)


def add_keyed(writer, numbers):
    for start in range(0, len(numbers), 500):
        outcomes = writer.add("a", [batch(i, str(i)) for i in numbers[start : start + 500]])
        assert all(isinstance(outcome, Receipt) for outcome in outcomes)


def count_of(redis):
    return Catalog(redis).state("a").head.count


def test_a_producers_write_counts_once_and_a_late_copy_of_an_older_one_is_refused(new_stream):
    def post(value, producer):
        headers = {"Producer": producer}
        return stream.http.post(f"{stream.path}/batches", json={"points": [[value]]}, headers=headers)

    stream = new_stream(dim=1)
    first = checked(post(1, "p 1"))
    assert checked(post(1, "q 1"))["count"] == 2
    assert checked(post(1, "p 1")) == first
    assert "another body" in refusal(post(2, "p 1"), 422)
    refusal(post("bad", "p 7"), 422)
    assert checked(post(1, "p 7"))["count"] == 3
    assert "older" in refusal(post(1, "p 1"), 409)
    assert stream.add({"points": [[1]]}, key="p")["count"] == 4
    for header in ("p", "p -1", "p 1.5", f"p {10**18}", "p q 1"):
        assert "Producer header" in refusal(post(1, header), 422)


def test_a_key_that_was_stored_with_its_quotes_still_holds(redis):
    writer = Writer(redis, Trees(redis, 0))
    as_released = RetryKey("", (hashlib.blake2b(b'"k"', digest_size=16).digest(),))
    first = writer.add("a", [batch(1, as_released), batch(2, "k")])
    assert writer.add("a", [batch(1, '"k"'), batch(2, "k")]) == first
    assert count_of(redis) == 2


def test_past_the_limit_the_oldest_keys_go(server, redis):
    writer = Writer(redis, Trees(redis, 0), most_receipts=50)
    for start in range(0, 200, 10):
        add_keyed(writer, range(start, start + 10))
    assert server.client.hlen(keys_of("a").receipts) == server.client.zcard(keys_of("a").expiries) == 50
    add_keyed(writer, range(160, 200))
    assert count_of(redis) == 200
    add_keyed(writer, [0])
    assert count_of(redis) == 201


def test_many_keys_are_never_left_for_redis_to_free_at_once(server, redis):
    keys = keys_of("a")
    add_keyed(Writer(redis, Trees(redis, 0)), range(3 * STEP))
    assert server.client.ttl(keys.receipts) == server.client.ttl(keys.expiries) == -1
    oldest = server.client.zrange(keys.expiries, 0, 2 * STEP + 499)
    server.client.zadd(keys.expiries, dict.fromkeys(oldest, 1))
    assert redis.run("trim", "a", 10**6, STEP) == STEP
    receipts.trim_receipts(redis, ["absent", "a"], 10**6)
    assert server.client.hlen(keys.receipts) == server.client.zcard(keys.expiries) == 501
    assert all(
        0 < server.client.ttl(key) <= receipts.LIFETIME_SECONDS for key in (keys.receipts, keys.expiries)
    )


def test_a_service_frees_the_lapsed_keys_of_a_quiet_stream_without_a_commit(server, redis, tmp_path):
    keys = keys_of("a")
    add_keyed(Writer(redis, Trees(redis, 0)), range(2 * STEP))
    server.client.zadd(keys.expiries, dict.fromkeys(server.client.zrange(keys.expiries, 0, -1), 1))
    revision = server.client.hget(keys.state, "revision")
    with Service(tmp_path, until="/healthz", CORESTREAM_REDIS_URL=server.url):
        eventually(lambda: not server.client.exists(keys.receipts, keys.expiries))
    assert server.client.hget(keys.state, "revision") == revision


def test_new_bookmarks_stop_at_their_limit_and_old_ones_still_move(redis, monkeypatch):
    monkeypatch.setattr(bookmarks, "MAX_BOOKMARKS", 1)
    writer = Writer(redis, Trees(redis, 0))
    moves = ["a - 1", "a 1 2", "b - 1"]
    *stored, refused = (writer.add("a", [batch(1, move=bookmarks.parse_move(move))])[0] for move in moves)
    assert [receipt.count for receipt in stored] == [1, 2]
    assert "limit" in str(refused)


def test_a_merge_brings_the_newest_bookmarks_that_fit_within_the_limit(redis, monkeypatch):
    monkeypatch.setattr(bookmarks, "MAX_BOOKMARKS", 2)
    arriving = [
        ExportedBookmark(*each) for each in [("a", "new", 9), ("b", "1", 2), ("c", "1", 3), ("a", "old", 1)]
    ]
    assert bookmarks.merged_bookmarks(redis, "a", arriving) == {"a": "new 9", "c": "1 3"}


def test_an_outage_within_a_group_fails_only_the_writes_that_were_not_committed(server, redis):
    class Outage:
        def apply(self, _):
            server.client.config_set("min-replicas-to-write", 1)
            raise Incompatible("refused")

    writer = Writer(redis, Trees(redis, 0))
    [earlier] = writer.add("a", [batch(0, "earlier")])
    outage = WriteRequest(bytearray(), lambda *_: Outage())
    try:
        outcomes = writer.add("a", [batch(1), outage, batch(np.nan), batch(0, "earlier")])
        outcomes += writer.add("a", [batch(2), batch(np.nan), batch(0, "earlier")])
    finally:
        server.client.config_set("min-replicas-to-write", 0)
    stored = [Receipt, Incompatible, InvalidInput, Receipt]
    assert list(map(type, outcomes)) == [*stored, Unavailable, InvalidInput, Receipt]
    assert outcomes[3] == outcomes[6] == earlier
    assert count_of(redis) == 2


def test_when_a_group_is_tried_one_by_one_those_committed_keep_their_receipts(server, redis, monkeypatch):
    def admit(size, frees):
        sizes.append(size)
        if len(sizes) == 1:
            raise Unavailable("the disk is full")
        if len(sizes) == 3:
            server.client.config_set("min-replicas-to-write", 1)

    sizes = []
    monkeypatch.setattr(redis, "admit", admit)
    try:
        outcomes = Writer(redis, Trees(redis, 0)).add("a", [batch(1), batch(2), batch(3)])
    finally:
        server.client.config_set("min-replicas-to-write", 0)
    assert list(map(type, outcomes)) == [Receipt, Unavailable, Unavailable]
    assert count_of(redis) == 1


def test_a_full_redis_refuses_a_batch_and_takes_the_deletion_that_came_with_it(server, redis):
    writer = Writer(redis, Trees(redis, 0))
    writer.add("a", [batch(1)])
    deletion = WriteRequest(bytearray(), lambda _, scheme: deletion_for(scheme.settings, None, [0]))
    server.client.config_set("maxmemory", 1)
    try:
        refused, deleted = writer.add("a", [batch(2), deletion])
    finally:
        server.client.config_set("maxmemory", 0)
    assert isinstance(refused, RedisFull)
    assert (deleted.accepted, count_of(redis)) == (1, 0)
