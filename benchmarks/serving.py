"""A real service for benchmarks, with its embedded Redis in a temporary directory."""

import io
import os
import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np
import psutil
import redis

MEGABYTE = _PIECE = 2**20


@dataclass(frozen=True)
class Served:
    http: httpx.Client
    process: psutil.Process
    store: redis.Redis

    def megabytes(self):
        """The service's resident memory, and Redis's data."""
        return self.process.memory_info().rss / MEGABYTE, self.store.info("memory")["used_memory"] / MEGABYTE

    def usage(self):
        """Processor seconds of the service and of Redis, and the bytes that Redis has received and sent."""
        info = self.store.info()
        processes = [self.process, *self.process.children()]
        ours = sum(sum(each.cpu_times()[:2]) for each in processes if each.pid != info["process_id"])
        theirs = sum(info[f"used_cpu_{part}"] for part in ("sys", "user", "sys_children", "user_children"))
        return np.array([ours, theirs, info["total_net_input_bytes"], info["total_net_output_bytes"]])

    def create(self, name, **settings):
        """The path of a new stream."""
        self.http.put(f"/v1/streams/{name}", json=settings).raise_for_status()
        return f"/v1/streams/{name}"

    def post(self, stream, body, media_type="application/x-npy", options=None):
        """In pieces, because httpx copies what is left of a body after each write."""
        pieces = (body[start : start + _PIECE] for start in range(0, len(body), _PIECE))
        headers = {"Content-Type": media_type, "Content-Length": str(len(body))}
        reply = self.http.post(f"{stream}/batches", content=pieces, headers=headers, params=options)
        assert reply.is_success, reply.text
        return reply.json()


@contextmanager
def served(*options, ready=1, directory=None):
    """Waits until `ready` workers are. A `directory` for the data lets a later service go on with it."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("CORESTREAM_")}
    with nullcontext(directory) if directory else tempfile.TemporaryDirectory() as directory:
        command = [
            sys.executable,
            "-m",
            "corestream_cli",
            "serve",
            "--port",
            "0",
            "--data-dir",
            directory,
        ]
        with subprocess.Popen(
            [*command, *options], stderr=subprocess.PIPE, text=True, env=variables
        ) as process:
            try:
                log = ""
                while log.count("Ready") < ready:
                    log += process.stderr.readline() or sys.exit(f"the service did not start:\n{log}")
                url, socket = re.search("http://[^;]+", log)[0], str(Path(directory, "redis/redis.sock"))
                with (
                    httpx.Client(base_url=url, timeout=300, trust_env=False) as http,
                    redis.Redis(unix_socket_path=socket, protocol=2) as store,
                ):
                    yield Served(http, psutil.Process(process.pid), store)
            finally:
                process.terminate()
                print(process.stderr.read(), end="", file=sys.stderr)


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()
