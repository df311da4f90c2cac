"""A connection to a service: making, finding, listing and deleting its streams."""

import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self

from corestream.results import StreamInfo, StreamList
from corestream.settings import parse_settings
from corestream_client.runtimes import Asyncio, Blocking, Facade, Runtime, blocking, finish
from corestream_client.session import Call, Options, Session, json_body
from corestream_client.streams import AsyncRemoteStream, RemoteStream, path_of

RETRY_SECONDS = 120.0
# Above the time that a service's first start takes to compile, during which it holds requests.
TIMEOUT_SECONDS = 300.0

_PAGE = 1000


class AsyncClient:
    """A service's streams, for asyncio. It takes the arguments of `Client`."""

    _runtime: ClassVar[Callable[..., Runtime]] = Asyncio

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        retry_seconds: float = RETRY_SECONDS,
        timeout: float | None = TIMEOUT_SECONDS,
        **http: Any,
    ) -> None:
        self._session = Session(Options(url, token, retry_seconds, timeout, http), type(self)._runtime)
        self.url = self._session.url

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def create(self, name: str, **settings: Any) -> AsyncRemoteStream:
        """The stream with these settings, which is made unless it exists. Other settings are a Conflict."""
        return await self._stream(Call("PUT", path_of(name), body=json_body(parse_settings(settings))))

    async def stream(self, name: str) -> AsyncRemoteStream:
        """An existing stream, or else NotFound."""
        return await self._stream(Call("GET", path_of(name)))

    async def streams(self) -> list[StreamInfo]:
        """Every stream, in order of name. One whose stored bytes are damaged is left out, with a warning."""
        found, cursor = [], None
        while True:
            page = await self._session.ask(
                Call("GET", "/v1/streams", {"limit": _PAGE, "cursor": cursor}), StreamList
            )
            found += page.streams
            if page.damaged:
                warnings.warn(f"these streams are damaged: {', '.join(page.damaged)}", stacklevel=1)
            if (cursor := page.cursor) is None:
                return found

    async def delete(self, name: str) -> None:
        """Removes a stream and all its items."""
        await self._session.send(Call("DELETE", path_of(name), done_if_repeated=404))

    async def wait_until_ready(self, seconds: float = TIMEOUT_SECONDS) -> None:
        """For a program that starts together with the service."""
        await self._session.send(Call("GET", "/readyz"), patience=seconds)

    async def close(self) -> None:
        await self._session.aclose()

    async def _stream(self, call: Call) -> AsyncRemoteStream:
        info = await self._session.ask(call, StreamInfo)
        return AsyncRemoteStream(self._session, info.name, info.settings)


class _OnBlocking(AsyncClient):
    _runtime = Blocking


class Client(Facade[AsyncClient]):
    """A service's streams. Threads may share it.

    `url` and `token` default to CORESTREAM_URL and CORESTREAM_TOKEN. A request that fails for a passing
    reason is repeated for `retry_seconds`; one attempt waits `timeout` seconds for its reply. Other
    arguments, such as `verify` and `proxy`, go to httpx.
    """

    streams = blocking(AsyncClient.streams)
    delete = blocking(AsyncClient.delete)
    wait_until_ready = blocking(AsyncClient.wait_until_ready)
    close = blocking(AsyncClient.close)

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        retry_seconds: float = RETRY_SECONDS,
        timeout: float | None = TIMEOUT_SECONDS,
        **http: Any,
    ) -> None:
        super().__init__(_OnBlocking(url, token, retry_seconds=retry_seconds, timeout=timeout, **http))
        self.url = self._inner.url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def create(self, name: str, **settings: Any) -> RemoteStream:
        """The stream with these settings, which is made unless it exists. Other settings are a Conflict."""
        return RemoteStream(finish(self._inner.create(name, **settings)))

    def stream(self, name: str) -> RemoteStream:
        """An existing stream, or else NotFound."""
        return RemoteStream(finish(self._inner.stream(name)))
