"""The options of `corestream serve`. Each field is also a flag and a CORESTREAM_* variable."""

import ipaddress
import os
import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from corestream_service.errors import CannotStart

MEGABYTE = 2**20

_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def _option(default: Any, parse: Callable[[str], Any], metavar: str, text: str, secret: bool = False) -> Any:
    return field(default=default, repr=not secret, metadata={"type": parse, "metavar": metavar, "help": text})


def _integer(least: int, most: int = 2**31) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.strip().isdecimal() and least <= int(text) <= most):
            raise ArgumentTypeError(f"{text!r} is not an integer from {least} to {most}")
        return int(text)

    return parse


def _path(text: str) -> Path:
    """No shell expands the ~ in a variable of a unit file, or in --data-dir=~/data."""
    return Path(os.path.expanduser(text))


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.lower().replace(",", " ").split())


def _origins(text: str) -> tuple[str, ...]:
    """As browsers send them, which is without a slash or a default port."""
    origins = []
    for origin in _names(text):
        found = re.fullmatch(r"(https?)://([a-z0-9._-]+|\[[0-9a-f:.]+\])(:[0-9]+)?/?", origin)
        if not found:
            raise ArgumentTypeError(f"{origin!r} is not an origin such as https://example.com:8443")
        scheme, host, port = found.groups("")
        origins.append(f"{scheme}://{host}{'' if port == _DEFAULT_PORTS[scheme] else port}")
    return tuple(origins)


def _token(text: str) -> str:
    token = text.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise ArgumentTypeError("a token is made of printable ASCII characters")
    return token


@dataclass(frozen=True)
class Config:
    host: str = _option("127.0.0.1", str, "ADDRESS", "where to listen; beyond loopback, a token is required")
    port: int = _option(8000, _integer(0, 65535), "PORT", "the port; 0 takes a free one")
    data_dir: Path = _option(  # noqa: RUF009
        Path("corestream-data"), _path, "DIR", "holds the embedded Redis's files and a generated token"
    )
    redis_url: str | None = _option(
        None, str, "URL", "a Redis or Valkey 7+ to use in place of the embedded one", secret=True
    )
    redis_memory_mb: int | None = _option(
        None, _integer(8), "MB", "memory for the embedded Redis (default: a quarter of the machine's)"
    )
    redis_maxmemory_policy: str | None = _option(
        None, str, "POLICY", "the maxmemory-policy of a hosted Redis that hides it; it must be noeviction"
    )
    token: str | None = _option(None, _token, "TOKEN", "the bearer token that clients must send", secret=True)
    read_token: str | None = _option(
        None, _token, "TOKEN", "a second token, which can read, evaluate and fit, but not write", secret=True
    )
    allowed_origins: tuple[str, ...] = _option(
        (), _origins, "ORIGINS", "other sites whose pages may call the service; comma-separated"
    )
    allowed_hosts: tuple[str, ...] = _option(
        (), _names, "NAMES", "further host names of a loopback server, as behind a proxy; comma-separated"
    )
    workers: int = _option(
        1, _integer(1, 1024), "N", "processes that serve requests; the limits are for each"
    )
    max_body_mb: int = _option(256, _integer(1), "MB", "the largest request body")
    max_requests: int = _option(1024, _integer(1), "N", "requests in progress at once")
    max_streams: int = _option(100_000, _integer(1), "N", "streams in Redis, of all services together")
    memory_mb: int | None = _option(
        None,
        _integer(1),
        "MB",
        "memory for all workers together; by default, most of what there is",
    )
    max_keys: int = _option(
        1_000_000,
        _integer(10_000),
        "N",
        "idempotency keys and producers that a stream remembers; the oldest go",
    )
    cache_mb: int = _option(256, _integer(0), "MB", "memory for copies of nodes and for replies")

    def __post_init__(self) -> None:
        if self.read_token is not None and self.token is None and self.local:
            raise CannotStart("--read-token needs --token too, or anyone could write without one")
        if self.read_token is not None and self.read_token == self.token:
            raise CannotStart("--read-token is the same as --token, so it could write; choose another")

    @property
    def local(self) -> bool:
        """Whether only this machine can connect."""
        return is_loopback(self.host)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
