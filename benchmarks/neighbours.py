"""A small stream's latency beside heavy fits, heavy evaluates, stalled downloads and 16 wide writers.

The service is told its memory cap, and the run fails if its peak resident memory ever passes that. The heavy
clients run in a process of their own, so that they do not delay the one that measures.
"""

import argparse
import asyncio
import itertools
import multiprocessing
import re
import sys
import time
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import uvloop
from common import Table
from serving import npy, served
from wire import connected, request

WRITERS = 16
WIDE = 512
ROWS_PER_BATCH = 1000
FITTERS = 2
EVALUATORS = 2
DOWNLOADERS = 10
CENTERS = 10_000
QUERY_DIM = 32
LARGE_DIM = 512
LARGE_SIZE = 23_000  # A coreset of 94 MB.
MOST_SLOWDOWN = 5
PAUSE_SECONDS = 0.005
# These wait in no queue of the service, so they show what the cores, the GIL and Redis add.
FLOORS = ("/healthz", "PING to Redis")
JSON = ["Content-Type: application/json"]
NPY = ["Content-Type: application/x-npy"]


def rows(rng, count, dim):
    return rng.normal(size=(count, dim)) + 3 * rng.integers(5, size=(count, 1))


class Neighbours:
    """Each client repeats one kind of request, and waits a second after a refusal."""

    def __init__(self, port, seconds):
        self.port = port
        self.seconds = seconds
        self.outcomes = defaultdict(Counter)

    async def repeat(self, kind, requests, stalls=False):
        for each in requests:
            outcome = await self.send(kind, each, stalls)
            self.outcomes[kind][outcome] += 1
            if outcome != "200":
                await asyncio.sleep(1)

    async def send(self, kind, message, stalls):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        try:
            writer.writelines(message)
            head = await reader.readuntil(b"\r\n\r\n")
            status = head[9:12].decode()
            if stalls and status == "200":
                self.outcomes[kind]["stalled"] += 1
                writer.transport.pause_reading()
                await asyncio.sleep(self.seconds)
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            return status
        finally:
            writer.close()

    async def run(self, kinds):
        rng = np.random.default_rng(1)
        batches = [npy(rows(rng, ROWS_PER_BATCH, WIDE)) for _ in range(8)]
        centers = msgspec.Raw(msgspec.json.encode(rows(rng, CENTERS, QUERY_DIM).round(3).tolist()))
        numbers = itertools.count(1)  # No two requests are equal, so none shares another's computation.

        def writes(number):
            line = f"POST /v1/streams/wide-{number}/batches"
            return (request(line, NPY, batch) for batch in itertools.cycle(batches))

        def posts(route, document):
            return (
                request(f"POST /v1/streams/{route}", JSON, msgspec.json.encode(document(n))) for n in numbers
            )

        def fit(n):
            return {"type": "gmm" if n % 2 else "kmeans", "k": 10 if n % 2 else 300, "n_init": 1, "seed": n}

        def query(n):
            return {"type": "kmeans", "centers": centers, "confidence": 0.9 + n * 1e-6}

        def downloads():
            return (
                request(f"GET /v1/streams/large/coreset?format=npz&size={LARGE_SIZE + n}") for n in numbers
            )

        clients = {
            "writes": [self.repeat("writes", writes(number)) for number in range(WRITERS)],
            "fits": [self.repeat("fits", posts("long/fit", fit)) for _ in range(FITTERS)],
            "evaluates": [self.repeat("evaluates", posts("long/evaluate", query)) for _ in range(EVALUATORS)],
            "downloads": [self.repeat("downloads", downloads(), stalls=True) for _ in range(DOWNLOADERS)],
        }
        for kind in clients.keys() - kinds:
            for client in clients.pop(kind):
                client.close()
        tasks = [asyncio.create_task(client) for each in clients.values() for client in each]
        ended, _ = await asyncio.wait(tasks, timeout=self.seconds, return_when=asyncio.FIRST_EXCEPTION)
        for task in ended:
            task.result()
        return {kind: dict(self.outcomes[kind]) for kind in clients}


