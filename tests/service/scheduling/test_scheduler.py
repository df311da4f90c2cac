"""The scheduler and the memory budget, with computations that the test starts and ends."""

import asyncio
import random
import threading
import time
from contextlib import suppress

import pytest

from corestream import TooLarge
from corestream.cache import Cache
from corestream.numerics.threads import parallelism, together
from corestream.work import Demand, checkpoint, reserve
from corestream_service.config import MEGABYTE, Config
from corestream_service.errors import Busy
from corestream_service.scheduling import memory, scheduler
from corestream_service.scheduling.memory import MemoryBudget, capacity_for
from corestream_service.scheduling.pools import Pools
from corestream_service.scheduling.scheduler import Scheduler

MEDIUM, HEAVY = 1, 100  # Seconds.


class Rig:
    """Two cores and 1,000 MB."""

    def __init__(self):
        self.budget = MemoryBudget(1000 * MEGABYTE)
        self.pools = Pools(Scheduler(self.budget), 2)
        self.medium, self.heavy = self.pools.reads.queues
        self.started = []

    def start(self, name, seconds, megabytes=0, pool=None):
        """A computation that runs until it is cancelled."""

        def endless():
            reserve(Demand(seconds, megabytes * MEGABYTE))
            self.started.append(name)
            while True:
                time.sleep(0.005)
                checkpoint()

        return asyncio.create_task((pool or self.pools.reads).run(endless))

    async def run(self, seconds, megabytes=0):
        await self.pools.reads.run(reserve, Demand(seconds, megabytes * MEGABYTE))


async def until(condition):
    while not condition():
        await asyncio.sleep(0.002)


def with_rig(test):
    """Runs an async test. Once its computations have ended, nothing may stay reserved."""

    async def run():
        rig = Rig()
        try:
            async with asyncio.timeout(60):
                await test(rig)
                for task in asyncio.all_tasks() - {asyncio.current_task()}:
                    task.cancel()
                queues = [*rig.pools.reads.queues, *rig.pools.commits.queues]
                await until(
                    lambda: not rig.budget.reserved and not any(q.running + q.waiting for q in queues)
                )
        finally:
            rig.pools.close()

    return lambda: asyncio.run(run())


@with_rig
async def test_lighter_work_passes_any_amount_of_heavier_work(rig):
    tasks = [rig.start("write", seconds, pool=rig.pools.commits) for seconds in (MEDIUM, HEAVY) * 20]
    tasks += [rig.start("read", HEAVY) for _ in range(16)]
    await until(lambda: rig.heavy.waiting == 15 and len(rig.started) == 5)
    await rig.run(MEDIUM)
    tasks += [rig.start("read", MEDIUM) for _ in range(40)]
    await until(lambda: rig.medium.waiting == 38)
    assert await rig.pools.reads.run(int) == await rig.pools.commits.run(int) == 0


@with_rig
async def test_a_full_queue_refuses_until_a_client_leaves(rig):
    tasks = [rig.start(number, HEAVY) for number in range(16)]
    await until(lambda: rig.heavy.waiting == 15 and rig.started)
    with pytest.raises(Busy, match="16 heavy reads"):
        await rig.run(HEAVY)
    for number, task in enumerate(tasks):
        if number not in rig.started:
            task.cancel()
    await until(lambda: not rig.heavy.waiting)
    assert len(rig.started) == 1
    tasks[rig.started[0]].cancel()
    await rig.run(HEAVY)


@with_rig
async def test_the_shortest_that_waits_goes_first(rig):
    running = [rig.start("first", MEDIUM), rig.start("first", MEDIUM)]
    await until(lambda: len(rig.started) == 2)
    running.append(rig.start("long", 1.9))
    await until(lambda: rig.medium.waiting == 1)
    running.append(rig.start("short", 0.1))
    await until(lambda: rig.medium.waiting == 2)
    running[0].cancel()
    await until(lambda: len(rig.started) == 3)
    assert rig.started[2] == "short"


@with_rig
async def test_work_that_outlasts_its_estimate_moves_to_the_next_queue(rig):
    def spin():
        while True:
            checkpoint()

    rig.medium.max_seconds = 0.2
    task = asyncio.create_task(rig.pools.reads.run(spin))
    await until(lambda: rig.medium.running)
    await until(lambda: rig.heavy.running and not rig.medium.running)
    task.cancel()


