"""What a subsample of the reference gives: units for the columns, and a rough model of where rows lie."""

from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.drift.rows import Rows, joined_rows
from corestream.drift.steps import StoredSide, require_reference
from corestream.numerics.seeding import fit_pilot_kmeans

# Up to this many columns, every pair's correlation is measured. Past it, those of _AXES principal axes.
MOST_PAIRED_COLUMNS = 64
_AXES = 16
# Standardised values are clipped here, so that one wild value neither raises an alarm nor hides a change.
CLIP = 12.0
# A row is an outlier if it is farther from its region's centre than all but this share of the reference.
_OUTLIER_SHARES = (0.01, 0.001)

_BUCKETS = 24
_ROWS = 4096
_REGIONS = 24
_ROWS_PER_REGION = 16
_LLOYD_STEPS = 4
# The share of each column's tails that its unit ignores.
_TAIL = 0.005
# Added to each variance before whitening, in standardised units.
_RIDGE = 1e-3


@dataclass(frozen=True, eq=False)
class Pilot:
    center: Floats
    unit: Floats
    """(d,) each column's standard deviation, without its farthest values."""
    axes: Floats | None
    """(d, _AXES) for wide rows: the principal axes, scaled to give coordinates of variance 1."""
    whitening: Floats | None
    """(d, d) for narrow rows: the space in which regions are round."""
    regions: Floats
    """(k, d) the mean of each region, in standardised units."""
    thresholds: Floats
    """The squared distances from a region's centre past which a row is an outlier."""
    fitted: Ints
    """The sorted indices of the items that the axes and regions were fitted to, and so suit too well."""

    def standardized(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return (values - self.center) / self.unit

    def nearest_regions(self, rows: Floats) -> tuple[Ints, Floats]:
        """The region of each complete, standardised row, and its squared distance from the centre."""
        return _nearest(rows, self.regions, self.whitening)


def subsample(reference: StoredSide, rng: np.random.Generator) -> tuple[Rows, float]:
    """Rows from buckets all over the reference, and an estimate of how many it has in all."""
    order = rng.permutation(reference.buckets)
    parts: list[Rows] = []
    seen = 0
    read = 0
    while read < len(order) and (len(parts) < _BUCKETS or seen < 4 * _ROWS):
        wanted = np.sort(order[read : read + max(read, _BUCKETS)])
        read += len(wanted)
        for _, rows in reference.load(wanted.tolist()):
            seen += len(rows)
            parts.append(_draw(rows, _ROWS // 8, rng))
    require_reference(len(parts), seen)
    return joined_rows(parts), seen * len(order) / read


def fit_pilot(sample: Rows, reference_rows: float, rng: np.random.Generator) -> Pilot:
    """Fits to at most a quarter of the reference, which leaves the rest to show how new rows fare."""
    sample = sample.take(rng.permutation(len(sample))[: 2 * _ROWS])
    center, unit = _units(sample.values)
    with np.errstate(over="ignore"):
        rows = np.nan_to_num((sample.values - center) / unit).clip(-CLIP, CLIP)
    count = int(min(len(rows) // 2, reference_rows // 4))
    fitted = rows[:count]
    covariance = np.atleast_2d(np.cov(fitted, rowvar=False)) if rows.shape[1] <= MOST_PAIRED_COLUMNS else None
    axes = None if covariance is not None else _principal_axes(fitted - fitted.mean(0), rng)
    whitening = None
    if covariance is not None:
        variances, turns = np.linalg.eigh(covariance)
        whitening = turns / np.sqrt(variances.clip(0) + _RIDGE)

    k = min(_REGIONS, max(count // _ROWS_PER_REGION, 1))
    labels = fit_pilot_kmeans(fitted if whitening is None else fitted @ whitening, k, _LLOYD_STEPS, rng)[1]
    regions = np.array([fitted[labels == label].mean(0) for label in np.unique(labels)])
    squared = _nearest(rows[count:], regions, whitening)[1]
    # The margin keeps rounding from making outliers of equal rows.
    thresholds = np.quantile(squared, 1 - np.array(_OUTLIER_SHARES)) * 1.001 + 1e-6
    return Pilot(center, unit, axes, whitening, regions, thresholds, np.sort(sample.indices[:count]))


def _draw(rows: Rows, most: int, rng: np.random.Generator) -> Rows:
    """Up to `most` rows, by weight, so that they need no weights of their own."""
    count = min(most, len(rows))
    cumulative = np.cumsum(rows.weights / rows.weights.max())
    marks = (np.arange(count) + rng.random()) / count * cumulative[-1]
    return rows.take(np.searchsorted(cumulative, marks).clip(max=len(rows) - 1))


def _units(values: Floats) -> tuple[Floats, Floats]:
    """Each column's median and trimmed standard deviation. A constant column gets the size of its value."""
    ordered = np.sort(values.T)  # NaN goes last.
    known = (~np.isnan(ordered)).sum(1)
    columns = np.arange(len(known))
    low, center, high = (
        np.nan_to_num(ordered[columns, np.rint(share * (known - 1)).astype(int)])
        for share in (_TAIL, 0.5, 1 - _TAIL)
    )
    offsets = np.nan_to_num(values - center)
    trimmed = offsets.clip(low - center, high - center)
    candidates = [_deviations(trimmed), _deviations(offsets), np.abs(center)]
    return center, np.select([each > 0 for each in candidates], candidates, 1.0)


def _deviations(offsets: Floats) -> Floats:
    largest = np.abs(offsets).max(0)
    return np.asarray(largest * (offsets / np.where(largest > 0, largest, 1)).std(0))


def _principal_axes(centered: Floats, rng: np.random.Generator) -> Floats:
    """By subspace iteration."""
    axes = rng.standard_normal((centered.shape[1], _AXES))
    for _ in range(3):
        axes = np.linalg.qr(centered.T @ (centered @ axes))[0]
    coordinates = centered @ axes
    variances, turns = np.linalg.eigh(coordinates.T @ coordinates / len(centered))
    return np.asarray(axes @ turns / np.sqrt(variances.clip(0) + _RIDGE))


def _nearest(rows: Floats, centers: Floats, whitening: Floats | None) -> tuple[Ints, Floats]:
    if whitening is not None:
        rows = rows @ whitening
        centers = centers @ whitening
    partial = rows @ (-2 * centers.T)
    partial += np.einsum("kd,kd->k", centers, centers)
    labels = partial.argmin(1)
    return labels, partial[np.arange(len(rows)), labels] + np.einsum("nd,nd->n", rows, rows)