def run_neighbours(port, seconds, kinds):
    return uvloop.run(Neighbours(port, seconds).run(kinds))


def small_stream_latencies(service, name, seconds):
    """In milliseconds, by request. Each read follows a write, so none comes from the cache of answers."""
    rng = np.random.default_rng(2)
    stream = service.create(name, dim=2, size=100_000)  # It stays exact, so its reads stay alike.
    service.post(stream, npy(rows(rng, 500, 2)))
    query = b'{"type": "kmeans", "centers": [[0, 0], [6, 6]]}'
    requests = {
        "write of 1 row": request(f"POST {stream}/batches", NPY, npy(rows(rng, 1, 2))),
        "summary": request(f"GET {stream}/summary"),
        "evaluate": request(f"POST {stream}/evaluate", JSON, query),
        "coreset": request(f"GET {stream}/coreset?format=npz"),
    }

    async def ping():
        service.store.ping()

    async def measure():
        taken = defaultdict(list)
        deadline = time.perf_counter() + seconds
        async with connected(service) as ask:
            probes = {kind: partial(ask, message) for kind, message in requests.items()}
            probes |= dict(zip(FLOORS, [partial(ask, request("GET /healthz")), ping], strict=True))
            while time.perf_counter() < deadline:
                for kind, probe in probes.items():
                    start = time.perf_counter()
                    await probe()
                    taken[kind].append(1000 * (time.perf_counter() - start))
                    await asyncio.sleep(PAUSE_SECONDS)
        return taken

    return uvloop.run(measure())


def create_streams(service):
    rng = np.random.default_rng(0)
    for number in range(WRITERS):
        service.create(f"wide-{number}", dim=WIDE)
    service.post(service.create("long", dim=QUERY_DIM, size=20_000), npy(rows(rng, 50_000, QUERY_DIM)))
    service.post(service.create("large", dim=LARGE_DIM, size=31_000), npy(rows(rng, LARGE_SIZE, LARGE_DIM)))


def peak_megabytes(process):
    """The kernel's own record of the peak, which no sampling can miss. Linux only."""
    return int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def main():
    kinds = ["writes", "fits", "evaluates", "downloads"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float, nargs="?", default=60, help="under load")
    parser.add_argument("--memory-mb", type=int, default=2048)
    parser.add_argument("--only", nargs="+", choices=kinds, default=kinds, help="some of the neighbours")
    options = parser.parse_args()
    with served("--memory-mb", str(options.memory_mb)) as service:
        create_streams(service)
        small_stream_latencies(service, "warm-up", 1)
        idle = small_stream_latencies(service, "idle", options.seconds / 4)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            load = pool.apply_async(
                run_neighbours, (service.http.base_url.port, options.seconds, options.only)
            )
            time.sleep(1)
            loaded = small_stream_latencies(service, "loaded", options.seconds - 1)
            outcomes = load.get()
        peak = peak_megabytes(service.process)
        service.http.get("/readyz").raise_for_status()

    table = Table("small stream, ms", "idle: median", "99%", "loaded: median", "99%", "worst", "ratio of 99%")
    ratios = {}
    for kind in idle:
        before, after = np.percentile(idle[kind], [50, 99]), np.percentile(loaded[kind], [50, 99, 100])
        ratios[kind] = after[1] / before[1]
        table.row(kind, *before, *after, ratios[kind])
    print(f"\nOutcomes of the neighbours: {outcomes}")
    print(f"The service's peak memory was {peak:.0f} MB of {options.memory_mb}.")
    slowdown = max(ratio for kind, ratio in ratios.items() if kind not in FLOORS)
    print(f"The 99th percentiles rose up to {slowdown:.1f} times; the aim is {MOST_SLOWDOWN}.")
    if peak > options.memory_mb:
        sys.exit("the service passed its memory cap")
    if {outcome for each in outcomes.values() for outcome in each} - {"200", "429", "stalled"}:
        sys.exit("a neighbour got something other than an answer or a 429")


if __name__ == "__main__":
    main()
