"""Ingest of float32 embeddings through each interface, beside one pass of MiniBatchKMeans."""

import argparse
import subprocess
import sys
import tempfile
import time
import uuid
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
from common import Table
from pyarrow import parquet
from serving import npy, served
from sklearn.cluster import MiniBatchKMeans

from corestream import Stream
from corestream_client import Client

BATCH = 10_000
TOPICS = 2000


def embeddings(count, topics, rng):
    """Batches of unit vectors, each a topic plus noise of half its length."""
    noise = rng.standard_normal((2 * BATCH, topics.shape[1]), np.float32)
    noise *= np.float32(0.5 * np.linalg.norm(topics, axis=1).mean() / topics.shape[1] ** 0.5)
    batches = []
    for _ in range(count // BATCH):
        batch = topics[rng.integers(len(topics), size=BATCH)] + noise[rng.integers(len(noise), size=BATCH)]
        batches.append(batch / np.sqrt(np.einsum("nd,nd->n", batch, batch))[:, None])
    return batches


def add_all(add, batches):
    for batch in batches:
        add(batch)


# Each way makes what it needs, and returns the action to time.


def minibatch(batches, k, service, folder):
    return partial(add_all, MiniBatchKMeans(k, n_init=1, random_state=0).partial_fit, batches)


def library(batches, k, service, folder):
    add_all(Stream(dim=batches[0].shape[1], size=10).add, batches[:2])  # Loads the kernels.
    return partial(add_all, Stream(dim=batches[0].shape[1], k=k).add, batches)


def http(batches, k, service, folder):
    stream = service.create(uuid.uuid4().hex, dim=batches[0].shape[1], k=k)
    return partial(add_all, partial(service.post, stream), list(map(npy, batches)))


def client(batches, k, service, folder):
    def run():
        with Client(str(service.http.base_url)) as connected:
            add_all(connected.create(uuid.uuid4().hex, dim=batches[0].shape[1], k=k).add, batches)

    return run


def push(batches, k, service, folder):
    path = folder / "embeddings.parquet"
    lists = [pa.FixedSizeListArray.from_arrays(batch.ravel(), batch.shape[1]) for batch in batches]
    parquet.write_table(pa.table({"v": pa.chunked_array(lists)}), path, 10 * BATCH, use_dictionary=False)
    command = [sys.executable, "-m", "corestream_cli", "push", uuid.uuid4().hex, path, "-k", str(k)]
    return partial(
        subprocess.run, [*command, "--url", str(service.http.base_url)], check=True, capture_output=True
    )


WAYS = {way.__name__: way for way in (minibatch, library, http, client, push)}


def measure(action, service):
    """Seconds by the clock; processor seconds of the sender, the service and Redis; MB that Redis got."""

    def usage():
        ours, theirs, received, _ = service.usage()
        return np.array(
            [time.perf_counter(), sum(psutil.Process().cpu_times()[:4]), ours, theirs, received / 1e6]
        )

    before = usage()
    action()
    return usage() - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="an npz file whose rows under X serve as the topics")
    parser.add_argument("--dims", type=int, nargs="+", default=[100, 384, 1536])
    parser.add_argument("--numbers", type=float, default=384e6, help="rows × columns, up to a million rows")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("-k", type=int, default=256)
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    if options.data:
        sources = [np.load(options.data)["X"].astype(np.float32)]
    else:
        sources = [rng.standard_normal((TOPICS, dim), np.float32) for dim in options.dims]
    table = Table("columns", "rows", "way", "seconds", "sender's CPU", "service's", "Redis's", "MB to Redis")
    for topics in sources:
        dim = topics.shape[1]
        batches = embeddings(min(int(options.numbers // dim), 10**6), topics, rng)
        with served() as service, tempfile.TemporaryDirectory() as folder:
            for way in options.ways:
                action = WAYS[way](batches, options.k, service, Path(folder))
                table.row(dim, f"{BATCH * len(batches):,}", way, *measure(action, service))
                for stream in service.http.get("/v1/streams").json()["streams"]:
                    service.http.delete(f"/v1/streams/{stream['name']}")


if __name__ == "__main__":
    main()
