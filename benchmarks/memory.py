"""The memory of the service and of Redis as one stream of 10 columns grows from 1M to 100M rows."""

import argparse
import sys

import numpy as np
from common import Table
from serving import MEGABYTE, npy, served

BATCH, DIM = 100_000, 10


def batches(rng):
    """Twenty clusters that drift, so that no row comes twice and the tree keeps meeting new ground."""
    centers, noise = rng.normal(0, 10, (20, DIM)), rng.normal(size=(BATCH, DIM))
    while True:
        centers += rng.normal(0, 0.1, centers.shape)
        yield npy(centers[rng.integers(len(centers), size=BATCH)] + noise)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--millions", type=int, nargs="+", default=[1, 3, 10, 30, 100], help="rows to report at"
    )
    stops = parser.parse_args().millions
    table = Table("rows", "nodes", "service, MB", "Redis data, MB", "Redis process, MB")
    with served() as service:
        stream, bodies, count = service.create("growing", dim=DIM), batches(np.random.default_rng(0)), 0
        for millions in stops:
            # The tree has the most nodes just before it is shrunk, so each line is the peak since the last.
            peaks = np.zeros(4)
            while count < millions * 1_000_000:
                count = service.post(stream, next(bodies))["count"]
                if count % 1_000_000 == 0:
                    service.http.get(f"{stream}/coreset").raise_for_status()
                nodes = service.store.hlen("corestream:{growing}:parts")
                resident = service.store.info("memory")["used_memory_rss"] / MEGABYTE
                peaks = np.maximum(peaks, [nodes, *service.megabytes(), resident])
            table.row(f"{millions}M", *peaks)
    if peaks[1] >= 500 or peaks[2] >= 30:
        sys.exit("the service should stay under 500 MB, and Redis's data under 30 MB")


if __name__ == "__main__":
    main()
