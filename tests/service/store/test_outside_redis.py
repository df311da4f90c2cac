import select
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

import numpy as np
import pytest
from processes import COMMAND, OutsideRedis, Remote, Service, environment, eventually, npy, refusal

from corestream import Settings
from corestream.io.bodies import BodyReader
from corestream.trees.windows import Span
from corestream_service.errors import CannotStart
from corestream_service.process.preflight import check_at_start
from corestream_service.store.catalog import Catalog
from corestream_service.store.connection import Connection
from corestream_service.store.trees import Trees
from corestream_service.store.write_request import WriteRequest
from corestream_service.store.writer import Writer

NPY_READER = BodyReader("npy", 2**28)


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with OutsideRedis(tmp_path_factory.mktemp("redis")) as running:
        yield running


@pytest.fixture(scope="module")
def replicas(redis, tmp_path_factory):
    """Two services on one Redis. The second caches nothing, and has its URL from a variable."""
    first = Service(tmp_path_factory.mktemp("first"), "--redis-url", redis.url)
    second = Service(tmp_path_factory.mktemp("second"), "--cache-mb", "0", CORESTREAM_REDIS_URL=redis.url)
    with first, second:
        yield first, second
    assert redis.password not in first.log + second.log


def test_writers_on_two_processes_all_succeed_and_readers_see_whole_commits(replicas):
    streams = [Remote(replica.http, "shared").create(dim=2, size=20) for replica in replicas]

    def write(seed):
        rng, stream, sent = np.random.default_rng(seed), streams[seed % 2], {}
        for _ in range(12):
            rows = rng.normal(size=(rng.choice([1, 50, 3000, 9000]), 2))
            receipt = stream.add(rows)
            sent[receipt["count"]] = rows
            seen = streams[1 - seed % 2].get("/coreset")
            assert seen["count"] >= receipt["count"]
            assert sum(seen["weights"]) == pytest.approx(seen["count"])
        return sent

    with ThreadPoolExecutor(6) as pool:
        batches = {end: rows for sent in pool.map(write, range(6)) for end, rows in sent.items()}
    rows, coreset = np.concatenate([batches[end] for end in sorted(batches)]), streams[0].get("/coreset")
    assert (coreset["version"], coreset["count"]) == (72, len(rows))
    assert coreset["points"] == rows[coreset["indices"]].tolist()
    assert coreset == streams[1].get("/coreset")


def test_a_process_notices_that_another_has_replaced_the_stream(replicas):
    here, there = (Remote(replica.http, "replaced") for replica in replicas)
    first = here.create(dim=1).add({"points": [[1]]}, key="k")
    assert there.add({"points": [[1]]}, key="k") == first
    assert here.get("/coreset")["points"] == [[1]]
    there.http.delete(there.path)
    there.create(dim=2).add({"points": [[2, 3]]})
    here.add({"points": [[4, 5]]}, key="k")
    assert here.get("/coreset")["points"] == [[2, 3], [4, 5]]


def test_redis_out_of_memory_stops_only_writes_and_passes(redis, replicas):
    http = replicas[1].http
    kept, dropped = (Remote(http, name).create(dim=1) for name in ("kept", "dropped"))
    kept.add({"points": [[1]]})
    (retained := Remote(http, "retained").create(dim=1, retain=True)).add({"points": [[1], [2]]})
    redis.client.config_set("maxmemory", 1)
    try:
        assert "out of memory" in refusal(kept.post({"points": [[2]]}), 503)
        assert "out of memory" in refusal(http.put("/v1/streams/more", json={"dim": 1}), 503)
        assert kept.create(dim=1).get("/coreset")["points"] == [[1]]
        assert http.get("/v1/streams").status_code == 200
        assert retained.ask("/deletions", {"indices": [0]})["count"] == 1
        assert http.delete(dropped.path).status_code == 204
    finally:
        redis.client.config_set("maxmemory", 0)
    assert kept.add({"points": [[2]]})["count"] == 2


