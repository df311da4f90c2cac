"""Checks for supervisors and load balancers. They need no token."""

import asyncio

from fastapi import APIRouter, Request, Response

from corestream.results import Reply
from corestream_service.context import context_of
from corestream_service.errors import Unavailable
from corestream_service.routes.common import json_bytes, json_response
from corestream_service.store.watchdog import STALL_SECONDS

router = APIRouter(tags=["Health"])

# Longer than the watchdog takes, so that once this route reports a stall, requests already fail at once.
_REDIS_SECONDS = STALL_SECONDS + 1


class Health(Reply):
    status: str


_OK = json_bytes(Health(status="ok"))


@router.get("/healthz", response_model=Health)
async def healthz() -> Response:
    """The process answers."""
    return json_response(_OK)


@router.get("/readyz", response_model=Health)
async def readyz(request: Request) -> Response:
    """Redis answers too, and the compiled code is loaded. Otherwise a 503 says which is missing."""
    context = context_of(request)
    try:
        await asyncio.wait_for(asyncio.to_thread(context.redis.check), _REDIS_SECONDS)
    except TimeoutError:
        raise Unavailable(f"Redis has not answered in {_REDIS_SECONDS} s") from None
    if not context.warm.is_set():
        raise Unavailable("the numeric code is being compiled or loaded")
    return json_response(_OK)
