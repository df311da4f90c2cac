"""What the routes of streams share."""

import re
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Path
from fastapi.routing import APIRoute
from pydantic import AfterValidator, BaseModel
from starlette.requests import Request
from starlette.responses import Response

from corestream import InvalidInput
from corestream.validation import shown
from corestream_service.formats import JSON

_NAME = re.compile(r"[A-Za-z0-9._-]{1,128}")


def _checked_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(
            f"{shown(name)} must be 1 to 128 of the letters A-Z and a-z, digits, '.', '_' and '-'"
        )
    return name


NameText = Annotated[str, AfterValidator(_checked_name)]
Name = Annotated[
    NameText,
    Path(json_schema_extra={"pattern": f"^{_NAME.pattern}$"}, openapi_examples={"demo": {"value": "demo"}}),
]


class _StrictRoute(APIRoute):
    """Refuses unknown query parameters, as a misspelt one would otherwise change the answer silently."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        known = [parameter.alias for parameter in self.dependant.query_params]
        extra = (self.openapi_extra or {}).get("parameters", ())
        known += [parameter["name"] for parameter in extra if parameter["in"] == "query"]

        async def checked(request: Request) -> Response:
            for name in request.query_params if request.scope["query_string"] else ():
                if name not in known:
                    takes = ", ".join(known) or "none"
                    raise InvalidInput(f"unknown query parameter {shown(name)}; this route takes {takes}")
            return await handle(request)

        return checked


def stream_router(tag: str) -> APIRouter:
    return APIRouter(prefix="/v1/streams", tags=[tag], route_class=_StrictRoute)


def json_bytes(reply: BaseModel, exclude_none: bool = True) -> bytes:
    return reply.model_dump_json(exclude_none=exclude_none).encode()


def json_response(body: bytes, status: int = 200) -> Response:
    return Response(body, status, media_type=JSON)
