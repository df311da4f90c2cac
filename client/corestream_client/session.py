"""Requests to one service, repeated until they are answered."""

import ipaddress
import math
import os
import random
import ssl
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import IO, Any, TypeVar, cast
from weakref import WeakValueDictionary

import httpx
from pydantic import BaseModel, ValidationError

from corestream import CorestreamError, InvalidInput
from corestream_client.errors import RETRIED_STATUSES, Conflict, ServiceError, Unavailable, error_for
from corestream_client.runtimes import Runtime

DEFAULT_URL = "http://127.0.0.1:8000"
JSON = "application/json"
WRITES_IN_FLIGHT = 100
"""For one client and stream. It is also httpx's default limit on connections."""

_CONNECT_SECONDS = 10
# An address that has never answered is more likely wrong than restarting.
_FIRST_CONTACT_SECONDS = 2
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2
# httpx copies what is left of a body after each write, so a long one is handed over in pieces.
_PIECE_BYTES = 2**20
# These would fail in the same way each time.
_LASTING_FAULTS = (httpx.LocalProtocolError, httpx.UnsupportedProtocol)

Buffer = bytes | memoryview
Model = TypeVar("Model", bound=BaseModel)


@dataclass(frozen=True)
class Call:
    """A request that is safe to repeat."""

    method: str
    path: str
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """Those that are None are left out, as are such headers."""
    headers: Mapping[str, str | None] = field(default_factory=dict)
    body: Sequence[Buffer] = ()
    media_type: str = JSON
    timeout: httpx.Timeout | None = None
    streamed: bool = False
    """Whether a successful reply is left for the caller to read and release."""
    into: IO[bytes] | None = None
    """A file that takes the body of a successful reply."""
    done_if_repeated: tuple[int, ...] = ()
    """Statuses that mean success when an earlier attempt may have arrived."""
    conflict: type[CorestreamError] = Conflict
    """What a 409 means on this route."""


@dataclass(frozen=True)
class Options:
    """Where the service is and how long to wait for it."""

    url: str | None
    token: str | None = field(repr=False)
    retry_seconds: float
    timeout: float | None
    http: Mapping[str, Any] = field(repr=False)


class Session:
    def __init__(self, options: Options, runtime: Callable[..., Runtime]) -> None:
        url = _parsed_url(options.url or os.environ.get("CORESTREAM_URL") or DEFAULT_URL)
        self.options = options
        self.url = str(url.copy_with(userinfo=b"", query=None, fragment=None)).rstrip("/")
        """For messages and reprs, so without anything that may be a secret."""
        self.runtime = runtime(**_httpx_arguments(url, options))
        self._answered = False
        self._write_gates: WeakValueDictionary[str, WriteGate] = WeakValueDictionary()

    async def send(self, call: Call, patience: float | None = None) -> httpx.Response:
        """A successful reply, or else the error of the last attempt."""
        backoff = Backoff(self)
        may_have_arrived = False
        while True:
            try:
                response = await self._attempt(call)
            except _LASTING_FAULTS as fault:
                raise InvalidInput(f"the request cannot be sent: {fault}") from None
            except httpx.TransportError as fault:
                may_have_arrived |= not isinstance(fault, httpx.ConnectError)
                await backoff.pause(self.unreachable(fault), patience=patience)
                continue
            self._answered = True
            status = response.status_code
            if response.is_success or status == 304 or (may_have_arrived and status in call.done_if_repeated):
                return response
            if status not in RETRIED_STATUSES:
                raise error_for(response, call.conflict)
            may_have_arrived = True
            await backoff.pause(error_for(response), _retry_after(response), patience)

    def parse(self, response: httpx.Response, reply: type[Model]) -> Model:
        try:
            return reply.model_validate_json(response.content)
        except ValidationError as error:
            raise ServiceError(f"the reply of {self.url} is not that of a corestream service") from error

    def write_gate(self, name: str) -> "WriteGate":
        """The one that all of this session's links to a stream share."""
        return self._write_gates.setdefault(name, WriteGate(self))

    async def aclose(self) -> None:
        await self.runtime.close()

    @property
    def patience(self) -> float:
        """For how long a failing request is repeated."""
        seconds = self.options.retry_seconds
        return seconds if self._answered else min(seconds, _FIRST_CONTACT_SECONDS)

    def unreachable(self, fault: httpx.TransportError) -> ServiceError:
        error = Unavailable(f"no answer from {self.url} ({str(fault) or type(fault).__name__})")
        error.__cause__ = fault
        return error

    async def _attempt(self, call: Call) -> httpx.Response:
        headers = _given(call.headers)
        size = sum(map(len, call.body))
        if call.body:
            headers |= {"Content-Type": call.media_type, "Content-Length": str(size)}
        response = await self.runtime.open(
            call.method,
            call.path,
            b"".join(call.body) if size <= _PIECE_BYTES else _pieces(call.body),
            params=_given(call.parameters),
            headers=headers,
            timeout=call.timeout or httpx.USE_CLIENT_DEFAULT,
        )
        if not (call.streamed and response.is_success):
            try:
                if call.into and response.is_success:
                    call.into.seek(0)
                    call.into.truncate()
                    async for chunk in self.runtime.chunks(response):
                        call.into.write(chunk)
                else:
                    await self.runtime.read(response)
            finally:
                await self.runtime.release(response)
        return response


