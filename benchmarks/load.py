"""Request rates with 32 clients, and how long quick requests take while large batches come in."""

import argparse
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from common import Table
from serving import served
from wire import DIM, FORMATS, bodies, measured, posts, request

CLIENTS = 32


def rates(service, reads, seconds):
    sources = {name: itertools.repeat(each) for name, each in reads.items()}
    for name, keyed in [("npy", False), ("JSON", False), ("JSON", True)]:
        stream = service.create(f"small-{name}-{keyed}", dim=DIM)
        sources[f"10 rows, {name}{', with a key' * keyed}"] = posts(stream, name, bodies(name, 10), keyed)
    table = Table("request", "per second", "share of /healthz", "median, ms", "CPU each, µs")
    floor = None
    for name, source in sources.items():
        before = sum(service.process.cpu_times()[:2])
        taken = np.concatenate(measured(service, [source] * CLIENTS, seconds))
        cpu, floor = (sum(service.process.cpu_times()[:2]) - before) / len(taken), floor or len(taken)
        table.row(name, len(taken) / seconds, len(taken) / floor, np.median(taken), cpu * 1e6)


def beside_large_batches(service, reads, seconds):
    table = Table("batches", "M rows/s", *(f"{name}: median, 99%, worst, ms" for name in reads))
    for name, rows in itertools.product(FORMATS, (10_000, 1_000_000)):
        stream, batches = service.create(f"large-{name}-{rows}", dim=DIM), itertools.cycle(bodies(name, rows))

        def ingest(stream=stream, batches=batches, media_type=FORMATS[name][0]):
            start = time.perf_counter()
            while time.perf_counter() - start < seconds:
                count = service.post(stream, next(batches), media_type)["count"]
            return count / (time.perf_counter() - start)

        with ThreadPoolExecutor(1) as pool:
            rate = pool.submit(ingest)
            waits = measured(service, map(itertools.repeat, reads.values()), seconds, pause=0.01)
        cells = (", ".join(f"{ms:.1f}" for ms in np.percentile(each, [50, 99, 100])) for each in waits)
        table.row(f"{rows:,} rows, {name}", rate.result() / 1e6, *cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=4, help="for each line")
    seconds = parser.parse_args().seconds
    with served() as service:
        quiet = service.create("quiet", dim=DIM)
        service.post(quiet, bodies("npy", 100_000)[0])
        tag = service.http.get(f"{quiet}/coreset").headers["ETag"]
        poll = request(f"GET {quiet}/coreset", [f"If-None-Match: {tag}"])
        reads = {"/healthz": request("GET /healthz"), "unchanged poll": poll}
        rates(service, reads, seconds)
        beside_large_batches(service, reads, seconds)


if __name__ == "__main__":
    main()
