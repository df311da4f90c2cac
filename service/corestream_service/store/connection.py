"""The link to Redis: its retry policy, its scripts, and what its failures mean."""

import hashlib
import logging
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qs, urlsplit

import redis
from redis.backoff import ExponentialBackoff
from redis.cluster import RedisCluster
from redis.exceptions import ClusterError, NoScriptError, RedisClusterException
from redis.retry import Retry

from corestream import TooLarge
from corestream_service.config import MEGABYTE
from corestream_service.errors import CannotStart, Unavailable
from corestream_service.store.disk import Disk
from corestream_service.store.keys import Keys, keys_of

log = logging.getLogger("corestream")

Value = bytes | memoryview | str | int
Command = Sequence[Value]

OLDEST_REDIS = 7  # Scripts have flags from this version on.

_CONNECTIONS = 256
_CONNECT_SECONDS = 2
_REPLY_SECONDS = 20
_RETRIES = 2
# Redis's defaults for proto-max-bulk-len and client-query-buffer-limit. Past either, it just hangs up.
_LARGEST_VALUE = 512 * MEGABYTE
_LARGEST_TRANSACTION = 1024 * MEGABYTE
_REPLICA = "Redis is a read-only replica; its address must lead to the primary"

_CAUSES: dict[type[Exception], str] = {
    redis.OutOfMemoryError: "Redis is out of memory; delete a stream or raise its maxmemory",
    redis.BusyLoadingError: "Redis is still loading its data",
    redis.AuthenticationError: "Redis refuses the user name or password",
    redis.ReadOnlyError: _REPLICA,
    redis.TimeoutError: "Redis does not answer in time",
    redis.ConnectionError: "Redis cannot be reached",
    ClusterError: "the Redis Cluster is down, or is moving the stream to another node",
    RedisClusterException: "the Redis Cluster cannot be reached, or does not serve all its slots",
}


class Connection:
    """To one server, or to the Cluster of which that server turns out to be a node."""

    def __init__(self, url: str, disk: Disk | None = None) -> None:
        """`disk` is where the server keeps its files, if that is known."""
        self._url, self._disk, self._finding = url, disk, threading.Lock()
        self._unfit: str | None = None
        self._first = redis.Redis.from_pool(redis.BlockingConnectionPool.from_url(url, **_options()))
        self._client: Any = None

    @contextmanager
    def client(self) -> Iterator[Any]:
        """The redis-py client, with its errors turned into Unavailable."""
        try:
            yield self._client or self._connected()
        except (redis.RedisError, RedisClusterException) as error:
            if isinstance(error, redis.ReadOnlyError):
                # After a failover the address leads elsewhere, but open connections stay where they are.
                self._first.connection_pool.disconnect(inuse_connections=False)
            causes = (cause for sort, cause in _CAUSES.items() if isinstance(error, sort))
            raise Unavailable(next(causes, f"Redis refuses: {error}")) from error

    def run(self, script: str, name: str, *arguments: Value, even_if_full: bool = False) -> Any:
        """The reply of scripts/`script`.lua on a stream."""
        (text, digest), keys = _script(script, even_if_full), keys_of(name)
        _check_size(max(map(_size, arguments), default=0), _LARGEST_VALUE, "value")
        with self.client() as client:
            try:
                return client.evalsha(digest, len(keys), *keys, *arguments)
            except NoScriptError:  # EVAL loads it on this node alone; SCRIPT LOAD needs every node to be up.
                return client.eval(text, len(keys), *keys, *arguments)

    def run_with(
        self, script: str, name: str, asking: Sequence[Value], arguments: Sequence[Value], *commands: Command
    ) -> Any:
        """Runs a script and then plain commands, all or none, which keeps their values out of Lua.

        The script first runs with `asking`. Any reply but nil is final. Otherwise the transaction follows,
        unless the stream's state or turn has changed meanwhile.
        """
        (text, _), keys, failures = _script(script, False), keys_of(name), 0
        sizes = [_size(value) for command in (arguments, *commands) for value in command]
        _check_size(max(sizes), _LARGEST_VALUE, "value")
        _check_size(sum(sizes) + MEGABYTE, _LARGEST_TRANSACTION, "transaction")
        with self.client() as client:
            if client is not self._first:
                client = client.get_redis_connection(client.get_node_from_key(keys.state))
            while True:
                try:
                    with client.pipeline() as pipeline, _Watch(pipeline).of(keys.state, keys.turn):
                        if (reply := pipeline.eval(text, len(keys), *keys, *asking)) is not None:
                            return reply
                        pipeline.multi()
                        # With EVALSHA, a flushed script would fail alone, and the commands would still run.
                        pipeline.eval(text, len(keys), *keys, *arguments)
                        for command in commands:
                            pipeline.execute_command(*command)
                        return pipeline.execute()[0]
                except redis.WatchError as error:  # Also for a lost connection. Asking again settles both.
                    if (failures := failures + 1) > _RETRIES:
                        raise (error.__context__ or error) from None

    def check(self) -> None:
        """Raises Unavailable unless Redis answers and is fit to hold streams."""
        with self.client() as client:
            client.ping()
            infos = [server.info() for server in self._servers()]
            if client is self._first and infos[0].get("role") == "slave":  # Its reads can be stale.
                raise redis.ReadOnlyError("its role is replica")
        if self._disk:
            self._disk.note(infos[0])
        self._unfit = unfit = next(filter(None, map(_unfitness, infos)), None)
        if unfit:
            raise Unavailable(unfit)

    def admit(self, size: int = 0, frees: bool = False) -> None:
        """Raises Unavailable unless a write of this many bytes is safe. `frees` says that it deletes."""
        if self._unfit and not frees:
            self.check()
        if self._disk:
            with self.client() as client:
                self._disk.admit(client, size, frees)

    def syncs_every_commit(self) -> bool | None:
        """None if Redis does not tell, as hosted ones hide CONFIG."""
        with self.client():
            if not all(server.info("persistence").get("aof_enabled") for server in self._servers()):
                return False
            try:
                policies = {server.config_get("appendfsync").get("appendfsync") for server in self._servers()}
            except redis.ResponseError:
                return None
        return None if None in policies else policies == {"always"}

    def close(self) -> None:
        for client in {self._first, self._client or self._first}:
            client.close()

    def _connected(self) -> Any:
        clustered = self._first.info("cluster").get("cluster_enabled")
        options = _options() | {"require_full_coverage": False}  # Whether that matters is for Redis to say.
        with self._finding:
            if self._client is None:
                self._client = RedisCluster.from_url(self._url, **options) if clustered else self._first
        return self._client

    def _servers(self) -> list[Any]:
        if self._client is self._first:
            return [self._first]
        return [self._client.get_redis_connection(node) for node in self._client.get_primaries()]


