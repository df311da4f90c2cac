"""Exporting a stream, and merging exports or other streams into one."""

from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import AsyncExitStack
from typing import Annotated

from fastapi import Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field, TypeAdapter

from corestream import Receipt
from corestream.engine.formats import JSON, read_document
from corestream.engine.runtime import reserve
from corestream.engine.storage import MAGIC, Merge, Read, Scheme, merge_for
from corestream.engine.validation import Model, parsed
from corestream_service.config import MEGABYTE
from corestream_service.context import Context, context_of
from corestream_service.routes.common import Name, NameText, json_bytes, json_response, stream_router
from corestream_service.routes.headers import WRITE_PARAMETERS, write_request
from corestream_service.store import demands
from corestream_service.store.spool import Spool
from corestream_service.store.staging import Staging
from corestream_service.store.state import CLOCK, State
from corestream_service.web.bodies import Upload
from corestream_service.web.media import body_type
from corestream_service.web.openapi import BINARY, request_body, schema_of
from corestream_service.web.stalls import while_connected

router = stream_router("Combine")

EXPORT = "application/octet-stream"
MAX_STREAMS_PER_MERGE = 256
# The most of an export that is in memory while it is sent.
_SPOOL_BYTES = 16 * MEGABYTE


class Sources(Model):
    streams: Annotated[list[NameText], Field(min_length=1, max_length=MAX_STREAMS_PER_MERGE)]
    """Streams of this service."""


_SOURCES = TypeAdapter(Sources)


async def _exit_stack() -> AsyncIterator[AsyncExitStack]:
    """It unwinds once the response has been sent."""
    async with AsyncExitStack() as stack:
        yield stack


@router.get("/{name}/export", response_class=Response, responses={200: {"content": {EXPORT: BINARY}}})
async def export_stream(
    request: Request, name: Name, stack: Annotated[AsyncExitStack, Depends(_exit_stack)]
) -> Response:
    """The stream's whole state, to merge into another stream or to keep as a backup."""
    context = context_of(request)
    state = await context.state(name)
    if not demands.is_small_export(state.scheme, state.head):
        await while_connected(request, stack.enter_async_context(context.export_places.taken()))
    spool = stack.enter_context(Spool())
    await while_connected(request, context.pools.reads.run(_fill, spool, context, state))
    stack.enter_context(context.budget.holding(min(spool.size, _SPOOL_BYTES)))
    headers = {
        "Content-Disposition": f'attachment; filename="{name}.corestream"',
        "Content-Length": str(spool.size),
        "Cache-Control": "no-store",
    }
    return StreamingResponse(iter(lambda: spool.read(MEGABYTE), b""), headers=headers, media_type=EXPORT)


def _fill(spool: Spool, context: Context, state: State) -> None:
    reserve(demands.exporting(state.scheme, state.head))
    spool.fill(context.trees, state)


@router.post(
    "/{name}/merge",
    response_model=Receipt,
    openapi_extra={
        "parameters": WRITE_PARAMETERS,
        **request_body(
            schema_of(Sources),
            {"two streams; make them first, with the same settings": {"streams": ["north", "south"]}},
            {EXPORT: BINARY},
        ),
    },
)
async def merge(
    request: Request,
    name: Name,
    overwrite: Annotated[
        bool, Query(description="Lets a source replace a copy of it that has gone another way.")
    ] = False,
) -> Response:
    """Folds in an export of any size, or other streams. A source's newer state replaces its earlier one."""
    context = context_of(request)
    by_name = body_type(request, (JSON, EXPORT)) == JSON
    upload = Upload(request)
    await upload.begin(None if by_name else MAGIC)
    state = await context.state(name)
    begun = False
    stage = Staging(context.redis, context.trees, state, upload.held_bytes)

    def read(body: bytearray, scheme: Scheme) -> Merge:
        nonlocal begun
        if begun:  # A body is read again only if the stream has been deleted and made anew.
            raise stage.replaced()
        begun = True
        reserve(demands.merging(scheme, state.head))
        names = parsed(_SOURCES, read_document(body)).streams if by_name else None
        exports = [upload.read] if names is None else _exports(context, dict.fromkeys(names))
        return merge_for(scheme, exports, state.head, CLOCK.read(), overwrite, stage)

    # An export's first record differs between any two states, so its start is enough for a fingerprint.
    write = write_request(request, upload.start, read, "overwrite" if overwrite else "")
    pool = context.pools.commits if upload.is_whole else context.pools.uploads
    try:
        receipt = await pool.run(context.writer.prepare, name, write) or await context.add(name, write)
    finally:
        stage.abandoned = True
        upload.close()
        if stage.used:
            await context.pools.uploads.run(stage.clear)
    return json_response(json_bytes(receipt))


def _exports(context: Context, names: Iterable[str]) -> Iterator[Read]:
    for name in names:
        with Spool() as spool:
            _fill(spool, context, context.catalog.state(name))
            yield spool.read
