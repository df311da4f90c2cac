"""The dashboard: files that a browser runs as they are. They hold no data, so they need no token."""

from pathlib import Path
from typing import Any

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import Response
from starlette.staticfiles import StaticFiles

FOLDER = Path(__file__).parent / "static"

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # The browser then refuses to parse any string as HTML.
    "require-trusted-types-for 'script'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    # Or a browser could mix the modules of two releases.
    "Cache-Control": "no-cache",
}


class _Files(StaticFiles):
    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers.update(_HEADERS)
        return response


def add_dashboard(app: FastAPI) -> None:
    page, files = _Files(directory=FOLDER), _Files(directory=FOLDER / "dashboard")

    async def index(request: Request) -> Response:
        return await page.get_response("index.html", request.scope)

    app.add_route("/", index, include_in_schema=False)
    app.mount("/dashboard", files)
