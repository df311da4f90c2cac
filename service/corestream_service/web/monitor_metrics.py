"""The metrics of monitors. They are read from Redis for each scrape, so every process gives the same ones."""

from collections.abc import Iterable, Sequence

from prometheus_client.core import GaugeMetricFamily, Metric

from corestream_service.store.reports import Watched

_LABELS = ("stream", "monitor")


class MonitorMetrics:
    """A collector. `is_complete` says that the monitors of every stream could be read."""

    def __init__(self, monitors: Sequence[Watched], is_complete: bool, now: float) -> None:
        self._monitors = monitors
        self._is_complete = is_complete
        self._now = now

    def collect(self) -> Iterable[Metric]:
        score = _gauge("drift_score", "The latest score of a monitor. Above 1 is drift.")
        count = _gauge("drift_groups", "How many groups have drifted.")
        groups = _gauge("drift_group_score", "The scores of the groups that have drifted most.", "group")
        columns = _gauge("drift_column_score", "The scores of the columns that have changed most.", "column")
        failing = _gauge("monitor_failing", "1 if a monitor's latest run gave an error and no score.")
        overdue = _gauge("monitor_overdue_seconds", "For how long a monitor has been waiting to be run.")
        for watched in self._monitors:
            labels = [watched.state.name, watched.entry.name]
            status = watched.status
            overdue.add_metric(labels, max(0, self._now - watched.due_since(self._now)))
            failing.add_metric(labels, status is not None and status.score is None)
            if status is None or status.score is None:
                continue
            score.add_metric(labels, status.score)
            count.add_metric(labels, status.drifted_groups)
            for family, scores in ((groups, status.groups), (columns, status.columns)):
                for name, value in scores.items():
                    family.add_metric([*labels, name], value)
        readable = GaugeMetricFamily(
            "corestream_monitors_readable", "0 if some monitors cannot be read from Redis.", self._is_complete
        )
        return [score, count, groups, columns, failing, overdue, readable]


def _gauge(name: str, description: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"corestream_{name}", description, labels=[*_LABELS, *labels])
