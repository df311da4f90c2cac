"""What the routes of streams share."""

from collections.abc import Awaitable, Callable, Coroutine, Mapping
from functools import lru_cache
from typing import Annotated, Any

from fastapi import APIRouter, Path
from fastapi.dependencies.utils import request_params_to_args
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import AfterValidator, BaseModel
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import Response

from corestream import CorestreamError, InvalidInput
from corestream.engine.formats import JSON
from corestream.engine.validation import NAME, NAME_RULE, shown
from corestream_service.context import context_of
from corestream_service.routes.headers import preconditions_of
from corestream_service.store.preconditions import NO_PRECONDITIONS
from corestream_service.web.access import only_reads

UNCHANGED: dict[int | str, dict[str, Any]] = {304: {"description": "If-None-Match has the current ETag"}}

_REMEMBERED_URLS = 1024
_LONGEST_REMEMBERED_QUERY = 256


def _checked_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise ValueError(f"{shown(name)} must be {NAME_RULE}")
    return name


def name_in_path(example: str) -> Any:
    return Path(
        json_schema_extra={"pattern": f"^{NAME.pattern}$"}, openapi_examples={example: {"value": example}}
    )


NameText = Annotated[str, AfterValidator(_checked_name)]
Name = Annotated[NameText, name_in_path("demo")]


class _StrictRoute(APIRoute):
    """Refuses unknown query parameters, as a misspelt one would otherwise change the answer silently.

    Clients repeat their URLs, and FastAPI takes longer to check one than a poll or a small batch takes. So a
    route that takes only the request and values from the URL remembers them. It must return a Response.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, takes = super().get_route_handler(), self.dependant
        known = [parameter.alias for parameter in takes.query_params]
        extra = (self.openapi_extra or {}).get("parameters", ())
        known += [parameter["name"] for parameter in extra if parameter["in"] == "query"]
        plain = not (takes.dependencies or takes.header_params or takes.cookie_params or takes.body_params)

        def arguments(query_string: bytes, *path: tuple[str, str]) -> dict[str, Any]:
            query = QueryParams(query_string)
            for name in query:
                if name not in known:
                    names = ", ".join(known) or "none"
                    raise InvalidInput(f"unknown query parameter {shown(name)}; this route takes {names}")
            in_path, path_errors = request_params_to_args(takes.path_params, dict(path))
            in_query, query_errors = request_params_to_args(takes.query_params, query)
            if path_errors or query_errors:
                raise RequestValidationError(path_errors + query_errors)
            return in_path | in_query

        remembered = lru_cache(_REMEMBERED_URLS)(arguments)

        async def checked(request: Request) -> Response:
            query_string = request.scope["query_string"]
            read = remembered if len(query_string) <= _LONGEST_REMEMBERED_QUERY else arguments
            values = read(query_string, *request.path_params.items())
            reply = self.endpoint(request, **values) if plain else handle(request)
            if "name" in request.path_params and only_reads(request.scope):
                return await _checked_read(request, request.path_params["name"], reply)
            return await reply

        return checked


async def _checked_read(request: Request, name: str, reply: Awaitable[Response]) -> Response:
    """The reply, if the request's preconditions hold. Writes check theirs in their commit.

    Identities and revisions never come back. So one that the client knew before the read, and that is
    current after it, was current throughout.
    """

    async def check() -> None:
        if (preconditions := preconditions_of(request)) != NO_PRECONDITIONS:
            preconditions.check(await context_of(request).state(name))

    try:
        response = await reply
    except CorestreamError:  # Such as a query with the old stream's number of columns.
        await check()
        raise
    if response.status_code != 304 or "if-match" in request.headers:  # An unchanged poll costs one look-up.
        await check()
    return response


def stream_router(tag: str) -> APIRouter:
    return APIRouter(prefix="/v1/streams", tags=[tag], route_class=_StrictRoute)


def json_bytes(reply: BaseModel, exclude_none: bool = True) -> bytes:
    return reply.model_dump_json(exclude_none=exclude_none).encode()


def json_response(body: bytes, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(body, status, headers, JSON)
