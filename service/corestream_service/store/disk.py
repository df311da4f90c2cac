"""Keeps the embedded Redis from filling its disk.

A Redis that syncs every commit exits when a write fails, which would stop reads too. And its file shrinks
only by being written anew, so room for one copy of the data stays free.
"""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import redis

from corestream_service.config import MEGABYTE
from corestream_service.errors import Unavailable

# For the commits that are under way, and for deletions.
_SPARE_BYTES = 16 * MEGABYTE
# What a commit takes beyond its records.
_OVERHEAD_BYTES = 65_536
# A rewrite frees room only if the file is more than this many times the data's size in memory.
_WORTH_REWRITING = 1.25


class Disk:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._copy_bytes = 0
        """The room that the next rewrite needs."""

    def update(self, info: Mapping[str, Any]) -> None:
        """Takes the data's size from Redis's INFO. During a rewrite it is 0: that room is being used."""
        self._copy_bytes = 0 if info["aof_rewrite_in_progress"] else info["used_memory"]

    def admit(self, client: Any, size: int, frees: bool) -> None:
        """Raises Unavailable unless `size` more bytes fit. A write that `frees` data may use the reserve."""
        free = shutil.disk_usage(self._directory).free

        def needed() -> int:
            return size + _OVERHEAD_BYTES + (0 if frees else _SPARE_BYTES + self._copy_bytes)

        if free >= needed():
            return
        self.update(info := client.info())
        if free >= needed():
            return
        if 0 < self._copy_bytes < min(free, info.get("aof_current_size", 0) / _WORTH_REWRITING):
            with suppress(redis.ResponseError):  # Another thread has started one.
                client.bgrewriteaof()
        raise Unavailable(
            f"the disk of the data directory is full: {free / MEGABYTE:.1f} MB are free, and this write "
            f"needs {needed() / MEGABYTE:.1f} MB with the reserve; free some space"
            + ("" if frees else ", or delete a stream")
        )
