"""From the scores of all measures to a report: which columns and groups changed, how, and when."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from corestream.arrays import Floats
from corestream.data.tags import TagValue
from corestream.drift.comparison import Comparison
from corestream.drift.cycles import DAY, PERIODS, WEEK
from corestream.drift.measures import Measured
from corestream.drift.messages import Change, ColumnDrift, Compared, Drift, GroupDrift
from corestream.drift.scan import changed_stretch
from corestream.validation.times import as_datetime

# Of the changes that passed their margin, the plainest is named unless another scores this many times more.
_PLAINER = 2.0
_PLAINEST_FIRST = ("missing", "level", "spread", "correlation", "share", "outliers", "shape")
# Any large change also moves weight between regions, and makes many outliers. So `shape` is named only if
# nothing else changed, and so are outliers once they have more than this share of the weight. Likewise a
# correlation is named only if no level or spread changed.
_RARE = 0.2
# Outliers are put down to the columns that have at least this part of the largest column's squared offsets.
_LEAST_PART = 0.5


def write_report(
    found: Comparison, version: int, names: list[str], values: Sequence[TagValue] | None
) -> Drift:
    """`names` are those of the columns, and `values` those of the groups."""
    scores: dict[str, float] = {}
    for sort, scan in [*found.whole.items(), *found.groups.items()]:
        change = sort.partition(":")[0]
        scores[change] = max(scores.get(change, 0), float(scan.scores.max()))
    score = max(scores.values())
    drifted = score > 1
    current_steps = len(found.steps) - found.split
    stretch = slice(0, current_steps)
    if drifted:
        stretch = changed_stretch([*found.whole.values(), *found.groups.values()])
    is_timed = bool(found.ends[0] > found.starts[0])
    has_ended = is_timed and stretch.stop < current_steps
    return Drift(
        version=version,
        drifted=drifted,
        score=score,
        change=_named_change(scores, _are_outliers_rare(found, stretch)),
        onset=found.starts[found.split + stretch.start] if drifted and is_timed else None,
        ended=found.ends[found.split + stretch.stop - 1] if has_ended else None,
        columns=_columns(found, stretch, names),
        groups=None if values is None else _groups(found, names, values),
        reference=_compared(found, slice(found.split), is_timed),
        current=_compared(found, slice(found.split, None), is_timed),
        notes=_notes(found) if drifted and is_timed else [],
    )


def _named_change(scores: dict[str, float], are_outliers_rare: bool = True) -> Change:
    """The sort of change to name, among the sorts with these scores."""
    has_moved = max(scores["level"], scores["spread"]) > 1
    side_effects = {"shape", *["outliers"] * (not are_outliers_rare), *["correlation"] * has_moved}
    causes = {sort: score for sort, score in scores.items() if score > 1 and sort not in side_effects}
    enough = max(causes.values()) / _PLAINER if causes else max(scores.values())
    return cast(Change, next(sort for sort in _PLAINEST_FIRST if (causes or scores).get(sort, -1) >= enough))


def _are_outliers_rare(found: Comparison, stretch: slice) -> bool:
    return bool(found.whole["outliers"].errors[0, stretch, 0].mean() < _RARE)


def _columns(found: Comparison, stretch: slice, names: list[str]) -> list[ColumnDrift]:
    d = len(names)
    reference = found.steps[: found.split]
    changed = found.steps[found.split :][stretch]
    scores: dict[str, Floats] = {
        sort: found.whole[sort].scores[0] for sort in ("level", "spread", "missing") if sort in found.whole
    }
    if _groups_have_columns(found, d):
        scores |= {
            sort: np.maximum(scores[sort], found.groups[sort].scores.max(0)) for sort in ("level", "spread")
        }
    pairs = np.zeros((d, d) if "correlation" in found.whole else (d, 1))
    if "correlation" in found.whole:
        pairs[np.triu_indices(d, 1)] = found.whole["correlation"].scores[0]
        pairs += pairs.T
        # A column that moves by itself loosens all its correlations, through no change in the others.
        has_moved = np.maximum(scores["level"], scores["spread"]) > 1
        pairs[np.ix_(~has_moved, has_moved)] = 0
        scores["correlation"] = pairs.max(1)
    scores["outliers"] = found.whole["outliers"].scores.max() * _outlier_parts(reference, changed)

    mean, variance, within = _pooled(reference)
    changed_mean, _, changed_within = _pooled(changed)
    shifts = np.nan_to_num(changed_mean - mean - _cycle_offsets(found, stretch))
    shifts /= np.where(variance > 0, np.sqrt(variance), 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        spreads = np.sqrt(changed_within / within)
    are_outliers_rare = _are_outliers_rare(found, stretch)
    columns = []
    for c, name in enumerate(names):
        own = {sort: float(each[c]) for sort, each in scores.items()}
        change = _named_change(own, are_outliers_rare)
        columns.append(
            ColumnDrift(
                name=name,
                score=max(own.values()),
                change=change,
                other=names[pairs[c].argmax()] if change == "correlation" else None,
                shift=shifts[c],
                spread=spreads[c] if within[c] > 1e-20 and np.isfinite(spreads[c]) else None,
            )
        )
    return sorted(columns, key=lambda column: -column.score)


def _groups_have_columns(found: Comparison, d: int) -> bool:
    """The groups of wide rows are measured along principal axes."""
    return bool(found.groups) and found.groups["level"].scores.shape[1] == d


def _outlier_parts(reference: list[Measured], changed: list[Measured]) -> Floats:
    """How much more of the outliers' distance lies in each column than it did, over the most in any."""
    before, after = (
        np.nan_to_num([step.outlier_squares for step in side]).mean(0) for side in (reference, changed)
    )
    gains = np.abs(after - before)
    parts = gains / (gains.max() or 1)
    return np.asarray(parts * (parts >= _LEAST_PART))


