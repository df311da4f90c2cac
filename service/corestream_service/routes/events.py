"""Server-sent events, by which a client learns of new versions without polling."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends, Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from corestream_service.background.events import Events, Listener
from corestream_service.routes.common import Name, stream_router

router = stream_router("Read")

EVENT_STREAM = "text/event-stream"
# The second keeps nginx from holding events back.
EVENT_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


async def _listener(
    request: Request,
    name: Name,
    last_event_id: Annotated[
        int | None, Header(ge=0, description="The last version seen. The missed ones are sent first.")
    ] = None,
) -> AsyncIterator[Listener]:
    events: Events = request.app.state.events
    async with events.listening(name, last_event_id) as listener:
        yield listener


@router.get(
    "/{name}/events",
    response_class=StreamingResponse,
    responses={200: {"content": {EVENT_STREAM: {"example": 'data: {"version":1,"count":6}\nid: 1\n\n'}}}},
)
async def get_events(
    listener: Annotated[Listener, Depends(_listener)],
    limit: Annotated[
        int | None,
        Query(ge=1, description="End after this many events.", openapi_examples={"one": {"value": 1}}),
    ] = None,
) -> Response:
    """The current `version` and `count`, then those of each new version."""
    return StreamingResponse(listener.chunks(limit), headers=EVENT_HEADERS, media_type=EVENT_STREAM)
