"""The log-density of a Gaussian mixture, and the values of a Gaussian kernel."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from corestream.arrays import Floats, Ints, Reals, widened
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.threads import in_parts

_BLOCK = 128
# A component this many nats below the best changes no digit of their sum.
_NEGLIGIBLE = 40.0
# Up to this many columns, loops that skip the upper triangle beat a matrix product.
_WIDEST_LOOPED = 32
# Past that, a triangular whitener is cut into about this many panels of rows, each without its zeros.
_PANELS = 4
# Threads take parts of about this much work, or this many numbers, and at least _BLOCK rows.
_PART_WORK = 2e7
_PART_NUMBERS = 2**18
# Tied components this many deviations apart would lose too many digits if rows were whitened only once.
_FARTHEST_SHARED = 1e5
_LOG_2 = math.log(2)
_NO_TABLE = np.empty((0, 0))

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

    def log_densities(self, rows: Reals, weights: Floats) -> tuple[Floats, Floats, Ints]:
        """Each row's log-density (n,), the weight that each component is responsible for (k,), and each
        row's likeliest component (n,), which is -1 if all overflow."""
        k, d = self.means.shape
        each = density_work(1, k, d, "diag" if self.whiteners.shape[1] == 1 else "full")
        most = max(_BLOCK * math.ceil(d / 64), int(min(_PART_WORK / each, _PART_NUMBERS / d)))
        parts = in_parts(lambda part: self._evaluate(rows[part], weights[part], _NO_TABLE), len(rows), most)
        if len(parts) == 1:
            return parts[0]
        densities, served, labels = zip(*parts, strict=True)
        return np.concatenate(densities), np.sum(served, 0), np.concatenate(labels)

    def responsibilities(self, rows: Reals, weights: Floats) -> tuple[Floats, Floats]:
        """Each row's log-density (n,), and weight × responsibility for each component (k, n): the E step."""
        weighted = np.empty((len(self.means), len(rows)))
        return self._evaluate(rows, weights, weighted)[0], weighted

    def _evaluate(self, values: Reals, weights: Floats, weighted: Floats) -> tuple[Floats, Floats, Ints]:
        rows = widened(values)
        squared = _NO_TABLE
        if self._white_means is not None:
            squared = _diagonal_distances(
                self._whitened(rows), self._white_means, np.ones((1, rows.shape[1]))
            )
        elif self.whiteners.shape[1] == 1 and rows.shape[1] > _WIDEST_LOOPED:
            squared = _diagonal_distances(rows, self.means, self.whiteners[:, 0])
        elif rows.shape[1] > _WIDEST_LOOPED:
            squared = _full_distances(rows, self.means, *self._panels)
        return _log_densities(rows, weights, self.log_peaks, self.means, self.whiteners, squared, weighted)

    @cached_property
    def _panels(self) -> tuple[Floats, Ints]:
        """Each whitener's panels, one after the other, and the rows at which they start and end."""
        d = self.means.shape[1]
        edges = np.r_[0 : d : 8 * math.ceil(d / _PANELS / 8), d]
        count = len(self.whiteners)
        panels = [self.whiteners[:, start:end, :end].reshape(count, -1) for start, end in pairwise(edges)]
        return np.hstack(panels), edges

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
    if d > _WIDEST_LOOPED and covariance_type != "full":
        return rows * (k * (20 + d / 2) + 4 * d + (d * d / 3 if covariance_type == "tied" else 0))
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
def _white_norms(whitener: Floats, offsets: Floats, row: Floats, norms: Floats) -> None:
    """Sets `norms` to the squared lengths of the columns of whitener × offsets. `row` is scratch space."""
    d, width = offsets.shape
    norms[:] = 0.0
    if len(whitener) == 1:
        for c in range(d):
            scale = whitener[0, c]
            for i in range(width):
                norms[i] += (offsets[c, i] * scale) ** 2
    else:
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
def _diagonal_distances(rows: Floats, means: Floats, scales: Floats) -> Floats:
    """(k, n) Σ ((row - mean) × scale)², for wide rows. `scales` has a row for each mean, or one for all.

    Tiles of four rows and two means are as quick as a matrix product, and lose no digits.
    """
    n, d = rows.shape
    k = len(means)
    squared = np.empty((k, n))
    for start in range(0, n, 32):  # These rows stay in the cache for all the means.
        for a in range(0, k, 2):
            b = min(a + 1, k - 1)
            scale_a, scale_b = np.uint64(a % len(scales)), np.uint64(b % len(scales))
            for i0 in range(start, min(start + 32, n), 4):
                i1, i2, i3 = min(i0 + 1, n - 1), min(i0 + 2, n - 1), min(i0 + 3, n - 1)
                a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = 0.0
                for c in range(d):
                    x0, x1, x2, x3 = rows[i0, c], rows[i1, c], rows[i2, c], rows[i3, c]
                    mean, scale = means[a, c], scales[scale_a, c]
                    a0 += ((x0 - mean) * scale) ** 2
                    a1 += ((x1 - mean) * scale) ** 2
                    a2 += ((x2 - mean) * scale) ** 2
                    a3 += ((x3 - mean) * scale) ** 2
                    mean, scale = means[b, c], scales[scale_b, c]
                    b0 += ((x0 - mean) * scale) ** 2
                    b1 += ((x1 - mean) * scale) ** 2
                    b2 += ((x2 - mean) * scale) ** 2
                    b3 += ((x3 - mean) * scale) ** 2
                squared[a, i0], squared[a, i1], squared[a, i2], squared[a, i3] = a0, a1, a2, a3
                squared[b, i0], squared[b, i1], squared[b, i2], squared[b, i3] = b0, b1, b2, b3
    return squared


