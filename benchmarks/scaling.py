"""Ingest with one worker and with two, and what each million rows costs Redis."""

import argparse
import os
import time

from common import Table
from serving import served
from wire import DIM, bodies, measured, posts

CLIENTS = 8
# (format, rows in a batch, streams)
LOADS = [("JSON", 1000, 8), ("JSON", 10_000, 1), ("npy", 10_000, 8), ("npy", 100_000, 1), ("npy", 10_000, 1)]


def run(service, load, seconds):
    """Million rows a second, and the service's `usage` for each million."""
    name, rows, streams = load
    paths, batches = [service.create(f"s{number}", dim=DIM) for number in range(streams)], bodies(name, rows)
    sources = [posts(path, name, batches) for path in paths] * (CLIENTS // streams)
    measured(service, sources, 0.5)
    before, start = service.usage(), time.perf_counter()
    millions = sum(map(len, measured(service, sources, seconds))) * rows / 1e6
    rate, used = millions / (time.perf_counter() - start), (service.usage() - before) / millions
    for path in paths:
        service.http.delete(path)
    return rate, used


def results(workers, cores, seconds):
    """For each load. The service is held to `cores`; Redis and the clients may use all."""
    every = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(every)[:cores])
    with served("--workers", str(workers), ready=workers) as service:
        os.sched_setaffinity(0, every)
        for child in service.process.children():
            if child.name().endswith("-server"):
                child.cpu_affinity(list(every))
        return [run(service, load, seconds) for load in LOADS]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="for each figure")
    seconds = parser.parse_args().seconds
    pinned, one, two = (results(*shape, seconds) for shape in ((1, 1), (1, 2), (2, 2)))
    labels = [
        f"{rows:,} rows, {name}, {streams} stream{'s' * (streams > 1)}" for name, rows, streams in LOADS
    ]
    table = Table(
        "M rows/s", "1 worker, 1 core", "1 worker, 2 cores", "2 workers", "gain on 1 core", "gain on 2 cores"
    )
    for label, (alone, _), (single, _), (double, _) in zip(labels, pinned, one, two, strict=True):
        table.row(label, alone, single, double, double / alone, double / single)
    table = Table(
        "for 1M rows, 2 workers",
        "service CPU, ms",
        "Redis CPU, ms",
        "MB to Redis",
        "MB from Redis",
        "service / Redis",
    )
    for label, (_, (ours, theirs, received, sent)) in zip(labels, two, strict=True):
        table.row(label, ours * 1e3, theirs * 1e3, received / 1e6, sent / 1e6, ours / theirs)


if __name__ == "__main__":
    main()