class _Watch:
    """WATCH ends with its connection, which redis-py reopens silently if this process has closed it."""

    def __init__(self, pipeline: Any) -> None:
        self._pipeline = pipeline

    @contextmanager
    def of(self, *keys: str) -> Iterator[None]:
        self._pipeline.watch(*keys)
        (connection := self._pipeline.connection).register_connect_callback(self._reopened)
        try:
            yield
        finally:
            connection.deregister_connect_callback(self._reopened)

    def _reopened(self, connection: object) -> None:
        if self._pipeline.watching and self._pipeline.connection is connection:
            raise redis.ConnectionError("the connection was closed within a transaction")


def _size(value: Value) -> int:
    return 0 if isinstance(value, int) else len(value)


def _check_size(size: int, most: int, what: str) -> None:
    if size > most:
        raise TooLarge(
            f"this write needs a Redis {what} of {size / MEGABYTE:.0f} MB, and the limit is "
            f"{most // MEGABYTE} MB; send smaller batches or shorter ids"
        )


def _unfitness(info: dict[str, Any]) -> str | None:
    version, policy = str(info["redis_version"]), info.get("maxmemory_policy", "noeviction")
    if int(version.partition(".")[0]) < OLDEST_REDIS:
        return f"Redis has version {version}; {OLDEST_REDIS}.0 or later is needed"
    if policy != "noeviction":
        return f"Redis has the maxmemory-policy {policy}, which drops data silently; set it to noeviction"
    return None


def _options() -> dict[str, Any]:
    return {
        "protocol": 2,
        "max_connections": _CONNECTIONS,
        "socket_connect_timeout": _CONNECT_SECONDS,
        "socket_timeout": _REPLY_SECONDS,
        "retry": Retry(ExponentialBackoff(cap=0.2, base=0.02), _RETRIES),
    }


def check_at_start(url: str) -> None:
    """Refuses a Redis that cannot hold streams, and warns of one that may lose the last commits."""
    try:
        _check_url(url)
        connection = Connection(url)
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


@cache
def _script(name: str, even_if_full: bool) -> tuple[str, str]:
    """The script's text and its digest. A local variable for each key follows the line with its flags."""
    flags, body = (files(__package__) / "scripts" / f"{name}.lua").read_text().split("\n", 1)
    flags += " flags=allow-oom" if even_if_full else ""
    text = f"{flags}\nlocal {', '.join(Keys._fields)} = unpack(KEYS) {body}"
    return text, hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()
