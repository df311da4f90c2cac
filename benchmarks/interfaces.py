"""Ingest of each format through each interface, for a small and a large input."""

import argparse
import asyncio
import itertools
import subprocess
import sys
import tempfile
import time
import timeit
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from common import Table
from serving import npy, served

from corestream import Stream
from corestream_client import AsyncClient, Client
from corestream_service.formats import MEDIA_TYPES

SMALL = 100
BATCH = 500_000
FILE_FORMATS = ("npy", "arrow", "parquet", "csv", "ndjson", "json")
COMMAND = (sys.executable, "-m", "corestream_service")


class Points(msgspec.Struct):
    points: list[list[float]]


def clusters(count, dim, seed):
    rng = np.random.default_rng(seed)
    return (rng.normal(0, 10, (20, dim))[rng.integers(20, size=count)] + rng.normal(size=(count, dim))).round(
        6
    )


def names_of(rows):
    return [f"x{column}" for column in range(rows.shape[1])]


def table_of(rows):
    return pa.table(list(rows.T), names_of(rows))


def encoded(format, rows):
    if format == "npy":
        return npy(rows)
    if format == "json":
        return msgspec.json.encode({"points": rows.tolist()})
    table, sink = table_of(rows), pa.BufferOutputStream()
    if format == "ndjson":
        return pl.from_arrow(table).write_ndjson().encode()
    if format == "arrow":
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table, 2**16)
    else:
        {"csv": pa.csv.write_csv, "parquet": pa.parquet.write_table}[format](table, sink)
    return sink.getvalue().to_pybytes()


def parse_json(body):
    rows = msgspec.json.decode(body, type=Points).points
    return np.fromiter(itertools.chain.from_iterable(rows), float, len(rows) * len(rows[0]))


def parse_csv(body):
    return np.column_stack([column.to_numpy() for column in pa.csv.read_csv(pa.BufferReader(body)).columns])


PARSERS = {"json": parse_json, "csv": parse_csv}


def batches_of(rows):
    return [rows[start : start + BATCH] for start in range(0, len(rows), BATCH)]


def cpu_clock(pid):
    """The CPU seconds of this process and another. The clock's id is Linux's clock_getcpuclockid."""
    return lambda: time.process_time() + time.clock_gettime(~pid << 3 | 2)


class Bench:
    """Each method gives the seconds that one way takes to add all the rows to a new stream."""

    def __init__(self, service, client, folder, repeats, clock):
        self.service, self.client, self.folder, self.repeats = service, client, folder, repeats
        self.numbers, self.clock = itertools.count(), clock

    def seconds(self, action, repeats=1):
        """Timeit pauses the garbage collector, whose passes would make the JSON parser look slow."""
        return min(timeit.repeat(action, timer=self.clock, repeat=repeats, number=1))

    def best(self, rows, add, repeats=None):
        times = []
        for _ in range(repeats or (20 if len(rows) == SMALL else self.repeats)):
            stream = self.client.create(f"s{next(self.numbers)}", columns=names_of(rows))
            times.append(add(stream))
            assert stream.info().count == len(rows)
            stream.delete()
        return min(times)

    def library(self, rows):
        def add():
            stream = Stream(dim=rows.shape[1])
            for batch in batches_of(rows):
                stream.add(batch)

        return self.seconds(add, 3)

    def http(self, rows, format, bodies):
        def post(stream):
            for body in bodies:
                self.service.post(f"/v1/streams/{stream.name}", body, MEDIA_TYPES[format])

        return self.best(rows, lambda stream: self.seconds(lambda: post(stream)))

    def blocking(self, rows, items, **extras):
        return self.best(rows, lambda stream: self.seconds(lambda: stream.add(items, **extras)))

    def awaited(self, rows):
        async def add(name):
            async with AsyncClient(self.client.url) as client:
                stream, start = await client.stream(name), self.clock()
                await stream.add(rows)
                return self.clock() - start

        return self.best(rows, lambda stream: asyncio.run(add(stream.name)))

    def writer(self, rows):
        def write(stream):
            with stream.writer() as writer:
                for row in rows:
                    writer.add(row)

        return self.best(rows, lambda stream: self.seconds(lambda: write(stream)), 1)

    def file(self, format, rows):
        path = self.folder / "input"
        path.write_bytes(encoded(format, rows))
        return path

    def push(self, rows, path):
        return self.best(
            rows, lambda stream: command("push", stream.name, path, "--url", self.client.url)[0], 1
        )

    def reduce(self, path):
        return command("reduce", path, "-o", self.folder / "coreset.npz")


