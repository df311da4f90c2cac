"""What Redis holds for a window, against 1.5 × its rows + 1 KB for each bucket; and what idle streams cost.

python benchmarks/window_storage.py [--dims 2 128 512] [--retain] [--idle 1000]
"""

import argparse
import io
import math
import re
import time

import numpy as np
from common import Table
from serving import npy, served

from corestream import Settings
from corestream.methods.scheme import scheme_for

# Buckets of a second, so that compaction happens while the window fills.
WINDOW = {"bucket_seconds": 1, "keep_buckets": 100_000}
MOST_REQUESTS = 12


def redis_bytes(service, name):
    """With the allocator's rounding, and every key of the stream."""
    keys = service.store.keys(f"corestream:{{{name}}}:*")
    return sum(service.store.memory_usage(key, samples=0) or 0 for key in keys)


def npz_batch(service, stream, points, weights, times):
    body = io.BytesIO()
    np.savez(body, points=points, weights=weights, time=times)
    service.post(stream, body.getvalue(), "application/x-npz")


def fill(service, dim, per_bucket, retain, rng):
    """Sends more than a leaf, oldest bucket first, and returns a row of the table."""
    scheme = scheme_for(Settings(dim=dim, window=WINDOW, retain=retain))
    buckets = max(math.ceil(1.1 * scheme.schedule.leaf / per_bucket), 2)
    name = f"{dim}-{per_bucket}"
    stream = service.create(name, dim=dim, window=WINDOW, retain=retain)
    first, sent, worst = time.time() - buckets - 5, 0, 0.0
    for part in np.array_split(np.arange(buckets), min(buckets, MOST_REQUESTS)):
        times = np.repeat(first + part, per_bucket)
        npz_batch(service, stream, rng.normal(size=(len(times), dim)), rng.uniform(1, 2, len(times)), times)
        sent += len(part)
        allowed = sent * (1.5 * per_bucket * scheme.item_bytes + 1024)
        worst = max(worst, redis_bytes(service, name) / allowed)
    held = redis_bytes(service, name)
    memory, seconds = service.megabytes()[0], service.usage()[0]
    service.http.post(
        f"{stream}/evaluate", json={"type": "kmeans", "centers": [[0] * dim]}
    ).raise_for_status()
    read = service.usage()[0] - seconds, service.megabytes()[0] - memory
    worst = max(worst, redis_bytes(service, name) / allowed)
    service.http.delete(stream)
    raw = buckets * per_bucket * scheme.item_bytes
    return dim, per_bucket, buckets, raw / 2**20, held / 2**20, held // buckets, worst, *read


def single_rows(service, dim, rng):
    """Bytes for each row that waits in the buffer, when each comes in its own request."""
    stream = service.create(name := f"single-{dim}", dim=dim, window={})
    empty, count = redis_bytes(service, name), 1000
    for _ in range(count):
        service.post(stream, npy(rng.normal(size=(1, dim))))
    return dim, empty, 8 * (dim + 2), (redis_bytes(service, name) - empty) // count


def commits(service):
    return float(re.search(r"^corestream_commits_total (\S+)", service.http.get("/metrics").text, re.M)[1])


def idle(service, count, seconds=10):
    for number in range(count):
        service.post(service.create(f"idle-{number}", dim=2, window=WINDOW), npy(np.ones((3, 2))))
    before, usage = commits(service), service.usage()
    time.sleep(seconds)
    return count, seconds, int(commits(service) - before), (service.usage() - usage)[0] / seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dims", type=int, nargs="*", default=[2, 128, 512])
    parser.add_argument("--retain", action="store_true")
    parser.add_argument("--idle", type=int, default=1000)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    with served() as service:
        table = Table(
            *("columns", "rows in a bucket", "buckets", "rows, MB", "Redis, MB", "for a bucket, bytes"),
            *("largest share of the bound", "first read, CPU s", "first read, more MB"),
        )
        for dim in options.dims:
            scheme = scheme_for(Settings(dim=dim, window=WINDOW, retain=options.retain))
            sizes = {1, 30, 1000, scheme.fewest_to_reduce - 1, scheme.fewest_to_reduce, scheme.schedule.leaf}
            for per_bucket in sorted(sizes):
                table.row(*fill(service, dim, per_bucket, options.retain, rng))
        table = Table("columns", "an empty stream, bytes", "a row, bytes", "a buffered row in Redis, bytes")
        for dim in options.dims:
            table.row(*single_rows(service, dim, rng))
        if options.idle:
            Table("idle streams", "buckets that passed", "commits", "share of a core").row(
                *idle(service, options.idle)
            )
