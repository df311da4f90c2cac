"""How `cells` embeds points.

The cells are those of a pilot k-means. They cut across thin components, which a pilot mixture follows.
"""

from functools import partial
from typing import Any

import numpy as np

from corestream.arrays import Floats, Floats32, Labels, sums_by
from corestream.geometry.flats import Geometry
from corestream.methods.base import Reduction
from corestream.methods.cells.embedding import Coordinates, Embedding
from corestream.methods.cells.points.extremes import rough_costs
from corestream.methods.cells.points.frame import SUBSAMPLE, Frame, choose_frame
from corestream.methods.cells.points.pairs import rare_pair_shares
from corestream.methods.cells.points.pool import fit_pool
from corestream.methods.tuning import Tuning
from corestream.numerics.distances import nearest_centers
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

    def find_cells(rng: np.random.Generator) -> tuple[Labels, Floats]:
        count = _cell_count(job, d)
        subsample = frame.coordinates(rows.take(rng.integers(n, size=max(SUBSAMPLE, 16 * count)), 0))
        cells, _ = assign_centers(blocks, fit_pilot_kmeans(subsample, count, 1, rng)[0])
        return cells[:n], tuning.pairs * rare_pair_shares(rows, job.weights, rng)

    def find_components(rng: np.random.Generator) -> tuple[Labels, Floats32, Floats]:
        components, costs = assign_components(blocks, _fit_mixture(rows, frame, job, rng))
        return components[:n], costs[:n], _rarity_shares(costs[:n], job.weights)

    count = 1 + int(tuning.extra_pilots * min(job.size / n, 1))
    first, *others = job.rng.spawn(1 + count)
    tasks: list[Any] = [
        *(partial(find_components, rng) for rng in others),
        partial(rough_costs, rows, frame, job),
        partial(find_cells, first),
        lambda: max(blocks.max(), -blocks.min()) == MAX_COORDINATE,
    ]
    *pilots, rough, (cells, scores), is_clipped = together(tasks)
    scores += tuning.rarity / count * sum(rarity for _, _, rarity in pilots)
    if is_clipped:  # Clipping makes extreme outliers look alike.
        scores += shares(job.weights * nearest_centers(rows, frame.origin[None])[1])
    components, costs, _ = pilots[0]
    return Embedding(
        Coordinates(rows, frame.scale, frame.to_raw),
        cells,
        cells * tuning.components + components,
        scores,
        partial(fit_pool, rows, frame, job),
        rough_costs=[costs, *rough] if rough else (),
    )


def coordinates(
    geometry: Geometry, values: Floats, weights: Floats, cells: Labels, rng: np.random.Generator
) -> Coordinates:
    frame, rows = choose_frame(values, 1, Tuning(), rng)
    return Coordinates(rows, frame.scale, frame.to_raw)


def _rarity_shares(costs: Floats32, weights: Floats) -> Floats:
    # Bits 23 to 30 of a positive float32 are its exponent.
    levels = np.right_shift(costs.view(np.int32), 23, dtype=np.int64)
    masses = sums_by(levels, weights)
    rarities = 1 / masses[::-1].cumsum()[::-1]
    return np.asarray(weights * (rarities / (masses @ rarities)).take(levels))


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