@with_rig
async def test_helper_threads_stop_with_their_computation(rig):
    spinning = set()

    def spin():
        spinning.add(threading.get_ident())
        while not time.sleep(0.001):
            checkpoint()

    task = asyncio.create_task(rig.pools.reads.run(lambda: (reserve(Demand(HEAVY)), together([spin, spin]))))
    await until(lambda: len(spinning) == min(2, parallelism()))
    task.cancel()
    await until(lambda: not rig.heavy.running)


@with_rig
async def test_a_large_demand_waits_for_memory_while_small_ones_pass(rig):
    first = rig.start("first", HEAVY, 870)
    await until(lambda: rig.started)
    second = asyncio.create_task(rig.run(MEDIUM, 100))
    await until(lambda: rig.medium.waiting)
    await rig.run(MEDIUM, 10)
    assert rig.budget.is_short
    assert not second.done()
    first.cancel()
    await second


@with_rig
async def test_a_demand_that_can_never_be_met_names_the_option(rig):
    with pytest.raises(TooLarge, match=r"needs about 2000 MB.*--memory-mb"):
        await rig.run(MEDIUM, 2000)


def test_computations_that_each_hold_what_the_other_needs_do_not_wait_for_ever(monkeypatch):
    monkeypatch.setattr(scheduler, "_STUCK_SECONDS", 0.5)
    monkeypatch.setattr(scheduler, "_RECHECK_SECONDS", 0.01)
    both = threading.Barrier(2)

    def grow():
        reserve(Demand(MEDIUM, 400 * MEGABYTE))
        both.wait(30)
        reserve(Demand(MEDIUM, 800 * MEGABYTE))

    async def test(rig):
        outcomes = await asyncio.gather(*(rig.pools.reads.run(grow) for _ in "ab"), return_exceptions=True)
        assert {type(outcome) for outcome in outcomes} == {Busy, type(None)}

    with_rig(test)()


@with_rig
async def test_random_work_never_overdraws_the_budget_or_the_slots(rig):
    rng, lock, in_use, finished = random.Random(0), threading.Lock(), {}, []

    def work(number, demand):
        reserve(demand)
        with lock:
            in_use[number] = demand.memory
            assert sum(in_use.values()) <= rig.budget.capacity
            assert len(in_use) <= 7
        time.sleep(0.002)
        with lock:
            del in_use[number]
        finished.append(number)

    async def client(number):
        demand = Demand(rng.choice([0.1, MEDIUM, HEAVY]), rng.choice([5, 50, 300, 800]) * MEGABYTE)
        with suppress(Busy, TimeoutError):
            async with asyncio.timeout(rng.choice([0.001, 0.02, 50])):
                await rng.choice([rig.pools.reads, rig.pools.commits]).run(work, number, demand)

    await asyncio.gather(*map(client, range(300)))
    assert len(finished) > 50


def test_caches_give_way_to_reservations():
    budget, cache = MemoryBudget(160 * MEGABYTE), Cache(100 * MEGABYTE)
    budget.add_cache(cache)

    def kept():
        return [key for key in range(9) if cache.get(key)]

    for key in range(9):
        cache.put(key, "value", 10 * MEGABYTE)
    assert len(kept()) == 9
    assert budget.try_reserve(135 * MEGABYTE)
    assert kept() == [7, 8]
    budget.release(135 * MEGABYTE)
    cache.put(0, "value", 70 * MEGABYTE)
    assert kept() == [0, 7, 8]


def test_a_reply_counts_once_however_many_clients_read_it():
    budget, reply = MemoryBudget(MEGABYTE), bytes(1000)
    with budget.sending(reply):
        with budget.sending(reply):
            assert budget.reserved == 1000
        assert budget.reserved == 1000
    assert budget.reserved == 0


@pytest.mark.parametrize(
    ("options", "embedded", "each"),
    [
        ({}, True, 6000),
        ({}, False, 8000),
        ({"workers": 4}, False, 2000),
        ({"workers": 2, "memory_mb": 3000}, True, 1500),
    ],
)
def test_workers_share_the_memory_of_the_container(monkeypatch, options, embedded, each):
    monkeypatch.setattr(memory, "usable_memory", lambda: 10_000 * MEGABYTE)
    assert capacity_for(Config(**options), embedded) == each * MEGABYTE - memory._FIXED_BYTES


def test_too_little_memory_gives_a_working_budget_and_a_warning(caplog):
    assert capacity_for(Config(memory_mb=100), True) == 256 * MEGABYTE
    assert "has 100 MB" in caplog.text
