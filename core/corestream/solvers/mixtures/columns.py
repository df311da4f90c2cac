"""The scale and the precision of each column, measured so that no single far row can set either."""

from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats

# They are measured on about this many rows.
_MEASURED_ROWS = 2048
# A column's step is this quantile of the gaps between its values, so that a few stray values do not set it.
_STEP_QUANTILE = 0.02
# This many rows that differ from a constant column do not set its scale.
_STRAYS = 2
# Two values closer than this share of their size differ only by rounding, as 0.3 and 0.1 + 0.2 do.
_SAME_VALUE = 1e-13
# Rows fill a grid if it has at most this many cells for each of them.
_CELLS_PER_ROW = 4
_TINY = 1e-200


@dataclass(frozen=True, eq=False)
class ColumnScales:
    spreads: Floats
    """(d,) the median of a column's nonzero squared deviations. Always positive."""
    steps: Floats
    """(d,) the distance between neighbouring values: 1 for counts, 0.01 for cents, and 0 if continuous."""
    gridded: bool
    """Whether the rows fill the grid of their steps, as the bins of a histogram do."""


def column_scales(rows: Floats, weights: Floats) -> ColumnScales:
    """The scales of the columns of these distinct, weighted rows."""
    stride = -(len(rows) // -_MEASURED_ROWS)
    some = rows[::stride]
    spreads = _spreads(some)
    steps = np.array([_step(column, weights[::stride]) for column in some.T])
    varied = (some != some[0]).any(0)
    # Evenly spread values span four times their median deviation.
    with np.errstate(divide="ignore", over="ignore"):
        log_cells = np.log(1 + 4 * np.sqrt(spreads[varied]) / steps[varied]).sum()
    # The measured rows rule out most columns, which saves a pass over all of them.
    whole = [c for c in range(len(steps)) if _is_whole(some[:, c]) and _is_whole(rows[:, c])]
    steps[whole] = np.maximum(steps[whole], 1)
    return ColumnScales(spreads, steps, bool(log_cells <= np.log(_CELLS_PER_ROW * len(some))))


def _is_whole(column: Floats) -> bool:
    """Whether it holds whole numbers. One value among them may be a fraction: a mean that fills blanks."""
    fractions = column[column != np.round(column)]
    return not len(fractions) or bool(column.min() < fractions.min() == fractions.max() < column.max())


def _step(column: Floats, weights: Floats) -> float:
    """A low quantile of the gaps between neighbouring values. A gap counts as much as its lighter end."""
    order = np.argsort(column)
    values = column[order]
    gaps = np.diff(values)
    starts = np.flatnonzero(gaps > _SAME_VALUE * np.abs(values[1:])) + 1
    if not len(starts):
        return 0.0
    gaps = gaps[starts - 1]
    if len(starts) == 1 and min(starts[0], len(values) - starts[0]) <= _STRAYS:
        return min(float(gaps[0]), 1.0)  # The second value may be a far outlier, and not a flag.
    masses = np.add.reduceat(weights[order], np.r_[0, starts])
    support = np.minimum(masses[1:], masses[:-1])
    step = float(np.quantile(gaps, _STEP_QUANTILE, weights=support, method="inverted_cdf"))
    # A discrete column has equal values, or gaps of one step between most of them.
    return step if len(masses) < len(values) or np.median(gaps) < 1.5 * step else 0.0


def _spreads(rows: Floats) -> Floats:
    """See `ColumnScales.spreads`. A constant column takes the least spread of the others."""
    squares = np.sort((rows - np.quantile(rows, 0.5, 0, method="lower")) ** 2, 0)
    deviating = np.count_nonzero(squares, 0)
    varied = (deviating > _STRAYS) | (3 * deviating >= len(rows))
    spreads = squares[len(rows) - 1 - deviating // 2, np.arange(rows.shape[1])]
    spreads[~varied] = spreads[varied].min() if varied.any() else (rows**2).min(0).max() or 1
    return np.asarray(np.maximum(spreads, _TINY))
