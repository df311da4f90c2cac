"""Fixtures that run the real service. Starting one takes seconds, so most tests share `service`."""

import io
import json
import signal
import sys
import uuid
from dataclasses import dataclass

import pytest
from processes import OutsideRedis, Remote, Service

from corestream_cli import main
from corestream_client import Client


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """A service with default options and its embedded Redis."""
    with Service(tmp_path_factory.mktemp("service")) as running:
        yield running
    assert "Traceback" not in running.log, running.log


@pytest.fixture
def new_stream(service):
    """Makes streams with fresh names on `service`, as in `new_stream(dim=2)`."""
    return lambda **settings: Remote(service.http, uuid.uuid4().hex).create(**settings)


@pytest.fixture
def outside_redis(tmp_path):
    """An empty Redis on a TCP port, with a password."""
    with OutsideRedis(tmp_path / "outside") as running:
        yield running


@pytest.fixture(autouse=True)
def _no_service_of_the_user(monkeypatch):
    monkeypatch.delenv("CORESTREAM_URL", raising=False)
    monkeypatch.delenv("CORESTREAM_TOKEN", raising=False)


@pytest.fixture(scope="session")
def client(service):
    with Client(service.url) as connected:
        yield connected


@pytest.fixture
def name():
    """A name that no stream has."""
    return uuid.uuid4().hex


@pytest.fixture
def interruptible():
    """Commands hear SIGINT even if pytest runs in a script's background, where they would inherit SIG_IGN."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def shorten_chunks(monkeypatch):
    """Makes files be read this many items at a time, as in `shorten_chunks(4)`."""

    def shorten(items):
        monkeypatch.setattr("corestream.io.rows._CHUNK_ITEMS", items)
        monkeypatch.setattr("corestream.io.rows.LARGEST_BUFFER", items)

    return shorten


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def run(_no_service_of_the_user, service, monkeypatch, capsys, tmp_path):
    """Runs the command in this process, in an empty folder, with `service` as its service."""
    monkeypatch.setenv("CORESTREAM_URL", service.url)
    monkeypatch.chdir(tmp_path)

    def command(*words, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        return Ran(main(list(map(str, words))), *capsys.readouterr())

    return command
