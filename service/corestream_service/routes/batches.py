"""Ingest."""

from fastapi import Request, Response

from corestream import InvalidInput, Receipt
from corestream_service.context import context_of
from corestream_service.formats import JSON, READERS
from corestream_service.formats.json_batches import batch_type
from corestream_service.routes.common import Name, json_bytes, json_response, stream_router
from corestream_service.store.posting import Posting
from corestream_service.web.admission import read_body
from corestream_service.web.media import body_type
from corestream_service.web.openapi import BINARY, request_body, schema_per_kind

router = stream_router("Ingest")

MAX_KEY_LENGTH = 256

_EXAMPLES = {
    "points": {"points": [[0, 0], [1, 0.5], [0.5, 1], [9, 9], [10, 8.5], [9.5, 10]]},
    "with weights and ids": {"points": [[1, 2], [3, 4]], "weights": [1, 2.5], "ids": ["a", "b"]},
}
_KEY_PARAMETER = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "For 24 hours, a repeat with this key gets the first reply and stores nothing.",
    "schema": {"type": "string", "minLength": 1, "maxLength": MAX_KEY_LENGTH},
}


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
        "parameters": [_KEY_PARAMETER],
        **request_body(
            schema_per_kind(batch_type),
            _EXAMPLES,
            {media: BINARY for media in READERS if media != JSON},
        ),
    },
)
async def post_batch(request: Request, name: Name) -> Response:
    """A batch is stored whole or not at all, and is on disk before the reply."""
    read, key = READERS[body_type(request, READERS)], idempotency_key(request)
    receipt = await context_of(request).add(name, Posting(await read_body(request), read, key))
    return json_response(json_bytes(receipt))
