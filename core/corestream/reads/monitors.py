"""Monitors: drift requests that are saved with a stream, and run again as its buckets close."""

from datetime import datetime

from corestream.drift.messages import Drift, DriftRequest, parse_drift
from corestream.errors import CorestreamError, Stopped
from corestream.io.json.documents import read_document
from corestream.reads.drift import check_drift, read_drift
from corestream.reads.view import View
from corestream.results import Reply, SavedInfo
from corestream.settings import Settings
from corestream.trees.forest import Forest
from corestream.trees.head import Head
from corestream.trees.saved import load_saved
from corestream.trees.saved_parts import Saved, SavedEntry
from corestream.trees.windows import bucket_at
from corestream.validation.names import checked_name
from corestream.validation.times import as_datetime

# A report as Python objects takes about this many times the bytes of its JSON.
_GROWTH = 8


class Run(Reply):
    """The outcome of one run of a monitor: a report, or an error."""

    ran_at: datetime | None = None
    """Null until it has run."""
    score: float | None = None
    drifted: bool | None = None
    error: str | None = None
    """Why there is no report, as when the reference is too short."""
    report: Drift | None = None
    """Left out of a list of monitors."""


class Monitor(Run, SavedInfo):
    """A saved drift request, with its latest run."""

    request: DriftRequest


class MonitorList(Reply):
    monitors: list[Monitor]
    """In order of name."""


def monitor_record(name: str, request: object, settings: Settings, now: float) -> Saved:
    """Refuses a request that no batch could make good. One that only lacks data can be saved."""
    body = check_drift(settings, request, now).model_dump_json(exclude_none=True).encode()
    info = SavedInfo(name=checked_name("monitor", name), saved_at=as_datetime(now))
    return Saved("monitor", name, info.model_dump_json().encode(), body)


def run_period(settings: Settings, head: Head, now: float) -> int:
    """A run is out of date once this has changed: the open bucket, or without a window the version."""
    return head.version if settings.window is None else bucket_at(settings.window, now)


def run_monitor(view: View, entry: SavedEntry, now: float) -> Run:
    try:
        report = read_drift(view, _request_of(view.forest, entry), now)
    except Stopped:
        raise
    except CorestreamError as error:
        return Run(ran_at=as_datetime(now), error=str(error))
    return Run(ran_at=as_datetime(now), score=report.score, drifted=report.drifted, report=report)


def monitor_with(run: Run, forest: Forest, entry: SavedEntry) -> Monitor:
    info = SavedInfo.model_validate_json(entry.description)
    return Monitor(**dict(info), request=_request_of(forest, entry), **dict(run))


def current_monitor(view: View, entry: SavedEntry, now: float) -> Monitor:
    """For a stream in process, which has no thread of its own: runs the monitor if it is out of date."""
    key = ("run", entry.key, run_period(view.forest.scheme.settings, view.forest.head, now))
    if (run := view.cache.get(key)) is None:
        run = run_monitor(view, entry, now)
        view.cache.put(key, run, _GROWTH * len(run.model_dump_json()))
    return monitor_with(run.model_copy(deep=True), view.forest, entry)


def _request_of(forest: Forest, entry: SavedEntry) -> DriftRequest:
    return parse_drift(read_document(bytearray(load_saved(forest, entry).body)))
