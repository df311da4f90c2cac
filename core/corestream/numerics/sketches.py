"""Rough k-means and mixture models, fitted on a few rows and priced on all of them in single precision.

They only steer a reduction. No answer that a user gets is computed from them.
"""

import numpy as np

from corestream.arrays import Floats, Ints, Labels, Singles
from corestream.numerics.compiled import vector_kernel

BLOCK = 256
# Farther rows are seen at this many deviations, which keeps every product finite in single precision.
FARTHEST = 1e9
# A direction with less than this share of its column's variance is rounding error in single precision.
_ROUNDING = 1e-11
_SPLIT_ROWS_PER_COLUMN = 6
_STRIP = 32
_NONE_YET = 2**31 - 1
# The least of 2 × (cost + Gumbel noise) is a draw by responsibility. The shift keeps every value positive.
_NOISE = (40 - 2 * np.random.default_rng(0).gumbel(size=20_011)).astype(np.float32)


@vector_kernel
def blocks_of(rows: Floats, origin: Floats, scale: Floats) -> Singles:
    """(row - origin) × scale, as blocks (n / BLOCK, d, BLOCK). The last is filled up with zeros."""
    n, d = rows.shape
    blocks, farthest = np.empty(((n + BLOCK - 1) // BLOCK, d, BLOCK), np.float32), np.float32(FARTHEST)
    blocks[-1] = 0
    # A strip is scaled in the order in which it lies in memory, and only then turned.
    origins, scales, strip = np.empty(_STRIP * d), np.empty(_STRIP * d), np.empty(_STRIP * d, np.float32)
    for i in range(_STRIP):
        for c in range(d):
            origins[i * d + c], scales[i * d + c] = origin[c], scale[c]
    numbers = rows.ravel()
    for start in range(0, n, _STRIP):
        some = numbers[start * d : (start + _STRIP) * d]
        for j in range(len(some)):
            strip[j] = min(max(np.float32((some[j] - origins[j]) * scales[j]), -farthest), farthest)
        strip[len(some) :] = 0
        block, lane = np.uint64(start // BLOCK), np.uint64(start % BLOCK)
        for c in range(d):
            for i in range(_STRIP):
                blocks[block, c, lane + np.uint64(i)] = strip[np.uint64(i * d + c)]
    return blocks


@vector_kernel
def nearest_seeds(blocks: Singles, seeds: Floats) -> tuple[Labels, Singles]:
    """Each row's nearest of up to 256 seeds, and its squared distance."""
    k, d = seeds.shape
    centers, odd = seeds.astype(np.float32), np.float32(1 - d % 2)
    best, partial = np.full((len(blocks), BLOCK), _NONE_YET, np.int32), np.zeros(BLOCK, np.float32)
    # Columns go two at a time, and the last one or two together with the minimum.
    near, last = np.uint64((d - 1) // 2 * 2), np.uint64(d - 1)
    for b in range(len(blocks)):
        for j in range(k):
            for c in range(0, d - 2, 2):
                one, two = np.uint64(c), np.uint64(c + 1)
                first, second, keep = centers[j, one], centers[j, two], np.float32(c > 0)
                for i in range(BLOCK):
                    x, y = blocks[b, one, i] - first, blocks[b, two, i] - second
                    partial[i] = keep * partial[i] + x * x + y * y
            first, second = centers[j, near], centers[j, last]
            for i in range(BLOCK):
                x, y = blocks[b, near, i] - first, blocks[b, last, i] - second
                best[b, i] = min(best[b, i], _packed(partial[i] + x * x + odd * y * y, j))
    return _unpacked(best.ravel())


def likeliest_components(
    blocks: Singles, maps: Singles, penalties: Singles, diagonal: bool
) -> tuple[Labels, Singles]:
    """Each row's component j with the least penalties[j] + ‖maps[j] @ (row, 1)‖², and that value."""
    return _likeliest(blocks, maps, penalties, diagonal, np.zeros(BLOCK + 1, np.float32))


@vector_kernel
def _likeliest(
    blocks: Singles, maps: Singles, penalties: Singles, diagonal: bool, noise: Singles
) -> tuple[Labels, Singles]:
    """The same, with some value of `noise` added for each row and component.

    The maps are lower triangular, or diagonal, and padded with zeros, so that they can be applied two rows
    and four columns at a time. That is about twice as quick as a full matrix product.
    """
    d = blocks.shape[1]
    best, total = np.full((len(blocks), BLOCK), _NONE_YET, np.int32), np.empty(BLOCK, np.float32)
    upper, lower, top = np.empty(BLOCK, np.float32), np.empty(BLOCK, np.float32), np.uint64(d - 1)
    for b in range(len(blocks)):
        for j in range(len(penalties)):
            jolts, penalty = noise[(b * len(penalties) + j) * BLOCK % (len(noise) - BLOCK) :], penalties[j]
            for i in range(BLOCK):
                total[i] = penalty + jolts[i]
            for r in range(0, d, 2):
                start, end = r // 4 * 4 if diagonal else 0, r // 4 * 4
                high, low = maps[j, r, -1], maps[j, r + 1, -1]
                for c in range(start, end + 1, 4):
                    p, q = np.uint64(c), min(np.uint64(c + 1), top)
                    s, t = min(np.uint64(c + 2), top), min(np.uint64(c + 3), top)
                    hp, hq, hs, ht = maps[j, r, c], maps[j, r, c + 1], maps[j, r, c + 2], maps[j, r, c + 3]
                    lp, lq = maps[j, r + 1, c], maps[j, r + 1, c + 1]
                    ls, lt = maps[j, r + 1, c + 2], maps[j, r + 1, c + 3]
                    for i in range(BLOCK):
                        w, x, y, z = blocks[b, p, i], blocks[b, q, i], blocks[b, s, i], blocks[b, t, i]
                        one = (high if c == start else upper[i]) + hp * w + hq * x + hs * y + ht * z
                        two = (low if c == start else lower[i]) + lp * w + lq * x + ls * y + lt * z
                        if c == end:
                            total[i] += one * one + two * two
                        else:
                            upper[i], lower[i] = one, two
            for i in range(BLOCK):
                best[b, i] = min(best[b, i], _packed(total[i], j))
    return _unpacked(best.ravel())


@vector_kernel
def _packed(value: np.float32, label: int) -> np.int32:
    """Positive floats order as their bits do, so with a label in the last 8 bits one minimum finds both."""
    return np.int32(np.float32(value).view(np.int32) & 0x7FFFFF00 | label)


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


def rough_mixture(
    rows: Floats, labels: Labels, ridge: Floats, steps: int, diagonal: bool
) -> tuple[Singles, Singles]:
    """The maps and penalties of a mixture, after `steps` of stochastic EM from these labels.

    Each step draws a row's component by its responsibilities. Taking the likeliest one costs as much, but
    gets stuck before it finds thin components that cross. So does EM on the same few rows, which it learns
    by heart. So if only the first rows have labels, in whole blocks, each step takes the next as many rows.
    """
    return _stochastic_em(rows, labels, ridge, steps, diagonal, _NOISE)


@vector_kernel
def _stochastic_em(
    rows: Floats, labels: Labels, ridge: Floats, steps: int, diagonal: bool, noise: Singles
) -> tuple[Singles, Singles]:
    (n, d), batch = rows.shape, len(labels)
    blocks = blocks_of(rows, np.zeros(d), np.ones(d))
    maps, penalties = _components(rows[:batch], labels, ridge, diagonal)
    parts = len(penalties)
    for step in range(1, steps + 1):
        start = step % (n // batch) * batch
        some = blocks[start // BLOCK : (start + batch + BLOCK - 1) // BLOCK]
        labels = _likeliest(some, maps, penalties, diagonal, noise[step:])[0]
        if batch < n and step < steps - 2:
            _revive(labels[:batch], penalties, parts, d)
        maps, penalties = _components(rows[start : start + batch], labels, ridge, diagonal)
    return maps, penalties


@vector_kernel
def _revive(labels: Labels, penalties: Singles, parts: int, d: int) -> None:
    """Fresh rows starve small components. One that has none takes half the rows of the broadest large one."""
    counts = np.zeros(parts, np.int64)
    for label in labels:
        counts[label] += 1
    dead, broadest, most = -1, -1, -np.inf
    for j in range(parts):
        if not counts[j]:
            dead = j
        elif counts[j] > _SPLIT_ROWS_PER_COLUMN * d and penalties[j] + 2 * np.log(counts[j]) > most:
            broadest, most = j, penalties[j] + 2 * np.log(counts[j])
    if dead >= 0:
        for i in range(0, len(labels), 2):
            if labels[i] == broadest:
                labels[i] = dead


@vector_kernel
def _group_means(rows: Floats, labels: Labels, groups: int) -> tuple[Ints, Floats]:
    n, d = rows.shape
    counts, means = np.zeros(groups, np.int64), np.zeros((groups, d))
    for i in range(n):
        group = np.uint64(labels[i])
        counts[group] += 1
        for c in range(d):
            means[group, c] += rows[i, c]
    for j in range(groups):
        for c in range(d):
            means[j, c] /= max(counts[j], 1)
    return counts, means


@vector_kernel
def _components(rows: Floats, labels: Labels, ridge: Floats, diagonal: bool) -> tuple[Singles, Singles]:
    """One Gaussian for each label in use, with the penalty that makes its value twice a row's φ."""
    n, d = rows.shape
    groups = 0
    for i in range(n):
        groups = max(groups, labels[i] + 1)
    counts, means = _group_means(rows, labels, groups)
    maps, penalties = np.zeros((groups, d + 1, d + 4), np.float32), np.empty(groups)
    ends, made = np.empty(groups, np.int64), 0
    for j in range(groups):
        ends[j], made = made, made + counts[j]
    ordered, made = np.empty((n, d)), 0
    for i in range(n):
        group = np.uint64(labels[i])
        place = np.uint64(ends[group])
        ends[group] += 1
        for c in range(d):
            ordered[place, c] = rows[i, c] - means[group, c]
    for j in range(groups):
        if not counts[j]:
            continue
        centred, share = ordered[ends[j] - counts[j] : ends[j]], 1 / counts[j]
        if diagonal:
            inverse, variances = np.zeros((d, d)), ridge.copy()
            for i in range(len(centred)):
                for c in range(d):
                    variances[c] += share * centred[i, c] ** 2
            for c in range(d):
                inverse[c, c] = 1 / np.sqrt(variances[c])
        else:
            inverse = whitener(share * np.dot(centred.T, centred), ridge)
        penalties[made] = -2 * np.log(counts[j])
        for r in range(d):
            shift = 0.0
            for c in range(r + 1):
                maps[made, r, c] = inverse[r, c]
                shift -= inverse[r, c] * means[j, c]
            maps[made, r, -1] = shift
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
