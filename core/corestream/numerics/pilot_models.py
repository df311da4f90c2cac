"""Pilot models: quick k-means and mixture fits that are made on a subsample and applied to all rows.

They only steer a reduction, so they measure in float32. No answer that a user gets is computed from them.

Three formats are used throughout:

- Blocks (n / BLOCK, d, BLOCK) hold rows column by column, so that SIMD lanes run across rows.
- A packed score is the bits of a positive float32 with a label in place of the last 8. Positive floats sort
  as their bits do, so one integer minimum finds both the least score and its label.
- A mixture is `transforms` and `penalties`. The score of row x under component j is
  penalties[j] + ‖transforms[j] @ (x, 1)‖². That is twice its negative log-likelihood plus a constant, which
  is chosen so that the score is 2φ in the terms of the mixture paper, and so at least 2.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from corestream.arrays import Floats, Floats32, Ints, Labels
from corestream.numerics.allocation import empty, zeros
from corestream.numerics.compiled import inlined, subroutine, vector_kernel
from corestream.numerics.threads import together

BLOCK = 256
# Coordinates are clipped to ± this, which keeps every product finite in float32.
MAX_COORDINATE = 1e9

# Rows are transposed this many at a time, so that they stay in the CPU's first cache.
_STRIP = 32
_LABEL_BITS = 0xFF
_SCORE_BITS = 0x7FFFFF00
_WORST_PACKED = 2**31 - 1
# Each Cholesky pivot gets this × its column's variance added: less than that is float32 rounding.
_PIVOT_FLOOR = 1e-11
# A component can be split only if it has more than this × d rows.
_SPLIT_ROWS_PER_COLUMN = 6
# The Gumbel-max trick: the component with the least score - 2 × Gumbel noise is a draw by responsibility.
# Adding 40 keeps every score positive. The length is prime, so that blocks read different parts.
_GUMBEL_NOISE = (40 - 2 * np.random.default_rng(0).gumbel(size=20_011)).astype(np.float32)
_NO_NOISE = np.zeros(BLOCK + 1, np.float32)


class PilotMixture(NamedTuple):
    transforms: Floats32
    """(k, d + 1, d + 4): the whitening matrix in [:d, :d], -whitening @ mean in the last column, else 0."""
    penalties: Floats32
    """(k,) log det(covariance) - 2 log(weight), plus a constant."""


class PilotQueries(NamedTuple):
    """Sets of centres and then mixtures, end to end, so that one call costs them all."""

    centers: Floats
    center_starts: Ints
    transforms: Floats32
    penalties: Floats32
    starts: Ints


def to_blocks(rows: Floats, origin: Floats | None = None, scale: Floats | None = None) -> Floats32:
    """(rows - origin) × scale as blocks. The last block is padded with zeros."""
    n, d = rows.shape
    blocks = np.empty((-(-n // BLOCK), d, BLOCK), np.float32)
    _fill_blocks(
        rows.ravel(),
        np.zeros(d) if origin is None else origin,
        np.ones(d) if scale is None else scale,
        blocks,
    )
    return blocks


def assign_centers(blocks: Floats32, centers: Floats, scale: Floats | None = None) -> tuple[Labels, Floats32]:
    """The nearest of up to 256 centres to each row × scale, and its squared distance; for the padding too."""
    scale = np.ones(centers.shape[1]) if scale is None else scale
    return _unpack(_lloyd(blocks, scale, centers[:0], centers, 0))


def run_lloyd(rows: Floats, seeds: Floats, steps: int) -> tuple[Floats, Labels]:
    """The centres after `steps` of Lloyd's algorithm from `seeds`, and each row's nearest centre."""
    centers = seeds.copy()
    packed = _lloyd(to_blocks(rows), np.ones(rows.shape[1]), rows, centers, steps)
    return centers, packed[: len(rows)] & _LABEL_BITS


def assign_components(blocks: Floats32, mixture: PilotMixture) -> tuple[Labels, Floats32]:
    """Each row's likeliest component, and its score under it. The padding gets them too."""
    return _unpack(_e_step(blocks, *mixture, _NO_NOISE))


