"""A writer stores every good item, whatever happens to its neighbours."""

import asyncio
import pickle
import time

import numpy as np
import pytest
from gateways import Gateway
from processes import eventually

from corestream_client import AsyncClient, Client, InvalidInput, ItemsRefused, bodies

WINDOW = {"bucket_seconds": 60, "keep_buckets": 60}


def held(stream):
    return sorted(stream.coreset().points[:, 0].tolist())


def test_one_late_row_costs_no_other(client, name):
    stream = client.create(name, dim=1, size=10_000, window=WINDOW)
    now = time.time()
    writer = stream.writer(seconds=600)
    for i in range(10_000):
        writer.add([i], weight=2, id=i, time=5.0 if i == 1234 else now)
    with pytest.raises(ItemsRefused, match=r"1 of the writer's items.*older than the window") as caught:
        writer.close()
    assert isinstance(caught.value, InvalidInput)
    [item] = pickle.loads(pickle.dumps(caught.value)).items
    assert (item.values.tolist(), *item[1:]) == ([1234], 2, 1234, 5.0, None)
    assert held(stream) == [i for i in range(10_000) if i != 1234]
    assert writer.unsent == []
    writer.close()


@pytest.mark.parametrize("seed", range(4))
def test_every_item_is_either_stored_once_or_handed_back_once(service, name, monkeypatch, seed):
    monkeypatch.setattr(bodies, "PART_NUMBERS", 16)
    rng = np.random.default_rng(seed)
    offsets = rng.choice([0, -1, 1], 150, p=[0.7, 0.2, 0.1]) * rng.uniform(10_000, 1e6, 150)
    refused = []

    def attempt(call, *arguments, **options):
        try:
            call(*arguments, **options)
        except ItemsRefused as error:
            refused.extend(item.values[0] for item in error.items)

    with Client(service.url, transport=(gateway := Gateway())) as client:
        stream = client.create(name, dim=1, window=WINDOW)
        gateway.faults = rng.choice(np.array([None, "lose the reply"]), 20, p=[0.8, 0.2]).tolist()
        writer = stream.writer(rows=40, seconds=600)
        for i, offset in enumerate(offsets):
            attempt(writer.add, [i], id=i if i // 25 % 2 else None, time=time.time() + offset)
        attempt(writer.close)
        assert held(stream) == np.flatnonzero(offsets == 0).tolist()
    assert sorted(refused) == np.flatnonzero(offsets).tolist()


def test_any_number_of_late_rows_takes_one_more_request(service, name):
    with Client(service.url, transport=(gateway := Gateway())) as client:
        writer = client.create(name, dim=1, window=WINDOW).writer(seconds=600)
        for i in range(500):
            writer.add([i], time=time.time() - 10_000 * i)
        gateway.requests.clear()
        with pytest.raises(ItemsRefused, match="499 of"):
            writer.close()
        assert len(gateway.requests) == 2


def test_leaving_a_with_block_at_a_refusal_stores_all_that_was_added(client, name):
    def produce():
        with stream.writer(rows=2, seconds=600) as writer:
            writer.add([0], time=0)
            for value in (1, 2, 3):  # 2 finds the buffer full, and is taken although the call raises.
                writer.add([value])

    stream = client.create(name, dim=1, window=WINDOW)
    with pytest.raises(ItemsRefused) as caught:
        produce()
    assert [item.values[0] for item in caught.value.items] == [0]
    assert held(stream) == [1, 2]


def test_a_quiet_producers_good_items_are_stored_and_its_next_call_is_told_of_the_others(client, name):
    stream = client.create(name, dim=1, window=WINDOW)
    with stream.writer(seconds=0.2) as writer:
        writer.add([1], time=time.time())
        writer.add([0], time=0)
        eventually(lambda: stream.info().count)
        with pytest.raises(ItemsRefused):
            writer.flush()
    assert held(stream) == [1]


def test_a_large_add_that_stops_at_a_late_row_says_how_to_finish_it(client, name, monkeypatch):
    monkeypatch.setattr(bodies, "PART_NUMBERS", 10)
    stream = client.create(name, dim=1, window=WINDOW)
    rows = np.arange(30.0)[:, None]
    times = np.where(rows[:, 0] == 24, 0, time.time())
    with pytest.raises(InvalidInput, match="20 of the 30 items are confirmed") as caught:
        stream.add(rows, time=times)
    assert caught.value.item == 24
    times[24] = times[0]
    stream.add(rows, time=times, key=caught.value.__notes__[0].split("'")[1])
    assert held(stream) == list(range(30))


def test_the_async_writer_does_the_same(service, client, name):
    async def produce():
        async with AsyncClient(service.url) as other, (await other.stream(name)).writer() as writer:
            await writer.add([0], time=0)
            await writer.add([1])
            await writer.add([2], time=time.time())

    stream = client.create(name, dim=1, window=WINDOW)
    with pytest.raises(ItemsRefused):
        asyncio.run(produce())
    assert held(stream) == [1, 2]
