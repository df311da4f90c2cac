"""Whether a Redis server can hold streams safely. What a server does not report is never taken to be safe."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import redis

OLDEST_REDIS = 7  # Scripts have flags from this version on.

# Only a primary of version 7 or later runs a script that has flags and may write.
_EMPTY_WRITE_SCRIPT = "#!lua flags=allow-oom\nreturn 1"


def find_defect(server: redis.Redis, info: Mapping[str, Any], assumed_policy: str | None) -> str | None:
    """Why the server with this INFO must not be written to, if there is a reason.

    `assumed_policy` stands in for a maxmemory-policy that the server hides. A replica raises ReadOnlyError.
    """
    version = str(info.get("redis_version", ""))
    if version and int(version.partition(".")[0]) < OLDEST_REDIS:
        return f"Redis has version {version}; {OLDEST_REDIS}.0 or later is needed"
    if info.get("role") == "slave":  # Its reads can be stale.
        raise redis.ReadOnlyError("its role is replica")
    if not (version and "role" in info):
        server.eval(_EMPTY_WRITE_SCRIPT, 0)
    policy = info.get("maxmemory_policy") or _setting(server, "maxmemory-policy") or assumed_policy
    if policy is None:
        return (
            "Redis does not report its maxmemory-policy, and any but noeviction drops data silently; set "
            "that with your provider, and then give --redis-maxmemory-policy noeviction"
        )
    if policy != "noeviction":
        return f"Redis has the maxmemory-policy {policy}, which drops data silently; set it to noeviction"
    return None


def syncs_every_commit(server: redis.Redis) -> bool | None:
    """None if the server does not report it."""
    if server.info("persistence").get("aof_enabled") == 0:
        return False
    settings = (_setting(server, "appendonly"), _setting(server, "appendfsync"))
    return None if None in settings else settings == ("yes", "always")


def _setting(server: redis.Redis, name: str) -> str | None:
    with suppress(redis.ResponseError):  # Hosted servers hide CONFIG.
        value: str | None = server.config_get(name).get(name)
        return value
    return None
