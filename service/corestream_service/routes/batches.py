"""Ingest."""

from fastapi import Request, Response

from corestream import InvalidInput, Receipt
from corestream.engine.formats import (
    FORMATS,
    JSON,
    MEDIA_TYPES,
    OPTIONS,
    TABLES,
    BodyReader,
    batch_type,
    parse_table_options,
)
from corestream_service.config import MEGABYTE
from corestream_service.context import context_of
from corestream_service.routes.common import Name, json_bytes, json_response, stream_router
from corestream_service.routes.headers import WRITE_PARAMETERS, write_request
from corestream_service.web.bodies import read_body
from corestream_service.web.media import body_charset, body_type
from corestream_service.web.openapi import BINARY, request_body, schema_per_kind

router = stream_router("Ingest")

_EXAMPLES = {
    "points": {"points": [[0, 0], [1, 0.5], [0.5, 1], [9, 9], [10, 8.5], [9.5, 10]]},
    "with weights and ids": {"points": [[1, 2], [3, 4]], "weights": [1, 2.5], "ids": ["a", "b"]},
}
_TIME_PARAMETER = {
    "name": "time",
    "in": "query",
    "description": "One time for the whole batch, as RFC 3339 or Unix seconds. The default is now.",
    "schema": {"type": "string"},
}
TABLE_PARAMETERS = [
    {
        "name": name,
        "in": "query",
        "description": option.metadata["help"],
        "schema": {"type": "string" if option.metadata["value"] else "boolean"},
    }
    for name, option in OPTIONS.items()
]
BATCH_BODY = request_body(
    schema_per_kind(batch_type), _EXAMPLES, {media: BINARY for media in MEDIA_TYPES.values() if media != JSON}
)


def body_reader(request: Request, ignored: str = "") -> BodyReader:
    """The parameters are read here, since declaring them all to FastAPI would slow every small batch."""
    format = FORMATS[body_type(request, FORMATS)]
    most_bytes = context_of(request).config.max_body_mb * MEGABYTE
    given = request.query_params.multi_items() if request.scope["query_string"] else []
    given = [pair for pair in given if pair[0] != ignored]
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
    return BodyReader(format, most_bytes, parse_table_options(given), *times)


@router.post(
    "/{name}/batches",
    response_model=Receipt,
    openapi_extra={"parameters": [*WRITE_PARAMETERS, _TIME_PARAMETER, *TABLE_PARAMETERS], **BATCH_BODY},
)
async def post_batch(request: Request, name: Name) -> Response:
    """A batch is stored whole or not at all, and is on disk before the reply."""
    reader = body_reader(request)
    write = write_request(request, await read_body(request), reader, reader.manner)
    heavy = reader.format in ("arrow", "parquet")  # However small, these may unpack to the largest size.
    return json_response(json_bytes(await context_of(request).add(name, write, heavy=heavy)))
