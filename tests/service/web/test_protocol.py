import asyncio
import http.client
import socket
import time
from contextlib import closing, suppress

import numpy as np
import pytest
import uvicorn
from processes import npy
from starlette.responses import Response
from uvicorn.server import ServerState

from corestream_service.web.protocol import HttpProtocol

CHUNKED = (
    b"PUT /v1/streams/a HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    b"Transfer-Encoding: chunked\r\n\r\n"
)


@pytest.mark.parametrize("rows", [2, 50_000])
def test_an_offer_to_upgrade_is_declined_and_the_body_is_read(new_stream, rows):
    stream, body = new_stream(dim=2), npy(np.ones((rows, 2)))
    head = (
        f"POST {stream.path}/batches HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade, HTTP2-Settings\r\n"
        f"Upgrade: h2c\r\nContent-Type: application/x-npy\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    last = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
    with socket.create_connection(("127.0.0.1", stream.http.base_url.port), 30) as client:
        client.sendall((head.encode() + body) * 2 + last)
        with client.makefile("rb") as replies:
            assert replies.read().count(b" 200 OK") == 3
    assert stream.get()["count"] == 2 * rows


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        (b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nLong: " + b"a" * 2**20, b"longer than"),
        (CHUNKED + b"0\r\nLong: " + b"a" * 2**20, b"longer than"),
        (b"\0", b"not valid"),
    ],
    ids=["endless header", "endless trailer", "not HTTP"],
)
def test_a_request_that_cannot_be_read_is_cut_short(service, start, cause):
    with socket.create_connection(("127.0.0.1", service.port), 30) as client:
        with suppress(ConnectionError):
            client.sendall(start)
        assert cause in client.recv(4096)


def test_a_client_that_sends_all_before_it_reads_and_asks_to_close_gets_an_early_refusal(service):
    with closing(http.client.HTTPConnection("127.0.0.1", service.port, timeout=30)) as client:
        client.request("POST", "/v1/streams/a/batches", bytes(2**25), {"Connection": "close"})
        with client.getresponse() as response:
            assert (response.status, b"Content-Type" in response.read()) == (415, True)


@pytest.mark.parametrize(
    "pieces", [[], [b"GET / HT"], [CHUNKED, b"1\r\na\r\n"]], ids=["nothing", "head", "refused"]
)
def test_a_connection_that_falls_silent_outside_a_request_is_closed(pieces):
    async def closed():
        config = uvicorn.Config(
            Response(), timeout_keep_alive=0.2, log_config=None, ws="none", interface="asgi3"
        )
        loop = asyncio.get_running_loop()
        async with await loop.create_server(
            lambda: HttpProtocol(config, ServerState(), {}), "127.0.0.1", 0
        ) as server:
            reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            with closing(writer):
                for piece in pieces:
                    writer.write(piece)
                    await asyncio.sleep(0.02)
                await asyncio.wait_for(reader.read(), 10)
                return reader.at_eof()

    assert asyncio.run(closed())


def test_a_body_that_trickles_in_is_read_whole_and_in_order(new_stream):
    stream, rows = new_stream(dim=200), np.random.default_rng(0).random((1500, 200), np.float32)
    body = npy(rows)

    def pieces():
        for start in range(0, len(body), 100_000):
            yield body[start : start + 100_000]
            time.sleep(0.1)  # In all, longer than the service waits between its checks for a stall.

    headers = {"Content-Type": "application/x-npy", "Content-Length": str(len(body))}
    assert stream.http.post(f"{stream.path}/batches", content=pieces(), headers=headers).is_success
    assert stream.get("/coreset")["points"] == rows.tolist()
