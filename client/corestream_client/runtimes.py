"""The two ways of waiting.

The client's logic is written once, as coroutines that wait only through a `Runtime`. `Asyncio` suspends
them. `Blocking` never does, so `finish` runs such a coroutine to its end with no event loop.
"""

import asyncio
import inspect
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, cast

import httpx

P = ParamSpec("P")
T = TypeVar("T")
Inner = TypeVar("Inner")
Outer = TypeVar("Outer")

Content = bytes | Iterable[bytes]
Semaphore = Callable[[], AbstractAsyncContextManager[None]]
Task = Callable[[], Coroutine[Any, Any, None]]


class Timer(Protocol):
    def cancel(self) -> None: ...


class Runtime(Protocol):
    async def open(self, method: str, path: str, content: Content, **options: Any) -> httpx.Response:
        """The reply, with its body still unread."""

    async def read(self, response: httpx.Response) -> None:
        """Reads the whole body, and frees the connection."""

    def lines(self, response: httpx.Response) -> AsyncIterator[str]: ...

    def chunks(self, response: httpx.Response) -> AsyncIterator[bytes]: ...

    async def release(self, response: httpx.Response) -> None: ...

    async def sleep(self, seconds: float) -> None: ...

    async def compute(self, work: Callable[[], T]) -> T:
        """For arithmetic that is too long to run on an event loop."""

    def later(self, seconds: float, task: Task) -> Timer: ...

    def semaphore(self, holders: int) -> Semaphore:
        """A new semaphore, to be held by `async with semaphore():`."""

    async def close(self) -> None: ...


class Asyncio:
    def __init__(self, **options: Any) -> None:
        self._http = httpx.AsyncClient(**options)
        self._tasks: set[asyncio.Task[None]] = set()

    async def open(self, method: str, path: str, content: Content, **options: Any) -> httpx.Response:
        body = content if isinstance(content, bytes) else _each(content)
        return await self._http.send(
            self._http.build_request(method, path, content=body, **options), stream=True
        )

    async def read(self, response: httpx.Response) -> None:
        await response.aread()

    def lines(self, response: httpx.Response) -> AsyncIterator[str]:
        return response.aiter_lines()

    def chunks(self, response: httpx.Response) -> AsyncIterator[bytes]:
        return response.aiter_bytes()

    async def release(self, response: httpx.Response) -> None:
        await response.aclose()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def compute(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)

    def later(self, seconds: float, task: Task) -> Timer:
        def start() -> None:
            running = asyncio.create_task(task())
            self._tasks.add(running)  # The loop itself keeps only a weak reference.
            running.add_done_callback(self._tasks.discard)

        return asyncio.get_running_loop().call_later(seconds, start)

    def semaphore(self, holders: int) -> Semaphore:
        semaphore = asyncio.Semaphore(holders)
        return lambda: semaphore

    async def close(self) -> None:
        await self._http.aclose()


class Blocking:
    def __init__(self, **options: Any) -> None:
        self._http = httpx.Client(**options)

    async def open(self, method: str, path: str, content: Content, **options: Any) -> httpx.Response:
        return self._http.send(
            self._http.build_request(method, path, content=content, **options), stream=True
        )

    async def read(self, response: httpx.Response) -> None:
        response.read()

    def lines(self, response: httpx.Response) -> AsyncIterator[str]:
        return _each(response.iter_lines())

    def chunks(self, response: httpx.Response) -> AsyncIterator[bytes]:
        return _each(response.iter_bytes())

    async def release(self, response: httpx.Response) -> None:
        response.close()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def compute(self, work: Callable[[], T]) -> T:
        return work()

    def later(self, seconds: float, task: Task) -> Timer:
        timer = threading.Timer(seconds, lambda: finish(task()))
        timer.start()
        return timer

    def semaphore(self, holders: int) -> Semaphore:
        semaphore = threading.Semaphore(holders)

        @asynccontextmanager
        async def held() -> AsyncIterator[None]:
            with semaphore:
                yield

        return held

    async def close(self) -> None:
        self._http.close()


async def _each(values: Iterable[T]) -> AsyncIterator[T]:
    for value in values:
        yield value


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine that waits only through `Blocking`."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    raise AssertionError("a coroutine of the blocking client was suspended")


class Facade(Generic[Inner]):
    """A blocking object, in front of an asynchronous one that runs on `Blocking`."""

    def __init__(self, inner: Inner) -> None:
        self._inner = inner


def blocking(
    method: Callable[Concatenate[Inner, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Facade[Inner], P], T]:
    """A facade's method, with the signature and the description of its inner object's."""

    @wraps(method)
    def call(self: Facade[Inner], /, *arguments: P.args, **options: P.kwargs) -> T:
        return finish(method(self._inner, *arguments, **options))

    return call


def blocking_facade(
    method: Callable[Concatenate[Inner, P], Coroutine[Any, Any, T]], facade: Callable[[T], Outer]
) -> Callable[Concatenate[Facade[Inner], P], Outer]:
    """As `blocking`, for a method whose result needs a facade too."""

    @wraps(method)
    def call(self: Facade[Inner], /, *arguments: P.args, **options: P.kwargs) -> Outer:
        return facade(finish(method(self._inner, *arguments, **options)))

    vars(call)["__signature__"] = inspect.signature(method).replace(return_annotation=facade)
    return call
