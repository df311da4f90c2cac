"""Two services, one of them with two workers, on a three-node Redis Cluster."""

import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import numpy as np
import psutil
import pytest
from fleets import FLEET, LAST_HOURS, monitor_samples, readings
from forests import LEAF, QUICK, rows
from processes import Remote, Service, checked, eventually, redis_cluster, refusal

from corestream_client import Client


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with redis_cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture(scope="module")
def services(nodes, tmp_path_factory):
    def service(node, *options):
        return Service(
            tmp_path_factory.mktemp("replica"), *options, until="/healthz", CORESTREAM_REDIS_URL=node.url
        )

    with service(nodes[0], "--max-body-mb", "1") as single, service(nodes[1], "--workers", "2") as double:
        yield single, double
    assert "Traceback" not in single.log + double.log, single.log + double.log


def through_each(services, name, **settings):
    return [Remote(service.http, name).create(**QUICK | settings) for service in services]


def workers_of(service):
    children = psutil.Process(service.process.pid).children()
    return [child for child in children if "--multiprocessing-fork" in child.cmdline()]


@pytest.mark.parametrize("window", [None, {"bucket_seconds": 1}])
def test_every_batch_counts_once_and_no_reader_sees_half_a_commit(services, window):
    streams = through_each(services, f"shared-{window is None}", window=window)
    sizes = np.random.default_rng(0).choice([2, 600, 5000, LEAF + 2], 60).tolist()

    def write(number):
        """Each batch has the mean (0, 1), which no part of it has. It is sent to both services at once."""
        batch = np.column_stack(
            [np.repeat([-1.0, 1.0], sizes[number // 2] // 2), np.ones(sizes[number // 2])]
        )
        return streams[number % 2].add(batch, key=str(number // 2))

    with ThreadPoolExecutor(6) as pool:
        writes, seen = [], []
        for start in range(0, 120, 20):  # In waves, since a read may outlast all the writes of one.
            writes += [pool.submit(write, number) for number in range(start, start + 20)]
            seen += [stream.get("/summary") for stream in streams]
            while not all(each.done() for each in writes):
                seen += [stream.get("/summary") for stream in streams]
    receipts = [write.result() for write in writes]
    assert receipts[::2] == receipts[1::2]
    counts = {0: 0} | {receipt["version"]: receipt["count"] for receipt in receipts}
    assert (sorted(counts), counts[60]) == (list(range(61)), sum(sizes))
    assert len({summary["version"] for summary in seen}) > 2
    for summary in seen:
        assert summary["count"] == counts[summary["version"]]
        assert sum(node["weight"] for node in summary["nodes"]) == pytest.approx(summary["count"])
        assert not summary["count"] or summary["mean"] == pytest.approx([0, 1], abs=1e-9)
    assert streams[0].get("/coreset")["indices"] == streams[1].get("/coreset")["indices"]


def test_an_exports_bookmark_is_that_of_its_items_while_a_producer_goes_on(services):
    def write(number):
        """It is sent to both services at once."""
        step = number // 2 + 1
        headers = {"Producer": f"p {step}", "Bookmark": f"rows {step - 1 or '-'} {step}"}
        stream = streams[number % 2]
        return checked(stream.http.post(f"{stream.path}/batches", json={"points": [[0, 0]]}, headers=headers))

    def produce():
        return [list(pool.map(write, [number, number + 1])) for number in range(0, 80, 2)]

    streams = through_each(services, "marked")
    with ThreadPoolExecutor(3) as pool:
        producing = pool.submit(produce)
        copies = []
        while not producing.done() and len(copies) < 10:
            copies.append(Remote(streams[1].http, f"marked-{len(copies)}").create(**QUICK))
            copies[-1].ask("/merge", {"streams": ["marked"]})
        receipts = producing.result()
    assert [(first["count"], second["count"]) for first, second in receipts] == [
        (count, count) for count in range(1, 41)
    ]
    for copy in copies:
        assert copy.get("/bookmarks/rows")["position"] == str(copy.get()["count"] or "-")


def test_streams_spread_over_the_nodes_and_merge_across_them(nodes, services):
    names = [f"shard-{number}" for number in range(9)]
    for name in names:
        through_each(services, name)[0].add(rows(10))
    assert all(node.client.keys("corestream:{shard-*}:state") for node in nodes)
    assert through_each(services, "whole")[1].ask("/merge", {"streams": names})["count"] == 90
    http = services[1].http
    assert set(names) <= {stream["name"] for stream in http.get("/v1/streams").json()["streams"]}
    assert [http.delete(f"/v1/streams/{name}").status_code for name in names] == [204] * 9
    assert not any(node.client.keys("*shard-*") for node in nodes)


def test_a_stream_beyond_the_limit_of_a_body_is_merged_by_name_or_as_an_export(nodes, services):
    (bulky := through_each(services, "bulky", retain=True)[1]).add(rows(9 * LEAF))
    export = bulky.http.get(f"{bulky.path}/export").content
    named, sent = (through_each(services, name, retain=True)[0] for name in ("named", "sent"))
    named.ask("/merge", {"streams": ["bulky"]})
    sent.http.post(f"{sent.path}/merge", content=export, headers={"Content-Type": "application/octet-stream"})
    assert len(export) > 2**20
    assert named.get("/coreset") == sent.get("/coreset") == bulky.get("/coreset")
    assert not any(node.client.keys("*stage*") for node in nodes)


def test_events_and_deletions_reach_the_other_service(services):
    here, there = through_each(services, "heard", retain=True)
    with there.http.stream("GET", f"{there.path}/events", params={"limit": 2}) as response:
        events = (line for line in response.iter_lines() if line.startswith("data:"))
        next(events)
        here.add({"points": [[1, 2], [3, 4]], "ids": ["a", "b"]})
        assert '"count":2' in next(events).replace(" ", "")
    assert there.get("/coreset")["ids"] == ["a", "b"]
    here.ask("/deletions", {"ids": ["a"]})
    assert there.get("/coreset")["ids"] == ["b"]


def test_models_and_monitors_are_shared_and_every_process_has_each_score_once(services):
    with Client(services[0].url) as here, Client(services[1].url) as there:
        fleet = here.create("watched", **FLEET)
        fleet.add(**readings(time.time(), faulty="c"))
        for center in (1, 2):
            fleet.save_model("m", {"type": "kmeans", "centers": [[center, 0]]})
            assert there.stream("watched").predict("m", [[0, 0]]).scores == [-(center**2)]
        monitor = fleet.save_monitor("fleet", **LAST_HOURS)
        assert there.stream("watched").monitor("fleet") == monitor

        def scrapes():
            """Each has a connection of its own, and they stay open, so both workers get some."""
            with ExitStack() as stack:
                clients = [
                    stack.enter_context(httpx.Client(base_url=each.url, trust_env=False))
                    for each in services * 2
                ]
                return {monitor_samples(http, "watched").get(("drift_score", "fleet")) for http in clients}

        assert scrapes() == {monitor.score}
        there.stream("watched").delete()
        assert scrapes() == {None}


def test_a_node_that_is_away_gives_503_until_it_is_back(nodes, services):
    stream = through_each(services, "patient")[0]
    stream.add(rows(5))
    node = next(node for node in nodes if node.client.keys("*patient*"))
    node.stop(signal.SIGKILL)
    assert "Redis" in refusal(stream.post(rows(1), key="one"), 503)
    node.start()
    eventually(lambda: stream.post(rows(1), key="one").is_success)
    assert stream.get()["count"] == 6


def test_the_other_streams_are_listed_and_expire_while_a_node_is_away(nodes, services):
    names = [f"brief-{number}" for number in range(9)]
    for name in names:
        through_each(services, name, window={"bucket_seconds": 1, "keep_buckets": 3})[0].add(rows(5))
    away = next(node for node in nodes if not node.client.keys("corestream:streams"))
    lost = {name for name in names if away.client.keys(f"*{name}*")}
    away.stop(signal.SIGKILL)
    try:
        listing = checked(services[0].http.get("/v1/streams"))
        assert "corestream_requests_total" in services[0].http.get("/metrics").text
        assert set(listing["unavailable"]) & set(names) == lost != set()
        assert {stream["name"] for stream in listing["streams"]} & set(names) == set(names) - lost
        others = [node for node in nodes if node is not away]
        eventually(lambda: not any(node.client.keys("*brief*:pending") for node in others), 12)
    finally:
        away.start()
    eventually(lambda: "unavailable" not in checked(services[0].http.get("/v1/streams")))


def test_a_burst_of_connections_is_spread_and_a_stuck_worker_holds_up_none(services):
    workers, address = workers_of(services[1]), ("127.0.0.1", services[1].http.base_url.port)

    def taken_by_each():
        with ExitStack() as stack:
            links = [stack.enter_context(socket.create_connection(address, 30)) for _ in range(16)]
            for link in links:
                link.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
                assert link.recv(1000).startswith(b"HTTP/1.1 200")
            ports = {link.getsockname()[1] for link in links}
            peers = [[each.raddr.port for each in one.net_connections() if each.raddr] for one in workers]
            return [len(ports.intersection(each)) for each in peers]

    # A worker that the machine leaves waiting is rightly passed over, so a busy moment gets another try.
    eventually(lambda: all(min(taken_by_each()) >= 5 for _ in range(4)))
    workers[0].suspend()
    try:
        assert taken_by_each() == [0, 16]
    finally:
        workers[0].resume()


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
def test_workers_divide_the_cores_if_there_are_enough(services):
    every, shares = sorted(os.sched_getaffinity(0)), [each.cpu_affinity() for each in workers_of(services[1])]
    assert sorted(shares[0] + shares[1]) == (every if len(every) > 1 else every * 2)


def test_workers_that_die_mid_reduce_block_nobody_and_are_replaced(services):
    single, double = through_each(services, "crash", method="cells", size=2000, k=10)
    batch, before = rows(3_000_000), workers_of(services[1])
    assert len(before) == 2
    resting = {worker: worker.memory_info().rss for worker in before}
    with ThreadPoolExecutor(1) as pool:
        doomed = pool.submit(double.post, batch, key="large")
        eventually(
            lambda: any(worker.memory_info().rss > rss + batch.nbytes for worker, rss in resting.items())
        )
        time.sleep(0.05)
        for worker in before:
            worker.kill()
        with pytest.raises(httpx.TransportError):
            doomed.result()
    assert single.add(rows(3))["count"] == 3
    assert eventually(lambda: double.add(batch[:7], key="large"))["count"] == 10
    assert len(set(workers_of(services[1])) - set(before)) == 2


def test_workers_end_with_their_service_even_if_it_is_killed(services):
    def has_ended(worker):
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    for how in (signal.SIGKILL, signal.SIGTERM):
        workers = workers_of(services[1] if how == signal.SIGKILL else services[1].start())
        assert len(workers) == 2
        assert services[1].stop(how) == (0 if how == signal.SIGTERM else -how)
        eventually(lambda workers=workers: all(map(has_ended, workers)))
