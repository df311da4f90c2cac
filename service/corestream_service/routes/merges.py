"""Exporting a stream, and merging exports or other streams into one."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from typing import Annotated

from fastapi import Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field, TypeAdapter
from starlette.types import Send

from corestream import Receipt
from corestream.io.formats import JSON
from corestream.io.json.documents import read_document
from corestream.methods.scheme import Scheme
from corestream.trees.codec import MAGIC, Read
from corestream.trees.merging import Merge, merge_for
from corestream.validation.schema import Model, parsed
from corestream_service.config import MEGABYTE
from corestream_service.context import Context, context_of
from corestream_service.routes.batches import KEY_PARAMETER, idempotency_key
from corestream_service.routes.common import Name, NameText, json_bytes, json_response, stream_router
from corestream_service.store.spool import Spool
from corestream_service.store.staging import Staging
from corestream_service.store.write_request import WriteRequest
from corestream_service.web.admission import SILENCE_SECONDS
from corestream_service.web.media import body_type
from corestream_service.web.openapi import BINARY, request_body, schema_of
from corestream_service.web.uploads import Upload

router = stream_router("Combine")

EXPORT = "application/octet-stream"
MAX_STREAMS_PER_MERGE = 256


class Sources(Model):
    streams: Annotated[list[NameText], Field(min_length=1, max_length=MAX_STREAMS_PER_MERGE)]
    """Streams of this service."""


_SOURCES = TypeAdapter(Sources)


class _Download(StreamingResponse):
    """Gives up on a client that has stopped reading, as it holds one of the few places for exports."""

    async def stream_response(self, send: Send) -> None:
        with suppress(TimeoutError):
            await super().stream_response(lambda message: asyncio.wait_for(send(message), SILENCE_SECONDS))


async def _spool(request: Request) -> AsyncIterator[Spool]:
    async with context_of(request).exporting:
        with Spool() as spool:
            yield spool


@router.get("/{name}/export", response_class=Response, responses={200: {"content": {EXPORT: BINARY}}})
async def export_stream(request: Request, name: Name, spool: Annotated[Spool, Depends(_spool)]) -> Response:
    """The stream's whole state, to merge into another stream or to keep as a backup."""
    context = context_of(request)
    await context.pools.transfers.run(spool.fill, context.trees, await context.state(name))
    headers = {
        "Content-Disposition": f'attachment; filename="{name}.corestream"',
        "Content-Length": str(spool.size),
        "Cache-Control": "no-store",
    }
    return _Download(iter(lambda: spool.read(MEGABYTE), b""), headers=headers, media_type=EXPORT)


@router.post(
    "/{name}/merge",
    response_model=Receipt,
    openapi_extra={
        "parameters": [KEY_PARAMETER],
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
    context, by_name = context_of(request), body_type(request, (JSON, EXPORT)) == JSON
    key, upload = idempotency_key(request), Upload(request)
    await upload.begin(None if by_name else MAGIC)
    state, begun = await context.state(name), False
    stage = Staging(context.redis, context.trees, state, upload.held_bytes)

    def read(body: bytearray, scheme: Scheme) -> Merge:
        nonlocal begun
        if begun:  # Only for a new stream of the same name.
            raise stage.replaced()
        begun, names = True, parsed(_SOURCES, read_document(body)).streams if by_name else None
        exports = [upload.read] if names is None else _exports(context, dict.fromkeys(names))
        return merge_for(scheme, exports, state.head, time.time(), overwrite, stage)

    # An export's first record differs between any two states, so its start is enough for a fingerprint.
    write = WriteRequest(upload.start, read, key, "overwrite" if overwrite else "")
    pool = context.pools.batches if upload.is_whole else context.pools.transfers
    try:
        receipt = await pool.run(context.writer.prepare, name, write) or await context.add(name, write)
    finally:
        stage.abandoned = True
        upload.close()
        if stage.used:
            await context.pools.transfers.run(stage.clear)
    return json_response(json_bytes(receipt))


def _exports(context: Context, names: Iterable[str]) -> Iterator[Read]:
    for name in names:
        with Spool() as spool:
            spool.fill(context.trees, context.catalog.state(name))
            yield spool.read
