"""The ASGI application."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI
from fastapi.routing import APIRoute
from fastapi_offline import FastAPIOffline
from starlette.middleware import Middleware

from corestream.engine.runtime import warm_up
from corestream_service.background.events import Events
from corestream_service.background.health import keep_checking
from corestream_service.background.receipts import keep_trimming_receipts
from corestream_service.background.sweeper import keep_sweeping
from corestream_service.config import Config
from corestream_service.context import Context
from corestream_service.dashboard import add_dashboard
from corestream_service.routes import ROUTERS
from corestream_service.scheduling.memory import MemoryBudget, capacity_for
from corestream_service.web.access import AccessMiddleware, cors_middleware
from corestream_service.web.admission import Admission
from corestream_service.web.openapi import complete_openapi
from corestream_service.web.problems import HANDLERS
from corestream_service.web.protocol import ON_SHUTDOWN
from corestream_service.web.request_metrics import MetricsMiddleware
from corestream_service.web.stalls import BUDGET

log = logging.getLogger("corestream")

_WARM_UP_RETRY_SECONDS = 5


def create_app(config: Config, embedded: bool = False) -> FastAPI:
    """The service on the Redis at `config.redis_url`, which is `embedded` if its files are in `data_dir`."""
    budget = MemoryBudget(capacity_for(config, embedded))

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
        context = app.state.context = Context(config, budget, embedded)
        events = app.state.events = Events(context)
        threading.Thread(target=_warm_up, args=(context,), name="warm-up", daemon=True).start()
        loops = [keep_checking(context.redis), keep_sweeping(context), keep_trimming_receipts(context)]
        tasks = [asyncio.create_task(loop) for loop in loops]
        try:
            yield {ON_SHUTDOWN: events.end, BUDGET: budget}
        finally:
            for task in tasks:
                task.cancel()
            context.close()

    app = FastAPIOffline(
        title="corestream",
        summary="Streaming coresets for Gaussian mixtures, k-means and k-center.",
        version="1",
        redoc_url=None,
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
        lifespan=lifespan,
        middleware=[
            Middleware(MetricsMiddleware),
            *cors_middleware(config),
            Middleware(AccessMiddleware, config),
            Middleware(Admission, config, budget),
        ],
        exception_handlers=HANDLERS,
    )
    for router in ROUTERS:
        app.router.routes += router.routes  # `include_router` would search each router for every request.
    for route in app.router.routes:
        if isinstance(route, APIRoute):
            route.operation_id = route.name
    add_dashboard(app)
    complete_openapi(app, secured=config.token is not None)
    return app


def _warm_up(context: Context) -> None:
    """Compiles or loads the kernels. A passing fault, such as a full disk, only delays readiness."""
    while True:
        try:
            warm_up()
            break
        except Exception as error:
            log.error("The numeric code cannot be loaded, which is tried again: %r", error)
            time.sleep(_WARM_UP_RETRY_SECONDS)
    context.warm.set()
    log.info("Ready")
