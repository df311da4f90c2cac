"""Sharing and pacing of reads, on a stream whose revision the test moves."""

import asyncio
import threading
import time
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from corestream_service.scheduling.pacing import Pacing
from corestream_service.scheduling.pools import Pool
from corestream_service.scheduling.reads import Reads


class Bench:
    def __init__(self, cores=1000):
        self.version, self.computed, self.work = 0, [], lambda: None
        self.pacing, self.pool = Pacing(cores), Pool("reads", 4)
        self.reads = Reads(self, self.pacing, 2**20)

    def state(self):
        return SimpleNamespace(name="s", revision=b"%d" % self.version)

    def read(self, name, span, use):
        return use(state := self.state(), state.revision)

    def compute(self, revision):
        self.computed.append(int(revision))
        self.work()
        return revision

    async def ask(self):
        """A task, once its request has seen the present revision."""
        task = asyncio.create_task(self.reads.answer(self.pool, self.state(), None, "q", self.compute))
        await asyncio.sleep(0)
        return task

    async def held(self):
        """A request whose computing has begun, and what lets it end."""
        begun, release = threading.Event(), threading.Event()
        self.work = lambda: (begun.set(), release.wait(30))
        task = await self.ask()
        await asyncio.to_thread(begun.wait, 30)
        return task, release


def test_requests_during_a_read_share_the_next_and_see_their_revision():
    async def run():
        bench = Bench()
        first, release = await bench.held()
        tasks = [first, await bench.ask()]
        for bench.version in range(1, 21):
            tasks.append(await bench.ask())
        release.set()
        assert [int(answer.body) for answer in await asyncio.gather(*tasks)] == [0, 0] + [20] * 20
        assert bench.computed == [0, 20]

    asyncio.run(run())


def test_a_request_that_leaves_takes_no_answer_from_the_others():
    async def run():
        bench = Bench()
        first, release = await bench.held()
        bench.version = 1
        leaving, staying = await bench.ask(), await bench.ask()
        first.cancel()
        leaving.cancel()
        release.set()
        assert (await staying).body == b"1"

    asyncio.run(run())


@pytest.mark.parametrize("written", [True, False])
def test_a_repeated_read_rests_only_beside_writes(written):
    async def run():
        bench = Bench(cores=1e-6)
        bench.work = lambda: time.sleep(0.001)
        with bench.pacing.writing() if written else nullcontext():
            first = await (await bench.ask())
        assert (first.next_start > time.monotonic()) == written
        bench.version = 1
        with bench.pacing.writing():
            second = await bench.ask()
            await asyncio.wait([second], timeout=0.2 if written else 30)
            assert second.done() != written
            bench.version = 2
        assert int((await second).body) == (2 if written else 1)

    asyncio.run(run())
