"""Uvicorn's fast HTTP protocol, with these gaps closed:

- It has no limit on the size of headers or trailers, nor on silence before a request's head is complete.
- It drops the body of a request that offers to upgrade to HTTP/2, as Java's HttpClient does by default.
- After an early reply to `Connection: close`, which urllib sends, it resets the connection under the client.
- It waits for ever for a client that has stopped reading.
- At shutdown it waits for endless responses without telling them.
- It copies each piece of a body twice, and pauses reading until the application has taken it.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from corestream_service.web.stalls import BUDGET, abort_stalled_reader

MAX_HEAD_BYTES = 65_536
ON_SHUTDOWN = "on_shutdown"
"""In the lifespan's state: what to call before the server waits for the requests in flight."""
BODY_SINK = "corestream.body_sink"
"""In a request's scope. The application may put a bytearray there, to which the rest of the body is then
appended as it arrives. `receive` tells only of its end."""


@dataclass
class _ResponseTransport:
    """The methods that uvicorn's response calls on its transport, so that `close` can be replaced."""

    write: Callable[[bytes], None]
    is_closing: Callable[[], bool]
    close: Callable[[], None]


class HttpProtocol(HttpToolsProtocol):
    _in_head = False
    _in_body = False
    _head_bytes = 0
    _stall_watch: asyncio.Task[None] | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._start_idle_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._end_stall_watch()
        super().connection_lost(exc)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._stall_watch = self.loop.create_task(
            abort_stalled_reader(self.transport, self.app_state[BUDGET])
        )

    def resume_writing(self) -> None:
        self._end_stall_watch()
        super().resume_writing()

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        # Only data that begins inside a head counts, as any other may be the end of an earlier body.
        self._head_bytes = self._head_bytes + len(data) if self._in_head else 0
        try:
            while data:
                data = self._feed_parser(data)
        except httptools.HttpParserError:
            self.send_400_response("The request is not valid HTTP/1.1.")
            return
        if self._in_head and self._head_bytes > MAX_HEAD_BYTES:
            self.send_400_response(f"The request's URL and headers are longer than {MAX_HEAD_BYTES} bytes.")
        self._start_idle_timer()

    def shutdown(self) -> None:
        self.app_state[ON_SHUTDOWN]()
        super().shutdown()

    def on_message_begin(self) -> None:
        self._begin_head()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._in_head = False
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            self._in_body = True
            if not self.cycle.keep_alive:
                transport = _ResponseTransport(
                    self.transport.write, self.transport.is_closing, self._lingering_close
                )
                self.cycle.transport = cast(asyncio.Transport, transport)

    def on_chunk_header(self) -> None:
        self._begin_head()  # Trailers follow the last chunk, and have the same limit as a head.

    def on_body(self, body: bytes) -> None:
        self._in_head = False
        sink = cast(bytearray | None, self.scope.get(BODY_SINK))
        if sink is None or self.cycle.body:
            super().on_body(body)
        else:
            sink += body

    def on_message_complete(self) -> None:
        self._in_head = self._in_body = False
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def _end_stall_watch(self) -> None:
        if self._stall_watch is not None:
            self._stall_watch.cancel()

    def _begin_head(self) -> None:
        self._in_head = True
        self._head_bytes = 0

    def _start_idle_timer(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )

    def _lingering_close(self) -> None:
        """Closes only our side while the client still sends, so it can read the reply (RFC 9112, 9.6)."""
        if self._in_body and self.cycle.response_complete and not self.transport.is_closing():
            self.transport.write_eof()
        else:
            self.transport.close()

    def _feed_parser(self, data: bytes) -> bytes:
        """Returns the bytes to parse next: none, or after an offer to upgrade, the request without it."""
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as offer:
            headers = [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
            if len(headers) == len(self.headers):  # CONNECT, which is never an ordinary request.
                raise httptools.HttpParserError from None
            version = self.parser.get_http_version().encode()
            line = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)
            return b"\r\n".join([line, *headers, b"", data[offer.args[0] :]])
        return b""
