"""Turns the mixture that suits a sample best into one that suits the rows that the sample stands for."""

from dataclasses import replace

import numpy as np

from corestream.arrays import Floats
from corestream.numerics.covariances import flat_part, shrunk
from corestream.retained import Retained
from corestream.solvers.em import Components, Problem, pooled
from corestream.statistics import Statistics

# With more rows per column than this, shrinkage changes nothing that matters.
_AMPLE_ROWS = 200
# The part of the stream's own variance that the catch-all gets where it had none.
_CATCH_ALL_SPREAD = 0.1


def generalised(problem: Problem, components: Components, noise: Floats, retained: Retained) -> Components:
    """`noise` (n,) is the variance that sampling gave each row's weight."""
    exact = retained.statistics
    assert exact is not None
    whole = _whole(problem, exact)
    if len(components.weights) == 1 and whole is not None:
        return Components(components.weights, exact.mean[None], whole)
    if retained.exact:
        return components
    if problem.matrices:
        components = _with_shrinkage(problem, components, noise)
    if whole is None:
        whole = (np.diag(exact.variance))[None]
    return _with_catch_all(problem, components, whole)


def _whole(problem: Problem, exact: Statistics) -> Floats | None:
    """The stream's exact covariance in the problem's form, if it is known."""
    if problem.matrices:
        return None if exact.covariance is None else exact.covariance[None]
    variances = exact.variance if problem.form == "diag" else np.full_like(exact.mean, exact.variance.mean())
    return variances[None, None]


def _with_shrinkage(problem: Problem, components: Components, noise: Floats) -> Components:
    variances, rows = np.zeros(len(components.weights)), np.flatnonzero(noise)
    sampled, noise = replace(problem, rows=problem.rows[rows], weights=np.ones(len(rows))), noise[rows]
    for part, _, chances in sampled.splits(problem.density(components)):
        variances += chances**2 @ noise[part]
    covariances, d = components.covariances.copy(), len(problem.floor)
    if problem.form == "tied":
        metric, masses, variances = (
            np.diag(problem.floored(covariances)[0].diagonal()),
            np.ones(1),
            noise.sum()[None],
        )
    else:
        metric, masses = problem.floored(pooled(components.weights, covariances))[0], components.weights
    for j in np.flatnonzero(masses**2 < _AMPLE_ROWS * d * variances):
        problem.work.spend(2 * d**3)
        covariances[j] = shrunk(covariances[j], metric, masses[j] ** 2 / variances[j])
    return replace(components, covariances=covariances)


def _with_catch_all(problem: Problem, components: Components, whole: Floats) -> Components:
    """Makes sure that one component has some spread in every direction in which the stream has.

    Discrete columns can leave each component flat somewhere. A row that was not sampled may then fit
    none of them, and would cost more than all the others together.
    """
    metric, covariances = problem.floored(whole)[0], components.covariances.copy()
    if problem.matrices:
        problem.work.spend(2 * covariances.size * len(metric))
        flats = [flat_part(covariance, metric) for covariance in covariances]
        counts = np.array([count for count, _ in flats]) - flat_part(whole[0], metric)[0]
        parts = np.array([part for _, part in flats])
    else:
        parts = whole * (covariances <= problem.floored(0 * whole))
        counts = np.count_nonzero(parts, (1, 2))
    if counts.min() > 0:
        losses = np.where(components.weights > 0, components.weights, np.inf)[: len(counts)] * counts
        covariances[losses.argmin()] += _CATCH_ALL_SPREAD * parts[losses.argmin()]
    return replace(components, covariances=covariances)
