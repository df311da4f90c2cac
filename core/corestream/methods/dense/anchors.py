"""Robust medians, called anchors, and the projection of sets onto them (section 2 of the line-set paper)."""

import math
from dataclasses import dataclass, replace

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.geometry.crossings import candidate_centers
from corestream.geometry.flats import Flats, Sites
from corestream.numerics.sampling import draw_rows

_MEDIAN_SAMPLE = 100
_MEDIAN_CANDIDATES = 32


@dataclass(frozen=True)
class Constants:
    """How dense a group must be."""

    k: int
    """The number of centres that the sensitivities are for."""
    keep: float
    """The share of the weight that each step keeps."""
    rounds: int
    """How often Algorithm 1 runs over the elements of a set."""


def proved_constants(k: int) -> Constants:
    """Those of Lemma 3.3, with τ = 1/20."""
    return Constants(k, (1 - 1 / 20) / (4 * k), k)


def robust_median(sets: Flats, weights: Floats, k: int, rng: np.random.Generator) -> Sites:
    """Definition 2.5, on a sample: the candidate whose nearest 15/(16k) of the sets cost the least."""
    sample = sets.take(draw_rows(weights, _MEDIAN_SAMPLE, rng))
    sites = candidate_centers(sample, np.ones(_MEDIAN_SAMPLE), _MEDIAN_CANDIDATES, rng)
    nearest = math.ceil(15 * _MEDIAN_SAMPLE / (16 * k))
    best = np.sort(sample.squared(sites))[:, :nearest].sum(1).argmin()
    return sites.take(slice(best, best + 1))


def closest(distances: Floats, weights: Floats, share: float) -> Ints:
    """Equation 4, by weight: the fewest nearest sets that hold `share` of the weight, nearest first."""
    order = np.argsort(distances)
    held = np.cumsum(weights[order])
    return order[: np.searchsorted(held, share * held[-1]) + 1]


def projection(sets: Flats, elements: Ints) -> tuple[Floats, Flats]:
    """Definition 2.7, for one anchor: each set's element that moves onto it, and the sets of the others.

    Nothing needs to be moved: a point becomes the anchor, and a line keeps only its direction.
    """
    everyone = np.arange(len(sets))
    others = sets.rows.copy()
    others[everyone, elements] = others[:, 0]
    geometry = replace(sets.geometry, set_size=sets.geometry.set_size - 1)
    return sets.rows[everyone, elements], Flats(geometry, np.ascontiguousarray(others[:, 1:]))


def project_onto_medians(
    sets: Flats, weights: Floats, steps: int, constants: Constants, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """The inner loop of Algorithms 1 and 3: find a robust median, keep the closest sets, project onto it.

    Returns the sets that are left, and their elements (sets, steps, r, d) on each anchor in turn.
    """
    rows = np.arange(len(sets))
    moved = np.empty((len(sets), 0, *sets.rows.shape[2:]))
    for _ in range(steps):
        # The i-th anchor of coloured sets has colour i, which is by then each set's first unmoved element.
        eligible = _first_elements(sets) if sets.geometry.colored else sets
        nearest = eligible.nearest(robust_median(eligible, weights[rows], constants.k, rng))
        kept = closest(nearest.squared, weights[rows], constants.keep)
        on_anchor, sets = projection(sets.take(kept), nearest.elements[kept])
        rows = rows[kept]
        moved = np.concatenate([moved[kept], on_anchor[:, None]], 1)
    return rows, moved


def _first_elements(sets: Flats) -> Flats:
    return Flats(replace(sets.geometry, set_size=1), np.ascontiguousarray(sets.rows[:, :1]))
