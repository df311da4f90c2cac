"""How `cells` embeds points.

They are partitioned twice: into the round cells of a pilot k-means, and among a pilot mixture's components.
Round cells cut across thin components, and thin components run through many cells, so each needs the other.
"""

from functools import partial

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
    count = min(max(job.size // (tuning.cell_rows * (d + 3)), 8, d // 3), tuning.max_cells)
    subsample = frame.coordinates(rows.take(job.rng.integers(n, size=max(SUBSAMPLE, 16 * count)), 0))
    centers, _ = fit_pilot_kmeans(subsample, count, 1, job.rng)
    mixture = _fit_mixture(rows, frame, job)

    def label_rows(half: Floats) -> list[Labels | Floats32]:
        blocks = to_blocks(half, frame.origin, frame.scale)
        found = (assign_centers(blocks, centers)[0], *assign_components(blocks, mixture))
        return [*(array[: len(half)] for array in found), np.array([blocks.max(), -blocks.min()])]

    halves = together([partial(label_rows, half) for half in (rows[: n // 2], rows[n // 2 :])])
    cells, components, costs, extents = map(np.concatenate, zip(*halves, strict=True))
    scores = tuning.pairs * rare_pair_shares(rows, job.weights, job.rng)
    # Bits 23 to 30 of a positive float32 are its exponent. Level 0 has the highest costs.
    levels = 255 - (costs.view(np.int32) >> 23).astype(np.int64)
    scores += tuning.rarity * shares(job.weights / sums_by(levels, job.weights).cumsum().take(levels))
    if extents.max() == MAX_COORDINATE:  # Clipped coordinates make extreme outliers look alike.
        scores += shares(job.weights * nearest_centers(rows, frame.origin[None])[1])
    return Embedding(
        Coordinates(rows, frame.scale, frame.to_raw),
        cells,
        cells * len(mixture.penalties) + components,
        scores,
        partial(fit_pool, rows, frame, job),
        rough_costs=lambda: [costs, *rough_costs(rows, frame, job)],
    )


def coordinates(
    geometry: Geometry, values: Floats, weights: Floats, cells: Labels, rng: np.random.Generator
) -> Coordinates:
    frame, rows = choose_frame(values, 1, Tuning(), rng)
    return Coordinates(rows, frame.scale, frame.to_raw)


def _fit_mixture(rows: Floats, frame: Frame, job: Reduction) -> PilotMixture:
    """Stochastic EM on four mini-batches in turn."""
    d = rows.shape[1]
    batch = SUBSAMPLE * (1 + (d > 16))
    subsample = frame.coordinates(rows.take(draw_rows(job.weights, 4 * batch, job.rng), 0))
    _, labels = fit_pilot_kmeans(subsample[:batch], min(batch // (3 * d), job.tuning.components), 1, job.rng)
    # Thin components that cross need 4 d steps to settle. The other bound is on the time.
    steps = max(3, min(4 * d, 240 // d))
    return fit_pilot_mixture(
        subsample, labels, 1e-6 * subsample[:batch].var(0) + 1e-10, steps, diagonal=False
    )
