"""The page that Prometheus scrapes."""

import asyncio

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from corestream_service.metrics import collector

router = APIRouter(tags=["Health"])


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics() -> Response:
    """In Prometheus's text format, summed over the workers. It answers while Redis is away too."""
    page = await asyncio.to_thread(lambda: generate_latest(collector()))
    return Response(page, media_type=CONTENT_TYPE_PLAIN_0_0_4)
