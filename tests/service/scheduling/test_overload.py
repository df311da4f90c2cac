import asyncio
import socket
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from processes import Remote, Service, eventually, refusal

from corestream_service.config import Config
from corestream_service.scheduling.memory import MemoryBudget
from corestream_service.web.admission import Admission

MEGABYTE = 2**20


@pytest.fixture(scope="module")
def stream(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("small"), "--max-body-mb", "1", "--max-requests", "4") as service:
        yield Remote(service.http, "limited").create(dim=1)
    assert "Traceback" not in service.log


@contextmanager
def announced(stream, length):
    """The status line that a batch gets before its body. The client hangs up without finishing it."""
    with socket.create_connection(("127.0.0.1", stream.http.base_url.port)) as client:
        client.sendall(
            f"POST {stream.path}/batches HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            f"Content-Length: {length}\r\nExpect: 100-continue\r\n\r\n".encode()
        )
        yield client.recv(4096).split(b"\r\n")[0].decode()
        client.sendall(b'{"points": [[1]]}')


def test_a_body_over_the_limit_is_refused_before_it_is_sent(stream):
    with announced(stream, MEGABYTE + 1) as status:
        assert " 413 " in status
    assert "1 MB" in refusal(stream.post(np.ones((200_000, 1))), 413)
    assert "1 MB" in refusal(stream.post(b" " * 1000 for _ in range(2000)), 413)


def test_large_bodies_wait_for_memory_while_small_ones_pass(stream):
    large, before = np.ones((20_000, 1)), stream.get()["count"]
    with announced(stream, MEGABYTE) as first, announced(stream, MEGABYTE) as second:
        assert first == second == "HTTP/1.1 100 Continue"
        assert "memory" in refusal(stream.post(large), 429)
        stream.add({"points": [[1]]})
    eventually(lambda: stream.post(large).is_success)
    assert stream.get()["count"] == before + 20_001


def test_too_many_requests_get_429_while_health_checks_pass(stream):
    version = stream.get()["version"]
    with ExitStack() as stack:
        for _ in range(4):
            assert " 100 " in stack.enter_context(announced(stream, 100))
        assert "4 requests" in refusal(stream.http.get(stream.path), 429)
        assert stream.http.get("/readyz").status_code == 200
    assert eventually(lambda: stream.http.get(stream.path).json().get("settings"))
    assert stream.get()["version"] == version


def test_a_request_that_outlasts_a_shutdown_gets_a_503():
    async def cut_short():
        sent = asyncio.Queue()
        endless = Admission(lambda *_: asyncio.Event().wait(), Config(), MemoryBudget(MEGABYTE))
        task = asyncio.create_task(endless({"type": "http", "path": "/v1/streams"}, None, sent.put))
        await asyncio.sleep(0)
        task.cancel()
        await task
        return sent.get_nowait()["status"]

    assert asyncio.run(cut_short()) == 503
