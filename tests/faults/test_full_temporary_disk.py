"""An export that has no room for its temporary file."""

import resource
from contextlib import closing, contextmanager

import numpy as np
import pytest
from processes import OutsideRedis, npy

from corestream import Settings, Stream
from corestream.io.bodies import BodyReader
from corestream_service.errors import Unavailable
from corestream_service.store import spool
from corestream_service.store.catalog import Catalog
from corestream_service.store.connection import Connection
from corestream_service.store.spool import Spool
from corestream_service.store.trees import Trees
from corestream_service.store.write_request import WriteRequest
from corestream_service.store.writer import Writer


@pytest.fixture(scope="module")
def fill(tmp_path_factory):
    with OutsideRedis(tmp_path_factory.mktemp("spooled")) as server, closing(Connection(server.url)) as redis:
        Catalog(redis).create("a", Settings(dim=2, method="uniform"))
        trees = Trees(redis, 0)
        Writer(redis, trees).add(
            "a", [WriteRequest(bytearray(npy(np.eye(20, 2))), BodyReader("npy", 2**28), None)]
        )
        yield lambda empty: empty.fill(trees, Catalog(redis).state("a"))


@contextmanager
def files_of_at_most(size):
    """As under a quota, the disk has room and a write still fails."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_the_last_of_the_disk_is_left_to_redis(fill, monkeypatch):
    monkeypatch.setattr(spool, "_IN_MEMORY_BYTES", 100)
    monkeypatch.setattr(spool, "_SPARE_BYTES", 2**62)
    with pytest.raises(Unavailable, match="the disk is full; free some space"), Spool() as refused:
        fill(refused)


def test_a_failed_write_is_refused_before_the_reply_begins(fill, monkeypatch):
    monkeypatch.setattr(spool, "_IN_MEMORY_BYTES", 100)
    with Spool() as whole:
        fill(whole)
        assert Stream.restore(whole.read(whole.size)).info().count == 20
    for room in (1, whole.size // 2, whole.size - 1):
        with pytest.raises(Unavailable, match="set TMPDIR"), files_of_at_most(room), Spool() as refused:
            fill(refused)
