"""100 dashboards poll a stream's coreset while 4 writers fill it as fast as they can."""

import argparse
import asyncio
import gzip
import random
import re
import sys
import time
from functools import lru_cache

import msgspec
import numpy as np
import uvloop
from common import Table
from serving import served
from wire import DIM, FORMATS, bodies, connected, posts, request

POLLERS, WRITERS, POLL_SECONDS = 100, 4, 1.0
PARTS = 5
HEADINGS = (
    "M rows/s",
    "CPU s per M rows",
    "polls/s",
    "median poll, s",
    "worst, s",
    "service, MB",
    "Redis data, MB",
)
LEAST_SHARE, MOST_GROWTH = 0.7, 1.1


class Counted(msgspec.Struct):
    count: int


@lru_cache(4)
def count_in(packed):
    return msgspec.json.decode(gzip.decompress(packed), type=Counted).count


class Soak:
    def __init__(self, service, format, rows):
        self.service, self.stream = service, service.create("soak", dim=DIM)
        self.posts = posts(self.stream, format, bodies(format, rows))
        self.acknowledged, self.sent, self.waits, self.rows = 0, 0, [], rows

    async def write(self, over):
        async with connected(self.service) as ask:
            while not over.is_set():
                receipt = msgspec.json.decode((await ask(next(self.posts)))[1], type=Counted)
                self.acknowledged, self.sent = max(self.acknowledged, receipt.count), self.sent + self.rows

    async def poll(self, over):
        """As a browser does. Each reply must show every batch that was acknowledged before the request."""
        await asyncio.sleep(random.uniform(0, POLL_SECONDS))
        async with connected(self.service) as ask:
            headers, seen = ["Accept-Encoding: gzip"], 0
            while not over.is_set():
                start, due = time.perf_counter(), self.acknowledged
                head, body = await ask(request(f"GET {self.stream}/coreset", headers))
                self.waits.append(wait := time.perf_counter() - start)
                seen = count_in(body) if body else seen
                assert seen >= due, f"a poll shows {seen} rows after {due} were acknowledged"
                headers[1:] = ["If-None-Match: " + re.search(rb"etag: (\S+)", head)[1].decode()]
                await asyncio.sleep(max(POLL_SECONDS - wait, 0))

    async def part(self, seconds):
        """The figures under HEADINGS. Memory is the peak."""
        start, before, used = time.perf_counter(), self.acknowledged, self.service.usage()[0]
        self.waits, peaks = [], np.zeros(2)
        while (taken := time.perf_counter() - start) < seconds:
            peaks = np.maximum(peaks, self.service.megabytes())
            await asyncio.sleep(0.25)
        millions, cpu = (self.acknowledged - before) / 1e6, self.service.usage()[0] - used
        polls = [len(self.waits) / taken, *np.percentile(self.waits, [50, 100])] if self.waits else [""] * 3
        return millions / taken, cpu / millions, *polls, *peaks

    async def run(self, seconds):
        """The rate alone is taken before and after, as the tree grows in between."""
        table = Table("part", *HEADINGS)

        async def shown(label, seconds):
            table.row(label, *(figures := await self.part(seconds)))
            return figures

        written, polled, alone_seconds = asyncio.Event(), asyncio.Event(), min(seconds / 4, 30)
        async with asyncio.TaskGroup() as writers:
            for _ in range(WRITERS):
                writers.create_task(self.write(written))
            await asyncio.sleep(2)
            alone = [await shown("writers alone", alone_seconds)]
            async with asyncio.TaskGroup() as pollers:
                for _ in range(POLLERS):
                    pollers.create_task(self.poll(polled))
                step = seconds / PARTS
                beside = [await shown(f"with pollers, to {n * step:g} s", step) for n in range(1, PARTS + 1)]
                polled.set()
            alone.append(await shown("writers alone", alone_seconds))
            written.set()
        assert self.service.http.get(self.stream).json()["count"] == self.sent
        share = np.mean([part[0] for part in beside]) / np.mean([part[0] for part in alone])
        return share, beside[-1][-2] / beside[1][-2]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float, nargs="?", default=600, help="with pollers")
    parser.add_argument("--rows", type=int, default=10_000, help="in a batch")
    parser.add_argument("--format", choices=FORMATS, default="npy")
    options = parser.parse_args()
    with served() as service:
        share, growth = uvloop.run(Soak(service, options.format, options.rows).run(options.seconds))
    print(f"\nNo error. Ingest keeps {share:.0%} of its rate alone.", end=" ")
    print(f"The service's memory in the last part is {growth:.2f} times that in the second.")
    if share < LEAST_SHARE or growth > MOST_GROWTH:
        sys.exit(f"ingest should keep {LEAST_SHARE:.0%}, and memory grow at most {MOST_GROWTH} times")


if __name__ == "__main__":
    main()
