"""What is measured in one step, for the whole and for each group. Each measure has its sampling variance."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from corestream.arrays import Floats, Ints, sums_by
from corestream.drift.pilot import CLIP, Pilot
from corestream.drift.rows import Rows
from corestream.numerics.allocation import zeros
from corestream.numerics.compiled import vector_kernel

SHARE_SORTS = ("missing", "outliers", "shape")
"""The sorts of measure that are shares of the weight."""

# Keeps the fourth power of a standardised value finite.
_LARGEST = 1e60


class Measure(NamedTuple):
    """Arrays whose last axis lists the measures of one sort, such as each column's mean."""

    values: Floats
    """NaN where the step cannot tell."""
    row_variances: Floats
    """The variance that the value would have if the step had one row."""


class Moments(NamedTuple):
    """Arrays (groups, columns), of the known values."""

    weight: Floats
    rows: Floats
    """The effective number: (Σw)² / Σw², over the items."""
    mean: Floats
    variance: Floats
    fourth: Floats


@dataclass(frozen=True, eq=False)
class Measured:
    weight: float
    rows: float
    """The effective number."""
    whole: dict[str, Measure]
    """By sort. The names of those that belong to no column begin with "shape"."""
    unclipped: Moments
    """For the report's shifts and spreads."""
    outlier_squares: Floats
    """(d,) the mean squared offset from the region's centre that outliers add in each column."""
    group_weights: Floats
    """(groups,) as shares of `weight`."""
    group_rows: Floats
    groups: dict[str, Measure]


@np.errstate(divide="ignore", invalid="ignore")
def measure_step(rows: Rows, pilot: Pilot, has_gaps: bool, has_groups: bool) -> Measured:
    total = float(rows.weights.sum())
    weights = rows.weights / total
    squared_weights = weights**2 * rows.lengths
    effective = 1 / float(squared_weights.sum())
    standardized = pilot.standardized(rows.values)
    clipped = standardized.clip(-CLIP, CLIP)
    moments = _moments(clipped, weights, rows.lengths)
    is_clipped = not np.array_equal(clipped, standardized, equal_nan=has_gaps)
    unclipped = (
        _moments(standardized.clip(-_LARGEST, _LARGEST), weights, rows.lengths) if is_clipped else moments
    )

    whole = _level_and_spread(moments, np.array([effective]))
    complete = clipped
    if has_gaps:
        whole["missing"] = measure_of_shares(1 - moments.weight)
        complete = np.nan_to_num(clipped)  # A gap is at the reference's median, as it was for the pilot.
    if pilot.axes is None:
        whole["correlation"] = _correlations(clipped, weights, moments)

    # The pilot suits its own rows better than any others, so they are left out of what rests on it.
    positions = np.searchsorted(pilot.fitted, rows.indices).clip(max=len(pilot.fitted) - 1)
    fresh = weights * (pilot.fitted[positions] != rows.indices)
    fresh /= fresh.sum()
    labels, squared = pilot.nearest_regions(complete)
    is_outlier = squared > pilot.thresholds[:, None]
    whole["outliers"] = measure_of_shares((is_outlier @ fresh)[None])
    whole["shape"] = measure_of_shares(sums_by(labels, fresh, len(pilot.regions))[None])
    far = np.flatnonzero(is_outlier[0])
    outlier_squares = fresh[far] @ (complete[far] - pilot.regions[labels[far]]) ** 2
    if pilot.axes is not None:
        clipped = complete @ pilot.axes
        along = _moments(clipped, fresh, rows.lengths)
        on_axes = _level_and_spread(along, np.array([effective]))
        on_axes["correlation"] = _correlations(clipped, fresh, along)
        whole |= {f"shape: {sort}": measure for sort, measure in on_axes.items()}

    group_weights = group_rows = np.empty(0)
    groups = {}
    if has_groups:
        group_weights = sums_by(rows.groups, weights)
        group_rows = np.nan_to_num(group_weights**2 / sums_by(rows.groups, squared_weights), posinf=1)
        moments = _moments(clipped, weights if pilot.axes is None else fresh, rows.lengths, rows.groups)
        groups = _level_and_spread(moments, group_rows)
    return Measured(total, effective, whole, unclipped, outlier_squares, group_weights, group_rows, groups)