def test_redis_away_gives_503_until_it_is_back(redis, replicas):
    http = replicas[0].http
    stream = Remote(http, "away").create(dim=1)
    stream.add({"points": [[1]]})
    redis.stop(signal.SIGKILL)
    try:
        for response in (stream.post({"points": [[2]]}), http.get(stream.path), http.get("/readyz")):
            assert "Redis cannot be reached" in refusal(response, 503)
        assert http.get("/healthz").status_code == 200
    finally:
        redis.start()
    eventually(lambda: http.get("/readyz").is_success)
    assert stream.add({"points": [[2]]})["count"] == 2


def test_a_redis_that_may_lose_data_is_refused_or_named_at_start(outside_redis, caplog):
    check_at_start(outside_redis.url)
    assert not caplog.text
    outside_redis.client.config_set("appendfsync", "everysec")
    check_at_start(outside_redis.url)
    assert "does not sync every commit" in caplog.text
    outside_redis.client.config_set("maxmemory-policy", "allkeys-lru")
    with pytest.raises(CannotStart, match="allkeys-lru"):
        check_at_start(outside_redis.url)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis://:hunter2@127.0.0.1:{port}", "refuses the user name or password"),
        ("redis://:hunter2/x@127.0.0.1:{port}", "percent-encoded"),
        ("unix://:hunter2@{folder}/absent.sock", "cannot be reached"),
    ],
)
def test_a_bad_url_stops_the_start_without_showing_the_password(redis, tmp_path, url, cause):
    command = [*COMMAND, "serve", "--port", "0", "--redis-url", url.format(port=redis.port, folder=tmp_path)]
    ended = subprocess.run(command, capture_output=True, text=True, env=environment(), timeout=60)
    assert ended.returncode == 1
    assert cause in ended.stderr
    assert "hunter2" not in ended.stdout + ended.stderr


class Process:
    """The store as one service process has it."""

    def __init__(self, url):
        self.redis = Connection(url)
        self.trees = Trees(self.redis, 2**24)
        self.writer = Writer(self.redis, self.trees)

    def close(self):
        self.redis.close()

    def add(self, name, rows, read=NPY_READER):
        return self.writer.add(name, [WriteRequest(bytearray(npy(np.array(rows, float))), read, None)])[0]

    def values(self, name):
        return (
            self.trees.read(name, Span(), lambda _, view: view.snapshot()).coreset().points.ravel().tolist()
        )


@contextmanager
def interrupted(redis, reply_end, meanwhile, hangs_up):
    """The URL of a relay that runs `meanwhile` at a script's first reply that ends so, and may lose it."""
    done = []

    def pass_on(client, up):
        scripted = False
        while True:
            source = select.select([client, up], [], [])[0][0]
            if not (data := source.recv(2**20)):
                return
            scripted |= b"EVAL" in data
            if source is up and scripted and data.endswith(reply_end) and not done:
                done.append(meanwhile())
                if hangs_up:
                    return
            (up if source is client else client).sendall(data)

    def serve(client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", redis.port)) as up:
            pass_on(client, up)

    def relay(listener):
        with suppress(OSError):
            while True:
                threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, args=[listener], daemon=True).start()
        yield f"redis://:{redis.password}@127.0.0.1:{listener.getsockname()[1]}"
    assert done


