"""The client's retries cost Redis a record for each producer, and not for each batch."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from gateways import Gateway
from processes import environment

from corestream import Stream
from corestream_client import AsyncClient, Client, InvalidInput, Unavailable, session
from corestream_service.store.keys import keys_of


@pytest.fixture
def records(service, name):
    """Counts those of clients. The service's process has one of its own."""
    with service.redis() as redis:
        yield lambda: redis.hlen(keys_of(name).receipts) - 1


def test_one_client_takes_one_record_for_every_sort_of_write(client, name, records):
    stream = client.create(name, dim=1, retain=True, window={})
    source = Stream(dim=1, retain=True, window={})
    for i in range(10):
        stream.add([[1]], ids=[i])
        stream.add([[1]])
        with pytest.raises(InvalidInput):
            stream.add([[1]], time=0)
        with stream.writer() as writer:
            writer.add([1])
        stream.delete_items(ids=[i])
        source.add([[1]])
        stream.merge(source)
    assert (stream.info().count, records()) == (30, 1)


def test_threads_take_a_record_each_at_most(client, name, records):
    stream = client.create(name, dim=1)
    with ThreadPoolExecutor(4) as pool:
        receipts = list(pool.map(lambda _: stream.add([[1]]), range(100)))
    assert sorted(receipt.count for receipt in receipts) == list(range(1, 101))
    assert records() <= 4


def test_any_number_of_tasks_take_no_more_records_than_writes_may_be_in_flight(
    service, client, name, records, monkeypatch
):
    async def run():
        async def add():
            await (await other.stream(name)).add([[1]])

        async with AsyncClient(service.url) as other:
            await asyncio.gather(*(add() for _ in range(60)))

    monkeypatch.setattr(session, "WRITES_IN_FLIGHT", 5)
    stream = client.create(name, dim=1)
    asyncio.run(run())
    assert stream.info().count == 60
    assert records() <= 5


def test_short_lived_clients_share_one_record(service, client, name, records):
    stream = client.create(name, dim=1)
    for _ in range(20):
        with Client(service.url, verify=False) as other:
            other.stream(name).add([[1]])
    assert (stream.info().count, records()) == (20, 1)


def test_a_forked_child_and_its_parent_do_not_take_each_others_writes_for_repeats(service, client, name):
    program = f"""
import os
from corestream_client import Client
add = lambda: Client({service.url!r}).stream({name!r}).add([[1]])
add()
if child := os.fork():
    os.waitpid(child, 0)
add()
"""
    stream = client.create(name, dim=1)
    subprocess.run([sys.executable, "-c", program], check=True, env=environment())
    assert stream.info().count == 3


def test_the_key_of_an_add_that_gave_up_still_finishes_it_after_other_writes(service, client, name):
    stream = client.create(name, dim=1)
    with Client(service.url, transport=(gateway := Gateway()), retry_seconds=0) as other:
        unlucky = other.stream(name)
        gateway.faults = ["lose the reply"]
        with pytest.raises(Unavailable) as caught:
            unlucky.add([[1]])
    key = caught.value.__notes__[0].split("'")[1]
    for _ in range(2):
        stream.add([[2]])
        assert stream.add([[1]], key=key).version == 1
    assert stream.coreset().points.tolist() == [[1], [2], [2]]


def test_queued_writes_give_up_with_those_ahead_of_them(service, name, monkeypatch):
    class Outage(httpx.AsyncHTTPTransport):
        async def handle_async_request(self, request):
            if request.method != "POST":
                return await super().handle_async_request(request)
            producers.add(request.headers["producer"])
            return httpx.Response(503)

    async def run():
        async with AsyncClient(service.url, transport=Outage(), retry_seconds=0.3) as client:
            stream = await client.create(name, dim=1)
            return await asyncio.gather(*(stream.add([[1]]) for _ in range(40)), return_exceptions=True)

    producers = set()
    monkeypatch.setattr(session, "WRITES_IN_FLIGHT", 2)
    assert {type(outcome) for outcome in asyncio.run(run())} == {Unavailable}
    assert len(producers) < 10