def measure_of_shares(shares: Floats) -> Measure:
    return Measure(shares, np.abs(shares * (1 - shares)))


def _level_and_spread(moments: Moments, rows: Floats) -> dict[str, Measure]:
    """`rows` (groups,) counts those with missing values too, so a column with gaps varies more per row."""
    per_known = rows[:, None] / moments.rows
    variance = np.where(moments.rows > 1.5, moments.variance * moments.rows / (moments.rows - 1), np.nan)
    # n × Var(s²) = μ₄ - σ⁴ (n - 3) / (n - 1). Without the last factor, two rows would give s² no error.
    of_variance = np.abs(moments.fourth - moments.variance**2 * (moments.rows - 3) / (moments.rows - 1))
    return {
        "level": Measure(moments.mean, variance * per_known),
        "spread": Measure(variance, np.where(np.isnan(variance), np.nan, of_variance) * per_known),
    }


def _correlations(rows: Floats, weights: Floats, moments: Moments) -> Measure:
    """For each pair i < j. A missing value counts as the mean.

    The variance is that of a row's influence, xy - r (x² + y²) / 2 in standard units. A wild row raises it.
    It is at least that of an elliptical law, (1 - r²)² × kurtosis / 3, as rare values seldom meet in a step.
    """
    centered = rows - moments.mean
    centered[np.isnan(centered)] = 0
    scaled = centered / np.sqrt(np.where(moments.variance[0] > 1e-20, weights @ centered**2, np.nan))
    squares = scaled * scaled
    weighted = scaled.T * weights
    r = weighted @ scaled
    both_squared = squares.T * weights @ squares
    one_cubed = weighted * squares.T @ scaled
    fourth = both_squared.diagonal()
    variances = both_squared - r * (one_cubed + one_cubed.T)
    variances += r**2 / 4 * (fourth + fourth[:, None] + 2 * both_squared)
    elliptical = (1 - r**2) ** 2 * np.sqrt(np.outer(fourth, fourth)) / 3
    pairs = np.triu(np.ones(r.shape, bool), 1)
    return Measure(r[None, pairs], np.maximum(variances, elliptical)[None, pairs])


def _moments(rows: Floats, weights: Floats, lengths: Ints, groups: Ints | None = None) -> Moments:
    labels = np.zeros(len(rows), np.int64) if groups is None else groups
    return Moments(*_group_moments(rows, weights, lengths, labels, int(labels.max()) + 1))


@vector_kernel
def _group_moments(rows: Floats, weights: Floats, lengths: Ints, groups: Ints, count: int) -> Floats:
    """(5, count, d) the fields of `Moments`. They are NaN for a column in which a group has no value."""
    n, d = rows.shape
    sums = zeros((5, count, d))
    for i in range(n):
        group = np.uint64(groups[i])
        for c in range(d):
            value = rows[i, c]
            weight = weights[i] if value == value else 0.0
            sums[0, group, c] += weight
            sums[1, group, c] += weight * weight * lengths[i]
            sums[2, group, c] += weight * (value if value == value else 0.0)
    for g in range(count):
        for c in range(d):
            sums[2, g, c] /= sums[0, g, c]
    for i in range(n):
        group = np.uint64(groups[i])
        for c in range(d):
            value = rows[i, c]
            square = (value - sums[2, group, c]) ** 2 if value == value else 0.0
            sums[3, group, c] += weights[i] * square
            sums[4, group, c] += weights[i] * square * square
    for g in range(count):
        for c in range(d):
            sums[1, g, c] = sums[0, g, c] ** 2 / sums[1, g, c]
            sums[3, g, c] /= sums[0, g, c]
            sums[4, g, c] /= sums[0, g, c]
    return sums
