"""The link to Redis: its retry policy, its scripts, and what its failures mean."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.resources import files
from typing import Any

import redis
from redis.backoff import ExponentialBackoff
from redis.retry import Retry

from corestream_service.errors import CannotStart, Unavailable
from corestream_service.store.keys import Keys, keys_of

log = logging.getLogger("corestream")

OLDEST_REDIS = 7  # Scripts have flags from this version on.

_CONNECTIONS = 256
_CONNECT_SECONDS = 2
_REPLY_SECONDS = 20
_RETRIES = 2

_CAUSES: dict[type[redis.RedisError], str] = {
    redis.OutOfMemoryError: "Redis is out of memory; delete a stream or raise its maxmemory",
    redis.BusyLoadingError: "Redis is still loading its data",
    redis.AuthenticationError: "Redis refuses the user name or password",
    redis.TimeoutError: "Redis does not answer in time",
    redis.ConnectionError: "Redis cannot be reached",
}


class Connection:
    def __init__(self, url: str) -> None:
        pool = redis.BlockingConnectionPool.from_url(
            url,
            protocol=2,
            max_connections=_CONNECTIONS,
            socket_connect_timeout=_CONNECT_SECONDS,
            socket_timeout=_REPLY_SECONDS,
            retry=Retry(ExponentialBackoff(cap=0.2, base=0.02), _RETRIES),
        )
        self._client = redis.Redis.from_pool(pool)
        self._scripts = {
            path.name.removesuffix(".lua"): self._client.register_script(_with_keys(path.read_text()))
            for path in (files(__package__) / "scripts").iterdir()
        }

    @contextmanager
    def client(self) -> Iterator[Any]:
        """The redis-py client, with its errors turned into Unavailable."""
        try:
            yield self._client
        except redis.RedisError as error:
            causes = (cause for sort, cause in _CAUSES.items() if isinstance(error, sort))
            raise Unavailable(next(causes, f"Redis refuses: {error}")) from error

    def run(self, script: str, name: str, *arguments: bytes | str | int) -> Any:
        """The reply of scripts/`script`.lua on a stream."""
        with self.client():
            return self._scripts[script](keys_of(name), arguments)

    def check(self) -> None:
        """Raises Unavailable unless Redis answers and is fit to hold streams."""
        with self.client() as client:
            client.ping()
            info = client.info()
        version, policy = str(info["redis_version"]), info.get("maxmemory_policy", "noeviction")
        if int(version.partition(".")[0]) < OLDEST_REDIS:
            raise Unavailable(f"Redis has version {version}; {OLDEST_REDIS}.0 or later is needed")
        if policy != "noeviction":
            raise Unavailable(
                f"Redis has the maxmemory-policy {policy}, which drops data silently; set it to noeviction"
            )

    def syncs_every_commit(self) -> bool | None:
        """None if Redis does not tell, as hosted ones hide CONFIG."""
        with self.client() as client:
            if not client.info("persistence").get("aof_enabled"):
                return False
            try:
                policy = client.config_get("appendfsync").get("appendfsync")
            except redis.ResponseError:
                return None
        return None if policy is None else bool(policy == "always")

    def close(self) -> None:
        self._client.close()


def check_at_start(url: str) -> None:
    """Refuses a Redis that cannot hold streams, and warns of one that may lose the last commits."""
    try:
        connection = Connection(url)
    except ValueError:  # Its text could quote the password.
        raise CannotStart(
            "the Redis URL must have the form redis://[user:password@]host[:port][/db], rediss://… or "
            "unix:///path, with special characters in the password percent-encoded"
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


def _with_keys(script: str) -> str:
    """The script with a local variable for each key, after its first line, which holds the flags."""
    flags, body = script.split("\n", 1)
    return f"{flags}\nlocal {', '.join(Keys._fields)} = unpack(KEYS) {body}"
