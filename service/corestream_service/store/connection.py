"""The link to Redis: its retry policy, its scripts, and what its failures mean."""

import hashlib
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.resources import files
from typing import Any

import redis
from redis.backoff import ExponentialBackoff
from redis.cluster import RedisCluster
from redis.connection import parse_url
from redis.exceptions import ClusterError, NoScriptError, RedisClusterException
from redis.retry import Retry

from corestream import TooLarge
from corestream_service.config import MEGABYTE
from corestream_service.errors import RedisFull, Unavailable
from corestream_service.store import health
from corestream_service.store.disk import Disk
from corestream_service.store.keys import Keys, keys_of
from corestream_service.store.watchdog import Watchdog

Value = bytes | memoryview | str | int
Command = Sequence[Value]

REWRITE_REQUEST = "corestream:rewrite"
"""The key by which a deletion asks for a rewrite of the embedded Redis's file; see process/compaction.py."""

_CONNECTIONS = 256
_CONNECT_SECONDS = 2
_REPLY_SECONDS = 20
_RETRIES = 2
# Redis's defaults for proto-max-bulk-len and client-query-buffer-limit. Past either, it just hangs up.
_LARGEST_VALUE = 512 * MEGABYTE
_LARGEST_TRANSACTION = 1024 * MEGABYTE

_CAUSES: dict[type[Exception], str] = {
    redis.BusyLoadingError: "Redis is still loading its data",
    redis.AuthenticationError: "Redis refuses the user name or password",
    redis.ReadOnlyError: "Redis is a read-only replica; its address must lead to the primary",
    redis.TimeoutError: "Redis does not answer in time",
    redis.ConnectionError: "Redis cannot be reached",
    ClusterError: "the Redis Cluster is down, or is moving the stream to another node",
    RedisClusterException: "the Redis Cluster cannot be reached, or does not serve all its slots",
}