def stack_queries(centers: list[Floats], mixtures: list[PilotMixture]) -> PilotQueries:
    """There must be at least one of each."""
    transforms, penalties = zip(*mixtures, strict=True)
    return PilotQueries(
        np.concatenate(centers),
        np.cumsum([0, *map(len, centers)]),
        np.concatenate(transforms),
        np.concatenate(penalties),
        np.cumsum([0, *map(len, penalties)]),
    )


def query_costs(blocks: Floats32, scale: Floats, queries: PilotQueries, n: int) -> Floats32:
    """(queries, n) the squared distances of `blocks` × scale, and then the scores of `blocks`."""
    costs = np.empty((len(queries.center_starts) + len(queries.starts) - 2, n), np.int32)
    fill = partial(_fill_costs, costs, blocks, scale, *queries, _NO_NOISE)
    together([partial(fill, first, min(first + 8, len(blocks))) for first in range(0, len(blocks), 8)])
    return costs.view(np.float32)


def fit_pilot_mixture(rows: Floats, labels: Labels, ridge: Floats, steps: int) -> PilotMixture:
    """A mixture after `steps` of stochastic EM from these labels. `ridge` (d,) is added to each variance.

    Each E step draws a row's component by its responsibilities. Taking the likeliest one would get stuck
    before it finds thin components that cross.

    If `labels` covers only the first rows, in whole blocks, that is the size of a mini-batch, and each step
    takes the next one. Steps on the same few rows would overfit them.
    """
    blocks = to_blocks(rows if steps else rows[:0])
    return PilotMixture(*_run_em(rows, blocks, labels, ridge, steps, _GUMBEL_NOISE))


def _unpack(packed: Labels) -> tuple[Labels, Floats32]:
    return packed & _LABEL_BITS, (packed & _SCORE_BITS).view(np.float32)


@vector_kernel
def _fill_costs(
    costs: Labels,
    blocks: Floats32,
    scale: Floats,
    centers: Floats,
    center_starts: Ints,
    transforms: Floats32,
    penalties: Floats32,
    starts: Ints,
    noise: Floats32,
    first: int,
    end: int,
) -> None:
    """Writes the bits of the costs for the blocks from `first` to `end`."""
    for q in range(len(costs)):
        j = q - (len(center_starts) - 1)
        if j < 0:
            own = centers[center_starts[q] : center_starts[q + 1]]
            packed = _lloyd(blocks[first:end], scale, own, own, np.int64(0))
        else:
            low, high = starts[j], starts[j + 1]
            packed = _e_step(blocks[first:end], transforms[low:high], penalties[low:high], noise)
        line = costs[q, first * BLOCK : end * BLOCK]
        for i in range(len(line)):
            line[i] = packed[i] & _SCORE_BITS


