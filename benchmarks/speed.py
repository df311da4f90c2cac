"""Ingest of points beside BICO, through the library and HTTP, and the time of each read."""

import time

import numpy as np
from common import Table, best_seconds, geometric_mean, parser, rows_of, streamed
from peers import bico
from serving import npy, served

from corestream import Stream

BATCH, NUMBERS, MOST_ROWS = 100_000, 12_000_000, 1_000_000


def ingest_rates(service, name, rows):
    """Millions of rows a second: BICO, the library by the clock and by its CPU time, and durable HTTP."""
    cpu = []

    def through_library():
        start = time.process_time()
        streamed(rows, BATCH)
        cpu.append(time.process_time() - start)

    bodies = [npy(rows[start : start + BATCH]) for start in range(0, len(rows), BATCH)]
    streams = [service.create(f"{name}{run}", dim=rows.shape[1]) for run in range(3)]

    def through_http():
        stream = streams.pop()
        for body in bodies:
            service.post(stream, body)

    seconds = (
        min(bico(rows, 2000, 10)[2] for _ in range(2)),
        best_seconds(through_library),
        min(cpu),
        best_seconds(through_http),
    )
    return len(rows) / np.array(seconds) / 1e6


def read_times(rows, rng):
    """The library's reads just after a write, as one stream grows."""
    stream, table = (
        Stream(dim=rows.shape[1]),
        Table("rows", "coreset, ms", "mixture, ms", "k-center, ms", "summary, ms"),
    )
    for copy in range(1, 11):
        stream.add(rows + rng.normal(0, 1e-3, rows.shape))
        if copy in (1, 10):
            mixture = stream.fit({"type": "gmm", "k": 10, "n_init": 1}).model
            reads = (
                stream.coreset,
                lambda mixture=mixture: stream.evaluate(mixture),
                lambda: stream.evaluate({"type": "kcenter", "centers": rows[:10]}),
                stream.summary,
            )
            times = (best_seconds(lambda read=read: (stream.add(rows[:1]), read())) for read in reads)
            table.row(f"{copy * len(rows):,}", *(1000 * seconds for seconds in times))


def main():
    options = parser(__doc__, ["towns", "cube", "planes", "clusters", "traffic", "embeddings"]).parse_args()
    table, gains = Table("input", "columns", "BICO", "library", "library, per CPU second", "HTTP"), []
    with served() as service:
        for name in options.inputs:
            rows = rows_of(name, options, min(MOST_ROWS, NUMBERS // rows_of(name, options, 1000).shape[1]))
            rates = ingest_rates(service, name, rows)
            table.row(name, rows.shape[1], *rates)
            gains.append(rates / rates[0])
    table.row("times BICO, geometric mean", "", *geometric_mean(gains, 0))
    read_times(rows_of("clusters", options, MOST_ROWS), np.random.default_rng(options.seed))


if __name__ == "__main__":
    main()
