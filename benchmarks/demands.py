"""What requests reserve of the memory budget, beside what they allocate, and how soon each could be stopped.

The service runs in this process with empty caches, so that tracemalloc and Arrow's pool see every allocation.
The run fails if a request allocates more than it reserves. Tracing slows Python code, so times are high.
"""

import argparse
import asyncio
import io
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
from common import Table
from pyarrow import csv, parquet
from serving import MEGABYTE, npy

from corestream.io.formats import MEDIA_TYPES
from corestream_service.app import create_app
from corestream_service.config import Config
from corestream_service.process.embedded import embedded_redis
from corestream_service.scheduling.scheduler import LIGHT, Computation

STREAMS = {
    "narrow": {"dim": 2},
    "wide": {"dim": 512},
    "embeddings": {"dim": 1536},
    "large": {"dim": 16, "size": 20_000},
    "retained": {"dim": 32, "retain": True},
    "window": {"dim": 32, "window": {"bucket_seconds": 60, "keep_buckets": 100}},
    "sets": {"dim": 3, "kind": "point_sets", "set_size": 8},
    "projective": {"dim": 8, "method": "projective"},
}
FITS = [
    {"type": "kmeans", "k": 20},
    {"type": "gmm", "k": 2, "max_iter": 2},
    {"type": "kcenter", "k": 20},
    {"type": "kernel_kmeans", "k": 3},
    {"type": "kmeans", "k": 2000},
    {"type": "kcenter", "k": 2000},
]


class Meter:
    """Sends requests to the application, and notes the peaks during each."""

    def __init__(self, app):
        self.app = app
        self.budget = app.state.context.budget
        self.table = Table("stream", "request", "reserved, MB", "allocated, MB", "s", "longest step, s")
        self.overdrawn = []
        self.arrow_pools = []  # Each must outlive its buffers.
        self.checkpoints = []
        checkpoint = Computation.checkpoint
        Computation.checkpoint = lambda each: (self.note(), checkpoint(each))
        self.reserved = 0

    def note(self):
        self.checkpoints.append(time.perf_counter())
        self.reserved = max(self.reserved, self.budget.reserved)

    async def send(self, method, target, body=b"", format="json"):
        path, _, query = f"/v1/streams/{target}".partition("?")
        headers = {"host": "localhost", "content-type": MEDIA_TYPES[format], "content-length": str(len(body))}
        scope = {"type": "http", "method": method, "path": path, "query_string": query.encode()}
        scope["headers"] = [(name.encode(), value.encode()) for name, value in headers.items()]
        messages = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": body})

        async def check(message):
            self.reserved = max(self.reserved, self.budget.reserved)
            assert message.get("status", 200) < 300, (target, message)

        await self.app(scope, messages.get, check)

    async def measure(self, stream, label, method, route, body=b"", format="json"):
        self.arrow_pools.append(pa.proxy_memory_pool(pa.system_memory_pool()))
        pa.set_memory_pool(self.arrow_pools[-1])
        self.reserved = 0
        self.checkpoints = [time.perf_counter()]
        tracemalloc.start()
        await self.send(method, f"{stream}/{route}", body, format)
        allocated = tracemalloc.get_traced_memory()[1] + self.arrow_pools[-1].max_memory()
        tracemalloc.stop()
        self.note()
        steps = np.diff(self.checkpoints)
        self.table.row(
            stream, label, self.reserved / MEGABYTE, allocated / MEGABYTE, steps.sum(), steps.max()
        )
        if allocated > self.reserved + LIGHT.memory:
            self.overdrawn.append(f"{stream}: {label}")


def table_body(rows, write):
    file = io.BytesIO()
    write(pa.table(list(rows.T), names=[f"x{column}" for column in range(rows.shape[1])]), file)
    return file.getvalue()


async def measure_stream(meter, name, settings, rng):
    await meter.send("PUT", name, msgspec.json.encode(settings))
    scheme = (await meter.app.state.context.state(name)).scheme
    leaf = scheme.schedule.leaf
    bulk = scheme.schedule.bulk_leaf

    def rows(count):
        shape = scheme.kind.item_shape
        return rng.normal(size=(count, *shape)) + 3 * rng.integers(5, size=(count, *[1] * len(shape)))

    for minutes in range(1, 41) if "window" in settings else ():
        await meter.send("POST", f"{name}/batches?time={time.time() - 60 * minutes}", npy(rows(leaf)), "npy")
    batches = [
        *[("3 large leaves as npy", "npy", npy(rows(3 * bulk))) for _ in range(2)],
        *[("2 leaves as npy", "npy", npy(rows(2 * leaf))) for _ in range(4)],
        ("a leaf as float32", "npy", npy(rows(leaf).astype(np.float32))),
        ("a leaf as JSON", "json", msgspec.json.encode({scheme.kind.key: rows(leaf).round(2).tolist()})),
        ("all but one of a leaf", "npy", npy(rows(leaf - 1))),
        ("the item that fills the leaf", "npy", npy(rows(1))),
        ("half a leaf", "npy", npy(rows(leaf // 2))),
    ]
    if "kind" not in settings:
        batches.append(("a leaf as CSV", "csv", table_body(rows(leaf).round(2), csv.write_csv)))
        batches.append(("a leaf as Parquet", "parquet", table_body(rows(leaf).round(), parquet.write_table)))
    for label, format, body in batches:
        await meter.measure(name, label, "POST", "batches", body, format)
    for route in ("summary", "coreset", "coreset?format=csv", "coreset?format=parquet", "export"):
        await meter.measure(name, route, "GET", route)
    query = {"type": "kmeans", "centers": rng.normal(size=(2000, settings["dim"])).tolist()}
    for route in ("evaluate", "trend") if "window" in settings else ("evaluate",):
        await meter.measure(name, route, "POST", route, msgspec.json.encode(query))
    for fit in FITS[::2] if "kind" in settings else FITS:
        slow = fit["type"] == "gmm" and settings["dim"] > 128  # Full covariances would take minutes.
        body = msgspec.json.encode(fit | {"n_init": 1} | ({"covariance_type": "diag"} if slow else {}))
        await meter.measure(name, f"fit {fit['type']}, k = {fit['k']}", "POST", "fit", body)
    if settings.get("retain"):
        body = msgspec.json.encode({"indices": list(range(0, 8 * leaf, leaf // 2))})
        await meter.measure(name, "deletion from every leaf", "POST", "deletions", body)
    await meter.send("PUT", f"{name}-copy", msgspec.json.encode(settings))
    await meter.measure(f"{name}-copy", "merge", "POST", "merge", msgspec.json.encode({"streams": [name]}))


async def run(url, names):
    app = create_app(Config(redis_url=url, cache_mb=0))
    async with app.router.lifespan_context(app):
        await asyncio.to_thread(app.state.context.warm.wait)
        meter = Meter(app)
        for name in names:
            await measure_stream(meter, name, STREAMS[name], np.random.default_rng(0))
    return meter.overdrawn


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", nargs="*", default=["narrow", "wide"], help=f"of {', '.join(STREAMS)}")
    names = parser.parse_args().streams
    with tempfile.TemporaryDirectory() as folder, embedded_redis(Path(folder), 4096 * MEGABYTE) as url:
        overdrawn = asyncio.run(run(url, names))
    if overdrawn:
        sys.exit(f"these allocated more than they reserved: {'; '.join(overdrawn)}")


if __name__ == "__main__":
    main()
