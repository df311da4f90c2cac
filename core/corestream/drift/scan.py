"""Scores the stretches of the current side against the stretches of the reference.

The mean error of a stretch is held against a margin: √(t² × usual + z² × extra).

- `usual` is the mean square of the reference's own stretches, and at least their sampling variance. Those are
  at most an eighth of the reference. A longer stretch gets little credit for its length, since the reference
  cannot show that its wander averages out much further.
- `extra` is the sampling variance that the stretch has beyond that, as when it has few rows or a wild one.
- t and z are quantiles of Student's and the normal law, for a chance of _FALSE_ALARMS over all the tests.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from corestream.arrays import Floats
from corestream.drift.cycles import prediction_errors
from corestream.drift.measures import Measure
from corestream.drift.steps import FEWEST_STEPS
from corestream.numerics.deferred import scipy
from corestream.work import checkpoint

# For the whole, and again for the groups.
_FALSE_ALARMS = 0.02
# Overlapping stretches of an eighth have about 1.5 × (8 - 1) degrees of freedom. Shorter ones get no more,
# which leaves room for tails that are heavier than normal.
_DEGREES_OF_FREEDOM = 10
# The margin is also at least this many times the reference's worst stretch.
_WORST_FACTOR = 1.5
# A group's variance is at least what this many more rows, with the variance of all groups, would give it.
# A few rows can agree by chance, above all in a column with few values.
_PRIOR_ROWS = 4
# Measures are about 1 in size. Less than this is rounding.
_LEAST_MARGIN = 1e-6
# The onset is placed by at most this many of the measures that changed.
_ONSET_MEASURES = 8
# A stretch with less weight than this, in steps, has no rows.
_EMPTY = 1e-9


@dataclass(frozen=True, eq=False)
class Timeline:
    """The steps of the reference, then those of the current side."""

    split: int
    """The number of the reference's steps."""
    coverage: Floats
    """(steps,) the part of a whole step that each one is."""
    most_rows: Floats
    """(steps,) a cap on the effective rows. A bucket that is filling may have only some of the senders."""
    designs: list[Floats]


@dataclass(frozen=True, eq=False)
class Scan:
    scores: Floats
    """(groups, measures) above 1 for a change."""
    errors: Floats
    """(groups, current steps, measures) each value less its prediction."""
    weights: Floats
    """(groups, current steps) how much each step counts."""
    deviations: Floats
    """(groups, measures) the spread of the reference's errors."""


@np.errstate(divide="ignore", invalid="ignore")
def scan_measures(measure: Measure, rows: Floats, timeline: Timeline, against_median: bool = False) -> Scan:
    """`measure` has arrays (groups, steps, measures), and `rows` (groups, steps) their effective rows."""
    split = timeline.split
    weights = np.hstack([_step_weights(rows, timeline, side) for side in (slice(split), slice(split, None))])
    values = _filled(measure.values, weights, split)
    errors = prediction_errors(values, weights, split, timeline.designs)
    errors[np.isnan(measure.values)] = 0
    if against_median:
        errors -= _median_toward_zero(errors, weights > 0)

    row_variances = _row_variances(measure, errors, rows, weights, split)
    # Of weight × value. The weights are at most 1.
    noise = row_variances * (weights**2 / np.minimum(rows, timeline.most_rows).clip(1))[:, :, None]

    scores = _scores(errors * weights[:, :, None], noise, weights[:, :, None], split)
    is_measured = np.isfinite(measure.values[:, :split]) & (weights[:, :split, None] > 0)
    scores[is_measured.sum(1) < FEWEST_STEPS] = 0
    deviations = np.sqrt(_reference_mean(errors**2, weights, split)[:, 0]) + _LEAST_MARGIN
    return Scan(scores, errors[:, split:], weights[:, split:], deviations)


def changed_stretch(scans: list[Scan]) -> slice:
    """The current steps in which the measures that changed stand out most. Some score must be above 1."""
    found = [
        (scan.scores[group, measure], scan, group, measure)
        for scan in scans
        for group, measure in np.argwhere(
            scan.scores >= max(np.sort(scan.scores, None)[-_ONSET_MEASURES:][0], 1)
        )
    ]
    steps = scans[0].errors.shape[1]
    evidence = np.zeros((steps + 1, steps + 1))
    for _, scan, group, measure in sorted(found, key=lambda each: -each[0])[:_ONSET_MEASURES]:
        weights = scan.weights[group]
        sums = np.r_[0, np.cumsum(weights * scan.errors[group, :, measure])]
        totals = np.r_[0, np.cumsum(weights)]
        # [start, stop]: the fall in squared error from giving that stretch a mean of its own.
        gains = (sums - sums[:, None]) ** 2 / np.maximum(totals - totals[:, None], _EMPTY)
        evidence += np.triu(gains, 1) / scan.deviations[group, measure] ** 2
    start, stop = np.unravel_index(evidence.argmax(), evidence.shape)
    # A change has ended only if the steps after it clearly say so.
    return slice(int(start), steps if evidence[start, steps] > 0.9 * evidence[start, stop] else int(stop))


