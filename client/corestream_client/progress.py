"""A reply that comes as server-sent events, after reports of its progress."""

from dataclasses import replace

import httpx
import msgspec

from corestream.work import Progress, Watcher
from corestream_client.errors import RETRIED_STATUSES, error_for
from corestream_client.links import StreamLink
from corestream_client.session import JSON, Backoff, Call, Model


async def ask_with_progress(
    link: StreamLink, call: Call, reply: type[Model], watcher: Watcher | None
) -> Model:
    """As `link.ask`, and repeated in the same cases."""
    if watcher is None:
        return await link.ask(call, reply)
    session = link.session
    backoff = Backoff(session)
    call = replace(call, headers={**call.headers, "Accept": "text/event-stream"}, streamed=True)
    while True:
        response = await link.send(call)
        try:
            ending = await _follow(link, response, watcher)
        except httpx.TransportError as fault:
            await backoff.pause(session.unreachable(fault))
            continue
        finally:
            await session.runtime.release(response)
        if ending.is_success:
            return session.parse(ending, reply)
        if ending.status_code not in RETRIED_STATUSES:
            raise error_for(ending, call.conflict)
        await backoff.pause(error_for(ending))


async def _follow(link: StreamLink, response: httpx.Response, watcher: Watcher) -> httpx.Response:
    """The reply that the last event stands for."""
    runtime = link.session.runtime
    if response.headers.get("content-type", "").startswith(JSON):  # An older service has no events.
        await runtime.read(response)
        return response
    # httpx's own lines also end at characters such as U+2028, which an id may have.
    pending = bytearray()
    async for chunk in runtime.chunks(response):
        searched = max(len(pending) - 1, 0)
        pending += chunk
        while (end := pending.find(b"\n\n", searched)) >= 0:
            name, _, data = bytes(pending[:end]).partition(b"\ndata: ")
            del pending[: end + 2]
            searched = 0
            if name == b"event: progress":
                watcher(msgspec.json.decode(data, type=Progress))
            elif name == b"event: result":
                return httpx.Response(200, content=data)
            elif name == b"event: error":
                headers = {"Content-Type": "application/problem+json"}
                return httpx.Response(msgspec.json.decode(data)["status"], headers=headers, content=data)
    raise httpx.ReadError("the events ended")
