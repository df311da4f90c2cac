"""Making, describing, listing and deleting streams."""

from contextlib import suppress
from typing import Annotated

from fastapi import Query, Request, Response

from corestream import DamagedData, Settings
from corestream.engine.formats import SETTINGS_VALUES, read_document
from corestream.engine.validation import parse_settings
from corestream.results import Bookmark, StreamInfo, StreamList
from corestream_service.context import Context, context_of
from corestream_service.errors import UnknownStream
from corestream_service.routes.common import (
    UNCHANGED,
    Name,
    NameText,
    json_bytes,
    json_response,
    stream_router,
)
from corestream_service.routes.headers import preconditions_of
from corestream_service.store.bookmarks import position_of
from corestream_service.store.state import State
from corestream_service.web.bodies import read_body
from corestream_service.web.media import body_type, is_unchanged
from corestream_service.web.openapi import request_body, schema_of

router = stream_router("Streams")

_EXAMPLES = {
    "two columns, with a window and deletion": {
        "columns": ["x", "y"],
        "window": {"bucket_seconds": 60, "keep_buckets": 1440},
        "retain": True,
    }
}


async def _info(context: Context, state: State) -> StreamInfo:
    head = state.head
    if not state.has_current_totals:
        with suppress(UnknownStream, DamagedData):
            head = await context.pools.lookups.run(context.trees.current_totals, state)
    return StreamInfo(
        name=state.name,
        settings=state.scheme.settings,
        version=head.version,
        count=head.count,
        total_weight=head.total_weight,
    )


@router.put(
    "/{name}",
    status_code=201,
    response_model=StreamInfo,
    responses={200: {"model": StreamInfo, "description": "It exists with the same settings"}},
    openapi_extra=request_body(schema_of(Settings), _EXAMPLES),
)
async def create_stream(request: Request, name: Name) -> Response:
    """Safe to repeat. If the stream exists with other settings, the reply is a 409 that names one."""
    context = context_of(request)
    body_type(request)
    body = await read_body(request)
    settings = await context.pools.reads.run(lambda: parse_settings(read_document(body, SETTINGS_VALUES)))
    preconditions = preconditions_of(request)
    state, new = await context.pools.commits.run(context.catalog.create, name, settings, preconditions)
    # A reply to PUT has no ETag, as what is stored is not the body as sent (RFC 9110, section 9.3.4).
    headers = {"Stream-Identity": state.identity.decode()}
    return json_response(json_bytes(await _info(context, state)), 201 if new else 200, headers)


@router.get("/{name}", response_model=StreamInfo, responses=UNCHANGED)
async def get_stream(request: Request, name: Name) -> Response:
    context = context_of(request)
    state = await context.state(name)
    headers = {
        "ETag": f'"{state.revision.decode()}-info{state.span().tag}"',
        "Cache-Control": "no-cache",
        "Stream-Identity": state.identity.decode(),
    }
    if is_unchanged(request, headers["ETag"]):
        return Response(status_code=304, headers=headers)
    return json_response(json_bytes(await _info(context, state)), headers=headers)


@router.get("", response_model=StreamList)
async def list_streams(
    request: Request,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: Annotated[NameText | None, Query(description="From the previous page.")] = None,
    search: Annotated[
        str, Query(max_length=128, description="Only the names that have this text, in either case.")
    ] = "",
) -> Response:
    """In order of name."""
    context = context_of(request)
    page = await context.pools.lookups.run(context.catalog.page, limit, cursor, search)
    streams = [await _info(context, state) for state in page.states]
    listing = StreamList(
        streams=streams,
        cursor=page.cursor,
        damaged=page.damaged or None,
        unavailable=page.unavailable or None,
    )
    return json_response(json_bytes(listing))


@router.get("/{name}/bookmarks/{bookmark}", response_model=Bookmark)
async def get_bookmark(request: Request, name: Name, bookmark: Name) -> Response:
    """How far a producer has come, by the `Bookmark` headers of its batches."""
    context = context_of(request)
    await context.state(name)
    position = await context.pools.lookups.run(position_of, context.redis, name, bookmark)
    return json_response(json_bytes(Bookmark(position=position)))


@router.delete("/{name}", status_code=204)
async def delete_stream(request: Request, name: Name) -> Response:
    """Removes the stream, its items and its idempotency keys. It honours `If-Match`."""
    await context_of(request).delete(name, preconditions_of(request))
    return Response(status_code=204)