@np.errstate(divide="ignore", invalid="ignore")
def _pooled(steps: list[Measured]) -> tuple[Floats, Floats, Floats]:
    """Each column's mean and variance over the steps, and its variance within a step."""
    known, _, means, variances, _ = np.nan_to_num(np.hstack([step.unclipped for step in steps]))
    weights = known * np.array([[step.weight] for step in steps])
    weights /= weights.sum(0)
    mean = (weights * means).sum(0)
    within = (weights * variances).sum(0)
    return mean, within + (weights * (means - mean) ** 2).sum(0), within


def _cycle_offsets(found: Comparison, stretch: slice) -> Floats:
    """How far each column's cycle alone would have put its mean in the stretch from that of the reference."""
    levels = np.vstack([step.whole["level"].values for step in found.steps])
    weights = np.array([[step.weight] for step in found.steps]) * np.isfinite(levels)
    levels = np.nan_to_num(levels)
    split = found.split
    predicted = levels[split:] - found.whole["level"].errors[0]
    with np.errstate(divide="ignore", invalid="ignore"):
        then = (weights[:split] * levels[:split]).sum(0) / weights[:split].sum(0)
        now = (weights[split:] * predicted)[stretch].sum(0) / weights[split:][stretch].sum(0)
    return np.asarray(now - then)


def _groups(found: Comparison, names: list[str], values: Sequence[TagValue]) -> list[GroupDrift]:
    by_column = np.maximum(found.groups["level"].scores, found.groups["spread"].scores)
    has_columns = _groups_have_columns(found, len(names))
    tops = {sort: scan.scores.max(1).tolist() for sort, scan in found.groups.items()}
    groups = []
    for g, scores in enumerate(by_column):
        own = {sort: each[g] for sort, each in tops.items()}
        score = max(own.values())
        columns = [names[c] for c in np.argsort(-scores)[: (scores > 1).sum()]] if has_columns else []
        groups.append(
            GroupDrift(
                value=values[g], score=score, drifted=score > 1, change=_named_change(own), columns=columns
            )
        )
    return sorted(groups, key=lambda group: -group.score)


def _compared(found: Comparison, side: slice, is_timed: bool) -> Compared:
    return Compared(
        since=as_datetime(found.starts[side][0]) if is_timed else None,
        until=as_datetime(found.ends[side][-1]) if is_timed else None,
        total_weight=sum(step.weight for step in found.steps[side]),
    )


def _notes(found: Comparison) -> list[str]:
    seconds = found.ends[found.split - 1] - found.starts[0]
    for period, cycle, remedy in ((DAY, "daily", "two days"), (WEEK, "weekly", "two weeks")):
        if seconds < PERIODS * period:
            return [f"a {cycle} cycle would look like a change, unless the reference has {remedy} or more"]
    return []
