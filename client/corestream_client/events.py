"""A stream's server-sent events, followed through broken connections and restarts."""

from collections.abc import AsyncGenerator

import httpx

from corestream.results import Update
from corestream_client.errors import NotFound
from corestream_client.session import Backoff, Call, Session

# Three times the interval at which the service writes to an idle listener.
_TIMEOUT = httpx.Timeout(45)


async def updates(session: Session, path: str) -> AsyncGenerator[Update, None]:
    last, backoff = None, Backoff(session)
    while True:
        headers = {"Last-Event-ID": None if last is None else str(last.version)}
        try:
            response = await session.send(Call("GET", path, headers=headers, timeout=_TIMEOUT, streamed=True))
        except NotFound:
            if last is None:
                raise
            return  # It was deleted while the connection was down.
        fault: httpx.TransportError = httpx.ReadError("the events ended")
        try:
            async for line in session.runtime.lines(response):
                name, _, value = line.partition(": ")
                if (name, value) == ("event", "deleted"):
                    return
                backoff = Backoff(session)
                if name == "data" and (update := Update.model_validate_json(value)) != last:
                    yield (last := update)
        except httpx.TransportError as error:
            fault = error
        finally:
            await session.runtime.release(response)
        await backoff.pause(session.unreachable(fault))
