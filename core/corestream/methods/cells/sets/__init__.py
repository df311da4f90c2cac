"""How `cells` embeds line-sets, point-sets and incomplete points.

The best query of a small pool makes the cells. While its items keep their closest elements, a cell's cost is
a quadratic in its centre. An item's coordinates are its coefficients in that quadratic: its offset from the
centre, and the products uᵢuⱼ, where u is a line's direction, or marks a row's missing columns.
"""

from functools import partial

import numpy as np

from corestream.arrays import Floats, Labels
from corestream.geometry.crossings import candidate_centers
from corestream.geometry.flats import Flats, Geometry, Nearest, Sites, joined_sites
from corestream.geometry.lloyd import greedy_seeds, lloyd_steps
from corestream.methods.base import Reduction
from corestream.methods.cells.embedding import MAX_POOL_K, Coordinates, Embedding
from corestream.methods.cells.sets.float32_costs import Float32Costs, choose_frame, normalize_costs
from corestream.methods.cells.sets.pool import fit_pool, pilot_pool
from corestream.numerics.sampling import shares

# Wider items have their distance as their one coordinate.
_MAX_COLUMNS = 32


def embed(job: Reduction) -> Embedding:
    flats = job.kind.geometry.flats(job.values)
    weights = job.weights
    k = min(job.k, MAX_POOL_K)
    pilot = candidate_centers(flats, weights, 16, job.rng)
    if flats.geometry.colored:  # It must serve every set.
        pilot.colors[0] %= flats.lengths.min()
    (squared,) = flats.squared(pilot, len(pilot))
    frame = choose_frame(pilot, squared, weights)
    estimator = Float32Costs(flats, frame)
    costs, best = pilot_pool(flats, weights, estimator, shares(weights * squared), k, job.rng)
    nearest = flats.nearest(best)
    cost_shares = shares(weights * costs.max(0))
    mass = weights + cost_shares

    landmarks = None
    if count := job.tuning.landmarks:
        sites = joined_sites([best.take(slice(count)), candidate_centers(flats, mass, count, job.rng)])
        distances = estimator.measure(sites, 1)
        normalize_costs(distances, weights)
        landmarks = np.ascontiguousarray(np.sqrt(distances, out=distances).T)
    return Embedding(
        _coordinates(flats, best, nearest),
        nearest.labels.astype(np.int32),
        job.tuning.pilot_cost * cost_shares,
        partial(fit_pool, flats, weights, mass, frame, k),
        landmarks,
        costs,
    )


def coordinates(
    geometry: Geometry, values: Floats, weights: Floats, cells: Labels, rng: np.random.Generator
) -> Coordinates:
    """A node does not store its cells' centres, so they are fitted again."""
    flats = geometry.flats(values)
    weightings = weights * (cells == np.unique(cells)[:, None])
    sites = lloyd_steps(flats, weights, joined_sites(greedy_seeds(flats, weightings, 1, 4, rng)), 2)
    return _coordinates(flats, sites, flats.nearest(sites))


def _coordinates(flats: Flats, sites: Sites, nearest: Nearest) -> Coordinates:
    geometry = flats.geometry
    unit = np.sqrt(np.median(nearest.squared[:: 1 + len(flats) // 256]) or nearest.squared.max() or 1)
    if geometry.dim > _MAX_COLUMNS:
        return Coordinates(np.sqrt(nearest.squared)[:, None], np.array([1 / unit]), np.ones(1))
    centers = sites.points.take(nearest.labels, 0)
    rows = flats.closest_points(nearest.elements, centers) - centers
    if geometry.incomplete:
        rows = np.hstack([rows, np.isnan(flats.rows[:, 0, 0])])
    elif geometry.lines:
        directions = flats.rows[np.arange(len(flats)), nearest.elements, 1]
        first, second = np.triu_indices(geometry.dim) if geometry.dim <= 4 else np.diag_indices(geometry.dim)
        # The squares sum to 1, so the last one adds nothing.
        rows = np.hstack([rows, directions.take(first[:-1], 1) * directions.take(second[:-1], 1)])
    is_offset = np.arange(rows.shape[1]) < geometry.dim
    return Coordinates(rows, np.where(is_offset, 1 / unit, 1), is_offset.astype(float))