@pytest.mark.parametrize(
    ("rows", "reply_end", "hangs_up", "first"),
    [
        pytest.param(1, b":1\r\n", True, True, id="a script's reply is lost"),
        pytest.param(5000, b"*3\r\n:1\r\n:1\r\n:1\r\n", True, True, id="a transaction's reply is lost"),
        pytest.param(5000, b"$-1\r\n", True, False, id="the link breaks before a transaction"),
        pytest.param(5000, b"$-1\r\n", False, False, id="a rival commits before a transaction"),
    ],
)
def test_an_interrupted_commit_counts_once_even_without_a_key(redis, rows, reply_end, hangs_up, first):
    """5,000 rows of 8 numbers are too many bytes for a script, and few enough to stay in the buffer."""
    name = f"lost-{rows}-{hangs_up}-{first}"
    with ExitStack() as stack:
        rival = stack.enter_context(closing(Process(redis.url)))
        Catalog(rival.redis).create(name, Settings(dim=8, size=10_000))
        url = stack.enter_context(interrupted(redis, reply_end, lambda: rival.add(name, [[2] * 8]), hangs_up))
        unlucky = stack.enter_context(closing(Process(url)))
        assert unlucky.add(name, [[1] * 8] * rows).version == (1 if first else 2)
        expected = [1] * 8 * rows + [2] * 8 if first else [2] * 8 + [1] * 8 * rows
        assert unlucky.values(name) == rival.values(name) == expected
        assert redis.client.llen(f"corestream:{{{name}}}:pending") == 2


def test_a_read_starts_again_if_the_buffer_is_replaced_under_it(redis):
    with closing(Process(redis.url)) as writer:
        Catalog(writer.redis).create("swapped", Settings(dim=1))
        writer.add("swapped", [[1]])

        def replace():
            Catalog(writer.redis).delete("swapped")
            Catalog(writer.redis).create("swapped", Settings(dim=1))
            writer.add("swapped", [[2], [3]])

        mark = redis.client.lindex("corestream:{swapped}:marks", 0)
        with interrupted(redis, mark + b"\r\n*0\r\n", replace, False) as url, closing(Process(url)) as reader:
            assert reader.values("swapped") == [2, 3]


def test_a_slow_writer_gets_the_lease_and_a_dead_ones_lease_lapses(redis, monkeypatch):
    with closing(Process(redis.url)) as slow, closing(Process(redis.url)) as quick:
        Catalog(slow.redis).create("turns", Settings(dim=1))
        redis.client.set("corestream:{turns}:turn", "a dead writer", px=100)
        assert quick.add("turns", [[0]]).version == 1
        assert not redis.client.exists("corestream:{turns}:turn")
        commit, attempts = slow.writer._commit, []
        with ThreadPoolExecutor(1) as pool:

            def overtaken(*arguments):
                attempts.append(pool.submit(quick.add, "turns", [[0]]))
                with suppress(TimeoutError):
                    attempts[-1].result(0.02)
                commit(*arguments)

            monkeypatch.setattr(slow.writer, "_commit", overtaken)
            slow.add("turns", [[1]])
        assert len(attempts) < 10
        assert sorted(quick.values("turns")) == [0] * (len(attempts) + 1) + [1]


def test_a_lease_is_extended_for_its_holder_and_refused_to_others(redis):
    with closing(Process(redis.url)) as holder, closing(Process(redis.url)) as other:
        state = Catalog(holder.redis).create("held", Settings(dim=1))[0]
        for seconds in (20, 200, 1):
            assert holder.writer._lease.acquire("held", seconds) == state.revision
        assert other.writer._lease.acquire("held", 6000) is None
        assert 60 < redis.client.ttl("corestream:{held}:turn") <= 600


def test_a_process_fetches_only_what_it_has_not_seen(tmp_path):
    redis = OutsideRedis(tmp_path)  # Its own, as running services also talk to the shared one.

    def bytes_sent(action):
        before = redis.client.info("stats")["total_net_output_bytes"]
        action()
        return redis.client.info("stats")["total_net_output_bytes"] - before

    with redis, closing(Process(redis.url)) as writer, closing(Process(redis.url)) as reader:
        Catalog(writer.redis).create("seen", Settings(dim=4, size=10))
        rng = np.random.default_rng(0)
        for count in (30_000, 2000, 10_000, 2000):
            writer.add("seen", rng.normal(size=(count, 4)))
        assert bytes_sent(lambda: writer.values("seen")) < 10_000
        assert bytes_sent(lambda: reader.values("seen")) > 200_000
        writer.add("seen", [[1, 2, 3, 4]])
        assert bytes_sent(lambda: reader.values("seen")) < 10_000
        assert reader.values("seen") == writer.values("seen")
