"""Errors as RFC 9457 problems. This is the one place that gives an error its status."""

import json
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Match, Route

from corestream import CorestreamError, DamagedData, Incompatible, InvalidInput, NotSaved, TooLarge
from corestream.engine.validation import described
from corestream.errors import EmptyStream, StructuredError
from corestream.results import Reply
from corestream_service.errors import (
    Busy,
    Conflict,
    PreconditionFailed,
    ServiceError,
    Unavailable,
    UnknownStream,
)

log = logging.getLogger("corestream")

MEDIA_TYPE = "application/problem+json"

STATUSES: dict[type[Exception], int] = {
    UnknownStream: 404,
    NotSaved: 404,
    Conflict: 409,
    EmptyStream: 409,
    Incompatible: 409,
    PreconditionFailed: 412,
    TooLarge: 413,
    InvalidInput: 422,
    Busy: 429,
    DamagedData: 500,
    Unavailable: 503,
}

_RETRY_SECONDS = 1
_LONGEST_DETAIL = 2000


class Problem(Reply):
    """An error."""

    status: int
    title: str
    detail: str
    """The whole message. The fields below are its parts, and are present where they apply."""
    reason: str | None = None
    """What is wrong, without the place and the remedy."""
    source: str | None = None
    path: list[str | int] | None = None
    """The place in the body, such as `["points", 17, 2]`."""
    item: int | None = None
    """The position in the batch, from 0."""
    row: int | None = None
    column: str | int | None = None
    remedy: str | None = None
    code: str | None = None
    """A fixed word for the cause, such as `unknown_stream`."""
    allowed: list[float] | None = None
    """For `outside_window`: times must be from the first of these Unix seconds up to the second."""
    stream: str | None = None


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None, **fields: Any) -> Response:
    body = {
        name: value[:_LONGEST_DETAIL] if isinstance(value, str) else value
        for name, value in {
            "status": status,
            "title": HTTPStatus(status).phrase,
            "detail": detail,
            **fields,
        }.items()
        if value is not None
    }
    retry = {"Retry-After": str(_RETRY_SECONDS)} if status in (429, 503) else {}
    # A detail may quote text that is not valid Unicode.
    content = json.dumps(body, ensure_ascii=False).encode(errors="replace")
    return Response(content, status, {**retry, **(headers or {})}, MEDIA_TYPE)


async def _known(request: Request, error: StructuredError) -> Response:
    status = next((STATUSES[sort] for sort in type(error).__mro__ if sort in STATUSES), 500)
    if status == 500:
        log.error("%s", error)
    # The frames hold the request's body, often in a cycle that only a full collection would free.
    error.__traceback__ = error.__context__ = error.__cause__ = None
    fields = error.fields() if str(error) != error.reason or error.code else {}
    stream = error.stream if isinstance(error, UnknownStream) else None
    return problem(status, str(error), **fields, item=error.item, stream=stream)


async def _http(request: Request, error: HTTPException) -> Response:
    details = {
        404: f"there is no route {request.scope['path']}; /docs lists the routes",
        405: f"{request.scope['path']} does not take {request.method}; /docs lists the routes",
    }
    headers = {"Allow": _allowed_methods(request)} if error.status_code == 405 else error.headers
    return problem(error.status_code, details.get(error.status_code, error.detail), headers)


def _allowed_methods(request: Request) -> str:
    """Those of every route with this path. The router names only the first route's."""
    methods: set[str] = set()
    for route in request.app.router.routes:
        if isinstance(route, Route) and route.matches(request.scope)[0] != Match.NONE:
            methods |= route.methods or set()
    if "GET" in methods or not methods:  # Static files have no route of their own.
        methods |= {"GET", "HEAD"}
    return ", ".join(sorted(methods))


async def _parameters(request: Request, error: RequestValidationError) -> Response:
    return problem(422, described({**each, "loc": each["loc"][1:]} for each in error.errors()))


async def _hung_up(request: Request, error: ClientDisconnect) -> Response:
    return problem(400, "the connection closed before the request was done")


async def _unexpected(request: Request, error: Exception) -> Response:
    return problem(500, "the service met an unexpected error; its log has the details")


HANDLERS: dict[Any, Any] = {
    CorestreamError: _known,
    ServiceError: _known,
    HTTPException: _http,
    RequestValidationError: _parameters,
    ClientDisconnect: _hung_up,
    Exception: _unexpected,
}


async def problem_for(request: Request, error: BaseException) -> Response:
    """The problem for an error that comes after the reply has begun."""
    handler = next((HANDLERS[sort] for sort in type(error).__mro__ if sort in HANDLERS), HANDLERS[Exception])
    if handler is _unexpected:
        log.error("A request failed", exc_info=error)
    response: Response = await handler(request, error)
    return response
