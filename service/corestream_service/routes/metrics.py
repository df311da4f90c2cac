"""The page that Prometheus scrapes."""

import asyncio
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from corestream_service.context import Context, context_of
from corestream_service.errors import Unavailable
from corestream_service.metrics import collector
from corestream_service.store.reports import Watched
from corestream_service.store.state import CLOCK
from corestream_service.web.monitor_metrics import MonitorMetrics

router = APIRouter(tags=["Health"])

# Half of Prometheus's default limit on a scrape.
_REDIS_SECONDS = 5


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """In Prometheus's text format, summed over the workers. It answers while Redis is away too."""
    found: tuple[list[Watched], bool] = ([], False)
    with suppress(Unavailable, TimeoutError):
        found = await asyncio.wait_for(asyncio.to_thread(_monitors, context_of(request)), _REDIS_SECONDS)
    monitors = MonitorMetrics(*found, CLOCK.read().now)
    page = await asyncio.to_thread(lambda: generate_latest(collector()) + generate_latest(monitors))
    return Response(page, media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _monitors(context: Context) -> tuple[list[Watched], bool]:
    """Those of every stream, and whether all could be read."""
    listing = context.catalog.listing(list(context.reports.monitored()))
    watched, is_complete = context.reports.watched([state for state in listing.states if state.head.monitors])
    return watched, is_complete and not (listing.unavailable or listing.damaged)
