"""A stream's server-sent events, followed through broken connections and restarts."""

from collections.abc import AsyncGenerator

import httpx

from corestream.results import Update
from corestream_client.errors import Conflict, NotFound
from corestream_client.links import StreamLink
from corestream_client.session import Backoff, Call

# Three times the interval at which the service writes to an idle listener.
_TIMEOUT = httpx.Timeout(45)


async def updates(link: StreamLink) -> AsyncGenerator[Update, None]:
    session = link.session
    backoff = Backoff(session)
    last: Update | None = None
    watched: str | None = None  # The stream's identity, once a connection has been made.
    while True:
        headers = {"Last-Event-ID": None if last is None else str(last.version)}
        call = Call("GET", f"{link.path}/events", headers=headers, timeout=_TIMEOUT, streamed=True)
        try:
            response = await link.send(call, only_to=watched)
        except (NotFound, Conflict):
            if last is None:
                raise
            return  # It was deleted, and perhaps made again, while the connection was down.
        watched = link.identity
        fault: httpx.TransportError = httpx.ReadError("the events ended")
        try:
            async for line in session.runtime.lines(response):
                name, _, value = line.partition(": ")
                if (name, value) == ("event", "deleted"):
                    return
                backoff = Backoff(session)
                if name == "data" and (update := Update.model_validate_json(value)) != last:
                    last = update
                    yield update
        except httpx.TransportError as error:
            fault = error
        finally:
            await session.runtime.release(response)
        await backoff.pause(session.unreachable(fault))
