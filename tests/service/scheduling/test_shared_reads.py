"""Single flight, on a stream whose revision the test moves."""

import asyncio
import threading
import time
from types import SimpleNamespace

import pytest

from corestream import Settings
from corestream.cache import Cache, Scope
from corestream.errors import Stopped
from corestream.methods.scheme import scheme_for
from corestream.reads.view import View
from corestream.trees.forest import Forest
from corestream.trees.head import Head
from corestream.trees.windows import span_of
from corestream.work import checkpoint
from corestream_service.scheduling.memory import MemoryBudget
from corestream_service.scheduling.pools import Pools
from corestream_service.scheduling.reads import Question, Reads
from corestream_service.scheduling.scheduler import Scheduler
from corestream_service.store.demands import ReadSize

SCHEME = scheme_for(Settings(dim=1))
SPAN = span_of(None, 0, None, None)


class Bench:
    def __init__(self):
        self.version, self.computed, self.work = 0, [], lambda: None
        self.reads = Reads(self, Pools(Scheduler(MemoryBudget(2**30)), 4).reads, 2**20)

    def state(self):
        return SimpleNamespace(name="s", revision=b"%d" % self.version)

    def view(self, state, span):
        return View(Forest(SCHEME, Head(version=int(state.revision)), None), span, Scope(Cache(0)))

    def read(self, name, span, use):
        return use(state := self.state(), self.view(state, span))

    def compute(self, view):
        self.computed.append(view.head.version)
        self.work()
        return b"%d" % view.head.version

    async def ask(self):
        """A task, once its request has seen the present revision."""
        question = Question("q", self.compute, ReadSize.summary)
        task = asyncio.create_task(self.reads.answer(self.state(), SPAN, question, lambda body: None))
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


def test_readers_of_one_revision_share_one_computation():
    async def run():
        bench = Bench()
        for bench.version in (1, 1, 2):
            answers = await asyncio.gather(*[await bench.ask() for _ in range(20)])
            assert {int(answer.body) for answer in answers} == {bench.version}
        assert bench.computed == [1, 2]

    asyncio.run(run())


def test_a_shared_computation_stops_only_when_its_last_reader_has_gone():
    async def run():
        bench = Bench()
        checks, stopped = threading.Semaphore(0), threading.Event()

        def endless():
            with pytest.raises(Stopped):  # noqa: PT012
                while not time.sleep(0.001):
                    checkpoint()
                    checks.release()
            stopped.set()

        bench.work = endless
        first, second = await bench.ask(), await bench.ask()
        first.cancel()
        for _ in range(20):
            assert await asyncio.to_thread(checks.acquire, timeout=30)
        second.cancel()
        assert await asyncio.to_thread(stopped.wait, 30)

    asyncio.run(run())
