"""The headers that make a request conditional, or safe to repeat."""

from starlette.requests import Request

from corestream import InvalidInput
from corestream_service.store.bookmarks import parse_move
from corestream_service.store.preconditions import Preconditions
from corestream_service.store.receipts import MAX_KEY_LENGTH, parse_idempotency_key, parse_producer
from corestream_service.store.write_request import Parse, WriteRequest


def _header(name: str, description: str, **schema: int) -> dict[str, object]:
    return {"name": name, "in": "header", "description": description, "schema": {"type": "string", **schema}}


WRITE_PARAMETERS = [
    _header(
        "Idempotency-Key",
        "For 24 hours, a repeat with this key gets the first reply and stores nothing.",
        minLength=1,
        maxLength=MAX_KEY_LENGTH,
    ),
    _header("Producer", "`NAME NUMBER`: takes the key's place, for a sender that numbers its writes."),
    _header("Bookmark", "`NAME OLD NEW`: writes only if the bookmark is at OLD, and moves it to NEW."),
]
"""For OpenAPI."""


def write_request(request: Request, body: bytearray, parse: Parse, options: str = "") -> WriteRequest:
    key = None
    if (producer := _single(request, "Producer")) is not None:
        key = parse_producer(producer)
    elif (text := _single(request, "Idempotency-Key")) is not None:
        key = parse_idempotency_key(text)
    bookmark = _single(request, "Bookmark")
    move = None if bookmark is None else parse_move(bookmark)
    return WriteRequest(body, parse, key, options, move, preconditions_of(request))


def preconditions_of(request: Request) -> Preconditions:
    """On GET and HEAD, If-None-Match leads to a 304 and not to a refusal, so it is left to the route."""
    if_none_match = None if request.method in ("GET", "HEAD") else _joined(request, "If-None-Match")
    return Preconditions(_single(request, "Stream-Identity"), _joined(request, "If-Match"), if_none_match)


def _single(request: Request, name: str) -> str | None:
    values = request.headers.getlist(name)
    if len(set(values)) > 1:
        raise InvalidInput(f"the header {name} is given twice, with different values")
    return values[0].strip() if values else None


def _joined(request: Request, name: str) -> str | None:
    values = request.headers.getlist(name)
    return ",".join(values).strip() if values else None
