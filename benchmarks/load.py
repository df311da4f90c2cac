"""Request rates with 32 clients, and how long quick requests take while large batches come in."""

import argparse
import asyncio
import itertools
import re
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import uvloop
from common import Table
from serving import npy, served

CLIENTS, DIM = 32, 10
FORMATS = {
    "npy": ("application/x-npy", npy),
    "JSON": ("application/json", lambda rows: msgspec.json.encode({"points": rows.tolist()})),
}


def request(line, headers=(), body=b""):
    lines = [f"{line} HTTP/1.1", "Host: localhost", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([*lines, "", ""]).encode() + body


async def latencies(port, requests, deadline, pause=0.0):
    """One connection's requests, on a bare socket, as an HTTP library would be slower than the service."""
    (reader, writer), taken = await asyncio.open_connection("127.0.0.1", port), []
    while (start := time.perf_counter()) < deadline:
        writer.write(next(requests))
        head = await reader.readuntil(b"\r\n\r\n")
        length = re.search(rb"content-length: (\d+)", head)
        body = await reader.readexactly(int(length[1]) if length else 0)
        assert head[9:12] in (b"200", b"304"), body
        taken.append(time.perf_counter() - start)
        if pause:
            await asyncio.sleep(pause)
    writer.close()
    return taken


def measured(service, sources, seconds, pause=0.0):
    """Each client's latencies, in milliseconds."""

    async def run():
        port, deadline = service.http.base_url.port, time.perf_counter() + seconds
        return await asyncio.gather(*(latencies(port, source, deadline, pause) for source in sources))

    return [np.array(each) * 1000 for each in uvloop.run(run())]


def small_batches(stream, name, rng, keyed):
    media_type, encode = FORMATS[name]
    bodies = [encode(rng.normal(size=(10, DIM))) for _ in range(1000)]
    for number, body in enumerate(itertools.cycle(bodies)):
        key = [f"Idempotency-Key: {number}"] if keyed else []
        yield request(f"POST {stream}/batches", [f"Content-Type: {media_type}", *key], body)


def rates(service, reads, rng, seconds):
    sources = {name: itertools.repeat(each) for name, each in reads.items()}
    for name, keyed in [("npy", False), ("JSON", False), ("JSON", True)]:
        stream = service.create(f"small-{name}-{keyed}", dim=DIM)
        sources[f"10 rows, {name}{', with a key' * keyed}"] = small_batches(stream, name, rng, keyed)
    table = Table("request", "per second", "share of /healthz", "median, ms", "CPU each, µs")
    floor = None
    for name, source in sources.items():
        before = sum(service.process.cpu_times()[:2])
        taken = np.concatenate(measured(service, [source] * CLIENTS, seconds))
        cpu, floor = (sum(service.process.cpu_times()[:2]) - before) / len(taken), floor or len(taken)
        table.row(name, len(taken) / seconds, len(taken) / floor, np.median(taken), cpu * 1e6)


def beside_large_batches(service, reads, rng, seconds):
    table = Table("batches", "M rows/s", *(f"{name}: median, 99%, worst, ms" for name in reads))
    for name, rows in itertools.product(FORMATS, (10_000, 1_000_000)):
        (media_type, encode), stream = FORMATS[name], service.create(f"large-{name}-{rows}", dim=DIM)
        body = encode(rng.normal(size=(rows, DIM)))

        def ingest(stream=stream, body=body, media_type=media_type):
            start = time.perf_counter()
            while time.perf_counter() - start < seconds:
                count = service.post(stream, body, media_type)["count"]
            return count / (time.perf_counter() - start)

        with ThreadPoolExecutor(1) as pool:
            rate = pool.submit(ingest)
            waits = measured(service, map(itertools.repeat, reads.values()), seconds, pause=0.01)
        cells = (", ".join(f"{ms:.1f}" for ms in np.percentile(each, [50, 99, 100])) for each in waits)
        table.row(f"{rows:,} rows, {name}", rate.result() / 1e6, *cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=4, help="for each line")
    seconds, rng = parser.parse_args().seconds, np.random.default_rng(0)
    with served() as service:
        quiet = service.create("quiet", dim=DIM)
        service.post(quiet, npy(rng.normal(size=(100_000, DIM))))
        tag = service.http.get(f"{quiet}/coreset").headers["ETag"]
        poll = request(f"GET {quiet}/coreset", [f"If-None-Match: {tag}"])
        reads = {"/healthz": request("GET /healthz"), "unchanged poll": poll}
        rates(service, reads, rng, seconds)
        beside_large_batches(service, reads, rng, seconds)


if __name__ == "__main__":
    main()
