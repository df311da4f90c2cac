"""Uvicorn's fast HTTP protocol, with three gaps closed.

It has no limit on the size of headers. It drops the body of a request that offers to upgrade to HTTP/2, as
Java's HttpClient does by default. And at shutdown it waits for endless responses without telling them.
"""

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 65_536
ON_SHUTDOWN = "on_shutdown"
"""In the lifespan's state: what to call before the server waits for the requests in flight."""


class Protocol(HttpToolsProtocol):
    _in_head = False
    _head_bytes = 0

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        # Only data that begins inside a head counts, as any other may be the end of an earlier body.
        self._head_bytes = self._head_bytes + len(data) if self._in_head else 0
        try:
            while data:
                data = self._fed(data)
        except httptools.HttpParserError:
            self.send_400_response("The request is not valid HTTP/1.1.")
            return
        if self._in_head and self._head_bytes > MAX_HEAD_BYTES:
            self.send_400_response(f"The request's URL and headers are longer than {MAX_HEAD_BYTES} bytes.")

    def shutdown(self) -> None:
        self.app_state[ON_SHUTDOWN]()
        super().shutdown()

    def on_message_begin(self) -> None:
        self._in_head, self._head_bytes = True, 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._in_head = False
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def _fed(self, data: bytes) -> bytes:
        """What is left to parse: after an offer to upgrade, the same request without the offer."""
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
