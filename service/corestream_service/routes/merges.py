"""Exporting a stream, and merging exports or other streams into one."""

import time
from collections.abc import Iterable, Iterator
from typing import Annotated

from fastapi import Request, Response
from pydantic import Field, TypeAdapter

from corestream import Receipt, TooLarge
from corestream.schema import Model, parsed
from corestream.scheme import Scheme
from corestream.trees.exports import exported
from corestream.trees.merging import Merge, merge_for
from corestream_service.config import MEGABYTE
from corestream_service.context import Context, context_of
from corestream_service.formats import JSON
from corestream_service.formats.json_documents import read_document
from corestream_service.routes.batches import KEY_PARAMETER, idempotency_key
from corestream_service.routes.common import Name, NameText, json_bytes, json_response, stream_router
from corestream_service.store.posting import Posting
from corestream_service.web.admission import read_body
from corestream_service.web.media import body_type
from corestream_service.web.openapi import BINARY, request_body, schema_of

router = stream_router("Combine")

EXPORT = "application/octet-stream"
MAX_STREAMS_PER_MERGE = 256


class Sources(Model):
    streams: Annotated[list[NameText], Field(min_length=1, max_length=MAX_STREAMS_PER_MERGE)]
    """Streams of this service."""


_SOURCES = TypeAdapter(Sources)


@router.get("/{name}/export", response_class=Response, responses={200: {"content": {EXPORT: BINARY}}})
async def export_stream(request: Request, name: Name) -> Response:
    """The stream's whole state, to merge into another stream or to keep as a backup."""
    context = context_of(request)
    body = await context.pools.reads.run(_export, context, name)
    headers = {
        "Content-Disposition": f'attachment; filename="{name}.corestream"',
        "Cache-Control": "no-store",
    }
    return Response(body, headers=headers, media_type=EXPORT)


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
async def merge(request: Request, name: Name) -> Response:
    """Folds in an export, or other streams. A newer state of a source replaces its earlier one."""
    context, by_name = context_of(request), body_type(request, (JSON, EXPORT)) == JSON
    key, body = idempotency_key(request), await read_body(request)
    head = (await context.state(name)).head

    def read(body: bytearray, scheme: Scheme) -> Merge:
        names = dict.fromkeys(parsed(_SOURCES, read_document(body)).streams) if by_name else None
        exports = [body] if names is None else _exports(context, names)
        return merge_for(scheme, exports, head, time.time())

    return json_response(json_bytes(await context.add(name, Posting(body, read, key), heavy=True)))


def _exports(context: Context, names: Iterable[str]) -> Iterator[bytes]:
    """Held to the limit of a body, as they are all stored in one commit."""
    most, total = context.config.max_body_mb, 0
    for name in names:
        total += len(data := _export(context, name))
        if total > most * MEGABYTE:
            raise TooLarge(
                f"the exports of the streams up to {name} exceed the limit of {most} MB; merge fewer at "
                "once, or raise --max-body-mb"
            )
        yield data


def _export(context: Context, name: str) -> bytes:
    span = context.catalog.state(name).span()
    return context.trees.read(name, span, lambda _, view: exported(view.forest, view.span))
