"""Deleting items."""

from fastapi import Request, Response
from pydantic import TypeAdapter

from corestream import Deleted
from corestream.engine.formats import read_document
from corestream.engine.storage import Deletion, Scheme, deletion_for
from corestream.engine.validation import Model, parsed
from corestream_service.context import context_of
from corestream_service.routes.common import Name, json_bytes, json_response, stream_router
from corestream_service.routes.headers import WRITE_PARAMETERS, write_request
from corestream_service.web.bodies import read_body
from corestream_service.web.media import body_type
from corestream_service.web.openapi import request_body, schema_of

router = stream_router("Forget")


class ItemsToDelete(Model):
    """Give one of the two."""

    ids: list[str | int] | None = None
    """Every item with one of these ids is deleted."""
    indices: list[int] | None = None
    """As a coreset gives them."""


_ITEMS_TO_DELETE = TypeAdapter(ItemsToDelete)
_EXAMPLES = {"by id": {"ids": ["a"]}, "by index": {"indices": [0, 17]}}


@router.post(
    "/{name}/deletions",
    response_model=Deleted,
    openapi_extra={"parameters": WRITE_PARAMETERS, **request_body(schema_of(ItemsToDelete), _EXAMPLES)},
)
async def delete_items(request: Request, name: Name) -> Response:
    """On a stream with `retain`. Afterwards, every read is that of the items that remain."""
    context = context_of(request)
    body_type(request)
    receipt = await context.add(name, write_request(request, await read_body(request), _parse))
    await context.state(name)  # Seeing the deletion empties this process's caches.
    return json_response(json_bytes(Deleted.of(receipt)))


def _parse(body: bytearray, scheme: Scheme) -> Deletion:
    items = parsed(_ITEMS_TO_DELETE, read_document(body))
    return deletion_for(scheme.settings, items.ids, items.indices)