def command(*words):
    """Its seconds, and its peak of resident memory in MB."""
    start, peak = time.perf_counter(), 0
    with psutil.Popen([*COMMAND, *words], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.005)
        seconds = time.perf_counter() - start
        assert process.returncode == 0, process.stderr.read().decode()
    return seconds, round(peak / 2**20)


def requests(bench, small, rows):
    table = Table(
        "interface", "input", f"{SMALL} rows, ms", f"{len(rows):,} rows, s", "million rows/s", "note"
    )

    def row(interface, form, few, many, note=""):
        table.row(interface, form, 1000 * few, many, len(rows) / many / 1e6, note)

    reducing = bench.library(rows)
    row("`Stream.add`", "NumPy", bench.library(small), reducing)
    for format in reversed(FILE_FORMATS):  # Ends with npy, which the client's lines compare with.
        bodies = [encoded(format, batch) for batch in batches_of(rows)]
        raw, note = bench.http(rows, format, bodies), ""
        if parse := PARSERS.get(format):
            parsing = sum(bench.seconds(lambda: parse(body), bench.repeats) for body in bodies)  # noqa: B023
            note = f"parser alone {parsing:.2f} s; {(parsing + reducing) / raw:.0%} of the speed it allows"
        row("HTTP", format, bench.http(small, format, [encoded(format, small)]), raw, note)
    ways = {
        ("client", "NumPy"): lambda rows: bench.blocking(rows, rows),
        ("async client", "NumPy"): bench.awaited,
        ("client", "pandas"): lambda rows: bench.blocking(rows, table_of(rows).to_pandas()),
        ("client", "Polars"): lambda rows: bench.blocking(rows, pl.from_arrow(table_of(rows))),
        ("client", "Arrow"): lambda rows: bench.blocking(rows, table_of(rows)),
        ("client", "NumPy, weights and ids"): lambda rows: bench.blocking(
            rows, rows, weights=np.ones(len(rows)), ids=np.arange(len(rows))
        ),
    }
    for way, seconds in ways.items():
        row(*way, seconds(small), many := seconds(rows), f"{many / raw:.2f}x the time of npy over HTTP")
    some = rows[:100_000]
    print(f"\nA writer takes {len(some) / bench.writer(some):,.0f} rows a second, one at a time.")


def commands(bench, small, rows):
    fifth, count = rows[: len(rows) // 5], f"{len(rows):,}"
    table = Table(
        "file",
        f"`push` {SMALL}, s",
        f"`push` {count}, s",
        f"`reduce` {SMALL}, s",
        f"`reduce` {count}, s",
        f"`reduce` {len(fifth):,}, peak MB",
        f"`reduce` {count}, peak MB",
    )
    for format in FILE_FORMATS:
        path = bench.file(format, small)
        push_few, reduce_few = bench.push(small, path), bench.reduce(path)[0]
        smaller_peak = bench.reduce(bench.file(format, fifth))[1]
        path = bench.file(format, rows)
        seconds, peak = bench.reduce(path)
        table.row(format, push_few, bench.push(rows, path), reduce_few, seconds, smaller_peak, peak)
    print(f"\n`corestream --help` takes {1000 * min(command('--help')[0] for _ in range(5)):.0f} ms.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("requests", "commands"))
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--dim", type=int, default=5)
    parser.add_argument("--repeats", type=int, default=2, help="the best of this many runs counts")
    parser.add_argument("--cpu", action="store_true", help="requests: CPU time, for a busy Linux machine")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rows = clusters(options.rows, options.dim, options.seed)
    with (
        served() as service,
        Client(str(service.http.base_url)) as client,
        tempfile.TemporaryDirectory() as folder,
    ):
        clock = cpu_clock(service.process.pid) if options.cpu else time.perf_counter
        bench = Bench(service, client, Path(folder), options.repeats, clock)
        bench.blocking(rows[:BATCH], rows[:BATCH])
        {"requests": requests, "commands": commands}[options.part](bench, rows[:SMALL], rows)


if __name__ == "__main__":
    main()
