"""The log-density of a Gaussian mixture, and the values of a Gaussian kernel."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from corestream.arrays import Floats
from corestream.numerics.compiled import vector_kernel

_BLOCK = 128
# A component this many nats below the best changes no digit of their sum.
_NEGLIGIBLE = 40.0
# Up to this many columns, loops that skip the upper triangle beat a matrix product.
_WIDEST_LOOPED = 32
# Tied components this many deviations apart would lose too many digits if rows were whitened only once.
_FARTHEST_SHARED = 1e5
_LOG_2 = math.log(2)

CovarianceType = Literal["full", "tied", "diag", "spherical"]
MATRIX_TYPES = ("full", "tied")
# Takes a stack of matrices, or of diagonals (k, 1, d), to scikit-learn's shape.
UNSTACKED: dict[CovarianceType, Any] = {
    "full": np.s_[:],
    "tied": 0,
    "diag": np.s_[:, 0],
    "spherical": np.s_[:, 0, 0],
}


@dataclass(frozen=True, eq=False)
class Mixture:
    """A mixture in the form that is quick to evaluate."""

    log_peaks: Floats
    """(k,) the log of each component's weight × its density at its mean."""
    means: Floats
    """(k, d)."""
    whiteners: Floats
    """(k, d, d) or (1, d, d) inverse Cholesky factors; (k, 1, d) inverse deviations if diagonal."""

    def log_densities(self, rows: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Each row's log-density (n,), and the weight that each component is responsible for (k,)."""
        return self._evaluate(rows, weights, np.empty((0, 0)))

    def responsibilities(self, rows: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Each row's log-density (n,), and weight × responsibility for each component (k, n): the E step."""
        weighted = np.empty((len(self.means), len(rows)))
        return self._evaluate(rows, weights, weighted)[0], weighted

    def _evaluate(self, rows: Floats, weights: Floats, weighted: Floats) -> tuple[Floats, Floats]:
        if self._white_means is None:
            return _log_densities(rows, weights, self.log_peaks, self.means, self.whiteners, weighted)
        ones = np.ones((1, 1, rows.shape[1]))
        return _log_densities(
            self._whitened(rows), weights, self.log_peaks, self._white_means, ones, weighted
        )

    @cached_property
    def _white_means(self) -> Floats | None:
        """The means, whitened, where wide components share a covariance and one product can serve all."""
        if len(self.whiteners) == len(self.means) or self.whiteners.shape[1] <= _WIDEST_LOOPED:
            return None
        white = self._whitened(self.means)
        return white if np.abs(white).max() < _FARTHEST_SHARED else None

    @np.errstate(over="ignore", invalid="ignore")
    def _whitened(self, rows: Floats) -> Floats:
        return np.asarray((rows - self.means[0]) @ self.whiteners[0].T)


def mixture(weights: Floats, means: Floats, whiteners: Floats) -> Mixture:
    """The mixture with these component weights. Those of weight 0 stay, and explain no row."""
    diagonals = whiteners[:, 0] if whiteners.shape[1] == 1 else whiteners.diagonal(axis1=1, axis2=2)
    with np.errstate(divide="ignore"):
        log_peaks = np.log(weights) + np.log(diagonals).sum(1) - means.shape[1] / 2 * np.log(2 * np.pi)
    return Mixture(log_peaks, np.ascontiguousarray(means), np.ascontiguousarray(whiteners))


def covariance_shape(covariance_type: CovarianceType, k: int, d: int) -> tuple[int, ...]:
    """scikit-learn's, for k components and d columns."""
    return {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}[covariance_type]


def density_work(rows: int, k: int, d: int, covariance_type: CovarianceType) -> float:
    """The work of the rows' densities, or of a step of EM on them."""
    return rows * k * (20 + 3 * d + (d * d / 6 if covariance_type in MATRIX_TYPES else 0))


@vector_kernel
def _exp(x: float) -> float:
    """e^x for x from -_NEGLIGIBLE to 0, and 0 below. Unlike libm's, it runs in SIMD lanes."""
    held = max(x, -_NEGLIGIBLE)
    halvings = np.int32(0.5 - held * (1 / _LOG_2))
    y = held + halvings * _LOG_2
    # Taylor's series, in three parts that do not wait for each other.
    low = 1 + y * (1 + y * (1 / 2 + y * (1 / 6)))
    middle = 1 / 24 + y * (1 / 120 + y * (1 / 720 + y * (1 / 5040)))
    high = 1 / 40320 + y * (1 / 362880 + y * (1 / 3628800 + y * (1 / 39916800 + y * (1 / 479001600))))
    fourth = (y * y) * (y * y)
    scale = np.int64((1023 - np.int64(halvings)) << 52).view(np.float64)  # The bits of 2^-halvings.
    return (low + fourth * (middle + fourth * high)) * scale if x > -_NEGLIGIBLE else 0.0


@vector_kernel
def decay(squared: Floats, gamma: float) -> None:
    """Turns each of `squared` (n,) into exp(-gamma × squared)."""
    for i in range(len(squared)):
        squared[i] = _exp(-gamma * squared[i])


@vector_kernel
def _white_norms(whitener: Floats, offsets: Floats, white: Floats, norms: Floats) -> None:
    """Sets `norms` to the squared lengths of the columns of whitener × offsets. `white` is scratch space."""
    d, width = offsets.shape
    norms[:] = 0.0
    if len(whitener) == 1:
        for c in range(d):
            scale = whitener[0, c]
            for i in range(width):
                norms[i] += (offsets[c, i] * scale) ** 2
    elif d > _WIDEST_LOOPED:
        np.dot(whitener, offsets, white)
        for c in range(d):
            for i in range(width):
                norms[i] += white[c, i] ** 2
    else:
        row = white[0]
        for r in range(d):
            row[:] = 0.0
            for c in range(0, r - 2, 3):
                w0 = whitener[r, c]
                w1 = whitener[r, c + 1]
                w2 = whitener[r, c + 2]
                x0 = offsets[c]
                x1 = offsets[c + 1]
                x2 = offsets[c + 2]
                for i in range(width):
                    row[i] += w0 * x0[i] + w1 * x1[i] + w2 * x2[i]
            # The row's last one to three terms; those past the diagonal count as 0.
            c = r - r % 3
            w0 = whitener[r, c]
            w1 = whitener[r, r - 1] * (r % 3 == 2)
            w2 = whitener[r, r] * (r > c)
            x0 = offsets[c]
            x1 = offsets[r - 1]
            x2 = offsets[r]
            for i in range(width):
                norms[i] += (row[i] + w0 * x0[i] + w1 * x1[i] + w2 * x2[i]) ** 2


@vector_kernel
def _log_densities(
    rows: Floats, weights: Floats, log_peaks: Floats, means: Floats, whiteners: Floats, weighted: Floats
) -> tuple[Floats, Floats]:
    """The rows' log-densities, and the weight that each component takes. Fills `weighted` unless it is empty.

    Rows are transposed a block at a time, so that the inner loops run over rows, in SIMD lanes.
    """
    n, d = rows.shape
    k = len(means)
    densities = np.empty(n)
    served = np.zeros(k)
    block = np.zeros((d, _BLOCK))
    offsets = np.empty((d, _BLOCK))
    white = np.empty((d, _BLOCK))
    terms = np.empty((k, _BLOCK))
    best = np.empty(_BLOCK)
    total = np.empty(_BLOCK)
    for start in range(0, n, _BLOCK):
        width = min(_BLOCK, n - start)
        for i in range(width):
            for c in range(d):
                block[c, i] = rows[start + i, c]
        best[:] = -np.inf
        for j in range(k):
            whitener = whiteners[j % len(whiteners)]
            term = terms[j]
            peak = log_peaks[j]
            for c in range(d):
                mean = means[j, c]
                for i in range(_BLOCK):
                    offsets[c, i] = block[c, i] - mean
            _white_norms(whitener, offsets, white, term)
            for i in range(width):
                term[i] = peak - term[i] / 2
                best[i] = term[i] if term[i] > best[i] else best[i]
        total[:] = 0.0
        for j in range(k):
            term = terms[j]
            for i in range(width):
                term[i] = _exp(term[i] - best[i])
                total[i] += term[i]
        for i in range(width):
            densities[start + i] = best[i] + np.log(total[i])
            total[i] = weights[start + i] / total[i]
        for j in range(k):
            term = terms[j]
            mass = 0.0
            for i in range(width):
                term[i] *= total[i]
                mass += term[i]
            served[j] += mass
            if len(weighted):
                kept = weighted[j, start : start + width]
                for i in range(width):
                    kept[i] = term[i]
    return densities, served
