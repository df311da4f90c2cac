"""The rows, partitioned twice: into the round cells of a pilot k-means, and a pilot mixture's components.

Round cells cut across thin components, and thin components run through many cells, so each needs the other.

A group is a cell, a component, or the whole. A run is the rows that share both a cell and a component. Rows
are sorted by run, so one pass gives each run's moments, and each group's moments are sums of those.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from corestream.arrays import Floats, Floats32, Ints, Labels
from corestream.methods.cells.points.frame import Frame, choose_frame
from corestream.methods.cells.points.runs import sorted_offsets
from corestream.numerics.ordering import sort_by_label
from corestream.numerics.pilot_models import (
    MAX_COORDINATE,
    PilotMixture,
    assign_centers,
    assign_components,
    fit_pilot_mixture,
    to_blocks,
    whitening_matrix,
)
from corestream.numerics.products import gram_matrices
from corestream.numerics.sampling import draw_rows
from corestream.numerics.seeding import fit_pilot_kmeans
from corestream.numerics.threads import by_halves, together

# Cells = sampled rows / (ROWS_PER_FEATURE × (d + 3)), from 4 to MAX_CELLS: each is raked on d + 3 features.
ROWS_PER_FEATURE = 6
MAX_CELLS = 32
# Steps of EM = min(PILOT_STEPS_PER_COLUMN × d, PILOT_WORK / d), and at least 3. Thin components that cross
# need the first to settle, and the second bounds the time.
PILOT_STEPS_PER_COLUMN = 4
PILOT_WORK = 240
# EM takes its steps on this many mini-batches in turn, of this many rows.
PILOT_BATCHES = 4
PILOT_BATCH_ROWS = 1024
# This × a column's variance is added to each component's variance in it.
PILOT_RIDGE = 1e-6

# The three groupings.
CELL, COMPONENT, WHOLE = range(3)


@dataclass(frozen=True, eq=False)
class Groups:
    """The exact moments, in the frame's coordinates, of the cells, then the components, then the whole."""

    weights: Floats
    means: Floats
    covariances: Floats
    whitenings: Floats
    """The inverse Cholesky factor of each covariance."""


@dataclass(frozen=True, eq=False)
class Partition:
    """Arrays of length n are in order of run."""

    frame: Frame
    order: Ints
    """(n,) the position of each row in the input."""
    starts: Ints
    """(runs + 1,) where each run begins, and then n."""
    weights: Floats
    offsets: Floats32
    """(n, d) coordinates less those of the run's first row, which are small enough for float32."""
    pilot_costs: Floats32
    """(n,) twice each row's negative log-likelihood under the pilot mixture, shifted to be at least 2."""
    run_groups: Ints
    """(runs, 3) the group of each run in each grouping."""
    run_shifts: Floats
    """(runs, 3, d) the run's first row less the mean of each of those groups."""
    groups: Groups


def partition_rows(rows: Floats, weights: Floats, size: int, k: int, rng: np.random.Generator) -> Partition:
    """A partition with as many cells as a sample of `size` rows can be raked to."""
    n, d = rows.shape
    frame = choose_frame(rows, k, rng)
    wanted_cells = int(np.clip(size // (ROWS_PER_FEATURE * (d + 3)), 4, MAX_CELLS))
    centers, _ = fit_pilot_kmeans(frame.subsample, wanted_cells, 1, rng)
    mixture = _fit_mixture(rows, weights, frame, k, rng)
    cells = len(centers)
    components = len(mixture.penalties)

    def label_rows(half: Floats) -> tuple[Labels, Floats32]:
        blocks = to_blocks(half, frame.origin, frame.scale)
        component, costs = assign_components(blocks, mixture)
        cell, _ = assign_centers(blocks, centers)
        return (cell * components + component)[: len(half)], costs[: len(half)]

    halves = together([partial(label_rows, half) for half in np.array_split(rows, 2)])
    labels, pilot_costs = map(np.concatenate, zip(*halves, strict=True))
    order, label_starts = sort_by_label(labels, cells * components)
    anchors = rows[order[label_starts[:-1].clip(0, n - 1)]]
    offsets = sorted_offsets(rows, labels, label_starts, anchors, frame.scale, MAX_COORDINATE)
    weights = weights.take(order)

    # Each label that has rows is a run.
    runs = np.flatnonzero(np.diff(label_starts))
    starts = np.append(label_starts[runs], n)
    first_rows = frame.coordinates(anchors[runs])
    run_groups = np.column_stack(
        [runs // components, cells + runs % components, np.full(len(runs), cells + components)]
    )
    grams = by_halves(
        lambda _, half, half_starts: gram_matrices(offsets[half], np.zeros(d), weights[half], half_starts),
        starts,
    )
    groups = _group_moments(np.concatenate(grams), first_rows, run_groups)
    shifts = first_rows[:, None] - groups.means[run_groups]
    return Partition(
        frame, order, starts, weights, offsets, pilot_costs.take(order), run_groups, shifts, groups
    )


def _fit_mixture(
    rows: Floats, weights: Floats, frame: Frame, k: int, rng: np.random.Generator
) -> PilotMixture:
    d = rows.shape[1]
    subsample = frame.coordinates(rows.take(draw_rows(weights, PILOT_BATCHES * PILOT_BATCH_ROWS, rng), 0))
    first_batch = subsample[:PILOT_BATCH_ROWS]
    _, labels = fit_pilot_kmeans(first_batch, int(np.clip(k, 8, 16)), 1, rng)
    steps = max(3, min(PILOT_STEPS_PER_COLUMN * d, PILOT_WORK // d))
    return fit_pilot_mixture(
        subsample, labels, PILOT_RIDGE * first_batch.var(0) + 1e-10, steps, diagonal=False
    )


def _group_moments(grams: Floats, first_rows: Floats, run_groups: Ints) -> Groups:
    """A group's covariance is the scatter within its runs plus that between them, so nothing cancels."""
    runs, d = first_rows.shape
    run_weights = grams[:, d, d]
    mean_offsets = grams[:, :d, d] / run_weights[:, None]
    run_means = first_rows + mean_offsets
    scatters = grams[:, :d, :d] - mean_offsets[:, :, None] * grams[:, None, d, :d]

    # membership[g, r] is 1 / the weight of group g if run r is in it, and otherwise 0.
    membership = np.zeros((run_groups.max() + 1, runs))
    membership[run_groups.T, np.arange(runs)] = 1
    weights = membership @ run_weights
    membership /= np.where(weights > 0, weights, 1)[:, None]
    means = membership * run_weights @ run_means
    within = (membership @ scatters.reshape(runs, -1)).reshape(-1, d, d)
    deviations = (run_means - means[:, None]) * np.sqrt(membership * run_weights)[:, :, None]
    covariances = within + deviations.transpose(0, 2, 1) @ deviations

    ridge = 1e-12 * covariances[-1].diagonal().clip(1e-2, 1)
    whitenings = np.array([whitening_matrix(covariance, ridge) for covariance in covariances])
    return Groups(weights, means, covariances, whitenings)
