"""Kills the service again and again while the client writes. Every row must then be there exactly once."""

import argparse
import asyncio
import socket
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import numpy as np
import psutil
from common import Table
from serving import served

from corestream_client import AsyncClient, Client
from corestream_service.store.keys import keys_of

DIM = 4
SIZES = (1, 1, 1, 100, 100, 5000, 70_000)
# Rows are whole numbers below this, so that the sums of their columns can be compared exactly.
VALUES = 1000
# Every so many kills, Redis is killed with the service.
REDIS_EVERY = 4


class Tally:
    """What one producer has sent."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.count = 0
        self.sums = np.zeros(DIM, np.int64)

    def rows(self, count):
        rows = self.rng.integers(VALUES, size=(count, DIM))
        self.count += count
        self.sums += rows.sum(axis=0)
        return rows


class CountingTransport(httpx.HTTPTransport):
    """Counts the writes whose connection broke after it was made, which may or may not have been stored."""

    in_doubt = 0

    def handle_request(self, request):
        try:
            return super().handle_request(request)
        except httpx.TransportError as error:
            self.in_doubt += not isinstance(error, httpx.ConnectError)
            raise


def add_batches(stream, tally, done):
    while not done.is_set():
        stream.add(tally.rows(tally.rng.choice(SIZES)))


def add_rows(stream, tally, done):
    with stream.writer(rows=500, seconds=0.02) as writer:
        while not done.wait(0.005):
            for row in tally.rows(20):
                writer.add(row)


def add_from_tasks(stream, tally, done):
    async def add(remote):
        while not done.is_set():
            await remote.add(tally.rows(10))

    async def run():
        async with AsyncClient(stream.url) as client:
            await client.wait_until_ready()
            remote = await client.stream(stream.name)
            await asyncio.gather(*(add(remote) for _ in range(4)))

    asyncio.run(run())


def kill(service, with_redis):
    doomed = [service.process]
    if with_redis:
        doomed.append(psutil.Process(service.store.info("server")["process_id"]))
    for process in doomed:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    producers = [add_batches, add_batches, add_rows, add_from_tasks]
    tallies = [(run, Tally([options.seed, number])) for number, run in enumerate(producers)]
    done = threading.Event()
    transport = CountingTransport()
    with (
        tempfile.TemporaryDirectory() as directory,
        Client(f"http://127.0.0.1:{port}", transport=transport) as client,
        ThreadPoolExecutor(len(producers)) as pool,
    ):
        try:
            for kills in range(options.kills + 1):
                with served("--port", port, directory=directory) as service:
                    stream = client.create("durable", dim=DIM)
                    if not kills:
                        jobs = [pool.submit(run, stream, tally, done) for run, tally in tallies]
                    # Clients that have backed off take a moment to return, and a kill must find them writing.
                    version = stream.info().version
                    while stream.info().version < version + 20 and not any(job.done() for job in jobs):
                        time.sleep(0.02)
                    time.sleep(rng.uniform(0, 1))
                    if kills < options.kills:
                        kill(service, with_redis=kills % REDIS_EVERY == 0)
                        continue
                    done.set()
                    for job in jobs:
                        job.result()
                    summary = stream.summary()
                    records = service.store.hlen(keys_of(stream.name).receipts)
        finally:
            done.set()
    count = sum(tally.count for _, tally in tallies)
    sums = sum(tally.sums for _, tally in tallies)
    wrong_sums = int(np.abs(np.rint(np.array(summary.mean) * summary.count) - sums).max())
    table = Table(
        "kills", "batches", "writes in doubt", "rows sent", "rows stored", "error of sums", "records"
    )
    table.row(options.kills, summary.version, transport.in_doubt, count, summary.count, wrong_sums, records)
    if summary.count != count or wrong_sums:
        sys.exit("rows were lost or doubled")


if __name__ == "__main__":
    main()
