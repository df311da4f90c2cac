"""From the retained rows to a finished mixture, and what its size costs in an information criterion."""

from dataclasses import dataclass, replace

import numpy as np

from corestream.arrays import Floats
from corestream.geometry.gaussians import UNSTACKED, CovarianceType, Mixture
from corestream.solvers.job import Job
from corestream.solvers.mixtures.em import EM, Components
from corestream.solvers.mixtures.evidence import read_evidence
from corestream.solvers.mixtures.sampling import correct_for_sampling
from corestream.solvers.mixtures.search import search
from corestream.solvers.mixtures.widths import widths_for
from corestream.work import Work

# The share of Akaike's optimism that is allowed for the search's choices. Raking removes most of the rest.
_SEARCH_OPTIMISM = 0.05


@dataclass(frozen=True)
class Start:
    """A request to search for k components, until `patience` rounds have gained nothing."""

    k: int
    patience: int
    seed: int


@dataclass(frozen=True, eq=False)
class Solution:
    weights: Floats
    means: Floats
    covariances: Floats
    """In scikit-learn's shape."""
    converged: bool
    steps: int
    item_weights: Floats
    """(k,) the share of the stream's weight that one observed item of each component stands for."""
    search_optimism: float
    """What choosing among local optima gained on the sample alone, per unit of weight."""


class MixtureSolver:
    """Fits any number of components to the same rows."""

    def __init__(self, job: Job, covariance_type: CovarianceType, variance_floor: float | None) -> None:
        self._retained = job.retained
        self._data, scales = read_evidence(job)
        self._widths = widths_for(scales, covariance_type, variance_floor)

    @property
    def effective_items(self) -> float:
        return self._data.effective_items

    def solve(self, start: Start | Mixture, steps: int, tolerance: float, work: Work) -> Solution:
        em = EM(self._data, self._widths, work)
        if isinstance(start, Mixture):
            run = em.run(start, steps, tolerance, "steps of EM")
        else:
            # Each k has its own random numbers, so its model does not depend on which others are tried.
            rng = np.random.default_rng([start.seed, start.k])
            run = em.run(search(em, start.k, start.patience, rng), steps, tolerance, "steps of EM")
        components = self._for_whole_stream(em, run.components)
        searched = isinstance(start, Start) and len(components) > 1
        unsampled = max(1 - self.effective_items / self._retained.head.count, 0)
        return Solution(
            weights=components.weights,
            means=components.means,
            covariances=self._widths.finish(components.covariances)[UNSTACKED[self._widths.covariance_type]],
            converged=run.converged,
            steps=run.steps,
            item_weights=components.weights / np.maximum(components.items, 1),
            search_optimism=_SEARCH_OPTIMISM * unsampled * (em.score(run) - run.cost) if searched else 0.0,
        )

    def penalty(self, solution: Solution, parameters: int) -> float:
        """The free `parameters`, each counted at the weight of one observed item.

        With unit weights and no sampling this is their number, as in the usual BIC and AIC. A component's own
        items count for its parameters, because those of a rare one are sampled far more densely.
        """
        each = self._widths.parameters
        shared = parameters - each * len(solution.weights)
        share = each * solution.item_weights.sum() + shared / self.effective_items
        return float(share * self._retained.head.total_weight)

    def _for_whole_stream(self, em: EM, components: Components) -> Components:
        """One component takes the stream's exact mean and covariance. More are corrected for sampling."""
        exact = self._retained.statistics
        assert exact is not None
        if len(components) == 1 and not self._widths.matrices:
            variances = self._widths.constrain(exact.variance)
            return replace(components, means=exact.mean[None], covariances=variances[None, None])
        if len(components) == 1 and exact.covariance is not None:
            return replace(components, means=exact.mean[None], covariances=exact.covariance[None].copy())
        if self._retained.exact:
            return components
        return replace(components, covariances=correct_for_sampling(em, components, exact.count))
