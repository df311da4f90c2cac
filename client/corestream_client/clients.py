"""A connection to a service: making, finding, listing and deleting its streams."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Never, Self

from corestream.results import StreamInfo, StreamList
from corestream.settings import Settings, Window, parse_settings
from corestream_client.links import StreamLink, path_of
from corestream_client.runtimes import Asyncio, Blocking, Facade, Runtime, blocking, blocking_facade
from corestream_client.session import Call, Options, Session, json_body
from corestream_client.streams import AsyncRemoteStream, RemoteStream

RETRY_SECONDS = 120.0
# Above the time that a service's first start takes to compile, during which it holds requests.
TIMEOUT_SECONDS = 300.0

_STREAMS_PER_REQUEST = 1000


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

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def create(
        self,
        /,
        name: str,
        *,
        dim: int | None = None,
        columns: Sequence[str] | None = None,
        tags: Sequence[str] | None = None,
        size: int | None = None,
        k: int = 10,
        kind: str = "points",
        method: str = "cells",
        seed: int = 0,
        window: Window | Mapping[str, int] | None = None,
        retain: bool = False,
        epsilon: float | None = None,
        delta: float | None = None,
        set_size: int | None = None,
        colored: bool = False,
        levels: Mapping[Any, Sequence[float]] | None = None,
        metric: str = "euclidean",
        covariance: bool | None = None,
        linf_routine: str | None = None,
        **unknown: Never,
    ) -> AsyncRemoteStream:
        """The stream with these settings, which is made unless it exists. Give `dim` or `columns`.

        Args:
            name: 1 to 128 letters, digits, ".", "_" and "-".
            dim: The number of coordinates.
            columns: Their names, by which the columns of a table are matched.
            tags: The names of up to 16 further columns that travel with each item, such as a device.
            size: The number of items in the coreset, and the most that a read can ask for. The default is
                2000.
            k: The number of centres or components that the coreset is tuned for. Queries may have more.
            kind: What one item is: "points", "line_sets", "point_sets" or "incomplete_points".
            method: How items are reduced: "cells", "sensitivity", "uniform", "projective" for points, or
                "dense" for the other kinds.
            seed: The same settings, and the same batches in the same order, give the same coreset.
            window: Keeps only recent items, and lets reads choose a range of time. Such as
                `{"bucket_seconds": 60, "keep_buckets": 1440}`.
            retain: Keeps the raw items too, so that items can be deleted.
            epsilon: In place of `size`: the relative error that sizes are chosen for.
            delta: With `epsilon`: the probability of a larger error. The default is 0.05.
            set_size: For line-sets and point-sets: the most lines or points in one item.
            colored: For point-sets: a point's position in its set is its colour, and only centres of that
                colour serve it.
            levels: For incomplete points: the allowed values of each discrete column, by name or position.
            metric: With "cosine", points are scaled to length 1 on arrival, and in `predict`.
            covariance: Whether the summary has the exact covariance. By default it has up to 128 columns.
            linf_routine: Follows from `method`, `dim` and `k`. Leave it out.

        Raises:
            Conflict: The stream exists with other settings.
            InvalidInput: A setting is unknown or out of range, or the settings do not go together.
        """
        settings = {setting: value for setting, value in locals().items() if setting in Settings.model_fields}
        checked = parse_settings(settings | unknown)
        if covariance is None:  # Left out, it matches what an existing stream has.
            checked = checked.model_copy(update={"covariance": None})
        call = Call("PUT", path_of(name), body=json_body(checked))
        return AsyncRemoteStream(await StreamLink.open(self._session, call))

    async def stream(self, name: str) -> AsyncRemoteStream:
        """An existing stream.

        Args:
            name: The stream's name. If there is no such stream, that is NotFound.
        """
        return AsyncRemoteStream(await StreamLink.open(self._session, Call("GET", path_of(name))))

    async def streams(self) -> list[StreamInfo]:
        """Every stream, in order of name. One that is damaged or unavailable is left out, with a warning."""
        found = []
        cursor = None
        while True:
            call = Call("GET", "/v1/streams", {"limit": _STREAMS_PER_REQUEST, "cursor": cursor})
            listing = self._session.parse(await self._session.send(call), StreamList)
            found += listing.streams
            for fault, names in (("damaged", listing.damaged), ("unavailable", listing.unavailable)):
                if names:
                    warnings.warn(f"these streams are {fault}: {', '.join(names)}", stacklevel=1)
            if (cursor := listing.cursor) is None:
                return found

    async def delete(self, name: str) -> None:
        """Removes a stream and all its items.

        Args:
            name: The stream's name.
        """
        await self._session.send(Call("DELETE", path_of(name), done_if_repeated=(404,)))

    async def wait_until_ready(self, seconds: float = TIMEOUT_SECONDS) -> None:
        """For a program that starts together with the service.

        Args:
            seconds: How long to wait before raising Unavailable.
        """
        await self._session.send(Call("GET", "/readyz"), patience=seconds)

    async def close(self) -> None:
        """Closes the connections. Close the client's writers first."""
        await self._session.aclose()


class _OnBlocking(AsyncClient):
    _runtime = Blocking


class Client(Facade[AsyncClient]):
    """A service's streams. Threads may share it.

    Args:
        url: The service's address. The default is CORESTREAM_URL, or else http://127.0.0.1:8000.
        token: The bearer token. The default is CORESTREAM_TOKEN.
        retry_seconds: For how long a request is repeated while the service is away or busy.
        timeout: The seconds that one attempt waits for its reply. A fit waits without limit.
        http: Any other argument, such as `verify` or `proxy`, goes to httpx.
    """

    create = blocking_facade(AsyncClient.create, RemoteStream)
    stream = blocking_facade(AsyncClient.stream, RemoteStream)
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

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
