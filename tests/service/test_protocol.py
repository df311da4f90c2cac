import socket
from contextlib import suppress

import numpy as np
import pytest
from processes import npy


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
        (b"\0", b"not valid"),
    ],
    ids=["endless header", "not HTTP"],
)
def test_a_request_that_cannot_be_read_is_cut_short(service, start, cause):
    with socket.create_connection(("127.0.0.1", service.port), 30) as client:
        with suppress(ConnectionError):
            client.sendall(start)
        assert cause in client.recv(4096)
