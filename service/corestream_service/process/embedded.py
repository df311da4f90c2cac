"""The Redis that the service starts for itself: on a Unix socket, and synced to disk on every commit."""

import fcntl
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO
from urllib.parse import quote

import redis

from corestream_service.config import MEGABYTE
from corestream_service.errors import CannotStart
from corestream_service.process.binaries import Binary, find_binary
from corestream_service.process.compaction import Compactor
from corestream_service.process.leftovers import clear_leftovers

log = logging.getLogger("corestream")

_SOCKET = "redis.sock"
_OPTIONS = {
    "port": "0",
    "unixsocket": _SOCKET,
    "unixsocketperm": "600",
    "appendonly": "yes",
    "appendfsync": "always",
    # Files of plain commands are read by every Redis and Valkey. Their snapshot formats differ.
    "aof-use-rdb-preamble": "no",
    # Most of what a commit writes soon leaves again, and a rewrite slows the commits beside it severalfold.
    # So Redis starts one only in a long burst of writes. compaction.py makes the routine ones.
    "auto-aof-rewrite-min-size": "1gb",
    "save": "",
    "maxmemory-policy": "noeviction",
    "loglevel": "warning",
}
# Redis 8 exits if the user's locale is not installed.
_LOCALE = {"LC_ALL": "C"}
# Redis copies a large value several times, and would spend most of that on faulting in fresh pages. So
# jemalloc is told to reuse large blocks, and to ask for huge pages. The one in Redis's source has the prefix.
_ALLOCATOR = dict.fromkeys(("MALLOC_CONF", "JE_MALLOC_CONF"), "oversize_threshold:0,thp:always")
_LONGEST_SOCKET_PATH = 103  # On macOS; Linux allows 107 bytes.
_STOP_SECONDS = 30
_RESTART_SECONDS = 0.5
_POLL_SECONDS = 0.02
_WATCHER = "import os, signal, sys; sys.stdin.readline() or os.kill(int(sys.argv[1]), signal.SIGTERM)"


@contextmanager
def embedded_redis(data_dir: Path, memory_bytes: int) -> Iterator[str]:
    """Runs a server on this directory, and yields its URL. It is restarted if it dies, and stops with this
    process. It refuses writes while it uses more than `memory_bytes`."""
    directory = data_dir.absolute() / "redis"
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        if not _try_lock(stack.enter_context(open(directory / "service.lock", "w"))):
            raise CannotStart(f"another corestream is using {data_dir}; stop it, or give another --data-dir")
        socket = stack.enter_context(_socket_path(directory))
        # Redis inherits this lock, so it is held for as long as any Redis can write here.
        lock = stack.enter_context(open(directory / "redis.lock", "w"))
        _stop_earlier_server(lock, socket)
        binary = find_binary()
        server = _RedisProcess(binary, directory, lock, socket, memory_bytes)
        stack.callback(server.stop)
        server.wait_until_loaded()
        stack.callback(Compactor(stack.enter_context(_client(socket)), directory).stop)
        _record_release(binary, directory / "written-by")
        log.info("Storing in %s with %s, in up to %d MB", data_dir, binary.release, memory_bytes // MEGABYTE)
        yield f"unix://{quote(socket)}"


class _RedisProcess:
    """The server's process, and the thread that starts it again whenever it ends."""

    def __init__(
        self, binary: Binary, directory: Path, lock: IO[str], socket: str, memory_bytes: int
    ) -> None:
        self._binary = binary
        self._directory = directory
        self._lock = lock
        self._socket = socket
        self._options = _OPTIONS | {"maxmemory": str(memory_bytes)}
        self._stopping = threading.Event()
        self._changing = threading.Lock()
        self._start()

    def wait_until_loaded(self) -> None:
        if not self._wait_for_answer():
            cause = self._last_message()
            raise CannotStart(f"{self._binary.release} did not start in {self._directory}: {cause}")
        threading.Thread(target=self._keep_running, name="redis", daemon=True).start()

    def stop(self) -> None:
        with self._changing:
            self._stopping.set()
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_SECONDS)
            self._process.kill()
            self._reap()

    def _wait_for_answer(self) -> bool:
        """Returns True once Redis answers, and False if it ends first."""
        while self._process.poll() is None:
            with suppress(redis.RedisError), _client(self._socket) as client:
                client.ping()
                if self._was_cut or any("aof-load-truncated" in line for line in self._messages()):
                    log.warning(
                        "The append-only file ended within a commit, which was dropped. After a crash or a "
                        "power cut, that commit had not been acknowledged"
                    )
                return True
            time.sleep(_POLL_SECONDS)
        return False

    def _start(self) -> None:
        self._was_cut = clear_leftovers(self._directory)
        options = [word for name, value in self._options.items() for word in (f"--{name}", value)]
        with open(self._directory / "redis.log", "w") as output:
            # Its own session keeps Ctrl-C from stopping it before the requests in flight are done.
            self._process = subprocess.Popen(
                [os.path.abspath(self._binary.path), *options],
                cwd=self._directory,
                env=_ALLOCATOR | dict(os.environ) | _LOCALE,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[self._lock.fileno()],
                start_new_session=True,
            )
        # If this process is killed, the pipe closes without a line, and the watcher stops Redis.
        self._watcher = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _WATCHER, str(self._process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _reap(self) -> None:
        self._process.wait()
        if self._watcher.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)  # Its child may still be writing a copy.
            self._watcher.communicate(b"\n")

    def _keep_running(self) -> None:
        while True:
            status = self._process.wait()
            with self._changing:
                if self._stopping.is_set():
                    return
                self._reap()
                log.error("Redis ended with status %d and is started again: %s", status, self._last_message())
                try:
                    self._start()
                except OSError as error:
                    log.error("Redis cannot be started: %s", error)
            if not self._wait_for_answer():
                self._stopping.wait(_RESTART_SECONDS)

    def _messages(self) -> list[str]:
        with suppress(OSError):
            return (self._directory / "redis.log").read_text(errors="replace").strip().splitlines()
        return []

    def _last_message(self) -> str:
        return (self._messages() or ["it logged nothing"])[-1]


def _client(socket: str) -> redis.Redis:
    return redis.Redis.from_url(f"unix://{quote(socket)}", protocol=2, socket_timeout=_STOP_SECONDS)


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _stop_earlier_server(lock: IO[str], socket: str) -> None:
    """Takes the lock from a Redis whose service was killed. Its watcher may have been killed too."""
    deadline = time.monotonic() + _STOP_SECONDS
    while not _try_lock(lock):
        if time.monotonic() > deadline:
            raise CannotStart(f"an earlier Redis still holds {lock.name}; stop it first")
        with suppress(redis.RedisError), _client(socket) as client:
            client.shutdown()
        time.sleep(_POLL_SECONDS)


@contextmanager
def _socket_path(directory: Path) -> Iterator[str]:
    """A path to the socket that is short enough to connect to."""
    if len(os.fsencode(directory / _SOCKET)) <= _LONGEST_SOCKET_PATH:
        yield str(directory / _SOCKET)
        return
    with tempfile.TemporaryDirectory(prefix="corestream-", dir="/tmp") as short:
        os.symlink(directory, f"{short}/redis")
        yield f"{short}/redis/{_SOCKET}"


def _record_release(binary: Binary, path: Path) -> None:
    earlier = path.read_text().strip() if path.exists() else None
    if earlier != binary.release:
        if earlier:
            log.info("The data was last written by %s", earlier)
        with suppress(OSError):  # A full disk must not keep the service from starting and deleting.
            path.write_text(f"{binary.release}\n")
