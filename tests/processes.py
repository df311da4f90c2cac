"""Real servers for tests: the service as users start it, and a Redis outside it."""

import io
import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import psutil
import redis

from corestream_service.process.binaries import find_binary

COMMAND = (sys.executable, "-m", "corestream_cli")


# Below the ports that the system hands to outgoing connections, one of which could take a port before its
# server starts. Each of pytest's workers has its own stretch.
_FIRST_PORT = 20_000 + 1000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 12)
_PORTS = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 1000))


def free_port():
    for port in itertools.islice(_PORTS, 1000):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError(f"no port is free from {_FIRST_PORT} on")


def eventually(condition, seconds=30):
    """The first true value of `condition()`. A server that is not up yet counts as false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError, redis.ConnectionError):
            if value := condition():
                return value
        time.sleep(0.02)
    raise TimeoutError(f"not true within {seconds} s")


def environment(**variables):
    """This process's variables, without any that would point a test at the user's own service or Redis."""
    return {
        name: value for name, value in os.environ.items() if not name.startswith("CORESTREAM_")
    } | variables


def npy(array, **options):
    file = io.BytesIO()
    np.save(file, array, **options)
    return file.getvalue()


class Service:
    """`corestream serve` on a port of its own. `with` starts it, waits until it is ready, and stops it."""

    def __init__(self, directory, *options, command=COMMAND, until="/readyz", **variables):
        self.directory, self.port = Path(directory), free_port()
        self.data_dir, self.url = self.directory / "data", f"http://127.0.0.1:{self.port}"
        self.command = [
            *command,
            "serve",
            "--port",
            str(self.port),
            "--data-dir",
            str(self.data_dir),
            *options,
        ]
        self.until, self.variables = until, variables
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self.http.close()
        self.stop()

    @property
    def log(self):
        return (self.directory / "log").read_text()

    def start(self):
        self.directory.mkdir(parents=True, exist_ok=True)
        with open(self.directory / "log", "a") as log:
            self.process = subprocess.Popen(
                self.command, stdout=log, stderr=log, cwd=self.directory, env=environment(**self.variables)
            )
        eventually(lambda: self.process.poll() is not None or self.http.get(self.until).is_success, 300)
        assert self.process.poll() is None, self.log
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(60)

    def redis(self):
        """A client of the embedded Redis."""
        return redis.Redis.from_url(self.redis_url, protocol=2)

    @property
    def redis_url(self):
        return f"unix://{self.data_dir}/redis/redis.sock"

    def hold_rewrites(self):
        """Keeps the service from rewriting Redis's file, until Redis next starts."""
        with self.redis() as client:
            client.execute_command("ACL", "SETUSER", "default", "-bgrewriteaof")
            eventually(lambda: not client.info()["aof_rewrite_in_progress"])

    def redis_process(self):
        children = psutil.Process(self.process.pid).children()
        return next(child for child in children if child.name().endswith("-server"))


class OutsideRedis:
    """The system's redis-server, or else the bundled one, on a TCP port. `with` starts and stops it."""

    def __init__(self, directory, *options, password="a-Redis-password"):
        self.directory, self.port, self.password = Path(directory), free_port(), password
        self.url = f"redis://:{password}@127.0.0.1:{self.port}"
        self.command = [shutil.which("redis-server") or find_binary().path, "--bind", "127.0.0.1"]
        self.command += ["--port", str(self.port), "--requirepass", password, "--save", ""]
        self.command += ["--appendonly", "yes", "--appendfsync", "always", *options]
        self.client = redis.Redis.from_url(self.url, protocol=2)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.client.close()
        self.stop()

    def start(self):
        self.directory.mkdir(parents=True, exist_ok=True)
        self.process = subprocess.Popen(self.command, cwd=self.directory, stdout=subprocess.DEVNULL)
        eventually(self.client.ping)
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.wait(60)


@contextmanager
def redis_cluster(directory, size=3):
    """The primaries of a new Redis Cluster on loopback."""
    with ExitStack() as stack:
        nodes, buses = [], [free_port() for _ in range(size)]
        for number, bus in enumerate(buses):
            options = ("--cluster-enabled", "yes", "--cluster-port", str(bus))
            nodes.append(stack.enter_context(OutsideRedis(Path(directory, str(number)), *options)))
            first, last = 16384 * number // size, 16384 * (number + 1) // size - 1
            nodes[-1].client.execute_command("CLUSTER", "ADDSLOTSRANGE", first, last)
            nodes[-1].client.execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[0].port, buses[0])
        for node in nodes:
            eventually(lambda node=node: node.client.execute_command("CLUSTER INFO")["cluster_state"] == "ok")
        yield nodes


def start_rewrite(client):
    """Has Redis begin to rewrite its file, once any rewrite in progress is over."""

    def started():
        with suppress(redis.ResponseError):
            return client.bgrewriteaof()

    eventually(started)


class Remote:
    """One stream of a service, in plain HTTP."""

    def __init__(self, http, name):
        self.http, self.name, self.path = http, name, f"/v1/streams/{name}"

    def create(self, **settings):
        checked(self.http.put(self.path, json=settings))
        return self

    def post(self, body, media_type="application/json", key=None, **options):
        """The response to a batch: a mapping goes as JSON, an array as npy, and anything else as it is."""
        if isinstance(body, np.ndarray):
            body, media_type = npy(body), "application/x-npy"
        headers = {"Content-Type": media_type} | ({} if key is None else {"Idempotency-Key": key})
        content = {"json" if isinstance(body, dict) else "content": body}
        return self.http.post(f"{self.path}/batches", headers=headers, **content, **options)

    def add(self, body, **options):
        return checked(self.post(body, **options))

    def get(self, route="", **parameters):
        return checked(self.http.get(self.path + route, params=parameters))

    def ask(self, route, body):
        return checked(self.http.post(self.path + route, json=body))


def checked(response):
    assert response.is_success, f"{response.status_code}: {response.text}"
    return response.json()


def refusal(response, status):
    """The detail of a response, which must be a well-formed problem with this status."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert problem["status"] == status
    assert problem["title"]
    assert ("retry-after" in response.headers) == (status in (429, 503))
    return problem["detail"]
