"""Notices a Redis server that has stopped answering, so that requests fail at once and do not wait for it.

A server that is frozen, or cut off by the network, closes no connection. Each request would wait out its
timeout and its retries, and hold a thread all the while.
"""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from corestream_service.config import MEGABYTE
from corestream_service.errors import Unavailable

STALL_SECONDS = 3
"""A server that leaves a PING unanswered for this long has stalled."""

_PING_SECONDS = 0.5
# Redis answers nobody while it syncs a commit, so a large one is given the time that a slow disk needs.
_SLOW_DISK_BYTES_PER_SECOND = 10 * MEGABYTE
# A server with no open socket is watched for this long after the last attempt to connect to it.
_IDLE_SECONDS = 10


class Watchdog:
    """Watches every server that is reached through one of its pools."""

    def __init__(self) -> None:
        self.closed = threading.Event()
        self.patient_until = 0.0
        """No server counts as stalled before this time on the monotonic clock."""

    def pool(self, connection_class: Any = redis.Connection, **options: Any) -> redis.ConnectionPool:
        """A pool of connections to one server. While that is stalled, using them raises Unavailable."""
        impatient: dict[str, Any] = {"socket_timeout": STALL_SECONDS, "retry": Retry(NoBackoff(), 0)}
        server = _Server(self, redis.ConnectionPool(connection_class, **options | impatient).make_connection)

        class WatchedConnection(connection_class):  # type: ignore[misc]
            def _connect(self) -> socket.socket:
                return server.open_socket(super()._connect)

        return redis.BlockingConnectionPool(connection_class=WatchedConnection, **options)  # type: ignore[no-untyped-call]

    def allow_for_write(self, size: int) -> None:
        """Call it before a write of this many bytes is sent."""
        self.patient_until = max(self.patient_until, time.monotonic() + size / _SLOW_DISK_BYTES_PER_SECOND)


class _Server:
    """The open sockets to one server, and the thread that pings it while it is in use."""

    def __init__(self, watchdog: Watchdog, make_probe: Callable[[], Any]) -> None:
        self._watchdog = watchdog
        self._make_probe = make_probe
        self._lock = threading.Lock()
        self._sockets: WeakSet[socket.socket] = WeakSet()
        self._last_attempt = 0.0
        self._watched = False
        self._stalled = False

    def open_socket(self, connect: Callable[[], socket.socket]) -> socket.socket:
        with self._lock:
            self._last_attempt = time.monotonic()
            if self._stalled:  # Not an error of redis-py's, which would be retried.
                raise Unavailable(f"Redis does not answer: it has been silent for {STALL_SECONDS} s or more")
            if not self._watched:
                self._watched = True
                threading.Thread(target=self._watch, name="watchdog", daemon=True).start()
        opened = connect()
        with self._lock:
            self._sockets.add(opened)
        return opened

    def _watch(self) -> None:
        probe = self._make_probe()
        while not self._watchdog.closed.wait(0 if self._stalled else _PING_SECONDS) and self._stays_watched():
            stalled = _times_out(probe) and (self._stalled or time.monotonic() > self._watchdog.patient_until)
            with self._lock:
                self._stalled = stalled
                if stalled:
                    self._wake_waiting_threads()
        probe.disconnect()

    def _stays_watched(self) -> bool:
        with self._lock:
            has_open_socket = any(each.fileno() >= 0 for each in self._sockets)
            self._watched = has_open_socket or time.monotonic() < self._last_attempt + _IDLE_SECONDS
            self._stalled &= self._watched
            return self._watched

    def _wake_waiting_threads(self) -> None:
        """Each thread finds its connection lost, and is refused a new one."""
        for each in self._sockets:
            with suppress(OSError):
                # SSLSocket's own method would drop its TLS state under the thread that is reading.
                socket.socket.shutdown(each, socket.SHUT_RDWR)
        self._sockets.clear()


def _times_out(probe: Any) -> bool:
    """Any reply is a sign of life, and a refused connection keeps nobody waiting."""
    try:
        probe.send_command("PING")
        probe.read_response()
    except (redis.RedisError, OSError) as error:
        return isinstance(error, redis.TimeoutError)
    return False
