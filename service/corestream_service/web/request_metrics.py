"""Counts and times every request, refused ones too."""

import time
from functools import cache
from http import HTTPMethod

from prometheus_client import Counter, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from corestream_service.metrics import IN_PROGRESS, REQUEST_SECONDS, REQUESTS

_METHODS = frozenset(HTTPMethod)
_OTHER = "other"


class MetricsMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started = time.perf_counter()
        answered = False

        def record(status: int) -> None:
            method = scope["method"] if scope["method"] in _METHODS else _OTHER
            requests, seconds = _series(method, getattr(scope.get("route"), "path", _OTHER), status)
            requests.inc()
            seconds.observe(time.perf_counter() - started)

        async def send_and_record(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                record(message["status"])
            await send(message)

        IN_PROGRESS.inc()
        try:
            await self._app(scope, receive, send_and_record)
        except Exception:  # Starlette answers these outside every middleware.
            if not answered:
                record(500)
            raise
        finally:
            IN_PROGRESS.dec()


@cache
def _series(method: str, route: str, status: int) -> tuple[Counter, Histogram]:
    return REQUESTS.labels(method, route, status), REQUEST_SECONDS.labels(method, route)