def _row_variances(measure: Measure, errors: Floats, rows: Floats, weights: Floats, split: int) -> Floats:
    """(groups, steps, measures) those that were measured, raised where too few rows show them."""
    variances = _filled(measure.row_variances, weights, split)
    if len(rows) > 1:
        seen = (weights * rows)[:, :split]
        pooled = np.tensordot(seen, errors[:, :split] ** 2) / max(weights[:, :split].sum(), _EMPTY)
        variances = np.maximum(variances, _PRIOR_ROWS / (_PRIOR_ROWS + seen.sum(1))[:, None, None] * pooled)
    current = variances[:, split:]
    np.maximum(current, _reference_mean(variances, weights, split), out=current)
    is_known = np.isfinite(measure.values)
    if (is_lone := (is_known & np.isnan(measure.row_variances))[:, split:]).any():
        # One row has no variance. Its jump from the value before tells a wild reading from a lasting change.
        latest = np.maximum.accumulate(is_known * np.arange(errors.shape[1])[:, None], 1)
        jumps = errors[:, split:] - np.take_along_axis(errors, latest[:, split - 1 : -1], 1)
        np.maximum(current, jumps**2, out=current, where=is_lone)
    return variances


def _step_weights(rows: Floats, timeline: Timeline, side: slice) -> Floats:
    """A step counts less if it is a part of one, or has under half of its side's usual rows."""
    own = rows[:, side]
    usual = own.sum(1, keepdims=True) / np.maximum((own > 0).sum(1, keepdims=True), 1)
    return np.asarray(np.minimum(timeline.coverage[side], np.nan_to_num(2 * own / usual)))


def _reference_mean(values: Floats, weights: Floats, split: int) -> Floats:
    """(groups, 1, measures) of the values that are not NaN, or 0 if there are none."""
    own = values[:, :split]
    is_known = np.isfinite(own)
    row = weights[:, None, :split]
    return np.asarray(np.nan_to_num(row @ np.where(is_known, own, 0) / (row @ is_known)))


def _filled(values: Floats, weights: Floats, split: int) -> Floats:
    return np.where(np.isfinite(values), values, _reference_mean(values, weights, split))


def _median_toward_zero(errors: Floats, is_present: NDArray[np.bool_]) -> Floats:
    """(steps, measures) over the groups that are present.

    Between the two middle values it takes the point nearest 0, so that of two groups only the one that moved
    is blamed.
    """
    ordered = np.sort(np.where(is_present[:, :, None], errors, np.inf), 0)
    counts = is_present.sum(0).clip(1)
    steps = np.arange(len(counts))
    return np.asarray(
        np.nan_to_num(np.clip(0, ordered[(counts - 1) // 2, steps], ordered[counts // 2, steps]), posinf=0)
    )


def _scores(errors: Floats, noise: Floats, weights: Floats, split: int) -> Floats:
    """The largest mean error over its margin, among stretches of 1, 2, 4… steps. `errors` are weighted."""
    steps = errors.shape[1] - split
    longest = split // FEWEST_STEPS
    lengths = {min(2**power, steps) for power in range(steps.bit_length() + 1)}
    sums = [np.pad(each, ((0, 0), (1, 0), (0, 0))).cumsum(1) for each in (errors, noise, weights)]
    step_noise = sums[1][:, split, None] / sums[2][:, split, None]

    @cache
    def reference_squares(length: int) -> tuple[Floats, Floats]:
        """The mean and the largest square of the reference's mean errors over this many steps."""
        totals, _, counts = _stretch_sums(sums, 0, split, length)
        squares = totals**2 * np.where(counts > _EMPTY, 1 / counts / length, 0)
        mean = squares.sum(1, keepdims=True) / (counts > _EMPTY).sum(1, keepdims=True)
        return np.maximum(mean, step_noise / length), squares.max(1, keepdims=True)

    scores = np.zeros((len(errors), errors.shape[2]))
    for length in lengths:
        checkpoint()
        totals, variances, counts = _stretch_sums(sums, split, split + steps, length)
        compared = min(length, longest)
        usual, worst = reference_squares(compared)
        factors = np.maximum(compared / counts, 1)
        if length > longest:
            # The variance goes on falling as it did from a quarter of `longest`, but only to a half.
            fall = np.fmin(usual / reference_squares(max(longest // 4, 1))[0], 1)
            factors = factors * np.maximum(fall ** np.emath.logn(4, np.maximum(counts / longest, 1)), 0.5)
        tail = _FALSE_ALARMS / 2 / (scores.size * len(lengths) * steps / length)
        t = scipy.special.stdtrit(min(split - 1, _DEGREES_OF_FREEDOM), tail)
        extra = np.maximum(variances / counts**2 - factors * step_noise / compared, 0)
        margins = factors * np.maximum(t**2 * usual, _WORST_FACTOR**2 * worst)
        margins += scipy.special.ndtri(tail) ** 2 * extra + _LEAST_MARGIN**2
        scores = np.fmax(scores, np.where(counts > _EMPTY, (totals / counts) ** 2 / margins, 0).max(1))
    return np.sqrt(scores)


def _stretch_sums(sums: list[Floats], start: int, stop: int, length: int) -> list[Floats]:
    """From cumulative sums, those of stretches between two steps. Neighbours overlap by three quarters."""
    ends = np.arange(stop, start + length - 1, -max(length // 4, 1))
    return [each[:, ends] - each[:, ends - length] for each in sums]
