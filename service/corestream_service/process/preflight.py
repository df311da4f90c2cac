"""The checks of a Redis URL, and of the server behind it, before the service starts."""

import logging
import re
from contextlib import closing
from urllib.parse import parse_qs, urlsplit

import redis

from corestream_service.errors import CannotStart, Unavailable
from corestream_service.store.connection import Connection

log = logging.getLogger("corestream")


def check_at_start(url: str, assumed_policy: str | None = None) -> None:
    """Refuses a Redis that cannot hold streams, and warns of one that may lose the last commits."""
    try:
        _check_url(url)
        connection = Connection(url, assumed_policy=assumed_policy)
    except (ValueError, TypeError, redis.RedisError):  # Its text could quote the password.
        raise CannotStart(
            "the Redis URL must have the form redis://[user:password@]host[:port][/db], rediss://… or "
            "unix:///path, with special characters in the password percent-encoded, and only redis-py's "
            "options for connections after a ?"
        ) from None
    with closing(connection):
        try:
            connection.check()
            syncs = connection.syncs_every_commit()
        except Unavailable as error:
            raise CannotStart(f"{error} ({error.__cause__})" if error.__cause__ else str(error)) from None
    if not syncs:
        log.warning(
            "Redis %s every commit to disk. Without appendonly yes and appendfsync always, a crash of Redis "
            "can lose acknowledged batches",
            "does not say whether it syncs" if syncs is None else "does not sync",
        )


def _check_url(url: str) -> None:
    """redis-py takes a malformed path for database 0, and the rest of a bare password for the host's name."""
    parts = urlsplit(url)
    if parts.fragment or not (parts.scheme == "unix" or re.fullmatch("/?[0-9]*/?", parts.path)):
        raise ValueError
    if parse_qs(parts.query, strict_parsing=True).keys() & {"decode_responses", "protocol", "encoding"}:
        raise ValueError
    redis.ConnectionPool.from_url(url).make_connection()  # Unknown options fail here. It does not connect.
