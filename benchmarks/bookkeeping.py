"""What small batches through the client leave in Redis beside their rows, and what one record costs."""

import argparse
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait

import numpy as np
from common import Table
from serving import served

from corestream_client import Client
from corestream_service.store.keys import keys_of

LIMIT_BYTES = 10**6
DATA = ("parts", "pending")
RECORDS = 5000


def usage(store, name):
    """The bytes of each of a stream's keys, as Redis counts them."""
    return {part: store.memory_usage(key, samples=0) or 0 for part, key in keys_of(name)._asdict().items()}


def bookkeeping(store, name):
    return sum(size for part, size in usage(store, name).items() if part not in DATA)


def produce(url, batches, threads):
    """One process, whose threads share a client."""

    def add(count):
        rng = np.random.default_rng()
        for _ in range(count):
            stream.add(rng.normal(size=(1, 2)))

    with Client(url) as client, ThreadPoolExecutor(threads) as pool:
        stream = client.stream("small")
        list(pool.map(add, shares(batches, threads)))


def shares(total, parts):
    return [len(range(part, total, parts)) for part in range(parts)]


def small_batches(service, client, options):
    stream = client.create("small", dim=2)
    started = time.perf_counter()
    peak = 0
    with ProcessPoolExecutor(options.processes) as pool:
        counts = shares(options.batches, options.processes)
        running = [pool.submit(produce, client.url, count, options.threads) for count in counts]
        while wait(running, 1).not_done:
            peak = max(peak, bookkeeping(service.store, "small"))
        for each in running:
            each.result()
    seconds = time.perf_counter() - started
    assert stream.info().count == options.batches
    left = bookkeeping(service.store, "small")
    peak = max(peak, left)
    data = sum(usage(service.store, "small")[part] for part in DATA)
    records = service.store.hlen(keys_of("small").receipts)
    table = Table("batches", "seconds", "records", "bookkeeping, KB", "at its peak, KB", "data, KB")
    table.row(options.batches, seconds, records, left / 1000, peak / 1000, data / 1000)
    return peak


def record_costs(service, client):
    def with_header(header, value):
        def write(stream, i):
            path = f"/v1/streams/{stream.name}/batches"
            service.http.post(path, json={"points": [[0]]}, headers={header: value(i)}).raise_for_status()

        return write

    receipts = ("receipts", "expiries")
    ways = {
        "an idempotency key": (with_header("Idempotency-Key", str), receipts),
        "a producer": (with_header("Producer", "{} 1".format), receipts),
        "a bookmark of push": (
            with_header("Bookmark", "push.{0:032x} - 1000.{0:032x}".format),
            ("bookmarks",),
        ),
    }
    table = Table("record", "bytes")
    for number, (label, (write, parts)) in enumerate(ways.items()):
        stream = client.create(f"records-{number}", dim=1)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(write, [stream] * RECORDS, range(RECORDS)))
        table.row(label, sum(usage(service.store, stream.name)[part] for part in parts) / RECORDS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=1_000_000, help="of one row each")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--threads", type=int, default=16, help="in each process")
    parser.add_argument("--records", action="store_true", help="measure what one record costs instead")
    options = parser.parse_args()
    with served() as service, Client(str(service.http.base_url)) as client:
        if options.records:
            record_costs(service, client)
        elif small_batches(service, client, options) >= LIMIT_BYTES:
            sys.exit("the bookkeeping reached 1 MB")


if __name__ == "__main__":
    main()
