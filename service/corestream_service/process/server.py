"""Puts a running service together: its socket, its token, its Redis and uvicorn."""

import fcntl
import gc
import logging
import os
import secrets
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import uvicorn

from corestream.engine.runtime import usable_memory
from corestream_service import metrics
from corestream_service.app import create_app
from corestream_service.config import MEGABYTE, Config
from corestream_service.errors import CannotStart
from corestream_service.process.allocator import use_one_arena
from corestream_service.process.embedded import embedded_redis
from corestream_service.process.preflight import check_at_start
from corestream_service.process.spreading import LeastConnectionsServer, WorkerSlot
from corestream_service.process.workers import supervise
from corestream_service.web.protocol import HttpProtocol

log = logging.getLogger("corestream")

_DRAIN_SECONDS = 20
# While Redis rewrites its file, the pages that change are copied, so it can briefly take twice its limit.
_REDIS_SHARE_OF_MEMORY = 0.25
# Clients must give up an idle connection before the service does: httpx after 5 s, common proxies after 60 s.
_KEEP_ALIVE_SECONDS = 75
# The longest that a busy thread keeps the GIL from the event loop. Python's default is 5 ms.
_SWITCH_SECONDS = 0.001


def serve(config: Config, listening: Callable[[int], object] = lambda port: None) -> None:
    """Runs until SIGTERM or SIGINT, then finishes the requests in flight and stops the embedded Redis.

    `listening` is called with the port, once the service has bound it.
    """
    _set_up_process()
    embedded = config.redis_url is None
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(config))
        try:
            if config.token is None and not config.local:
                config = replace(config, token=_load_or_create_token(config.data_dir))
            if embedded:
                url = stack.enter_context(embedded_redis(config.data_dir, _redis_memory_bytes(config)))
                config = replace(config, redis_url=url)
        except OSError as error:
            raise CannotStart(f"cannot use the data directory {config.data_dir}: {error}") from None
        assert config.redis_url is not None
        check_at_start(config.redis_url, config.redis_maxmemory_policy)
        host = f"[{config.host}]" if ":" in config.host else config.host
        log.info(
            "Serving on http://%s:%d; the dashboard is at / and the API at /docs",
            host,
            listener.getsockname()[1],
        )
        listening(listener.getsockname()[1])
        if config.workers == 1:
            uvicorn.Server(_prepare_server(config, embedded)).run([listener])
            return
        with metrics.shared_by_workers():
            supervise(config.workers, partial(_run_worker, config, embedded, listener), _DRAIN_SECONDS + 5)


def _redis_memory_bytes(config: Config) -> int:
    if config.redis_memory_mb is not None:
        return config.redis_memory_mb * MEGABYTE
    return int(usable_memory() * _REDIS_SHARE_OF_MEMORY)


def _set_up_process() -> None:
    use_one_arena()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    # Uvicorn raises the signal again once it has drained. The default action would skip the clean-up.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))


def _run_worker(config: Config, embedded: bool, listener: socket.socket, slot: WorkerSlot) -> None:
    _set_up_process()
    with suppress(KeyboardInterrupt):  # Ctrl-C reaches every process of the terminal.
        LeastConnectionsServer(_prepare_server(config, embedded), listener, slot).run()


def _prepare_server(config: Config, embedded: bool) -> uvicorn.Config:
    options = uvicorn.Config(
        create_app(config, embedded),
        workers=1,  # Or uvicorn would parse WEB_CONCURRENCY.
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        http=HttpProtocol,
        ws="none",
        lifespan="on",
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()  # Full collections would otherwise walk every object of the imported libraries.
    return options


def _listen(config: Config) -> socket.socket:
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    try:
        return socket.create_server((config.host, config.port), family=family)
    except OSError as error:
        raise CannotStart(f"cannot listen on {config.host}, port {config.port}: {error.strerror}") from None


def _load_or_create_token(directory: Path) -> str:
    """Returns the token of an earlier start, or else stores a new one and prints it this once."""
    path = directory / "token"
    if not (path.exists() and (token := path.read_text().strip())):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(path, "a+", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # Replicas that share the directory must all get one token.
            if not (token := path.read_text().strip()):
                token = secrets.token_urlsafe(32)
                print(token, file=file)
                print(f"Clients must send this new token:\n\n    Authorization: Bearer {token}\n", flush=True)
    log.info("The bearer token is in %s; set CORESTREAM_TOKEN to choose your own", path)
    return token
