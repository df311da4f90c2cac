"""The latest run of each monitor, and the leases by which one process at a time runs it.

A run is no part of a stream's state: it moves no revision and goes into no export. In the stream's hash
`reports`, a monitor has the fields "status NAME", "report NAME" and "lease NAME".
"""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from corestream import DamagedData
from corestream.engine.drift import Run, run_period, text_of
from corestream.engine.storage import SavedEntry, saved_index
from corestream.results import SavedInfo
from corestream_service.errors import ServiceError, Unavailable, UnknownStream
from corestream_service.store.connection import Connection
from corestream_service.store.keys import MONITORED, keys_of
from corestream_service.store.state import State, new_token
from corestream_service.store.trees import Trees

LEASE_SECONDS = 30
# A stream without a window has no buckets to close. Its monitors run this often, while it changes.
UNWINDOWED_SECONDS = 60
# Replicas whose clocks are this far apart do not repeat each other's runs.
_CLOCKS_APART_SECONDS = 300
# A status names this many of the changed groups and columns, each by at most so many characters.
MOST_GROUPS = 10
MOST_COLUMNS = 5
LONGEST_NAME = 100


class Status(msgspec.Struct, frozen=True):
    """What the sweep and the metrics need of a run. It is small whatever the report's size."""

    key: str
    """That of the monitor's record, which a replaced monitor does not share."""
    period: int
    ran_at: float
    score: float | None = None
    """None if the run failed."""
    drifted_groups: int = 0
    groups: dict[str, float] = {}
    columns: dict[str, float] = {}
    """The scores of those that changed most."""


@dataclass(frozen=True, eq=False)
class Watched:
    """A monitor, and where it stands."""

    state: State
    entry: SavedEntry
    stored_status: bytes
    status: Status | None
    """None until this monitor has run."""

    def due_since(self, now: float) -> float:
        """The time from which it should have been run again, or infinity if its run is up to date."""
        settings = self.state.scheme.settings
        if self.status is None:
            return min(now, SavedInfo.model_validate_json(self.entry.description).saved_at.timestamp())
        behind = run_period(settings, self.state.head, now) - self.status.period
        if settings.window is None:
            return self.status.ran_at + UNWINDOWED_SECONDS if behind else math.inf
        is_current = behind <= 0 and self.status.ran_at <= now + _CLOCKS_APART_SECONDS
        return math.inf if is_current else min(now, (self.status.period + 1) * settings.window.bucket_seconds)


@dataclass(frozen=True)
class Claim:
    watched: Watched
    runner: bytes


class Reports:
    def __init__(self, redis: Connection, trees: Trees) -> None:
        self._redis = redis
        self._trees = trees

    def watched(self, states: Sequence[State]) -> tuple[list[Watched], bool]:
        """The monitors of these streams, and whether those of all could be read."""
        entries = {}
        unread = 0
        for state in states:
            try:
                index = self._trees.with_saved_models(state, lambda saved: saved_index(saved.forest))
            except UnknownStream:
                continue
            except (DamagedData, ServiceError):
                unread += 1
                continue
            if monitors := index.of("monitor"):
                entries[state.name] = (state, monitors)
        found = []
        unread += len(entries)
        for names in self._redis.by_shard(list(entries)):
            with suppress(Unavailable), self._redis.client() as client:
                pipeline = client.pipeline(transaction=False)
                for name in names:
                    pipeline.hmget(
                        keys_of(name).reports, [f"status {each.name}" for each in entries[name][1]]
                    )
                for name, stored in zip(names, pipeline.execute(), strict=True):
                    state, monitors = entries[name]
                    found += [_watched(state, *pair) for pair in zip(monitors, stored, strict=True)]
                unread -= len(names)
        return found, not unread

    def run_of(self, state: State, entry: SavedEntry) -> Run:
        """The latest, or an empty one if this monitor has not run yet."""
        with self._redis.client() as client:
            status, run = client.hmget(
                keys_of(state.name).reports, f"status {entry.name}", f"report {entry.name}"
            )
        return Run() if _watched(state, entry, status).status is None else Run.model_validate_json(run)

    def claim(self, watched: Watched) -> Claim | None:
        """None if another process is running the monitor, or has just done so."""
        claim = Claim(watched, new_token())
        return claim if self.renew(claim) else None

    def renew(self, claim: Claim) -> bool:
        watched = claim.watched
        self._redis.admit(frees=True)
        arguments = (watched.state.identity, watched.entry.name, claim.runner, watched.stored_status)
        return bool(self._redis.run("claim_monitor", watched.state.name, *arguments, LEASE_SECONDS))

    def release(self, claim: Claim, outcome: tuple[Status, Run] | None) -> None:
        """Alerts matter most when things go wrong, so a run is stored even in a Redis that is full."""
        records = (
            []
            if outcome is None
            else [msgspec.json.encode(outcome[0]), outcome[1].model_dump_json().encode()]
        )
        self._redis.admit(sum(map(len, records)), frees=True)
        watched = claim.watched
        self._redis.run("release_monitor", watched.state.name, watched.entry.name, claim.runner, *records)

    def forget(self, name: str, monitor: str) -> None:
        """Removes a monitor's run, and keeps one that is in progress from being stored."""
        with self._redis.client() as client:
            client.hdel(
                keys_of(name).reports, *(f"{field} {monitor}" for field in ("status", "report", "lease"))
            )

    def monitored(self) -> set[str]:
        """The streams that have monitors. For a moment it may lack one, or have one too many."""
        with self._redis.client() as client:
            return {name.decode() for name in client.smembers(MONITORED)}

    def update_monitored(self, added: Collection[str], removed: Collection[str] = ()) -> None:
        with self._redis.client() as client:
            if removed:
                client.srem(MONITORED, *removed)
            if added:
                client.sadd(MONITORED, *added)


def status_of(run: Run, entry: SavedEntry, period: int, now: float) -> Status:
    if (report := run.report) is None:
        return Status(entry.key, period, now)
    groups = [(text_of(group.value), group.score) for group in report.groups or () if group.drifted]
    columns = [(column.name, column.score) for column in report.columns if column.score > 1]
    return Status(
        entry.key,
        period,
        now,
        report.score,
        len(groups),
        _shortened(groups[:MOST_GROUPS]),
        _shortened(columns[:MOST_COLUMNS]),
    )


def _shortened(scores: list[tuple[str, float]]) -> dict[str, float]:
    """Of names that are cut to the same text, the first stands."""
    return {name[:LONGEST_NAME]: score for name, score in reversed(scores)}


def _watched(state: State, entry: SavedEntry, stored: bytes | None) -> Watched:
    status = None
    with suppress(msgspec.DecodeError):  # Then the monitor is run again, which replaces it.
        status = msgspec.json.decode(stored or b"", type=Status)
    return Watched(state, entry, stored or b"", status if status and status.key == entry.key else None)