class Connection:
    """To one server, or to the Cluster of which that server turns out to be a node."""

    def __init__(self, url: str, disk: Disk | None = None, assumed_policy: str | None = None) -> None:
        """Only the embedded Redis has a `disk`. `assumed_policy` stands in for a hidden maxmemory-policy."""
        self._url = url
        self._disk = disk
        self._assumed_policy = assumed_policy
        self._defect: str | None = None
        self._watchdog = Watchdog()
        self._seed = redis.Redis.from_pool(self._watchdog.pool(**_options() | parse_url(url)))  # type: ignore[no-untyped-call]
        """The client of the server that the URL names."""
        self._client: Any = None
        """`_seed`, or the client of its Cluster. None until the server has said which it is."""
        self._connecting = threading.Lock()

    @contextmanager
    def client(self) -> Iterator[Any]:
        """The redis-py client, with its errors turned into Unavailable."""
        try:
            yield self._client or self._connect()
        except redis.OutOfMemoryError as error:
            limit = "--redis-memory-mb" if self._disk else "its maxmemory"
            raise RedisFull(f"Redis is out of memory; delete a stream or raise {limit}") from error
        except (redis.RedisError, RedisClusterException) as error:
            if isinstance(error, redis.ReadOnlyError):
                # After a failover the address leads elsewhere, but open connections stay where they are.
                self._seed.connection_pool.disconnect(inuse_connections=False)
            causes = (cause for sort, cause in _CAUSES.items() if isinstance(error, sort))
            raise Unavailable(next(causes, f"Redis refuses: {error}")) from error

    def run(
        self, script: str, name: str, *arguments: Value, even_if_full: bool = False, deletes: bool = False
    ) -> Any:
        """Runs scripts/`script`.lua on a stream, and returns its reply.

        `deletes` says that it removes data at a user's request, which must then leave the disk too.
        """
        text, digest = _script(script, even_if_full, deletes and self._disk is not None)
        keys = keys_of(name)
        self._prepare_to_send(arguments)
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
        unless the stream's state or lease has changed meanwhile.
        """
        text, _ = _script(script, False, False)
        keys = keys_of(name)
        size = self._prepare_to_send([value for command in (arguments, *commands) for value in command])
        _check_size(size + MEGABYTE, _LARGEST_TRANSACTION, "transaction")
        failures = 0
        with self.client() as client:
            if client is not self._seed:
                client = client.get_redis_connection(client.get_node_from_key(keys.state))
            while True:
                try:
                    with client.pipeline() as pipeline, _Watch(pipeline).of(keys.state, keys.lease):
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

    def by_shard(self, names: Sequence[str]) -> list[list[str]]:
        """The streams of each shard. A pipeline to several shards would fail whole if one were away."""
        groups: dict[str | None, list[str]] = {}
        with self.client() as client:
            for name in names:
                shard = None
                if client is not self._seed:
                    with suppress(RedisClusterException):  # No node serves its slot.
                        shard = client.get_node_from_key(keys_of(name).state).name
                groups.setdefault(shard, []).append(name)
        return list(groups.values())

    def check(self) -> None:
        """Raises Unavailable unless every primary answers and can hold streams safely."""
        try:
            self._check_primaries()
        except Unavailable:
            if self._client in (None, self._seed):
                raise
            self._find_primaries()
            self._check_primaries()

    def admit(self, size: int = 0, frees: bool = False) -> None:
        """Raises Unavailable unless a write of this many bytes is safe. `frees` says that it deletes."""
        if self._defect and not frees:
            self.check()
        if self._disk:
            with self.client() as client:
                self._disk.admit(client, size, frees)

    def syncs_every_commit(self) -> bool | None:
        """Whether every primary does. None if one does not report it."""
        with self.client():
            answers = [health.syncs_every_commit(server) for server in self._primaries()]
        return False if False in answers else None if None in answers else True

    def close(self) -> None:
        self._watchdog.closed.set()
        for client in {self._seed, self._client or self._seed}:
            client.close()

    def _prepare_to_send(self, values: Sequence[Value]) -> int:
        """Refuses a value that is too large for Redis, and returns the size of all."""
        sizes = [0 if isinstance(value, int) else len(value) for value in values]
        _check_size(max(sizes, default=0), _LARGEST_VALUE, "value")
        self._watchdog.allow_for_write(sum(sizes))
        return sum(sizes)

    def _check_primaries(self) -> None:
        failures: list[Unavailable] = []
        defects: list[str] = []
        with self.client():
            servers = self._primaries()
        for server in servers:  # One that is away must not hide the defect of another.
            try:
                if defect := self._find_defect(server):
                    defects.append(defect)
            except Unavailable as error:
                failures.append(error)
        if defects:
            self._defect = defects[0]
            raise Unavailable(self._defect)
        if failures:
            raise failures[0]
        self._defect = None

    def _find_defect(self, server: redis.Redis) -> str | None:
        with self.client():
            server.ping()  # Unlike INFO, it fails while the data is being loaded.
            info = server.info()
            if self._disk:
                self._disk.update(info)
            return health.find_defect(server, info, self._assumed_policy)

    def _connect(self) -> Any:
        clustered = self._seed.info("cluster").get("cluster_enabled")
        with self._connecting:
            if self._client is None:
                self._client = self._cluster_client() if clustered else self._seed
        return self._client

    def _cluster_client(self) -> RedisCluster:
        return RedisCluster.from_url(
            self._url,
            connection_pool_class=self._watchdog.pool,
            require_full_coverage=False,  # Whether that matters is for Redis to say.
            **_options(),
        )

    def _find_primaries(self) -> None:
        """Asks the Cluster for its nodes, as redis-py does by itself only after a command on a key fails.

        The URL's address is asked too, since a name can outlive every address that the nodes had.
        """
        seed = self._seed.get_connection_kwargs()
        with suppress(redis.RedisError, RedisClusterException):
            self._client.nodes_manager.initialize([(seed.get("host", "localhost"), seed.get("port", 6379))])

    def _primaries(self) -> list[Any]:
        if self._client is self._seed:
            return [self._seed]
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


def _check_size(size: int, most: int, what: str) -> None:
    if size > most:
        raise TooLarge(
            f"this write needs a Redis {what} of {size / MEGABYTE:.0f} MB, and the limit is "
            f"{most // MEGABYTE} MB; send smaller batches or shorter ids"
        )


def _options() -> dict[str, Any]:
    return {
        "protocol": 2,
        "max_connections": _CONNECTIONS,
        "socket_connect_timeout": _CONNECT_SECONDS,
        "socket_timeout": _REPLY_SECONDS,
        "retry": Retry(ExponentialBackoff(cap=0.2, base=0.02), _RETRIES),
    }


@cache
def _script(name: str, even_if_full: bool, requests_rewrite: bool) -> tuple[str, str]:
    """The script's text and its digest.

    A local variable for each key follows the line with its flags. "--include NAME" stands for NAME.lua.
    """
    folder = files(__package__) / "scripts"
    flags, body = (folder / f"{name}.lua").read_text().split("\n", 1)
    body = re.sub(r"(?m)^--include (\w+)$", lambda line: (folder / f"{line[1]}.lua").read_text(), body)
    flags += " flags=allow-oom" if even_if_full else ""
    prelude = f"local {', '.join(Keys._fields)} = unpack(KEYS)"
    if requests_rewrite:  # Within the script, so that no crash can come between the deletion and the request.
        prelude += f" redis.call('SET', '{REWRITE_REQUEST}', 1)"
    text = f"{flags}\n{prelude} {body}"
    return text, hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()
