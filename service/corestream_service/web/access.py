"""Who may ask: the bearer tokens, and the checks that keep other sites' pages away."""

import hmac
import re
from functools import lru_cache

from starlette.datastructures import Headers, QueryParams
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from corestream.engine.validation import shown
from corestream_service.config import Config, is_loopback
from corestream_service.web.problems import problem

HEALTH_PATHS = ("/healthz", "/readyz")
# These hold no data. Any other path needs the token, so a new route is closed by default.
OPEN_PATHS = (*HEALTH_PATHS, "/", "/docs", "/openapi.json")
OPEN_FOLDERS = ("/static-offline-docs/", "/dashboard/")

# Any other POST counts as a write, so a new route is closed to readers by default.
_READING_POST = re.compile(
    r"/v1/streams/[^/]+/(evaluate|fit|trend|clusters|outliers|drift|models/[^/]+/predict)"
)
_AUTHORITY = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[a-z0-9._-]+))(?::[0-9]+)?")


def cors_middleware(config: Config) -> list[Middleware]:
    """CORS for the allowed origins. It must come before `AccessMiddleware`: a preflight has no token."""
    cors = Middleware(
        CORSMiddleware,
        allow_origins=config.allowed_origins,
        allow_methods=["*"],
        allow_headers=["*"],
        allow_private_network=True,
        expose_headers=["ETag", "Retry-After"],
    )
    return [cors] if config.allowed_origins else []


class AccessMiddleware:
    def __init__(self, app: ASGIApp, config: Config) -> None:
        self._app = app
        self._local = config.local
        self._allowed_hosts = config.allowed_hosts
        self._token = None if config.token is None else config.token.encode()
        self._read_token = None if config.read_token is None else config.read_token.encode()
        self._allowed_origins = config.allowed_origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None
        if scope["type"] == "http":
            headers = dict(scope["headers"])
            refusal = self._refuse_other_sites(scope, headers) or self._refuse_bad_token(scope, headers)
        await (refusal or self._app)(scope, receive, send)

    def _refuse_other_sites(self, scope: Scope, headers: dict[bytes, bytes]) -> Response | None:
        """Stops cross-site requests by their Origin, and DNS rebinding by its Host."""
        if not self._local:
            return None
        host = headers.get(b"host", b"").decode("latin-1").lower()
        if not _is_local(host) and _host_name(host) not in self._allowed_hosts:
            return problem(
                403,
                f"the Host {shown(host)} is not this machine; use localhost, or add it to --allowed-hosts",
            )
        if b"origin" in headers:
            origin = headers[b"origin"].decode("latin-1").lower()
            authority = origin.partition("://")[2]
            if authority == host or _host_name(authority) in self._allowed_hosts:
                return None
            if origin not in self._allowed_origins:
                return problem(
                    403, f"the Origin {shown(origin)} is another site, and not in --allowed-origins"
                )
            if self._token is None and not only_reads(scope):
                return problem(403, f"the Origin {shown(origin)} can only read, as the service has no token")
        return None

    def _refuse_bad_token(self, scope: Scope, headers: dict[bytes, bytes]) -> Response | None:
        path = scope["path"]
        if self._token is None or path in OPEN_PATHS or path.startswith(OPEN_FOLDERS):
            return None
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer":
            detail = "this service needs a token; send the header Authorization: Bearer TOKEN"
            return problem(401, detail, {"WWW-Authenticate": "Bearer"}, code="token")
        if hmac.compare_digest(token.strip(), self._token):
            return None
        if self._read_token is None or not hmac.compare_digest(token.strip(), self._read_token):
            return problem(
                401, "the token is wrong", {"WWW-Authenticate": 'Bearer error="invalid_token"'}, code="token"
            )
        if not only_reads(scope):
            challenge = {"WWW-Authenticate": 'Bearer error="insufficient_scope"'}
            return problem(
                403,
                "this token can only read, evaluate, predict, and fit without saving",
                challenge,
                code="token",
            )
        return None


def may_write(config: Config, headers: Headers) -> bool:
    """For a request that `AccessMiddleware` has let through."""
    if config.token is None:
        return headers.get("origin", "").lower() not in config.allowed_origins
    token = headers.get("authorization", "").partition(" ")[2].strip()
    return hmac.compare_digest(token.encode("latin-1"), config.token.encode())


def only_reads(scope: Scope) -> bool:
    method = scope["method"]
    if method != "POST":
        return method in ("GET", "HEAD")
    saves = scope["query_string"] and "save" in QueryParams(scope["query_string"])
    return not saves and bool(_READING_POST.fullmatch(scope["path"]))


def _host_name(authority: str) -> str:
    found = _AUTHORITY.fullmatch(authority)
    return (found["address"] or found["name"]) if found else ""


@lru_cache(16)
def _is_local(authority: str) -> bool:
    return is_loopback(_host_name(authority))
