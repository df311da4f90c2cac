"""The headers that choose a format, and those of a conditional read."""

import re
from collections.abc import Collection
from functools import lru_cache

from starlette.exceptions import HTTPException
from starlette.requests import Request

from corestream import InvalidInput
from corestream.engine.formats import JSON, MEDIA_TYPES, OUTPUTS
from corestream.engine.validation import shown

_QUALITY = re.compile(r";\s*q=([01](?:\.[0-9]*)?)")
_CHARSET = re.compile(r'charset="?([^\s";]+)', re.IGNORECASE)


def body_type(request: Request, known: Collection[str] = (JSON,)) -> str:
    """The body's media type, which must be one of `known`."""
    sent = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if sent not in known:
        raise HTTPException(
            415,
            f"the Content-Type is {sent or 'missing'}; it must be {' or '.join(known)} "
            f"(for JSON with curl, add -H 'Content-Type: {JSON}')",
        )
    return sent


def body_charset(request: Request) -> str | None:
    found = _CHARSET.search(request.headers["content-type"])
    return found[1] if found else None


def is_gzipped(request: Request) -> bool:
    """Whether Content-Encoding says gzip. Any other compression is refused."""
    encoding = ",".join(request.headers.getlist("content-encoding")).strip().lower()
    if encoding not in ("", "identity", "gzip", "x-gzip"):
        detail = f"the Content-Encoding is {shown(encoding)}; send the body uncompressed, or with gzip"
        raise HTTPException(415, detail, {"Accept-Encoding": "gzip"})
    return encoding.endswith("gzip")


def takes_gzip(request: Request) -> bool:
    qualities = _qualities(request.headers.get("accept-encoding", ""))
    return qualities.get("gzip", qualities.get("*", 0)) > 0


def _qualities(header: str) -> dict[str, float]:
    """The q-value of each entry of an Accept or Accept-Encoding header."""
    qualities = {}
    for entry in header.lower().split(","):
        found = _QUALITY.search(entry)
        qualities[entry.partition(";")[0].strip()] = float(found[1]) if found else 1.0
    return qualities


def output_name(request: Request, asked: str | None) -> str:
    """The format that the query asks for, or else the one that Accept prefers."""
    if asked is not None:
        if asked.lower() not in OUTPUTS:
            raise InvalidInput(f"format is {shown(asked)}; it must be one of {', '.join(OUTPUTS)}")
        return asked.lower()
    return _preferred(request.headers.get("accept") or "*/*")


@lru_cache(32)
def _preferred(accept: str) -> str:
    qualities = _qualities(accept)

    def preference(name: str) -> tuple[float, bool]:
        exact = MEDIA_TYPES[name]
        ranges = (exact, f"{exact.partition('/')[0]}/*", "*/*")
        return next((qualities[each] for each in ranges if each in qualities), 0), exact in qualities

    best = max(OUTPUTS, key=preference)
    if not preference(best)[0]:
        offered = ", ".join(MEDIA_TYPES[name] for name in OUTPUTS)
        raise HTTPException(406, f"Accept allows none of {offered}")
    return best


def is_unchanged(request: Request, tag: str) -> bool:
    """Whether If-None-Match has this tag. Proxies that compress may have made it weak."""
    sent = ",".join(request.headers.getlist("if-none-match"))
    return any(each.strip().removeprefix("W/") in (tag, "*") for each in sent.split(","))
