"""Ingest."""

from fastapi import Request, Response

from corestream import InvalidInput, Receipt
from corestream.io.bodies import FORMATS, TABLES, BodyReader
from corestream.io.formats import JSON, MEDIA_TYPES
from corestream.io.json.structs import batch_type
from corestream.io.options import OPTIONS, parse_table_options
from corestream_service.config import MEGABYTE
from corestream_service.context import context_of
from corestream_service.routes.common import Name, json_bytes, json_response, stream_router
from corestream_service.store.bookmarks import parse_move
from corestream_service.store.write_request import WriteRequest
from corestream_service.web.bodies import read_body
from corestream_service.web.media import body_charset, body_type
from corestream_service.web.openapi import BINARY, request_body, schema_per_kind

router = stream_router("Ingest")

MAX_KEY_LENGTH = 256

_EXAMPLES = {
    "points": {"points": [[0, 0], [1, 0.5], [0.5, 1], [9, 9], [10, 8.5], [9.5, 10]]},
    "with weights and ids": {"points": [[1, 2], [3, 4]], "weights": [1, 2.5], "ids": ["a", "b"]},
}
KEY_PARAMETER = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "For 24 hours, a repeat with this key gets the first reply and stores nothing.",
    "schema": {"type": "string", "minLength": 1, "maxLength": MAX_KEY_LENGTH},
}
_BOOKMARK_PARAMETER = {
    "name": "Bookmark",
    "in": "header",
    "description": "`NAME OLD NEW`: stores the batch only if the bookmark is at OLD, and moves it to NEW.",
    "schema": {"type": "string"},
}
_TIME_PARAMETER = {
    "name": "time",
    "in": "query",
    "description": "One time for the whole batch, as RFC 3339 or Unix seconds. The default is now.",
    "schema": {"type": "string"},
}
_TABLE_PARAMETERS = [
    {
        "name": name,
        "in": "query",
        "description": option.metadata["help"],
        "schema": {"type": "string" if option.metadata["value"] else "boolean"},
    }
    for name, option in OPTIONS.items()
]


def _reader(request: Request) -> BodyReader:
    """The parameters are read here, since declaring them all to FastAPI would slow every small batch."""
    format = FORMATS[body_type(request, FORMATS)]
    most_bytes = context_of(request).config.max_body_mb * MEGABYTE
    given = request.query_params.multi_items() if request.scope["query_string"] else []
    if format == "csv" and "encoding" not in dict(given) and (charset := body_charset(request)):
        given.append(("encoding", charset))
    if not given:
        return BodyReader(format, most_bytes)
    times = [text for name, text in given if name == "time"]
    given = [(name, text) for name, text in given if name != "time"]
    if len(times) > 1:
        raise InvalidInput("time is given twice")
    if given and format not in TABLES:
        raise InvalidInput(f"{given[0][0]} is for tables ({', '.join(TABLES)}), and the body is {format}")
    try:
        return BodyReader(format, most_bytes, parse_table_options(given), *times)
    except ValueError as error:
        raise InvalidInput(str(error)) from None


def idempotency_key(request: Request) -> str | None:
    key = request.headers.get("idempotency-key")
    if key is not None and not 1 <= len(key) <= MAX_KEY_LENGTH:
        raise InvalidInput(
            f"the Idempotency-Key has {len(key)} characters; it must have 1 to {MAX_KEY_LENGTH}"
        )
    return key


@router.post(
    "/{name}/batches",
    response_model=Receipt,
    openapi_extra={
        "parameters": [KEY_PARAMETER, _BOOKMARK_PARAMETER, _TIME_PARAMETER, *_TABLE_PARAMETERS],
        **request_body(
            schema_per_kind(batch_type),
            _EXAMPLES,
            {media: BINARY for media in MEDIA_TYPES.values() if media != JSON},
        ),
    },
)
async def post_batch(request: Request, name: Name) -> Response:
    """A batch is stored whole or not at all, and is on disk before the reply."""
    read, key = _reader(request), idempotency_key(request)
    write = WriteRequest(await read_body(request), read, key, read.manner if key else "")
    write.move = parse_move(request.headers.get("bookmark"))
    heavy = read.format in ("arrow", "parquet")  # However small, these may unpack to the largest size.
    receipt = await context_of(request).add(name, write, heavy=heavy)
    return json_response(json_bytes(write.remarked(receipt)))
