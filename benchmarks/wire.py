"""Load on bare sockets, as an HTTP library would be slower than the service."""

import asyncio
import re
import time
from contextlib import asynccontextmanager
from functools import cache

import msgspec
import numpy as np
import uvloop
from inputs import clusters
from serving import npy

DIM = 10
FORMATS = {
    "npy": ("application/x-npy", npy),
    "JSON": ("application/json", lambda rows: msgspec.json.encode({"points": rows.tolist()})),
}
# Repeated rows are quicker to reduce, so a body comes again only after several leaves.
_DISTINCT_ROWS = 500_000
_MOST_BODIES = 1000


def request(line, headers=(), body=b""):
    lines = [f"{line} HTTP/1.1", "Host: localhost", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([*lines, "", ""]).encode(), body


@cache
def bodies(format, rows):
    """Batches of this many rows."""
    count = min(max(_DISTINCT_ROWS // rows, 1), _MOST_BODIES)
    return list(map(FORMATS[format][1], np.split(clusters(np.random.default_rng(0), count * rows), count)))


def posts(stream, format, bodies, keyed=False):
    """Endless requests, which connections may share."""
    line, headers = f"POST {stream}/batches", [f"Content-Type: {FORMATS[format][0]}"]
    for number in range(2**63):
        yield request(line, headers + [f"Idempotency-Key: {number}"] * keyed, bodies[number % len(bodies)])


@asynccontextmanager
async def connected(service):
    """A function that sends a request, and gives the head and the body of a successful reply."""
    reader, writer = await asyncio.open_connection("127.0.0.1", service.http.base_url.port, limit=2**22)

    async def ask(request):
        writer.writelines(request)
        head = await reader.readuntil(b"\r\n\r\n")
        length = re.search(rb"content-length: (\d+)", head)
        body = await reader.readexactly(int(length[1]) if length else 0)
        assert head[9:12] in (b"200", b"304"), body
        return head, body

    try:
        yield ask
    finally:
        writer.close()


def measured(service, sources, seconds, pause=0.0):
    """The latencies, in milliseconds, of one connection for each source of requests."""

    async def latencies(requests, deadline):
        async with connected(service) as ask:
            taken = []
            while (start := time.perf_counter()) < deadline:
                await ask(next(requests))
                taken.append(time.perf_counter() - start)
                if pause:
                    await asyncio.sleep(pause)
        return np.array(taken) * 1000

    async def run():
        deadline = time.perf_counter() + seconds
        return await asyncio.gather(*(latencies(source, deadline) for source in sources))

    return uvloop.run(run())
