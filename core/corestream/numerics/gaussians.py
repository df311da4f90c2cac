"""The log-density of a Gaussian mixture."""

from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats
from corestream.numerics.compiled import vector_kernel

_BLOCK = 128
# A component this many nats below the best changes no digit of their sum.
_NEGLIGIBLE = 40.0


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
        return _log_densities(rows, weights, self.log_peaks, self.means, self.whiteners)


def mixture(weights: Floats, means: Floats, whiteners: Floats) -> Mixture:
    """The mixture with these component weights. Those of weight 0 stay, and explain no row."""
    diagonals = whiteners[:, 0] if whiteners.shape[1] == 1 else whiteners.diagonal(axis1=1, axis2=2)
    with np.errstate(divide="ignore"):
        log_peaks = np.log(weights) + np.log(diagonals).sum(1) - means.shape[1] / 2 * np.log(2 * np.pi)
    return Mixture(log_peaks, np.ascontiguousarray(means), np.ascontiguousarray(whiteners))


@vector_kernel
def _log_densities(
    rows: Floats, weights: Floats, log_peaks: Floats, means: Floats, whiteners: Floats
) -> tuple[Floats, Floats]:
    (n, d), k = rows.shape, len(means)
    densities, served = np.empty(n), np.zeros(k)
    block, offsets, white = np.zeros((d, _BLOCK)), np.empty((d, _BLOCK)), np.empty((d, _BLOCK))
    terms, parts = np.empty((k, _BLOCK)), np.empty(k)
    for start in range(0, n, _BLOCK):
        width = min(_BLOCK, n - start)
        for i in range(width):
            for c in range(d):
                block[c, i] = rows[start + i, c]
        for j in range(k):
            whitener, term = whiteners[j % len(whiteners)], terms[j]
            for c in range(d):
                mean = means[j, c]
                for i in range(_BLOCK):
                    offsets[c, i] = block[c, i] - mean
            if len(whitener) == 1:
                for c in range(d):
                    scale = whitener[0, c]
                    for i in range(_BLOCK):
                        white[c, i] = offsets[c, i] * scale
            else:
                np.dot(whitener, offsets, white)
            term[:] = 0.0
            for c in range(d):
                for i in range(_BLOCK):
                    term[i] += white[c, i] ** 2
        for i in range(width):
            best, total = -np.inf, 0.0
            for j in range(k):
                parts[j] = log_peaks[j] - terms[j, i] / 2
                best = max(best, parts[j])
            for j in range(k):
                parts[j] = np.exp(parts[j] - best) if parts[j] - best > -_NEGLIGIBLE else 0.0
                total += parts[j]
            densities[start + i] = best + np.log(total)
            for j in range(k):
                served[j] += parts[j] * (weights[start + i] / total)
    return densities, served