class Backoff:
    """Pauses that grow, and vary so that the clients of a restarted service do not all return at once."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._pause = _FIRST_PAUSE_SECONDS
        self._first_failure: float | None = None

    async def pause(self, error: Exception, at_least: float = 0, patience: float | None = None) -> None:
        """Waits for the next attempt, or raises `error` if there is no time left for one."""
        now = time.monotonic()
        self._first_failure = self._first_failure or now
        left = self._first_failure + (self._session.patience if patience is None else patience) - now
        if left <= at_least:
            raise error
        await self._session.runtime.sleep(min(left, at_least + self._pause * random.uniform(0.5, 1)))
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)


class WriteGate:
    """Limits a stream's writes in flight, as each takes a producer, and so a record on the service."""

    def __init__(self, session: Session) -> None:
        self._retry_seconds = session.options.retry_seconds
        self._slots = session.runtime.semaphore(WRITES_IN_FLIGHT)
        self._gave_up_at = -math.inf
        self._reason = ""

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        """A write that has queued through an outage for `retry_seconds` fails with those ahead of it."""
        arrived = time.monotonic()
        async with self._slots():
            if self._gave_up_at - arrived > self._retry_seconds:
                raise Unavailable(self._reason)
            try:
                yield
            except Unavailable as error:
                self._gave_up_at = time.monotonic()
                self._reason = str(error)
                raise


def json_body(document: BaseModel) -> list[bytes]:
    return [document.model_dump_json(exclude_none=True).encode()]


def _httpx_arguments(url: httpx.URL, options: Options) -> dict[str, Any]:
    token = (options.token or os.environ.get("CORESTREAM_TOKEN", "")).strip()
    if not (token.isascii() and token.isprintable()):
        raise InvalidInput("a token is made of printable ASCII characters")
    headers = httpx.Headers(options.http.get("headers"))
    if token:
        headers["Authorization"] = f"Bearer {token}"
    arguments = {"timeout": httpx.Timeout(options.timeout, connect=_CONNECT_SECONDS), **options.http}
    if url.scheme == "http" and not options.http:
        # httpx would load every root certificate, which takes longer than a request. This trusts none.
        arguments["verify"] = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if _is_this_machine(url.host):
        headers.setdefault("Accept-Encoding", "identity")  # Compressing would take longer than sending.
        if "trust_env" not in arguments:
            # A proxy from the environment cannot reach this machine's loopback, and would see the token.
            # httpx has one switch for proxies and for SSL_CERT_FILE, so certificates are loaded here.
            arguments["trust_env"] = False
            if url.scheme == "https" and arguments.get("verify", True) is True:
                arguments["verify"] = httpx.create_ssl_context()
    return arguments | {"base_url": url, "headers": headers}


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.removesuffix(".").rpartition(".")[2] == "localhost"  # RFC 6761, section 6.3.
    return address.is_loopback or address.is_unspecified


def _parsed_url(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        url = httpx.URL(text.strip())
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16:
            return url
    shown = text.rpartition("@")[2]
    raise InvalidInput(f"{shown!r} is not the address of a service; write it like {DEFAULT_URL}")


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _pieces(body: Sequence[Buffer]) -> Iterator[bytes]:
    for buffer in body:
        for start in range(0, len(buffer), _PIECE_BYTES):
            yield cast(bytes, memoryview(buffer)[start : start + _PIECE_BYTES])


def _retry_after(response: httpx.Response) -> float:
    """The seconds that the reply asks for, as a number or as a date (RFC 9110, section 10.2.3)."""
    text = response.headers.get("retry-after", "0")
    if text.isdecimal():
        return float(text)
    with suppress(ValueError):
        return max(0.0, float(parsedate_to_datetime(text).timestamp()) - time.time())
    return 0
