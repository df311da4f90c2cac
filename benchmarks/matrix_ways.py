"""The ways in which items reach a stream. Each gives the seconds that it takes for a list of batches."""

import asyncio
import gc
import io
import itertools
import os
import resource
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial

import msgspec
import numpy as np
import psutil
from matrix_inputs import FORMATS, TABLE_FORMATS
from pyarrow import csv

from corestream import Stream
from corestream.io.formats import MEDIA_TYPES
from corestream.io.limits import MAX_BATCH_NUMBERS
from corestream_client import AsyncClient
from corestream_service.config import MEGABYTE, Config

COMMAND = (sys.executable, "-m", "corestream_cli")
HOLDERS = {
    "NumPy": lambda case, items: items,
    "pandas": lambda case, items: case.frame(items).to_pandas(),
    "Polars": lambda case, items: case.frame(items),
    "Arrow": lambda case, items: case.frame(items).to_arrow(),
}


def _parse_json(body):
    (rows,) = msgspec.json.decode(body, type=dict[str, list[list[float]]]).values()
    return np.fromiter(itertools.chain.from_iterable(rows), float, len(rows) * len(rows[0]))


def _parse_csv(body):
    return np.column_stack([column.to_numpy() for column in csv.read_csv(io.BytesIO(body)).columns])


PARSERS = {"csv": _parse_csv, "json": _parse_json}


class PastLimit(Exception):
    """The service would refuse the batch as one request."""


def cpu_clock(service):
    """The processor seconds of this process, its finished commands, the service and Redis. Linux only."""
    pids = os.getpid(), service.process.pid, service.store.info()["process_id"]

    def seconds():
        living = sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)  # As clock_getcpuclockid does.
        return living + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    return seconds


class Ways:
    def __init__(self, service, client, folder, clock):
        self.service, self.client, self.folder, self.clock = service, client, folder, clock
        self.peak_megabytes = None
        """Of the last command."""
        self._names = map("s{}".format, itertools.count())

    def seconds(self, action, inputs):
        start = self.clock()
        for each in inputs:
            action(each)
        return self.clock() - start

    @contextmanager
    def remote(self, case, batches):
        """A new stream, which must end up with all the items."""
        stream = self.client.create(next(self._names), **case.settings)
        try:
            yield stream
            assert stream.info().count == sum(map(len, batches))
        finally:
            stream.delete()

    def library(self, case, batches, holder):
        stream, sets = Stream(**case.settings), None if holder == "NumPy" else case.set_column
        return self.seconds(partial(stream.add, sets=sets), [HOLDERS[holder](case, each) for each in batches])

    def reduction(self, case, batches):
        """What a long stream adds to each batch, and a new one does not: reducing it, here to a quarter."""
        scheme = case.scheme
        leaves = [scheme.batch(each).items for each in batches]
        return self.seconds(lambda items: scheme.leaf(items, max(len(items) // 4, 1)), leaves)

    def http(self, case, batches, format):
        if batches[0].size > MAX_BATCH_NUMBERS:
            raise PastLimit
        bodies = [case.encoded(format, each) for each in batches]
        if len(bodies[0]) > Config.max_body_mb * MEGABYTE:
            raise PastLimit
        options = {"set_column": case.set_column} if case.set_column and format in TABLE_FORMATS else {}
        with self.remote(case, batches) as stream:
            path = f"/v1/streams/{stream.name}"
            return self.seconds(
                lambda body: self.service.post(path, body, MEDIA_TYPES[format], options), bodies
            )

    def parser(self, case, batches, format):
        """No stream takes part: this is the least that reading points from such a body can cost."""
        bodies = [case.encoded(format, each) for each in batches]
        gc.disable()  # Its passes would make the JSON parser look slow.
        try:
            return self.seconds(PARSERS[format], bodies)
        finally:
            gc.enable()

    def blocking(self, case, batches, holder, **extras):
        held, sets = (
            [HOLDERS[holder](case, each) for each in batches],
            None if holder == "NumPy" else case.set_column,
        )
        with self.remote(case, batches) as stream:
            return self.seconds(partial(stream.add, sets=sets, **extras), held)

    def with_extras(self, case, batches):
        rng, count = np.random.default_rng(0), len(batches[0])
        return self.blocking(case, batches, "NumPy", weights=rng.uniform(1, 2, count), ids=np.arange(count))

    def awaited(self, case, batches):
        async def add(name):
            async with AsyncClient(self.client.url) as client:
                stream, start = await client.stream(name), self.clock()
                for batch in batches:
                    await stream.add(batch)
                return self.clock() - start

        with self.remote(case, batches) as stream:
            return asyncio.run(add(stream.name))

    def writer(self, case, batches):
        def write(batch):
            for item in batch:
                writer.add(item)
            writer.flush()

        with self.remote(case, batches) as stream, stream.writer() as writer:
            return self.seconds(write, batches)

    def push(self, case, batches, format):
        with self.remote(case, batches) as stream:
            return self.on_file(case, batches, format, "push", "--url", self.client.url, stream.name)

    def reduce(self, case, batches, format):
        settings = [
            f"--{name.replace('_', '-')}={value}" for name, value in case.settings.items() if name != "dim"
        ]
        return self.on_file(case, batches, format, "reduce", *settings, "-o", self.folder / "coreset.npz")

    def on_file(self, case, batches, format, *words):
        (batch,), path = batches, self.folder / f"input.{format}"
        path.write_bytes(case.encoded(format, batch))
        options = ["--set-column", case.set_column] if case.set_column and format in TABLE_FORMATS else []
        return self.seconds(self.command, [(*words, path, *options)])

    def command(self, words):
        self.peak_megabytes = 0
        with psutil.Popen([*COMMAND, *words], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
            while process.poll() is None:
                with suppress(psutil.Error):
                    self.peak_megabytes = max(self.peak_megabytes, process.memory_info().rss / MEGABYTE)
                time.sleep(0.01)
            assert process.returncode == 0, process.stderr.read().decode()


REQUESTS = {
    "library": partial(Ways.library, holder="NumPy"),
    "library pandas": partial(Ways.library, holder="pandas"),
    **{f"HTTP {format}": partial(Ways.http, format=format) for format in FORMATS},
    "client": partial(Ways.blocking, holder="NumPy"),
    **{f"client {holder}": partial(Ways.blocking, holder=holder) for holder in list(HOLDERS)[1:]},
    "client weights+ids": Ways.with_extras,
    "client async": Ways.awaited,
    "client writer": Ways.writer,
}
COMMANDS = {
    f"{way.__name__} {format}": partial(way, format=format)
    for way in (Ways.push, Ways.reduce)
    for format in FORMATS
}
FLOORS = {f"parser {format}": partial(Ways.parser, format=format) for format in PARSERS}
WAYS = REQUESTS | COMMANDS | FLOORS | {"reduction": Ways.reduction}
