"""A query as the body of a request."""

from dataclasses import dataclass

import xxhash
from fastapi import Request

from corestream.engine.formats import QUERY_VALUES, check_numbers, occurrences, read_document
from corestream.engine.reads import QUERIES, AnyQuery, SavedModel, saved_name
from corestream_service.context import context_of
from corestream_service.store import demands
from corestream_service.store.state import State
from corestream_service.web.admission import claim_of
from corestream_service.web.bodies import read_body
from corestream_service.web.media import body_type
from corestream_service.web.openapi import request_body, schema_of

_SCANNED_ON_THE_LOOP = 2**18  # Bytes.
# Far more than the name of a saved model takes, with any spacing.
_REFERENCE_BYTES = 4096
# This × the default limit on a body holds the largest model, at 24 bytes for each number.
_MODEL_BODY = 1.5

QUERY_EXAMPLES = {name: {"type": name, **query.example} for name, query in QUERIES.classes.items()}
QUERY_SCHEMA = {"anyOf": [schema_of(AnyQuery), schema_of(SavedModel)]}
QUERY_BODY = request_body(QUERY_SCHEMA, QUERY_EXAMPLES)


@dataclass(frozen=True)
class SentQuery:
    state: State
    body: bytearray
    digest: bytes
    """Saving a model moves the stream's revision, so an answer that is cached under this follows it."""
    values: int
    """About how many it has, or the saved model that it names."""


async def read_model_body(request: Request) -> bytearray:
    """A body that may have a model. A batch can be split, but a model cannot, so it has more room."""
    body_type(request)
    claim = claim_of(request)
    claim.largest_body = int(_MODEL_BODY * claim.largest_body)
    return await read_body(request)


async def read_query(request: Request, name: str) -> SentQuery:
    context = context_of(request)
    body = await read_model_body(request)
    state = await context.state(name)
    digest, values = await scan(request, body)
    if values == 1 and len(body) <= _REFERENCE_BYTES and (model := saved_name(read_document(body))):
        entry = await context.pools.lookups.run(
            context.trees.with_saved_models, state, lambda saved: saved.entry(model)
        )
        values = demands.values_in(entry.size)
    return SentQuery(state, body, digest, values)


async def scan(request: Request, body: bytearray) -> tuple[bytes, int]:
    """A JSON body's digest, and about how many values it has."""

    def count() -> tuple[bytes, int]:
        values = occurrences(body, b",")
        check_numbers(values, QUERY_VALUES)
        return xxhash.xxh3_128_digest(body), values + 1

    return count() if len(body) <= _SCANNED_ON_THE_LOOP else await context_of(request).pools.reads.run(count)
