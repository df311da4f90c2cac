"""Who may ask: the bearer token, and the checks that keep web pages away from a loopback server."""

import hmac
import re
from functools import lru_cache

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from corestream.validation import shown
from corestream_service.config import Config, is_loopback
from corestream_service.web.problems import problem

HEALTH_PATHS = ("/healthz", "/readyz")
# These hold no data. Any other path needs the token, so a new route is closed by default.
OPEN_PATHS = (*HEALTH_PATHS, "/docs", "/openapi.json")
OPEN_FOLDERS = ("/static-offline-docs/",)

_AUTHORITY = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[a-z0-9._-]+))(?::[0-9]+)?")


class Access:
    def __init__(self, app: ASGIApp, config: Config) -> None:
        self._app, self._local, self._allowed = app, config.local, config.allowed_hosts
        self._token = None if config.token is None else config.token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None
        if scope["type"] == "http":
            headers = dict(scope["headers"])
            refusal = self._foreign(headers) or self._unauthorized(scope["path"], headers)
        await (refusal or self._app)(scope, receive, send)

    def _foreign(self, headers: dict[bytes, bytes]) -> Response | None:
        """A page from elsewhere shows in Origin or, if it has pointed its own name here, in Host."""
        if not self._local:
            return None
        host = headers.get(b"host", b"").decode("latin-1").lower()
        if not _is_local(host) and _host_name(host) not in self._allowed:
            return problem(
                403,
                f"the Host {shown(host)} is not this machine; use localhost, or add it to --allowed-hosts",
            )
        if b"origin" in headers:
            origin = headers[b"origin"].decode("latin-1").lower()
            authority = origin.partition("://")[2]
            if authority != host and _host_name(authority) not in self._allowed:
                return problem(403, f"the Origin {shown(origin)} is another site, whose pages have no access")
        return None

    def _unauthorized(self, path: str, headers: dict[bytes, bytes]) -> Response | None:
        if self._token is None or path in OPEN_PATHS or path.startswith(OPEN_FOLDERS):
            return None
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer":
            detail = "this service needs a token; send the header Authorization: Bearer TOKEN"
            return problem(401, detail, {"WWW-Authenticate": "Bearer"})
        if not hmac.compare_digest(token.strip(), self._token):
            return problem(401, "the token is wrong", {"WWW-Authenticate": 'Bearer error="invalid_token"'})
        return None


def _host_name(authority: str) -> str:
    found = _AUTHORITY.fullmatch(authority)
    return (found["address"] or found["name"]) if found else ""


@lru_cache(16)
def _is_local(authority: str) -> bool:
    return is_loopback(_host_name(authority))
