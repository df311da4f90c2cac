"""Removes deleted data from the embedded Redis's append-only file, by having Redis rewrite it.

The file records every command, so what was deleted or has expired stays in it until a rewrite. Redis itself
rewrites only a file that has doubled, which on a quiet server may be never.
"""

import logging
import shutil
import threading
import time
from pathlib import Path
from typing import Any

import redis

from corestream_service.config import MEGABYTE
from corestream_service.store.connection import REWRITE_REQUEST

log = logging.getLogger("corestream")

# A deletion waits at most for the rewrite in progress, a pause, and its own rewrite.
# The pause is this many times as long as the last rewrite took, up to the limit below.
_PAUSE_PER_REWRITE = 20
_LONGEST_PAUSE_SECONDS = 20
# After other writes the next rewrite is due in (size of the data / this rate), within these bounds.
_ROUTINE_BYTES_PER_SECOND = 10 * MEGABYTE / 60
_ROUTINE_SECONDS = (60, 3600)
_LAST_REWRITE_SECONDS = 8
_POLL_SECONDS = 0.25
# Redis exits if a commit finds the disk full, so a rewrite must leave this much for commits.
_SPARE_BYTES = 4 * MEGABYTE


class Compactor:
    """Rewrites the file of the Redis in `directory` from a thread of its own, until `stop`."""

    def __init__(self, client: redis.Redis, directory: Path) -> None:
        self._client = client
        self._directory = directory
        # The last service may have been killed between a deletion and its rewrite.
        self._requested = self._has_new_commands()
        self._last_rewrite = time.monotonic()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="compactor", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Gives a rewrite that is still owed a few seconds. Otherwise the next start makes it."""
        self._stopping.set()
        self._thread.join(_LAST_REWRITE_SECONDS)

    def _run(self) -> None:
        pause = 0.0
        while not self._stopping.wait(max(pause, _POLL_SECONDS)):
            pause = self._rewrite_if_due()
        self._rewrite_if_due()

    def _rewrite_if_due(self) -> float:
        """Returns the seconds to pause afterwards."""
        started = time.monotonic()
        try:
            if not (self._requested or self._client.exists(REWRITE_REQUEST) or self._routine_is_due()):
                return 0
            self._requested = True
            if failure := self._rewrite():
                log.warning("Deleted data may stay in Redis's file for now, because %s", failure)
                return _LONGEST_PAUSE_SECONDS
        except (redis.RedisError, OSError):  # Redis is restarting, or has just begun a rewrite of its own.
            return 0
        self._requested = False
        self._last_rewrite = time.monotonic()
        return min(_PAUSE_PER_REWRITE * (self._last_rewrite - started), _LONGEST_PAUSE_SECONDS)

    def _routine_is_due(self) -> bool:
        shortest, longest = _ROUTINE_SECONDS
        age = time.monotonic() - self._last_rewrite
        if age < shortest or not self._has_new_commands():
            return False
        return age >= min(self._bytes_in("*.base.aof") / _ROUTINE_BYTES_PER_SECOND, longest)

    def _rewrite(self) -> str | None:
        """Returns why it failed, if it did."""
        before = self._info_once_idle()  # A rewrite in progress may have started before the deletion.
        needed = before["used_memory"] + _SPARE_BYTES
        if shutil.disk_usage(self._directory).free < needed:
            return f"rewriting it needs {needed / MEGABYTE:.0f} MB of free disk"
        self._client.delete(REWRITE_REQUEST)  # Later deletions set it again.
        self._client.bgrewriteaof()
        after = self._info_once_idle()
        if after["run_id"] != before["run_id"]:
            raise redis.ConnectionError("Redis was restarted during the rewrite")
        return None if after["aof_last_bgrewrite_status"] == "ok" else "the rewrite failed; see redis.log"

    def _info_once_idle(self) -> dict[str, Any]:
        """Waits until no rewrite is in progress, and returns Redis's INFO."""
        while (info := self._client.info())["aof_rewrite_in_progress"] or info["aof_rewrite_scheduled"]:
            time.sleep(_POLL_SECONDS / 5)
        return info

    def _has_new_commands(self) -> bool:
        """Whether anything was written since the last rewrite."""
        return self._bytes_in("*.incr.aof") > 0

    def _bytes_in(self, pattern: str) -> int:
        return sum(path.stat().st_size for path in self._directory.glob(f"appendonlydir/{pattern}"))
