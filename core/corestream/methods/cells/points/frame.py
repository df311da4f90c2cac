"""The frame: the coordinates in which rows are partitioned.

k-means measures in the rows' own, raw units, while a mixture is the same in any units. So the frame blends
raw and standardised coordinates. Very wide rows are first projected to fewer columns.
"""

from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats, Floats32
from corestream.methods.tuning import Tuning
from corestream.numerics.pilot_models import MAX_COORDINATE, assign_centers, to_blocks
from corestream.numerics.seeding import kmeans_plusplus

# Scales and seeds are found on this many rows, and principal axes on twice as many.
SUBSAMPLE = 512
# Rows with more columns are projected: a covariance per cell would cost too much, and need too many rows.
MAX_COLUMNS = 128
PRINCIPAL_AXES = 48

# So that a few outliers, such as markers for missing values, do not set a scale, each column is clipped to
# _CLIP_FACTOR × its _CLIP_RANK-th largest deviation.
_CLIP_RANK = 8
_CLIP_FACTOR = 1e4
_MIN_VARIANCE = 1e-290
_CHUNK = 256


@dataclass(frozen=True, eq=False)
class Projection:
    """Takes wide rows to their main principal components, and two norms.

    The first norm is the distance from the span of those components. The second is of the standardised row.
    """

    origin: Floats
    unit: float
    axes: Floats32
    precision: Floats32

    def apply(self, rows: Floats) -> Floats:
        projected = np.empty((len(rows), self.axes.shape[1] + 2))
        for start in range(0, len(rows), _CHUNK):
            chunk = (rows[start : start + _CHUNK] - self.origin) / self.unit
            chunk = chunk.clip(-MAX_COORDINATE, MAX_COORDINATE).astype(np.float32)
            components = chunk @ self.axes
            squares = np.square(chunk, out=chunk)
            out = projected[start : start + _CHUNK]
            out[:, :-2] = components
            out[:, -2] = np.sqrt((squares.sum(1) - (components * components).sum(1)).clip(0))
            # Scaled to add nothing to a raw distance. Once standardised, it shows columns of small units.
            out[:, -1] = 1e-3 * np.sqrt(squares @ self.precision / self.precision.sum())
        return projected


@dataclass(frozen=True, eq=False)
class Frame:
    """A row's coordinates are (row - origin) × scale."""

    origin: Floats
    scale: Floats
    to_raw: Floats
    """(d,) coordinates × this are in raw units again, up to one common factor."""
    projection: Projection | None

    def project(self, values: Floats) -> Floats:
        return values if self.projection is None else self.projection.apply(values)

    def coordinates(self, rows: Floats) -> Floats:
        return ((rows - self.origin) * self.scale).clip(-MAX_COORDINATE, MAX_COORDINATE)


def choose_frame(values: Floats, k: int, tuning: Tuning, rng: np.random.Generator) -> tuple[Frame, Floats]:
    """Blends raw and standardised coordinates, each divided by its mean k-means cost.

    Divided by the total variance instead, a column that dominates k-means would be cut no finer than others.
    """
    projection = _choose_projection(values, rng)
    rows = values if projection is None else projection.apply(values)
    d = rows.shape[1]
    subsample = rows.take(rng.integers(len(rows), size=SUBSAMPLE), 0)
    origin = np.sort(subsample[:63], 0)[31]  # A median.
    subsample -= origin
    usual = np.partition(np.abs(subsample), -_CLIP_RANK, 0)[-_CLIP_RANK]
    limit = np.where(usual > 0, _CLIP_FACTOR * usual, np.inf)
    clipped = subsample.clip(-limit, limit)

    variance = clipped.var(0)
    constant = np.flatnonzero(variance < _MIN_VARIANCE)  # In the subsample. All rows may still vary.
    variance[constant] = ((rows[:, constant] - origin[constant]) ** 2).mean(0)
    total = max(variance.sum(), _MIN_VARIANCE)
    variance = np.where(variance < _MIN_VARIANCE, total, variance) * d

    raw = tuning.raw_share / _kmeans_cost(clipped, np.full(d, total**-0.5), k, rng)
    standardized = (1 - tuning.raw_share) / _kmeans_cost(clipped, variance**-0.5, k, rng)
    scale = np.sqrt(raw / total + standardized / variance)
    return Frame(origin, scale, scale.min() / scale, projection), rows


def _kmeans_cost(rows: Floats, scale: Floats, k: int, rng: np.random.Generator) -> float:
    """The mean squared distance from rows × scale to k-means++ seeds among the first of them."""
    first = rows[:256] * scale
    seeds = first[kmeans_plusplus(first, np.ones(len(first)), min(k, 32), rng)]
    _, squared = assign_centers(to_blocks(rows, scale=scale), seeds)
    return max(float(squared[: len(rows)].mean()), 1e-4)


def _choose_projection(rows: Floats, rng: np.random.Generator) -> Projection | None:
    """None for rows that are narrow enough as they are."""
    n, d = rows.shape
    if d <= MAX_COLUMNS:
        return None
    subsample = rows[rng.integers(n, size=2 * SUBSAMPLE)].astype(np.float64)
    # A plain mean would round a large constant column, and its error would swamp the others.
    origin = subsample[0] + (subsample - subsample[0]).mean(0)
    subsample -= origin
    unit = max(np.abs(subsample).max(), _MIN_VARIANCE**0.5)
    subsample /= unit
    axes = rng.standard_normal((d, PRINCIPAL_AXES))
    for _ in range(2):  # Subspace iteration.
        axes = np.linalg.qr(subsample.T @ (subsample @ axes))[0]
    precision = 1 / (subsample.var(0) + 1e-12)
    return Projection(origin, unit, axes.astype(np.float32), precision.astype(np.float32))
