"""The embedded Redis on a small file system."""

import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from processes import COMMAND, Remote, Service, eventually, refusal
from traffic import SETTINGS, Traffic

MEGABYTES = 48


@pytest.fixture(scope="module")
def cramped(tmp_path_factory):
    """A service with a tmpfs of its own, which is gone when it ends; and a path that leads there."""
    directory = tmp_path_factory.mktemp("cramped")
    (data := directory / "data").mkdir()
    mount = f'mount -t tmpfs -o size={MEGABYTES}m tmpfs {shlex.quote(str(data))} && exec "$@"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    try:
        subprocess.run([*command, "true"], check=True, capture_output=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"no tmpfs can be mounted here: {getattr(error, 'stderr', error)}")
    with Service(directory, command=[*command, *COMMAND], until="/healthz") as running:
        yield running, Path(f"/proc/{running.process.pid}/root{data}")


def fill(path, leaving):
    disk = os.statvfs(path.parent)
    with open(path, "ab", buffering=0) as file:
        os.posix_fallocate(file.fileno(), file.tell(), disk.f_bavail * disk.f_frsize - leaving)


def test_when_another_program_fills_the_disk_only_writes_stop_and_they_resume(cramped):
    service, disk = cramped
    stream, spare = (Remote(service.http, name).create(**SETTINGS) for name in ("kept", "spare"))
    redis = service.redis_process()
    with Traffic(stream) as traffic:
        fill(disk / "filler", leaving=2**21)
        try:
            assert "disk" in traffic.is_refused()
            assert "disk" in refusal(service.http.put("/v1/streams/more", json=SETTINGS), 503)
            assert service.http.delete(spare.path).status_code == 204
            fill(disk / "filler", leaving=0)
            assert "disk" in refusal(service.http.delete(stream.path), 503)
            assert stream.get("/coreset")["count"] >= max(each["count"] for each, _ in traffic.acknowledged)
            assert service.redis_process() == redis
        finally:
            (disk / "filler").unlink()


def test_when_redis_dies_on_a_full_disk_it_comes_back_to_serve_reads(cramped):
    service, disk = cramped
    stream = Remote(service.http, "crashed").create(**SETTINGS)
    with Traffic(stream) as traffic:
        fill(disk / "filler", leaving=2**21)
        try:
            traffic.is_refused()
            fill(disk / "filler", leaving=0)
            (redis := service.redis_process()).kill()
            redis.wait(30)
            eventually(lambda: service.http.get(f"{stream.path}/summary").is_success)
            assert "disk" in traffic.is_refused()
        finally:
            (disk / "filler").unlink()


def test_a_stream_that_fills_the_disk_can_be_deleted_to_make_room(cramped):
    service, _ = cramped
    stream = Remote(service.http, "small").create(**SETTINGS)
    greedy, rows = Remote(service.http, "greedy").create(**SETTINGS, retain=True), np.ones((8192, 2))
    with Traffic(stream, sizes=(1, 50)):
        replies = (greedy.post(rows) for _ in range(MEGABYTES * 2**20 // rows.nbytes))
        assert "disk" in refusal(next(reply for reply in replies if not reply.is_success), 503)
        assert service.http.delete(greedy.path).status_code == 204
        eventually(lambda: stream.http.put(greedy.path, json=SETTINGS).is_success)
        eventually(lambda: greedy.post(np.ones((500_000, 2))).is_success)
