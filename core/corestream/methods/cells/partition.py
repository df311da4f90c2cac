"""The rows, cut two ways: into round cells, as k-means sees them, and among a pilot mixture's components.

Round cells cut across thin components, and thin components run through many cells, so each needs the other.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from corestream.arrays import Floats, Ints, Labels, Singles
from corestream.methods.cells.frame import Frame, frame_of
from corestream.methods.cells.moments import sorted_offsets
from corestream.numerics.ordering import runs_of
from corestream.numerics.products import run_products
from corestream.numerics.sampling import drawn
from corestream.numerics.seeding import rough_clusters
from corestream.numerics.sketches import (
    FARTHEST,
    blocks_of,
    likeliest_components,
    nearest_seeds,
    rough_mixture,
    whitener,
)
from corestream.numerics.threads import by_halves, together

# A cell should keep several rows for each of the d + 3 sums that it is raked to.
ROWS_PER_SUM = 6
MOST_CELLS = 32
# The pilot needs this many steps per column to settle on thin components that cross, up to a bound on work.
PILOT_STEPS_PER_COLUMN = 4
PILOT_STEPS_TIMES_COLUMNS = 240
# It takes its steps on these batches in turn.
PILOT_ROWS = 1024
PILOT_BATCHES = 4
PILOT_RIDGE = 1e-6

CELL, COMPONENT, WHOLE = range(3)


@dataclass(frozen=True, eq=False)
class Groups:
    """The exact moments, in the frame's coordinates, of each cell, each component and the whole."""

    weights: Floats
    means: Floats
    covariances: Floats
    whiteners: Floats


@dataclass(frozen=True, eq=False)
class Partition:
    """Rows are sorted into runs that share a cell and a component. Arrays of length n are in that order."""

    frame: Frame
    order: Ints
    """(n,) the position of each row in the input."""
    starts: Ints
    weights: Floats
    offsets: Singles
    """(n, d) coordinates less those of the run's first row, which single precision can hold."""
    surprise: Singles
    """(n,) twice each row's φ under the pilot mixture."""
    run_groups: Ints
    """(runs, 3) the group of each run as a CELL, a COMPONENT and the WHOLE."""
    run_shifts: Floats
    """(runs, 3, d) the run's first row less the mean of each of those groups."""
    groups: Groups


def partition_of(rows: Floats, weights: Floats, size: int, k: int, rng: np.random.Generator) -> Partition:
    n, d = rows.shape
    frame = frame_of(rows, k, rng)
    wanted = int(np.clip(size // (ROWS_PER_SUM * (d + 3)), 4, MOST_CELLS))
    seeds = rough_clusters(frame.probes, wanted, 1, rng)[0]
    maps, penalties = _pilot(rows, weights, frame, k, rng)
    cells, parts = len(seeds), len(penalties)

    def labelled(some: Floats) -> tuple[Labels, Singles]:
        blocks = blocks_of(some, frame.origin, frame.scale)
        components, surprise = likeliest_components(blocks, maps, penalties, False)
        return (nearest_seeds(blocks, seeds)[0] * parts + components)[: len(some)], surprise[: len(some)]

    halves = together([partial(labelled, some) for some in np.array_split(rows, 2)])
    labels, surprise = map(np.concatenate, zip(*halves, strict=True))
    order, all_starts = runs_of(labels.astype(np.int64), cells * parts)
    anchors = rows[order[all_starts[:-1].clip(0, n - 1)]]
    offsets = sorted_offsets(rows, labels, all_starts, anchors, frame.scale, FARTHEST)

    runs = np.flatnonzero(np.diff(all_starts))
    starts, weights, firsts = (
        np.append(all_starts[runs], n),
        weights.take(order),
        frame.coordinates(anchors[runs]),
    )
    run_groups = np.column_stack([runs // parts, cells + runs % parts, np.full(len(runs), cells + parts)])
    products = by_halves(
        lambda _, some, cuts: run_products(offsets[some], np.zeros(d), weights[some], cuts), starts
    )
    groups = _groups(np.concatenate(products), firsts, run_groups)
    shifts = firsts[:, None] - groups.means[run_groups]
    return Partition(frame, order, starts, weights, offsets, surprise.take(order), run_groups, shifts, groups)


def _pilot(
    rows: Floats, weights: Floats, frame: Frame, k: int, rng: np.random.Generator
) -> tuple[Singles, Singles]:
    d = rows.shape[1]
    some = drawn(weights, PILOT_BATCHES * PILOT_ROWS, rng)
    probes = frame.coordinates(rows.take(some, 0))
    first = probes[:PILOT_ROWS]
    labels = rough_clusters(first, int(np.clip(k, 8, 16)), 1, rng)[1]
    steps = max(3, min(PILOT_STEPS_PER_COLUMN * d, PILOT_STEPS_TIMES_COLUMNS // d))
    return rough_mixture(probes, labels, PILOT_RIDGE * first.var(0) + 1e-10, steps, False)


def _groups(products: Floats, firsts: Floats, run_groups: Ints) -> Groups:
    """Adds up the runs' moments, each taken about its own mean so that nothing cancels."""
    runs, d = firsts.shape
    run_weights = products[:, d, d]
    run_offsets = products[:, :d, d] / run_weights[:, None]
    scatters = products[:, :d, :d] - run_offsets[:, :, None] * products[:, None, d, :d]
    members = np.zeros((run_groups.max() + 1, runs))
    members[run_groups.T, np.arange(runs)] = 1
    weights = members @ run_weights
    members /= np.where(weights > 0, weights, 1)[:, None]
    means = members * run_weights @ (firsts + run_offsets)
    gaps = (firsts + run_offsets - means[:, None]) * np.sqrt(members * run_weights)[:, :, None]
    covariances = (members @ scatters.reshape(runs, -1)).reshape(-1, d, d) + gaps.transpose(0, 2, 1) @ gaps
    ridge = 1e-12 * covariances[-1].diagonal().clip(1e-2, 1)
    return Groups(weights, means, covariances, np.array([whitener(matrix, ridge) for matrix in covariances]))
