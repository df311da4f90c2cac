"""Turns the mixture that suits a sample best into one that suits the rows that the sample stands for."""

from dataclasses import replace

import numpy as np

from corestream.arrays import Floats
from corestream.data.statistics import Statistics
from corestream.geometry.gaussians import Mixture
from corestream.numerics.covariances import flat_part, shrunk, spectrum
from corestream.solvers.em import Components, Problem, Sampling, pooled
from corestream.trees.retained import Retained

# With more rows per column than this, shrinkage changes nothing that matters.
_AMPLE_ROWS = 200
# Narrower nodes are raked to most of their second moments, which leaves little to borrow for.
_BORROWING_COLUMNS = 20
_BORROWING_STEPS = 2
# Parts whose rows per unit of weight differ by less than this have nothing to lend each other.
_EVEN = 0.1
# The part of the stream's own variance that the catch-all gets where it had none.
_CATCH_ALL_SPREAD = 0.1
_TINY = 1e-100


def generalised(
    problem: Problem, components: Components, sampling: Sampling, retained: Retained
) -> Components:
    exact = retained.statistics
    assert exact is not None
    whole = _whole(problem, exact)
    if len(components.weights) == 1 and whole is not None:
        return Components(components.weights, exact.mean[None], whole)
    if retained.exact:
        return components
    noise, (k, d) = sampling.noise, components.means.shape
    if problem.form == "full" and d >= _BORROWING_COLUMNS and noise.sum() * k * d * _AMPLE_ROWS > 1:
        components, noise = _with_borrowed_shapes(problem, components, sampling)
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


def _with_borrowed_shapes(
    problem: Problem, components: Components, sampling: Sampling
) -> tuple[Components, Floats]:
    """Covariances that lean on the parts that have many rows for their weight, and the noise that is left.

    Pending rows and young nodes are most of what is retained, but have little of the weight. Where the stream
    does not drift, they tell a component's shape as well as any other rows.
    """
    weights, density = problem.weights, problem.density(components)
    if np.ptp(sampling.richness) < _EVEN:
        return components, sampling.noise
    even = _evened(problem, density, sampling.richness)
    doubt = np.minimum((np.sqrt(sampling.noise) / weights) ** 2, 1)
    blend = weights + _trust(problem, components, even, doubt) * (even - weights)
    shapes = replace(problem, weights=blend).run(density, _BORROWING_STEPS, 0).components
    placed = problem.run(problem.density(replace(components, covariances=shapes.covariances)), 1, 0)
    noise = blend**2 * doubt + (blend - weights) ** 2 * (1 - doubt)
    return replace(placed.components, covariances=shapes.covariances), noise


def _evened(problem: Problem, density: Mixture, factors: Floats) -> Floats:
    """The weights times `factors`, scaled so that each component keeps its weight."""
    before, after = (
        density.log_densities(problem.rows, weights)[1]
        for weights in (problem.weights, problem.weights * factors)
    )
    scales = before / np.maximum(after, _TINY)
    return np.asarray(factors * np.concatenate([scales @ split for _, _, split in problem.splits(density)]))


def _trust(problem: Problem, components: Components, even: Floats, doubt: Floats) -> float:
    """The part of the gap between the covariances under the true and the `even` weights that is only noise.

    That is the best intensity of shrinkage toward a target (Ledoit and Wolf). `doubt` (n,) is the variance of
    each row's weight, relative to its square.
    """
    other = replace(problem, weights=even).run(problem.density(components), 1, 0).components
    shifts = other.means - components.means
    targets = other.covariances + shifts[:, None] * shifts[:, :, None]
    problem.work.spend(2 * targets.size * len(problem.floor))
    pairs = zip(problem.floored(targets), problem.floored(components.covariances), strict=True)
    gaps = [(np.log(np.maximum(spectrum(*pair)[0], _TINY)) ** 2).sum() for pair in pairs]

    between = problem.density(replace(components, covariances=(components.covariances + targets) / 2))
    rows, noise = np.flatnonzero(doubt), 0.0
    sampled = replace(problem, rows=problem.rows[rows], weights=np.ones(len(rows)))
    masses = np.maximum(components.weights, _TINY)[:, None]
    for part, log_densities, chances in sampled.splits(between):
        true, evened = chances * problem.weights[rows[part]], chances * even[rows[part]]
        # Squared Mahalanobis distances. Where the chance is 0 they are not used.
        squared = 2 * (between.log_peaks[:, None] - log_densities - np.log(np.maximum(chances, _TINY)))
        terms = true * (true - evened) / masses * np.where(chances > 0, squared, 0) ** 2
        noise += float(terms.sum(0) @ doubt[rows[part]])
    return float(np.clip(noise / max(components.weights @ gaps, _TINY), 0, 1))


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