@vector_kernel
def _full_distances(rows: Floats, means: Floats, panels: Floats, edges: Ints) -> Floats:
    """(k, n) ‖whitener × (row - mean)‖², for wide rows. See `Mixture._panels`."""
    n, d = rows.shape
    squared = np.empty((len(means), n))
    for start in range(0, n, _BLOCK):
        width = min(_BLOCK, n - start)
        block = np.empty((d, width))
        offsets = np.empty((d, width))
        white = np.empty((edges[1], width))
        for c in range(d):
            for i in range(width):
                block[c, i] = rows[np.uint64(start + i), c]
        for j in range(len(means)):
            for c in range(d):
                mean = means[j, c]
                for i in range(width):
                    offsets[c, i] = block[c, i] - mean
            norms = squared[j, start : start + width]
            norms[:] = 0.0
            rest = panels[j % len(panels)]
            for panel in range(len(edges) - 1):
                end = edges[panel + 1]
                height = end - edges[panel]
                np.dot(rest[: height * end].reshape((height, end)), offsets[:end], white[:height])
                rest = rest[height * end :]
                for r in range(height):
                    for i in range(width):
                        norms[i] += white[r, i] ** 2
    return squared


@vector_kernel
def _log_densities(
    rows: Floats,
    weights: Floats,
    log_peaks: Floats,
    means: Floats,
    whiteners: Floats,
    squared: Floats,
    weighted: Floats,
) -> tuple[Floats, Floats, Ints]:
    """See `Mixture.log_densities`. Fills `weighted` unless it is empty.

    Wide rows come with their whitened `squared` distances (k, n). Narrow ones are transposed a block at a
    time, so that the inner loops run over rows, in SIMD lanes.
    """
    n = len(rows)
    d = 0 if len(squared) else rows.shape[1]
    k = len(means)
    densities = np.empty(n)
    served = np.zeros(k)
    labels = np.empty(n, np.int64)
    block = np.zeros((d, _BLOCK))
    offsets = np.empty((d, _BLOCK))
    scratch = np.empty(_BLOCK)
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
            term = terms[j]
            peak = log_peaks[j]
            if len(squared):
                for i in range(width):
                    term[i] = squared[j, np.uint64(start + i)]
            else:
                for c in range(d):
                    mean = means[j, c]
                    for i in range(_BLOCK):
                        offsets[c, i] = block[c, i] - mean
                _white_norms(whiteners[j % len(whiteners)], offsets, scratch, term)
            for i in range(width):
                term[i] = peak - term[i] / 2
                best[i] = term[i] if term[i] > best[i] else best[i]
        # The first of the best components has the highest k - j.
        scratch[:] = 0.0
        for j in range(0 if len(weighted) else k):
            term = terms[j]
            for i in range(width):
                scratch[i] = max(scratch[i], float(k - j) * (term[i] == best[i]))
        for i in range(width):
            labels[start + i] = k - int(scratch[i]) if best[i] > -np.inf else -1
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
    return densities, served, labels
