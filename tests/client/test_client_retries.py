"""Nothing is lost or doubled when the service dies, is busy, or its reply goes missing."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import httpx
import numpy as np
import pytest
from gateways import Gateway
from processes import Service, eventually, free_port

from corestream_client import Client, InvalidInput, NotFound, ServiceError, Unauthorized, Unavailable, bodies
from corestream_client.runtimes import Blocking

TOKEN = "a-token-for-this-test"


@pytest.fixture
def gateway():
    return Gateway()


@pytest.fixture
def pauses(monkeypatch):
    """The pauses that the client asks for, in place of making them."""
    asked = []

    async def sleep(self, seconds):
        asked.append(seconds)

    monkeypatch.setattr(Blocking, "sleep", sleep)
    return asked


@pytest.fixture(scope="module")
def strict_service(tmp_path_factory):
    options = ("--max-body-mb", "1", "--token", TOKEN)
    with Service(tmp_path_factory.mktemp("strict"), *options, until="/healthz") as running:
        yield running


def test_producers_and_a_watcher_carry_on_through_a_kill(strict_service, name):
    def produce(first):
        added = 0
        while not (restarted.is_set() and added > 20):
            stream.add([[first + added]])
            added += 1
            time.sleep(0.005)
        return [first + i for i in range(added)]

    def write(first):
        with stream.writer(rows=5, seconds=0.01) as writer:
            for i in range(300):
                writer.add([first + i])
                time.sleep(0.002)
        return [first + i for i in range(300)]

    restarted, watched = threading.Event(), []
    with Client(strict_service.url, TOKEN) as client, ThreadPoolExecutor(4) as pool:
        stream = client.create(name, dim=1, size=20_000)
        updates = stream.watch()
        assert next(updates).version == 0
        pool.submit(lambda: [watched.append(update.version) for update in updates])
        producers = [pool.submit(produce, 0), pool.submit(produce, 10**6), pool.submit(write, 2 * 10**6)]
        try:
            eventually(lambda: stream.info().count > 30)
            strict_service.stop(signal.SIGKILL)
            strict_service.start()
            restarted.set()
            sent = [value for producer in producers for value in producer.result()]
            coreset = stream.coreset()
            eventually(lambda: watched[-1] == coreset.version)
        finally:
            restarted.set()
            stream.delete()  # Ends the watcher.
    assert sorted(coreset.points[:, 0]) == sent
    assert watched == sorted(set(watched))


def test_parts_shrink_to_a_services_limit_on_bodies(strict_service, name):
    rows = np.random.default_rng(0).normal(size=(200_000, 2))
    with Client(strict_service.url, TOKEN) as client:
        stream = client.create(name, dim=2, size=8, k=2)
        receipt = stream.add(rows)
        assert (receipt.version, receipt.accepted, receipt.count) == (4, 200_000, 200_000)
        coreset = stream.coreset()
    np.testing.assert_array_equal(coreset.points, rows[coreset.indices])


def test_the_address_and_the_token_come_from_the_environment(strict_service, monkeypatch, name):
    monkeypatch.setenv("CORESTREAM_URL", strict_service.url)
    with Client() as client, pytest.raises(Unauthorized, match="needs a token"):
        client.streams()
    monkeypatch.setenv("CORESTREAM_TOKEN", TOKEN)
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")
    with Client() as client:
        assert client.create(name, dim=1).name == name


def test_a_lost_reply_doubles_nothing_and_fails_no_delete(service, gateway, name):
    with Client(service.url, transport=gateway) as client:
        stream = client.create(name, dim=1)
        gateway.faults = ["lose the reply"] * 2
        assert stream.add([[1], [2]], ids=["a", "b"]).count == stream.info().count == 2
        gateway.faults = ["lose the reply"]
        stream.delete()
        assert name not in [each.name for each in client.streams()]


def test_a_watch_ends_if_its_stream_went_while_the_connection_was_down(service, gateway, name):
    with Client(service.url, transport=gateway) as client:
        stream = client.create(name, dim=1)
        stream.delete()
        gateway.faults = [httpx.Response(200, text='data: {"version":3,"count":5}\n\n')]
        assert [update.version for update in stream.watch()] == [3]
        with pytest.raises(NotFound):
            next(stream.watch())


def test_retry_after_is_honoured_as_seconds_and_as_a_date(service, gateway, pauses, name):
    gateway.faults = [
        httpx.Response(429, headers={"Retry-After": "7"}),
        httpx.Response(503, headers={"Retry-After": formatdate(time.time() + 60, usegmt=True)}),
        httpx.Response(502, headers={"Retry-After": "soon"}),
    ]
    with Client(service.url, transport=gateway) as client:
        client.create(name, dim=1)
    assert 7 <= pauses[0] < 8
    assert 50 < pauses[1] < 61
    assert 0 < pauses[2] < 1


def test_an_add_that_gave_up_names_the_key_that_finishes_it(service, gateway, name, monkeypatch):
    monkeypatch.setattr(bodies, "PART_NUMBERS", 10)
    rows = np.arange(50.0)[:, None]
    with Client(service.url, transport=gateway, retry_seconds=0) as client:
        stream = client.create(name, dim=1)
        gateway.faults = [None, None, "lose the reply"]
        with pytest.raises(Unavailable, match="20 of the 50 items are confirmed") as caught:
            stream.add(rows)
        assert stream.add(rows, key=caught.value.__notes__[0].split("'")[1]).count == 50
        np.testing.assert_array_equal(stream.coreset().points, rows)


def test_a_writer_keeps_what_it_could_not_confirm(service, gateway, name):
    with Client(service.url, transport=gateway, retry_seconds=0) as client:
        stream = client.create(name, dim=1)
        with stream.writer(seconds=0.01) as writer:
            gateway.faults = ["lose the reply", httpx.Response(503)]
            writer.add([1])
            eventually(lambda: len(gateway.faults) == 1)
            with pytest.raises(Unavailable):
                writer.flush()
            writer.add([2])
        assert stream.coreset().points.tolist() == [[1], [2]]


def test_an_address_that_never_answered_is_given_up_soon_and_shown_without_its_password():
    port = free_port()
    with Client(f"http://user:secret@127.0.0.1:{port}") as client, pytest.raises(Unavailable) as caught:
        client.streams()
    assert str(caught.value).startswith(f"no answer from http://127.0.0.1:{port} ")


def test_another_programs_404_is_not_a_missing_stream(service, gateway, name):
    gateway.faults = [httpx.Response(404, html="<h1>Not here</h1>")]
    with Client(service.url, transport=gateway) as client, pytest.raises(ServiceError, match="404") as caught:
        client.stream(name)
    assert type(caught.value) is ServiceError


@pytest.mark.parametrize("url", ["localhost:1", "ftp://127.0.0.1", "http://", "http://127.0.0.1:99999"])
def test_a_malformed_address_is_refused(url):
    with pytest.raises(InvalidInput, match="not the address of a service"):
        Client(url)
