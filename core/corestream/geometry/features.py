"""Distances in the feature space of a kernel, to centres in the span of a few landmarks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.geometry.flats import Geometry, sites_at
from corestream.geometry.gaussians import decay

# A kernel matrix is made in chunks of about this many values, which bounds memory.
_CHUNK_VALUES = 262_144
_MIN_CHUNK_ROWS = 128


@dataclass(frozen=True)
class Kernel:
    """exp(-gamma ‖x - y‖²), or with a degree, (gamma x·y + coef0)^degree."""

    gamma: float
    degree: int | None
    coef0: float

    @np.errstate(over="ignore", invalid="ignore")
    def table(self, landmarks: Floats, rows: Floats) -> Floats:
        """(m, n) the kernel matrix of the landmarks and the rows."""
        if self.degree is not None:
            return (self.gamma * (landmarks @ rows.T) + self.coef0) ** self.degree
        squared = Geometry(rows.shape[1]).flats(rows).squared(sites_at(landmarks))
        decay(squared.reshape(-1), self.gamma)
        return squared

    @np.errstate(over="ignore")
    def own(self, rows: Floats) -> Floats:
        """(n,) the diagonal of the rows' own kernel matrix."""
        if self.degree is None:
            return np.ones(len(rows))
        return np.asarray((self.gamma * np.einsum("nd,nd->n", rows, rows) + self.coef0) ** self.degree)

    def tables(self, landmarks: Floats, rows: Floats) -> Iterator[tuple[slice, Floats]]:
        """`table`, a chunk of rows at a time."""
        stride = max(_MIN_CHUNK_ROWS, _CHUNK_VALUES // len(landmarks))
        for start in range(0, len(rows), stride):
            yield slice(start, start + stride), self.table(landmarks, rows[start : start + stride])


def pair_work(d: int, k: int) -> float:
    """The multiply-adds of one kernel value between rows of d columns, and of its use by k centres."""
    return 16 + d / 2 + k / 4


def nearest_in_features(
    coefficients: Floats, norms: Floats, table: Floats, own: Floats
) -> tuple[Ints, Floats]:
    """Each row's nearest centre and squared distance, with the part that is outside the landmarks' span.

    Centre j is Σ coefficients[j, l] φ(landmark l), and `norms` (k,) are the centres' squared lengths. So
    ‖φ(x) - centre j‖² = K(x, x) + norms[j] - 2 Σ coefficients[j, l] K(landmark l, x).
    """
    partial = norms[:, None] - 2 * (coefficients @ table)
    return partial.argmin(0), np.maximum(own + partial.min(0), 0)
