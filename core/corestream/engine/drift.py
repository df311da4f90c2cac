"""Drift reports, and the monitors that repeat them."""

from corestream.data.tags import text_of
from corestream.drift.messages import DriftRequest
from corestream.reads.drift import check_drift, read_drift
from corestream.reads.monitors import MonitorList, Run, monitor_record, monitor_with, run_monitor, run_period

__all__ = [
    "DriftRequest",
    "MonitorList",
    "Run",
    "check_drift",
    "monitor_record",
    "monitor_with",
    "read_drift",
    "run_monitor",
    "run_period",
    "text_of",
]
