"""What a page asks before it makes a stream from a file: whether it may, and which columns the file has."""

from fastapi import APIRouter, Request, Response

from corestream import InvalidInput
from corestream.engine.formats import MEDIA_TYPES, TABLES
from corestream.engine.runtime import reserve
from corestream.results import Reply
from corestream_service.context import context_of
from corestream_service.routes.batches import body_reader
from corestream_service.routes.common import json_bytes, json_response
from corestream_service.store import demands
from corestream_service.web.access import may_write
from corestream_service.web.bodies import read_body
from corestream_service.web.openapi import BINARY
from corestream_service.web.stalls import while_connected

router = APIRouter(prefix="/v1", tags=["Ingest"])

_TABLE = {MEDIA_TYPES[format]: BINARY for format in TABLES} | {
    MEDIA_TYPES["csv"]: {"schema": {"type": "string"}, "example": "shop,x,y\nnorth,1,2\n"}
}


class Access(Reply):
    may_write: bool


class Preview(Reply):
    settings: dict[str, list[str] | int]
    """The `columns` of a new stream for this table, or its `dim` if they have no names."""
    other_columns: list[str]
    """Those that are no coordinates. They can be tags."""


@router.get("/access", response_model=Access)
async def get_access(request: Request) -> Response:
    """Whether a request with this token, from this origin, may change anything."""
    return json_response(json_bytes(Access(may_write=may_write(context_of(request).config, request.headers))))


@router.post(
    "/preview", response_model=Preview, openapi_extra={"requestBody": {"required": True, "content": _TABLE}}
)
async def preview_table(request: Request) -> Response:
    """The columns that a new stream would take from this table. Nothing is stored."""
    reader = body_reader(request)
    if reader.format not in TABLES:
        raise InvalidInput(f"a preview is for tables ({', '.join(TABLES)}), and the body is {reader.format}")
    body = await read_body(request)

    def preview() -> Preview:
        reserve(demands.parsing(len(body)))
        settings, others = reader.columns(body)
        return Preview(settings=settings, other_columns=others)

    found = await while_connected(request, context_of(request).pools.reads.run(preview))
    return json_response(json_bytes(found))
