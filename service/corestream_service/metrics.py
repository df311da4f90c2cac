"""The Prometheus metrics of a process. No label holds text from a request, so their number is bounded."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram, multiprocess
from prometheus_client.registry import Collector

from corestream import Receipt

_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
# From a poll of an unchanged stream to a large fit.
_LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)

REQUESTS = Counter("corestream_requests", "Requests answered.", ["method", "route", "status"])
REQUEST_SECONDS = Histogram(
    "corestream_request_duration_seconds",
    "Time until a reply starts.",
    ["method", "route"],
    buckets=_LATENCY_BUCKETS,
)
IN_PROGRESS = Gauge("corestream_requests_in_progress", "Requests in progress.", multiprocess_mode="livesum")
LISTENERS = Gauge("corestream_listeners", "Clients that listen for events.", multiprocess_mode="livesum")
RUNNING = Gauge("corestream_running", "Computations with a slot.", ["queue"], multiprocess_mode="livesum")
WAITING = Gauge("corestream_waiting", "Computations without one.", ["queue"], multiprocess_mode="livesum")
BUDGET = Gauge("corestream_budget_bytes", "The memory budget.", multiprocess_mode="livesum")
RESERVED = Gauge("corestream_reserved_bytes", "The reserved part of the budget.", multiprocess_mode="livesum")
_ITEMS = Counter("corestream_items", "Items stored.")
_BATCHES = Counter("corestream_batches", "Batches stored. A repeat of an Idempotency-Key does not count.")
_COMMITS = Counter("corestream_commits", "Commits to Redis. Batches that arrive together share one.")


def record_commit(receipts: Sequence[Receipt]) -> None:
    _COMMITS.inc()
    _BATCHES.inc(len(receipts))
    _ITEMS.inc(sum(receipt.accepted for receipt in receipts))


@contextmanager
def shared_by_workers() -> Iterator[None]:
    """Workers that are spawned in this block keep their metrics in files, so that each can serve the sum."""
    with tempfile.TemporaryDirectory(prefix="corestream-metrics-") as folder:
        os.environ[_FOLDER_VARIABLE] = folder
        try:
            yield
        finally:
            del os.environ[_FOLDER_VARIABLE]


def collector() -> Collector:
    """The metrics of this process, or the sum over all workers."""
    if _FOLDER_VARIABLE not in os.environ:
        return REGISTRY
    for path in Path(os.environ[_FOLDER_VARIABLE]).glob("gauge_live*.db"):
        pid = int(path.stem.rpartition("_")[2])
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            with suppress(FileNotFoundError):  # Another worker's scrape was first.
                multiprocess.mark_process_dead(pid)  # type: ignore[no-untyped-call]
    return multiprocess.MultiProcessCollector(CollectorRegistry())  # type: ignore[no-untyped-call]
