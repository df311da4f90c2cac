"""Raking: the least change to a sample's weights that makes chosen sums come out right.

Each weight is multiplied by g(freedom × features·λ), with g(t) = t + √(1 + t²). That is positive and has
slope 1 at 0, like the usual exp(t), but cannot blow up. A row's freedom is weight × (1 - probability), its
part in the sampling variance, so rows that were kept for certain keep their weight. λ minimises a convex
function, by conjugate gradients with the Hessian at 0 as the preconditioner.
"""

import numpy as np

from corestream.arrays import Floats, Ints, Reals, Singles
from corestream.numerics.compiled import vector_kernel

# A row that was kept for certain has no error to correct. This only keeps its freedom from being 0.
_CERTAIN_FREEDOM = 1e-12
# Covers the rounding of a Hessian that is summed in single precision.
_LEAST_RIDGE = 1e-5
# A sum that is off by more standard errors than this lacks some row, which no weights can make up for.
_WIDEST_GAP = 8.0
_STEPS = 20
# The search ends when the squared error left is this share of the error at the start.
_TOLERANCE = 1e-4


def raked(
    weights: Floats, probabilities: Floats, features: Reals, totals: Floats, ridge: float | Floats
) -> Floats:
    """Positive weights near `weights` whose sums of `features` (m, f) are near `totals` (f,).

    `ridge`, relative to each feature's own variance, trades a closer match for a smaller change.
    """
    unit = np.maximum(np.abs(features).max(0), np.finfo(np.float32).tiny)
    scaled = np.ascontiguousarray(features / unit, np.float32)
    ridges, (m, f) = np.full((1, len(totals)), ridge, np.float64), features.shape
    return raked_groups(
        weights, probabilities, scaled, np.array([0, m]), (totals / unit)[None], ridges, np.array([f])
    )


@vector_kernel
def raked_groups(
    weights: Floats,
    probabilities: Floats,
    features: Singles,
    starts: Ints,
    totals: Floats,
    ridges: Floats,
    widths: Ints,
) -> Floats:
    """`raked`, for each run of rows by itself, on its first `widths[run]` features."""
    result = weights.copy()
    for run in range(len(widths)):
        start, m, f = starts[run], starts[run + 1] - starts[run], widths[run]
        unit = doubt = 0.0
        for i in range(m):
            unit += weights[start + i]
            doubt += 1 - probabilities[start + i]
        if not f or not doubt:
            continue
        design, roots, gap = np.empty((m, f), np.float32), np.empty(m), np.empty(f)
        for c in range(f):
            gap[c] = totals[run, c] / unit
        for i in range(m):
            share, row = weights[start + i] / unit, features[start + i]
            roots[i] = np.sqrt(1 + _CERTAIN_FREEDOM - probabilities[start + i])
            for c in range(f):
                gap[c] -= share * row[c]
                design[i, c] = share * roots[i] * row[c]
        tilts = _tilts(design, roots, gap, ridges[run])
        for i in range(m):
            result[start + i] *= _link(tilts[i])
    return result


@vector_kernel
def _link(tilt: float) -> float:
    size = abs(tilt) + np.sqrt(1 + tilt * tilt)
    return float(size if tilt >= 0 else 1 / size)


@vector_kernel
def _tilts(design: Singles, roots: Floats, gap: Floats, ridges: Floats) -> Floats:
    """The t = roots × (design @ λ) at which design.T @ ((g(t) - 1) / roots) + penalty × λ = gap."""
    m, f = design.shape
    hessian, penalty = np.dot(design.T, design), np.empty(f)
    for c in range(f):
        # A feature that no kept row has cannot be matched, and is switched off.
        penalty[c] = (ridges[c] + _LEAST_RIDGE) * hessian[c, c] if hessian[c, c] > 1e-30 else 1e30
        widest = _WIDEST_GAP * np.sqrt(hessian[c, c])
        gap[c] = min(max(gap[c], -widest), widest)
    factor = _cholesky(hessian, penalty)
    tilts, moves, slopes = np.zeros(m), np.zeros(m, np.float32), np.empty(m)
    multipliers, direction, pull, before = np.zeros(f), np.zeros(f, np.float32), gap.copy(), np.zeros(f)
    first = last = 0.0
    for step in range(_STEPS):
        newton, miss, overlap = _solved(factor, pull), 0.0, 0.0
        for c in range(f):
            miss, overlap = miss + pull[c] * newton[c], overlap + before[c] * newton[c]
        first = first if step else miss
        if not _TOLERANCE * first < miss < 1e30:
            break
        momentum, last = max(0.0, (miss - overlap) / last) if step else 0.0, miss
        target = stiffness = 0.0
        for c in range(f):
            direction[c] = newton[c] + momentum * direction[c]
            target += direction[c] * (gap[c] - penalty[c] * multipliers[c])
            stiffness += penalty[c] * direction[c] ** 2
        along = np.dot(design, direction)
        for i in range(m):
            slopes[i] = roots[i] * along[i]
        stride = _stride(tilts, slopes, roots, target, stiffness)
        if not 0 < stride < 1e30:
            break
        for i in range(m):
            tilts[i] += stride * slopes[i]
            moves[i] = (_link(tilts[i]) - 1) / roots[i]
        moved = np.dot(moves, design)
        for c in range(f):
            multipliers[c] += stride * direction[c]
            before[c], pull[c] = pull[c], gap[c] - moved[c] - penalty[c] * multipliers[c]
    return tilts


@vector_kernel
def _stride(tilts: Floats, slopes: Floats, roots: Floats, target: float, stiffness: float) -> float:
    """Nearly the best step along one direction: Newton's method, kept within what it has bracketed."""
    stride, low, high, first = 0.0, 0.0, np.inf, 0.0
    for attempt in range(12):
        pull, curvature = target - stiffness * stride, stiffness
        for i in range(len(tilts)):
            tilt, lever = tilts[i] + stride * slopes[i], slopes[i] / roots[i] ** 2
            root = np.sqrt(1 + tilt * tilt)
            pull -= lever * (tilt + root - 1)
            curvature += lever * slopes[i] * (1 + tilt / root)
        first = first if attempt else pull
        if not first > 0 or abs(pull) < 0.1 * first:
            return stride
        low, high = (stride, high) if pull > 0 else (low, stride)
        stride += pull / curvature
        stride = stride if low < stride < high else (low + high) / 2
    return low


@vector_kernel
def _cholesky(hessian: Singles, penalty: Floats) -> Floats:
    f = len(penalty)
    factor = np.zeros((f, f))
    for r in range(f):
        row = factor[r]
        for c in range(r + 1):
            rest, other = np.float64(hessian[r, c]), factor[c]
            for t in range(c):
                rest -= row[t] * other[t]
            row[c] = rest / other[c] if c < r else np.sqrt(max(rest, 0.0) + penalty[r])
    return factor


@vector_kernel
def _solved(factor: Floats, vector: Floats) -> Floats:
    f, result = len(vector), vector.copy()
    for r in range(f):
        rest, row = result[r], factor[r]
        for c in range(r):
            rest -= row[c] * result[c]
        result[r] = rest / row[r]
    for r in range(f - 1, -1, -1):
        row = factor[r]
        value = result[r] = result[r] / row[r]
        for c in range(r):
            result[c] -= row[c] * value
    return result
