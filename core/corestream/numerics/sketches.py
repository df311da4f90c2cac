"""Rough k-means and mixture models, fitted on a few rows and priced on all of them in single precision.

They only steer a reduction. No answer that a user gets is computed from them.
"""

import numpy as np

from corestream.arrays import Floats, Ints, Labels, Singles
from corestream.numerics.compiled import vector_kernel

BLOCK = 128
# Farther rows are seen at this many deviations, which keeps every product finite in single precision.
FARTHEST = 1e9
# A direction with less than this share of its column's variance is rounding error in single precision.
_ROUNDING = 1e-11
_NONE_YET = 2**31 - 1


@vector_kernel
def blocks_of(rows: Floats, origin: Floats, scale: Floats) -> Singles:
    """(row - origin) × scale, as blocks (n / BLOCK, d + 1, BLOCK) whose last coordinate is 1."""
    n, d = rows.shape
    blocks = np.empty(((n + BLOCK - 1) // BLOCK, d + 1, BLOCK), np.float32)
    blocks[-1] = 0
    for b in range(len(blocks)):
        block, part = blocks[b], rows[b * BLOCK : (b + 1) * BLOCK]
        for c in range(d):
            shift, factor = origin[c], scale[c]
            for i in range(len(part)):
                block[c, i] = min(max((part[i, c] - shift) * factor, -FARTHEST), FARTHEST)
        block[d] = 1
    return blocks


@vector_kernel
def nearest_seeds(blocks: Singles, seeds: Floats) -> tuple[Labels, Singles]:
    """Each row's nearest of up to 256 seeds, and its squared distance."""
    k, d = seeds.shape
    centers, squared = seeds.astype(np.float32), np.empty(BLOCK, np.float32)
    best = np.full((len(blocks), BLOCK), _NONE_YET, np.int32)
    for b in range(len(blocks)):
        block = blocks[b]
        for j in range(k):
            last, odd = centers[j, d - 1], np.float32(d % 2)
            for i in range(BLOCK):
                x = block[d - 1, i] - last
                squared[i] = odd * x * x
            for c in range(0, d - 1, 2):
                first, second = centers[j, c], centers[j, c + 1]
                for i in range(BLOCK):
                    x, y = block[c, i] - first, block[c + 1, i] - second
                    squared[i] += x * x + y * y
            _keep_least(squared.view(np.int32), j, best[b])
    return _unpacked(best.ravel())


@vector_kernel
def likeliest_components(blocks: Singles, maps: Singles, penalties: Singles) -> tuple[Labels, Singles]:
    """Each row's component j with the least penalties[j] + ‖maps[j] @ (row, 1)‖², and that value."""
    k, d = len(penalties), blocks.shape[1] - 1
    white, stacked = np.empty((k * d, BLOCK), np.float32), maps.reshape(k * d, d + 1)
    best, squared = np.full((len(blocks), BLOCK), _NONE_YET, np.int32), np.empty(BLOCK, np.float32)
    for b in range(len(blocks)):
        np.dot(stacked, blocks[b], white)
        for j in range(k):
            last, odd, penalty = white[(j + 1) * d - 1], np.float32(d % 2), penalties[j]
            for i in range(BLOCK):
                squared[i] = penalty + odd * last[i] * last[i]
            for c in range(j * d, (j + 1) * d - 1, 2):
                first, second = white[c], white[c + 1]
                for i in range(BLOCK):
                    squared[i] += first[i] * first[i] + second[i] * second[i]
            _keep_least(squared.view(np.int32), j, best[b])
    return _unpacked(best.ravel())


@vector_kernel
def _keep_least(bits: Labels, label: int, best: Labels) -> None:
    """Positive floats order as their bits do, so with a label in the last 8 bits one minimum finds both."""
    for i in range(BLOCK):
        best[i] = min(best[i], np.int32(bits[i] & 0x7FFFFF00 | label))


@vector_kernel
def _unpacked(best: Labels) -> tuple[Labels, Singles]:
    labels = np.empty(len(best), np.int32)
    for i in range(len(best)):
        labels[i], best[i] = best[i] & 0xFF, best[i] & 0x7FFFFF00
    return labels, best.view(np.float32)


@vector_kernel
def refined_seeds(rows: Floats, seeds: Floats, steps: int) -> tuple[Floats, Labels]:
    """The seeds after `steps` of Lloyd's algorithm, and each row's nearest one."""
    n, d = rows.shape
    blocks, centers = blocks_of(rows, np.zeros(d), np.ones(d)), seeds.copy()
    labels = nearest_seeds(blocks, centers)[0]
    for _ in range(steps):
        counts, means = _group_means(rows, labels, len(seeds))
        for j in range(len(seeds)):
            if counts[j]:
                for c in range(d):
                    centers[j, c] = means[j, c]
        labels = nearest_seeds(blocks, centers)[0]
    return centers, labels[:n]


@vector_kernel
def hard_mixture(rows: Floats, labels: Labels, ridge: Floats, steps: int) -> tuple[Singles, Singles]:
    """The maps and penalties of a mixture, after `steps` of classification EM from these labels."""
    n, d = rows.shape
    blocks = blocks_of(rows, np.zeros(d), np.ones(d))
    maps, penalties = _components(rows, labels, ridge)
    for _ in range(steps):
        before, labels, moved = labels, likeliest_components(blocks, maps, penalties)[0], 0
        for i in range(n):
            moved += labels[i] != before[i]
        if not moved:
            break
        maps, penalties = _components(rows, labels, ridge)
    return maps, penalties


@vector_kernel
def _group_means(rows: Floats, labels: Labels, groups: int) -> tuple[Ints, Floats]:
    n, d = rows.shape
    counts, means = np.zeros(groups, np.int64), np.zeros((groups, d))
    for i in range(n):
        counts[labels[i]] += 1
        for c in range(d):
            means[labels[i], c] += rows[i, c]
    for j in range(groups):
        for c in range(d):
            means[j, c] /= max(counts[j], 1)
    return counts, means


@vector_kernel
def _components(rows: Floats, labels: Labels, ridge: Floats) -> tuple[Singles, Singles]:
    """One Gaussian for each label in use, with the penalty that makes its value twice a row's φ."""
    n, d = rows.shape
    groups = 0
    for i in range(n):
        groups = max(groups, labels[i] + 1)
    counts, means = _group_means(rows, labels, groups)
    maps, penalties = np.zeros((groups, d, d + 1), np.float32), np.empty(groups)
    centred, made = np.empty((n, d)), 0
    for j in range(groups):
        if not counts[j]:
            continue
        filled, shrink = 0, counts[j] ** -0.5
        for i in range(n):
            if labels[i] == j:
                for c in range(d):
                    centred[filled, c] = (rows[i, c] - means[j, c]) * shrink
                filled += 1
        inverse = whitener(np.dot(centred[:filled].T, centred[:filled]), ridge)
        penalties[made] = -2 * np.log(counts[j])
        for r in range(d):
            shift = 0.0
            for c in range(r + 1):
                maps[made, r, c] = inverse[r, c]
                shift -= inverse[r, c] * means[j, c]
            maps[made, r, d] = shift
            penalties[made] -= 2 * np.log(inverse[r, r])
        made += 1
    least, peaks = np.inf, 0.0
    for j in range(made):
        least = min(least, penalties[j])
    for j in range(made):
        peaks += np.exp((least - penalties[j]) / 2)
    for j in range(made):
        penalties[j] += 2 * np.log(peaks) - least + 2
    return maps[:made].copy(), penalties[:made].astype(np.float32)


@vector_kernel
def whitener(covariance: Floats, ridge: Floats) -> Floats:
    """The inverse Cholesky factor of covariance + diag(ridge). No pivot falls below its ridge."""
    d = len(ridge)
    factor, inverse = np.zeros((d, d)), np.zeros((d, d))
    for r in range(d):
        floor = ridge[r] + _ROUNDING * covariance[r, r]
        for c in range(r + 1):
            rest = covariance[r, c]
            for t in range(c):
                rest -= factor[r, t] * factor[c, t]
            factor[r, c] = rest / factor[c, c] if c < r else np.sqrt(max(rest, 0.0) + floor)
        row, pivot = inverse[r], 1 / factor[r, r]
        for t in range(r):
            earlier, part = inverse[t], factor[r, t] * pivot
            for c in range(t + 1):
                row[c] -= part * earlier[c]
        row[r] = pivot
    return inverse
