"""Ingest with one worker and with two, and what each million rows costs Redis."""

import argparse
import os
import time

import numpy as np
from common import Table
from serving import served
from wire import DIM, bodies, measured, posts

CLIENTS = 8
# (format, rows in a batch, streams)
LOADS = [("JSON", 1000, 8), ("JSON", 10_000, 1), ("npy", 10_000, 8), ("npy", 100_000, 1), ("npy", 10_000, 1)]


def run(service, load, seconds):
    """Million rows a second, and for each million the service's `usage` and the clients' processor time."""
    name, rows, streams = load
    paths, batches = [service.create(f"s{number}", dim=DIM) for number in range(streams)], bodies(name, rows)
    sources = [posts(path, name, batches) for path in paths] * (CLIENTS // streams)
    measured(service, sources, 1)

    def usage():
        return np.append(service.usage(), time.process_time())

    before, start = usage(), time.perf_counter()
    millions = sum(map(len, measured(service, sources, seconds))) * rows / 1e6
    rate, used = millions / (time.perf_counter() - start), (usage() - before) / millions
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
    parser.add_argument("--seconds", type=float, default=5, help="for each figure")
    seconds = parser.parse_args().seconds
    pinned, one, two = (results(*shape, seconds) for shape in ((1, 1), (1, 2), (2, 2)))
    labels = [
        f"{rows:,} rows, {name}, {streams} stream{'s' * (streams > 1)}" for name, rows, streams in LOADS
    ]
    gains = ("gain on 1 core", "gain on 2 cores", "most gain on 1 core")
    table = Table("M rows/s", "1 worker, 1 core", "1 worker, 2 cores", "2 workers", *gains)
    for label, (alone, _), (single, _), (double, used) in zip(labels, pinned, one, two, strict=True):
        ceiling = 2 / used[[0, 1, 4]].sum()  # If the service, Redis and the clients left no core idle.
        table.row(label, alone, single, double, double / alone, double / single, ceiling / alone)
    times = [f"{who} CPU, ms" for who in ("1 worker", "2 workers", "Redis", "clients")]
    table = Table("for 1M rows", *times, "MB to Redis", "MB from Redis")
    for label, (_, alone), (_, (ours, theirs, received, sent, clients)) in zip(
        labels, pinned, two, strict=True
    ):
        table.row(label, *np.multiply([alone[0], ours, theirs, clients], 1e3), received / 1e6, sent / 1e6)


if __name__ == "__main__":
    main()
