"""The construction of "Coreset for Line-Sets Clustering" (Lotan, Shayda and Feldman, 2022)."""

import numpy as np

from corestream.arrays import Floats
from corestream.geometry.flats import Flats, Geometry
from corestream.methods.base import Reduction
from corestream.methods.dense.anchors import Constants
from corestream.methods.dense.groups import Peeling, cs_dense, ls_dense, peel_groups, steps_for
from corestream.methods.framework import framework_sample
from corestream.numerics.sampling import Sample

# The proof's constants soon shrink a group to one set, which is uniform sampling. These were measured:
# a larger share sweeps outliers into groups, and a second round costs time and gains nothing.
# Each group takes GROUP_SHARE of the weight that is left. Robust medians are found for k = MEDIAN_K.
GROUP_SHARE = 1 / 32
ROUNDS = 1
MEDIAN_K = 2


def dense_sample(job: Reduction) -> Sample:
    """Algorithm 4, with practical constants."""
    geometry = job.kind.geometry
    peeling = dense_sensitivities(
        geometry.flats(job.values), job.weights, practical_constants(geometry), job.rng
    )
    return framework_sample(
        job.weights, peeling.sensitivity, job.size, np.concatenate(peeling.groups), job.rng, job.protection
    )


def dense_sensitivities(
    sets: Flats, weights: Floats, constants: Constants, rng: np.random.Generator
) -> Peeling:
    """Each set's sensitivity by Algorithm 4."""
    return peel_groups(
        ls_dense if _has_lines(sets.geometry) else cs_dense, _without_padding(sets), weights, constants, rng
    )


def practical_constants(geometry: Geometry) -> Constants:
    """Constants with keep ** steps = GROUP_SHARE, over all the steps that make one group."""
    steps = steps_for(geometry) * (ROUNDS + _has_lines(geometry))
    return Constants(MEDIAN_K, GROUP_SHARE ** (1 / steps), ROUNDS)


def _has_lines(geometry: Geometry) -> bool:
    """A row with a missing value counts as the line along that column."""
    return geometry.lines or geometry.incomplete


def _without_padding(sets: Flats) -> Flats:
    """Sets of equal length, as the paper needs: a short one repeats an element, or gets far-away colours."""
    absent = np.isnan(sets.rows)
    if sets.geometry.incomplete or not absent.any():
        return sets
    low, high = np.nanmin(sets.rows), np.nanmax(sets.rows)
    filler = high + 10 * (high - low) if sets.geometry.colored else sets.rows[:, :1]
    return Flats(sets.geometry, np.where(absent, filler, sets.rows))
