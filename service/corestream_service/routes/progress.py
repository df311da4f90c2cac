"""A long reply as server-sent events: its `progress`, and then its `result` or an `error`."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

import msgspec
from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from corestream import Progress
from corestream.engine.runtime import Watcher
from corestream_service.routes.common import json_response
from corestream_service.routes.events import EVENT_HEADERS, EVENT_STREAM
from corestream_service.web.problems import problem_for

_INTERVAL_SECONDS = 0.2


async def reply_with_progress(request: Request, answer: Callable[[Watcher], Awaitable[bytes]]) -> Response:
    """The answer as JSON, or as events if the request accepts those.

    Events begin once the computation has, so that a refusal still has its own status.
    """
    latest: Progress | None = None

    def watch(progress: Progress) -> None:
        nonlocal latest
        latest = progress

    if EVENT_STREAM not in request.headers.get("accept", ""):
        return json_response(await answer(watch))
    task = asyncio.ensure_future(answer(watch))
    try:
        while latest is None and not task.done():
            await asyncio.wait([task], timeout=_INTERVAL_SECONDS)
    except asyncio.CancelledError:
        task.cancel()
        raise
    if task.done():
        task.result()

    async def events() -> AsyncIterator[bytes]:
        try:
            while not task.done():
                yield _event(b"progress", msgspec.json.encode(latest))
                await asyncio.wait([task], timeout=_INTERVAL_SECONDS)
            if (error := task.exception()) is None:
                yield _event(b"result", task.result())
            else:
                yield _event(b"error", bytes((await problem_for(request, error)).body))
        finally:
            task.cancel()

    return StreamingResponse(events(), headers=EVENT_HEADERS, media_type=EVENT_STREAM)


def _event(name: bytes, data: bytes) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name, data)
