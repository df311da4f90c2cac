"""The HTTP routes. A module has one `router`, and /docs shows them in this order."""

from corestream_service.routes import batches, coresets, events, health, metrics, models, streams

ROUTERS = (
    streams.router,
    batches.router,
    coresets.router,
    events.router,
    models.router,
    health.router,
    metrics.router,
)
