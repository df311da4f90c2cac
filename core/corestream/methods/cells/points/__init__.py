"""How `cells` embeds points.

The cells are those of a pilot k-means. They cut across thin components, which a pilot mixture follows.
"""

from functools import partial
from typing import Any

import numpy as np

from corestream.arrays import Floats, Floats32, Labels
from corestream.geometry.flats import Geometry
from corestream.methods.base import Reduction
from corestream.methods.cells.embedding import Coordinates, Embedding
from corestream.methods.cells.points.extremes import costliest_rows
from corestream.methods.cells.points.frame import SUBSAMPLE, Frame, choose_frame
from corestream.methods.cells.points.pairs import rare_pair_shares
from corestream.methods.cells.points.pool import fit_pool
from corestream.methods.tuning import Tuning
from corestream.numerics.allocation import empty, zeros
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.distances import nearest_centers
from corestream.numerics.ordering import largest_rows
from corestream.numerics.pilot_models import (
    MAX_COORDINATE,
    PilotMixture,
    assign_centers,
    assign_components,
    fit_pilot_mixture,
    to_blocks,
)
from corestream.numerics.sampling import draw_rows, shares
from corestream.numerics.seeding import fit_pilot_kmeans
from corestream.numerics.threads import together


def embed(job: Reduction) -> Embedding:
    tuning = job.tuning
    frame, rows = choose_frame(job.values, job.k, tuning, job.rng)
    n, d = rows.shape
    blocks = to_blocks(rows, frame.origin, frame.scale)
    is_clipped = max(blocks.max(), -blocks.min()) == MAX_COORDINATE

    def find_cells(rng: np.random.Generator) -> Labels:
        count = _cell_count(job, d)
        subsample = frame.coordinates(rows.take(rng.integers(n, size=max(SUBSAMPLE, 16 * count)), 0))
        return assign_centers(blocks, fit_pilot_kmeans(subsample, count, 1, rng)[0])[0][:n]

    def find_components(rng: np.random.Generator) -> tuple[Labels, Floats32, Floats]:
        components, costs = assign_components(blocks, _fit_mixture(rows, frame, job, rng))
        return components[:n], costs[:n], _rarity_shares(costs[:n].view(np.int32), job.weights, rarity)

    count = 1 + int(tuning.extra_pilots * min(job.size / n, 0.8) ** 2)
    rarity = tuning.rarity / count
    for_cells, for_pairs, *for_pilots = job.rng.spawn(2 + count)
    tasks: list[Any] = [
        *(partial(find_components, rng) for rng in for_pilots),
        partial(rare_pair_shares, rows, job.weights, for_pairs),
        partial(costliest_rows, rows, blocks, frame, job),
        partial(find_cells, for_cells),
    ]
    (components, costs, scores), *others, pairs, costliest, cells = together(tasks)
    for _, _, rarities in others:
        scores += rarities
    if pairs is not None:
        scores += tuning.pairs * pairs
    if is_clipped:  # Clipping makes extreme outliers look alike.
        scores += shares(job.weights * nearest_centers(rows, frame.origin[None])[1])
    return Embedding(
        Coordinates(rows, frame.scale, frame.to_raw),
        cells * tuning.components + components,
        scores,
        partial(fit_pool, rows, frame, job),
        parts=tuning.components,
        extremes=np.concatenate([largest_rows(costs, job.extremes), *costliest]),
    )


def coordinates(
    geometry: Geometry, values: Floats, weights: Floats, cells: Labels, rng: np.random.Generator
) -> Coordinates:
    frame, rows = choose_frame(values, 1, Tuning(), rng)
    return Coordinates(rows, frame.scale, frame.to_raw)


@vector_kernel
def _rarity_shares(cost_bits: Labels, weights: Floats, total: float) -> Floats:
    """Scaled to sum to `total`. Bits 23 to 30 of a positive float32 are its exponent, which is its level."""
    # Neighbouring rows add to different sums, or each addition would wait for the last.
    masses = zeros((256, 4))
    for i in range(len(weights)):
        masses[np.uint64(cost_bits[i] >> 23), i & 3] += weights[i]
    rarities = empty(256)
    above = scale = 0.0
    for level in range(255, -1, -1):
        mass = masses[level, 0] + masses[level, 1] + masses[level, 2] + masses[level, 3]
        above += mass
        rarities[level] = 1 / above if above else 0.0
        scale += mass * rarities[level]
    result = empty(len(weights))
    for i in range(len(weights)):
        result[i] = weights[i] * rarities[np.uint64(cost_bits[i] >> 23)] * (total / scale)
    return result


def _cell_count(job: Reduction, d: int) -> int:
    """A sample that is too small to rake on the coordinates of eight cells gains more from finer strata."""
    raked = job.size // (job.tuning.cell_rows * (d + 3))
    # With under d² / 5 rows, a cell's covariance fits its heavy rows too well, which biases every merge.
    count = min(raked, 5 * job.size // d**2) if raked >= 8 else d // 3
    if not job.served:  # Raking's bias over its noise grows as features / √size, and adds up over a tree.
        count = min(count, max(int(6 * job.size**0.5) // (d + 3), 32))
    return min(max(count, 8), job.tuning.max_cells)


def _fit_mixture(rows: Floats, frame: Frame, job: Reduction, rng: np.random.Generator) -> PilotMixture:
    """Stochastic EM on four mini-batches in turn."""
    d = rows.shape[1]
    batch = SUBSAMPLE * (1 + (d > 16))
    subsample = frame.coordinates(rows.take(draw_rows(job.weights, 4 * batch, rng), 0))
    _, labels = fit_pilot_kmeans(subsample[:batch], min(batch // (3 * d), job.tuning.components), 1, rng)
    # Thin components that cross need 4 d steps to settle. The other bound is on the time.
    steps = max(3, min(4 * d, 240 // d))
    return fit_pilot_mixture(subsample, labels, 1e-6 * subsample[:batch].var(0) + 1e-10, steps)
