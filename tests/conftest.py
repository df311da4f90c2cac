"""Fixtures that run the real service. Starting one takes seconds, so most tests share `service`."""

import uuid

import pytest
from processes import OutsideRedis, Remote, Service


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