@vector_kernel
def _run_em(
    rows: Floats, blocks: Floats32, labels: Labels, ridge: Floats, steps: int, noise: Floats32
) -> tuple[Floats32, Floats32]:
    n, d = rows.shape
    batch = len(labels)
    transforms, penalties = _m_step(rows[:batch], labels, ridge)
    components = len(penalties)
    for step in range(1, steps + 1):
        start = step % (n // batch) * batch
        batch_blocks = blocks[start // BLOCK : (start + batch + BLOCK - 1) // BLOCK]
        drawn = _e_step(batch_blocks, transforms, penalties, noise[step:])
        if batch < n and step < steps - 2:
            _refill_empty_component(drawn[:batch], penalties, components, d)
        transforms, penalties = _m_step(rows[start : start + batch], drawn, ridge)
    return transforms, penalties


@inlined
def _refill_empty_component(labels: Labels, penalties: Floats32, components: int, d: int) -> None:
    """If a component drew no row of this mini-batch, relabels half of the widest large component as it."""
    counts = zeros(components, np.int64)
    for i in range(len(labels)):
        counts[labels[i] & _LABEL_BITS] += 1
    idle = widest = -1
    largest = -np.inf
    for j in range(components):
        if not counts[j]:
            idle = j
        # A penalty + 2 log(count) is the log determinant of the covariance, plus a constant.
        elif counts[j] > _SPLIT_ROWS_PER_COLUMN * d and penalties[j] + 2 * np.log(counts[j]) > largest:
            largest = penalties[j] + 2 * np.log(counts[j])
            widest = j
    for i in range(0, len(labels) if idle >= 0 else 0, 2):
        if labels[i] & _LABEL_BITS == widest:
            labels[i] = idle


@vector_kernel
def _fill_blocks(numbers: Floats, origin: Floats, scale: Floats, blocks: Floats32) -> None:
    """Scales each strip of rows in the order in which it lies in memory, and only then transposes it."""
    d = len(origin)
    limit = np.float32(MAX_COORDINATE)
    origins = empty(_STRIP * d)
    scales = empty(_STRIP * d)
    strip = empty(_STRIP * d, np.float32)
    column = 0
    for j in range(_STRIP * d):
        origins[j] = origin[column]
        scales[j] = scale[column]
        column = column + 1 if column + 1 < d else 0
    for start in range(0, len(blocks) * BLOCK, _STRIP):
        source = numbers[start * d : (start + _STRIP) * d]
        for j in range(len(source)):
            strip[j] = min(max(np.float32((source[j] - origins[j]) * scales[j]), -limit), limit)
        for j in range(len(source), len(strip)):
            strip[np.uint64(j)] = 0
        block = np.uint64(start // BLOCK)
        lane = np.uint64(start % BLOCK)
        for c in range(d):
            for i in range(_STRIP):
                blocks[block, c, lane + np.uint64(i)] = strip[np.uint64(i * d + c)]


@inlined
def _pack(score: np.float32, label: int | np.int32) -> np.int32:
    return np.int32(np.float32(score).view(np.int32) & _SCORE_BITS | label)


@vector_kernel
def _lloyd(blocks: Floats32, scale: Floats, rows: Floats, centers: Floats, steps: int | np.int64) -> Labels:
    """Moves `centers` by `steps` of Lloyd's algorithm, and returns each row's packed squared distance."""
    packed = empty(len(blocks) * BLOCK, np.int32)
    for step in range(steps + 1):
        _assign(blocks, scale, centers, packed)
        if step < steps:
            counts, means = _group_means(rows, packed, len(centers))
            for j in range(len(centers)):
                if counts[j]:
                    for c in range(rows.shape[1]):
                        centers[j, c] = means[j, c]
    return packed


@inlined
def _assign(blocks: Floats32, scale: Floats, centers: Floats, packed: Labels) -> None:
    """Works in tiles of two centres (a, b) and two columns (x, y). The last tile takes the minimum."""
    k, d = centers.shape
    scaled = zeros((d + 1, BLOCK), np.float32)  # An odd column is paired with these zeros.
    partial_a, partial_b = zeros(BLOCK, np.float32), zeros(BLOCK, np.float32)
    for block in range(len(blocks)):
        best = packed[block * BLOCK :]
        for i in range(BLOCK):
            best[i] = _WORST_PACKED
        for c in range(d):
            factor = np.float32(scale[c])
            for i in range(BLOCK):
                scaled[c, i] = blocks[block, c, i] * factor
        for j in range(0, k, 2):
            ja, jb = np.uint64(j), np.uint64(min(j + 1, k - 1))
            for c in range(0, d, 2):
                cx, cy = np.uint64(c), np.uint64(c + 1)
                ax, ay = np.float32(centers[ja, cx]), np.float32(centers[ja, cy] if c + 1 < d else 0)
                bx, by = np.float32(centers[jb, cx]), np.float32(centers[jb, cy] if c + 1 < d else 0)
                if c + 2 < d:
                    for i in range(BLOCK):
                        x, y = scaled[cx, i], scaled[cy, i]
                        partial_a[i] += (x - ax) ** 2 + (y - ay) ** 2
                        partial_b[i] += (x - bx) ** 2 + (y - by) ** 2
                    continue
                for i in range(BLOCK):
                    x, y = scaled[cx, i], scaled[cy, i]
                    a = partial_a[i] + (x - ax) ** 2 + (y - ay) ** 2
                    b = partial_b[i] + (x - bx) ** 2 + (y - by) ** 2
                    best[i] = min(best[i], min(_pack(a, np.int32(ja)), _pack(b, np.int32(jb))))
                for i in range(BLOCK if c else 0):
                    partial_a[i] = partial_b[i] = 0


@vector_kernel
def _e_step(blocks: Floats32, transforms: Floats32, penalties: Floats32, noise: Floats32) -> Labels:
    """Each row's least packed score, after a value of `noise` is added for each row and component.

    A transform is applied in tiles of two rows (a, b) and four columns (0 to 3), skipping the tiles that hold
    only zeros. That is about twice as quick as a full matrix product.
    """
    d = blocks.shape[1]
    k = len(penalties)
    packed = empty(len(blocks) * BLOCK, np.int32)
    scores = empty(BLOCK, np.float32)
    partial_a, partial_b = empty(BLOCK, np.float32), empty(BLOCK, np.float32)
    last = np.uint64(d - 1)
    for block in range(len(blocks)):
        best = packed[block * BLOCK :]
        for i in range(BLOCK):
            best[i] = _WORST_PACKED
        for j in range(k):
            own_noise = noise[(block * k + j) * BLOCK % (len(noise) - BLOCK) :]
            penalty = penalties[j]
            for i in range(BLOCK):
                scores[i] = penalty + own_noise[i]
            for r in range(0, d, 2):
                last_tile = r // 4 * 4
                shift_a, shift_b = transforms[j, r, -1], transforms[j, r + 1, -1]
                for c in range(0, last_tile + 1, 4):
                    # Columns past the last one read it again, and meet the transform's zeros.
                    c0, c1 = np.uint64(c), min(np.uint64(c + 1), last)
                    c2, c3 = min(np.uint64(c + 2), last), min(np.uint64(c + 3), last)
                    a0, a1 = transforms[j, r, c], transforms[j, r, c + 1]
                    a2, a3 = transforms[j, r, c + 2], transforms[j, r, c + 3]
                    b0, b1 = transforms[j, r + 1, c], transforms[j, r + 1, c + 1]
                    b2, b3 = transforms[j, r + 1, c + 2], transforms[j, r + 1, c + 3]
                    for i in range(BLOCK):
                        x0, x1 = blocks[block, c0, i], blocks[block, c1, i]
                        x2, x3 = blocks[block, c2, i], blocks[block, c3, i]
                        a = (partial_a[i] if c else shift_a) + a0 * x0 + a1 * x1 + a2 * x2 + a3 * x3
                        b = (partial_b[i] if c else shift_b) + b0 * x0 + b1 * x1 + b2 * x2 + b3 * x3
                        if c == last_tile:
                            scores[i] += a * a + b * b
                        else:
                            partial_a[i], partial_b[i] = a, b
            for i in range(BLOCK):
                best[i] = min(best[i], _pack(scores[i], j))
    return packed


@subroutine
def _m_step(rows: Floats, labels: Labels, ridge: Floats) -> tuple[Floats32, Floats32]:
    """The transforms and penalties of one Gaussian for each label in use. Labels may be packed scores."""
    n, d = rows.shape
    groups = 0
    for i in range(n):
        groups = max(groups, (labels[i] & _LABEL_BITS) + 1)
    counts, means = _group_means(rows, labels, groups)

    # A counting sort of the centred rows by label. Afterwards ends[j] is where group j ends.
    ends = empty(groups, np.int64)
    position = 0
    for j in range(groups):
        ends[j] = position
        position += counts[j]
    centered = empty((n, d))
    for i in range(n):
        group = np.uint64(labels[i] & _LABEL_BITS)
        target = np.uint64(ends[group])
        ends[group] += 1
        for c in range(d):
            centered[target, c] = rows[i, c] - means[group, c]

    transforms = zeros((groups, d + 1, d + 4), np.float32)
    penalties = empty(groups)
    covariance = empty((d, d))
    least = np.inf
    k = 0
    for j in range(groups):
        if not counts[j]:
            continue
        members = centered[ends[j] - counts[j] : ends[j]]
        np.dot(members.T, members, covariance)
        for r in range(d):
            for c in range(r + 1):
                covariance[r, c] *= 1 / counts[j]
        whitening = _whitening_matrix(covariance, ridge)
        penalties[k] = -2 * np.log(counts[j])
        for r in range(d):
            shift = 0.0
            for c in range(r + 1):
                transforms[k, r, c] = whitening[r, c]
                shift -= whitening[r, c] * means[j, c]
            transforms[k, r, -1] = shift
            penalties[k] -= 2 * np.log(whitening[r, r])
        least = min(least, penalties[k])
        k += 1

    # Adds 2 + 2 log Σ exp(-penalty / 2) to each penalty, which turns the scores into 2φ.
    peaks = 0.0
    for j in range(k):
        peaks += np.exp((least - penalties[j]) / 2)
    normalized = empty(k, np.float32)
    for j in range(k):
        normalized[j] = penalties[j] + (2 * np.log(peaks) - least + 2)
    return transforms[:k], normalized


@inlined
def _group_means(rows: Floats, labels: Labels, groups: int) -> tuple[Ints, Floats]:
    """The number of rows under each label, and their mean. Labels may be packed scores."""
    n, d = rows.shape
    counts = zeros(groups, np.int64)
    means = zeros((groups, d))
    for i in range(n):
        group = np.uint64(labels[i] & _LABEL_BITS)
        counts[group] += 1
        for c in range(d):
            means[group, c] += rows[i, c]
    for j in range(groups):
        for c in range(d):
            means[j, c] /= max(counts[j], 1)
    return counts, means


@subroutine
def _whitening_matrix(covariance: Floats, ridge: Floats) -> Floats:
    """The inverse of the lower Cholesky factor of covariance + diag(ridge), read from the lower triangle.

    It never fails: no squared pivot falls below its ridge.
    """
    d = len(ridge)
    factor = zeros((d, d))
    inverse = zeros((d, d))
    for r in range(d):
        floor = ridge[r] + _PIVOT_FLOOR * covariance[r, r]
        for c in range(r + 1):
            rest = covariance[r, c]
            for t in range(c):
                rest -= factor[r, t] * factor[c, t]
            factor[r, c] = rest / factor[c, c] if c < r else np.sqrt(max(rest, 0.0) + floor)
        row = inverse[r]
        inverse_pivot = 1 / factor[r, r]
        for t in range(r):
            earlier = inverse[t]
            multiplier = factor[r, t] * inverse_pivot
            for c in range(t + 1):
                row[c] -= multiplier * earlier[c]
        row[r] = inverse_pivot
    return inverse


@vector_kernel
def whitening_matrices(covariances: Floats) -> Floats:
    """That of each covariance (count, d, d), in coordinates whose usual spread is about 1."""
    count, d, _ = covariances.shape
    matrices = empty((count, d, d))
    ridge = empty(d)
    for c in range(d):
        ridge[c] = _PIVOT_FLOOR / 100
    for j in range(count):
        matrix = _whitening_matrix(covariances[j], ridge)
        for r in range(d):
            for c in range(d):
                matrices[j, r, c] = matrix[r, c]
    return matrices
