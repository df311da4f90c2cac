"""Groups of sets that are so alike that none can matter much more than the others (section 3)."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.geometry.flats import Flats, Geometry
from corestream.methods.dense.anchors import Constants, project_onto_medians

DenseGroup = Callable[[Flats, Floats, Constants, np.random.Generator], Ints]

# Every step is a pass over the sets, so larger sets are compared by this many of their elements.
MAX_STEPS = 8


@dataclass(frozen=True, eq=False)
class Peeling:
    """The result of taking dense groups off the sets, one after another."""

    sensitivity: Floats
    groups: list[Ints]
    """In the order in which they were peeled off. The last holds the sets that were left over, if any."""


def steps_for(geometry: Geometry) -> int:
    return min(geometry.set_size, MAX_STEPS)


def cs_dense(sets: Flats, weights: Floats, constants: Constants, rng: np.random.Generator) -> Ints:
    """Algorithm 1, CS-DENSE: a group of point-sets, each with sensitivity at most 2k × its share of it."""
    group = np.arange(len(sets))
    for _ in range(constants.rounds):
        group = group[
            project_onto_medians(sets.take(group), weights[group], steps_for(sets.geometry), constants, rng)[
                0
            ]
        ]
    return group


def grouped_sensitivity(
    directions: Floats,
    weights: Floats,
    constants: Constants,
    rng: np.random.Generator,
    max_groups: int | None = None,
) -> Peeling:
    """Algorithm 2, GROUPED-SENSITIVITY, for sets whose i-th lines all pass through anchor i.

    Such a line is a point of colour i on the unit sphere, and a centre is two opposite ones of each colour.
    """
    _, m, d = directions.shape
    largest = np.take_along_axis(directions, np.abs(directions).argmax(2)[..., None], 2)
    spheres = Geometry(d, m, colored=True).flats(np.where(largest < 0, -directions, directions))
    on_spheres = replace(constants, k=m * constants.k)
    return peel_groups(cs_dense, spheres, weights, on_spheres, rng, max_groups)


def ls_dense(sets: Flats, weights: Floats, constants: Constants, rng: np.random.Generator) -> Ints:
    """Algorithm 3, LS-DENSE: a group of line-sets, each with sensitivity O(k) × its share of it."""
    rows, lines = project_onto_medians(sets, weights, steps_for(sets.geometry), constants, rng)
    # An incomplete row is free along its missing columns. With one of them, this is its line's direction.
    directions = np.isnan(lines[:, :, 0]).astype(float) if sets.geometry.incomplete else lines[:, :, 1]
    # Each group takes a fixed share of what is left, so the first is the largest.
    return rows[grouped_sensitivity(directions, weights[rows], constants, rng, max_groups=1).groups[0]]


def peel_groups(
    dense: DenseGroup,
    sets: Flats,
    weights: Floats,
    constants: Constants,
    rng: np.random.Generator,
    max_groups: int | None = None,
) -> Peeling:
    """Lines 1 to 7 of Algorithm 4, for at most `max_groups` groups.

    A set's sensitivity is its share of its group's weight. Those that are left over get 1.
    """
    sensitivity = np.ones(len(sets))
    left = np.arange(len(sets))
    groups: list[Ints] = []
    while len(left) and len(groups) != max_groups:
        found = dense(sets.take(left), weights[left], constants, rng)
        group = left[found]
        mean_weight = weights[left].mean()
        sensitivity[group] = weights[group] / weights[group].sum()
        groups.append(group)
        left = np.delete(left, found)
        # Line 2 stops at a group of one set. A heavy set stands for many, so it does not count as one.
        if len(group) == 1 and weights[group[0]] < 2 * mean_weight:
            break
    return Peeling(sensitivity, [*groups, left])
