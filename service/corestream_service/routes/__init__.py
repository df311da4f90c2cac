"""The HTTP routes. A module has one `router`, and /docs shows them in this order."""

from corestream_service.routes import (
    batches,
    clusters,
    coresets,
    deletions,
    drift,
    events,
    health,
    merges,
    metrics,
    models,
    outliers,
    predictions,
    saved_models,
    streams,
    uploads,
)

ROUTERS = (
    streams.router,
    batches.router,
    uploads.router,
    coresets.router,
    events.router,
    models.router,
    clusters.router,
    outliers.router,
    saved_models.router,
    predictions.router,
    drift.router,
    merges.router,
    deletions.router,
    health.router,
    metrics.router,
)
