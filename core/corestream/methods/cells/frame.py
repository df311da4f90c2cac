"""The coordinates in which cells are found."""

from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats
from corestream.numerics.seeding import seed_rows
from corestream.numerics.sketches import FARTHEST, blocks_of, nearest_seeds

# The part of a distance that comes from the rows' own units.
RAW_SHARE = 0.6
# Enough rows to find the scales and the seeds.
PROBES = 1024
# Past this many columns, a covariance per cell costs too much and a node has too few rows to match one.
WIDEST = 128
PRINCIPAL_AXES = 48

# A few probes, such as markers for missing values, count for at most this many times the rest in a scale.
_FEW = 16
_WILDEST = 1e4
_TINY = 1e-290


@dataclass(frozen=True, eq=False)
class Frame:
    """A row's coordinates are (row - origin) × scale."""

    origin: Floats
    scale: Floats
    raw: Floats
    """Coordinates times this are in the rows' own units again, up to one common factor."""
    probes: Floats
    """The coordinates of a few random rows."""

    def coordinates(self, rows: Floats) -> Floats:
        return ((rows - self.origin) * self.scale).clip(-FARTHEST, FARTHEST)


def frame_of(rows: Floats, k: int, rng: np.random.Generator) -> Frame:
    """A blend of the rows' own units, in which k-means lives, and standard ones, as mixtures ignore units.

    Each is measured against what k centres leave unexplained in it. Against the total variance, a column
    that dominates k-means would be cut no finer than the others.
    """
    probes = rows[rng.integers(len(rows), size=PROBES)]
    origin = np.sort(probes[:63], 0)[31]
    probes -= origin
    usual = np.partition(np.abs(probes), -_FEW, 0)[-_FEW]
    reach = np.where(usual > 0, _WILDEST * usual, np.inf)
    wild, probes = probes, probes.clip(-reach, reach)
    variance = probes.var(0)
    unseen = np.flatnonzero(variance < _TINY)
    variance[unseen] = ((rows[:, unseen] - origin[unseen]) ** 2).mean(0)
    total = max(variance.sum(), _TINY)
    variance = np.where(variance < _TINY, total, variance) * len(variance)
    own = RAW_SHARE / _unexplained(probes, np.full(len(variance), total**-0.5), k, rng)
    standard = (1 - RAW_SHARE) / _unexplained(probes, variance**-0.5, k, rng)
    scale = np.sqrt(own / total + standard / variance)
    return Frame(origin, scale, scale.min() / scale, (wild * scale).clip(-FARTHEST, FARTHEST))


def _unexplained(probes: Floats, scale: Floats, k: int, rng: np.random.Generator) -> float:
    scaled = probes[:256] * scale
    seeds = scaled[seed_rows(scaled, np.ones(len(scaled)), min(k, 32), rng)]
    squared = nearest_seeds(blocks_of(probes, np.zeros(len(scale)), scale), seeds)[1]
    return max(float(squared[: len(probes)].mean()), 1e-4)


def narrowed(rows: Floats, rng: np.random.Generator) -> Floats:
    """The rows, or if they are wide, their main principal components and two measures of the rest."""
    n, d = rows.shape
    if d <= WIDEST:
        return rows
    probes = rows[rng.integers(n, size=PROBES)]
    # A plain mean would round a large constant column, and its error would swamp the others.
    origin = probes[0] + (probes - probes[0]).mean(0)
    probes -= origin
    unit = max(np.abs(probes).max(), _TINY**0.5)
    probes /= unit
    axes = rng.standard_normal((d, PRINCIPAL_AXES))
    for _ in range(2):
        axes = np.linalg.qr(probes.T @ (probes @ axes))[0]
    precision = (1 / (probes.var(0) + 1e-12)).astype(np.float32)
    narrow, axes = np.empty((n, axes.shape[1] + 2)), axes.astype(np.float32)
    for start in range(0, n, 256):
        part = ((rows[start : start + 256] - origin) / unit).clip(-FARTHEST, FARTHEST).astype(np.float32)
        out, along = narrow[start : start + 256], part @ axes
        part *= part
        out[:, :-2] = along
        out[:, -2] = np.sqrt((part.sum(1) - (along * along).sum(1)).clip(0))
        # So small that it adds nothing to a raw distance. It tells cells about columns of small units.
        out[:, -1] = 1e-3 * np.sqrt(part @ precision / precision.sum())
    return narrow
