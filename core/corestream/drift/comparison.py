"""Measures both sides step by step, and scans every measure."""

from dataclasses import dataclass, replace

import numpy as np

from corestream.arrays import Floats
from corestream.drift.cycles import cycle_designs
from corestream.drift.measures import SHARE_SORTS, Measure, Measured, measure_of_shares, measure_step
from corestream.drift.pilot import MOST_PAIRED_COLUMNS, fit_pilot, subsample
from corestream.drift.scan import Scan, Timeline, scan_measures
from corestream.drift.steps import StoredSide, load_steps, require_reference, step_width
from corestream.errors import EmptyStream
from corestream.work import Demand, reserve

# A bucket that has the part f of its usual weight counts as at most _SENDERS / (1 - f)² rows.
_SENDERS = 4
# Added to a group's usual variance, in standardised units, before others are divided by it.
_LEAST_VARIANCE = 1e-9
# The peak memory: this for each step, group and column, beside what reading the rows takes.
_BYTES_PER_CELL = 250
_READING_BYTES = 2**26
_NO_CURRENT = "the current side has no items of positive weight"


@dataclass(frozen=True, eq=False)
class Comparison:
    steps: list[Measured]
    """Those of the reference, then those of the current side."""
    split: int
    """The number of the reference's."""
    starts: Floats
    ends: Floats
    """Each step's edges, in Unix seconds."""
    whole: dict[str, Scan]
    groups: dict[str, Scan]
    """By sort of measure. Empty without `by`."""


def compare(
    reference: StoredSide, current: StoredSide, bucket_seconds: int, has_gaps: bool, has_groups: bool
) -> Comparison:
    """`bucket_seconds` is 0 if the buckets are no times."""
    if not len(current.buckets):
        raise EmptyStream(_NO_CURRENT)
    rng = np.random.default_rng(0)
    sample, reference_rows = subsample(reference, rng)
    pilot = fit_pilot(sample, reference_rows, rng)
    columns = sample.values.shape[1]
    cells = (int(sample.groups.max()) + 1) * min(columns, MOST_PAIRED_COLUMNS)
    width = step_width(reference, current, reference_rows, cells)
    buckets = len(reference.buckets) + len(current.buckets)
    reserve(Demand(memory=_READING_BYTES + _BYTES_PER_CELL * cells * buckets / width))
    before, after = (
        [
            (first, stop, measure_step(rows, pilot, has_gaps, has_groups))
            for first, stop, rows in load_steps(side, width)
        ][::-1]
        for side in (reference, current)
    )
    require_reference(len(before), reference_rows)
    if not after:
        raise EmptyStream(_NO_CURRENT)

    split = len(before)
    steps = [step for _, _, step in before + after]
    firsts, stops = np.array([step[:2] for step in before + after], float).T
    coverage = (stops - firsts) / width
    most_rows = np.full(len(steps), np.inf)
    if current.open_bucket is not None:
        rates = np.array([step.weight for step in steps]) / coverage
        for i in np.flatnonzero(stops > current.open_bucket):
            usual = np.median(rates[max(i - 3, split) : i] if i > split else rates[:split])
            most_rows[i] = _SENDERS / max(1 - rates[i] / usual, 1e-6) ** 2
    starts = firsts * bucket_seconds
    ends = stops * bucket_seconds
    timeline = Timeline(split, coverage, most_rows, cycle_designs(starts, ends, ends[split - 1] - starts[0]))

    rows = np.array([[step.rows for step in steps]])
    whole = {sort: _stacked([step.whole[sort] for step in steps], 1) for sort in steps[0].whole}
    for sort in whole.keys() & SHARE_SORTS:
        whole[sort] = _with_scatter_about(whole[sort], _known_mean(whole[sort].values[:, :split]))
    groups = _scan_groups(steps, rows, timeline) if has_groups else {}
    return Comparison(steps, split, starts, ends, _scan_sorts(whole, rows, timeline), groups)


def _scan_groups(steps: list[Measured], rows: Floats, timeline: Timeline) -> dict[str, Scan]:
    """Spreads and shares are ratios to the group's usual ones, so that they compare across groups."""
    count = max(len(step.group_weights) for step in steps)
    measures = {sort: _stacked([step.groups[sort] for step in steps], count) for sort in steps[0].groups}
    usual = _known_mean(measures["spread"].values[:, : timeline.split])
    group_rows = np.nan_to_num(_padded([step.group_rows for step in steps], count))
    ratios = _divided(measures["spread"], usual + _LEAST_VARIANCE)
    measures["spread"] = _with_relative_scatter(ratios, group_rows, timeline.split)
    scans = _scan_sorts(measures, group_rows, timeline, against_median=True)

    shares = measure_of_shares(
        np.nan_to_num(_padded([step.group_weights for step in steps], count))[:, :, None]
    )
    usual = _known_mean(shares.values[:, : timeline.split])
    usual = np.where(usual > 0, usual, shares.values.max(1, keepdims=True).clip(1e-100))
    measure = _divided(_with_scatter_about(shares, usual), usual)
    return scans | _scan_sorts({"share": measure}, np.repeat(rows, count, 0), timeline, against_median=True)


def _scan_sorts(
    measures: dict[str, Measure], rows: Floats, timeline: Timeline, against_median: bool = False
) -> dict[str, Scan]:
    """One scan of all the measures, which share the chance of a false alarm, cut up by sort again."""
    together = Measure(*(np.concatenate(arrays, 2) for arrays in zip(*measures.values(), strict=True)))
    scan = scan_measures(together, rows, timeline, against_median)
    scans = {}
    start = 0
    for sort, measure in measures.items():
        own = slice(start, start + measure.values.shape[2])
        start = own.stop
        if own.stop > own.start:
            scans[sort] = replace(
                scan,
                scores=scan.scores[:, own],
                errors=scan.errors[:, :, own],
                deviations=scan.deviations[:, own],
            )
    return scans


def _known_mean(values: Floats) -> Floats:
    """(groups, 1, measures) the mean over the steps that have a value, or 0 if none has."""
    return np.asarray(np.nansum(values, 1, keepdims=True) / np.isfinite(values).sum(1, keepdims=True).clip(1))


def _with_scatter_about(shares: Measure, usual: Floats) -> Measure:
    """Takes a row's variance about the usual share. Otherwise a share of 1 from one row would have none."""
    return Measure(shares.values, shares.row_variances + (shares.values - usual) ** 2)


def _with_relative_scatter(ratios: Measure, rows: Floats, split: int) -> Measure:
    """Lets a current ratio scatter in proportion to its size, as much as the reference's do about 1.

    Rows that come in bursts are fewer draws than they seem, and only the reference shows by how much.
    """
    scatter = _known_mean((ratios.values[:, :split] - 1) ** 2)
    variances = ratios.row_variances.copy()
    least = scatter * ratios.values[:, split:] ** 2 * rows[:, split:, None]
    variances[:, split:] = np.maximum(variances[:, split:], least)
    return Measure(ratios.values, variances)


def _divided(measure: Measure, unit: Floats) -> Measure:
    return Measure(measure.values / unit, measure.row_variances / unit**2)


def _stacked(measures: list[Measure], groups: int) -> Measure:
    return Measure(*(_padded(list(arrays), groups) for arrays in zip(*measures, strict=True)))


def _padded(arrays: list[Floats], groups: int) -> Floats:
    """(groups, steps, …) from each step's array, which lacks the groups that were first seen after it."""
    stacked = np.full((groups, len(arrays), *arrays[0].shape[1:]), np.nan)
    for step, array in enumerate(arrays):
        stacked[: len(array), step] = array
    return stacked
