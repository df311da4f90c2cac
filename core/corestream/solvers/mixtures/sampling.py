"""Covariances for the whole stream, where few of a component's items were sampled for its many columns."""

from dataclasses import replace

import numpy as np

from corestream.arrays import Floats
from corestream.numerics.covariances import shrink_eigenvalues, spectrum
from corestream.solvers.mixtures.em import EM, Components
from corestream.solvers.mixtures.widths import blend

# With more sampled items per column than this, a covariance's sampling error changes nothing that matters.
_AMPLE_ITEMS_PER_COLUMN = 200
# n Gaussian rows give a whitened covariance a squared error of d (d + 1) / n. Real rows give this much more.
_HEAVY_TAILS = 1.5


def correct_for_sampling(em: EM, components: Components, count: int) -> Floats:
    """The covariances that all `count` items will show, from those that the sampled ones showed.

    Each first moves toward its estimate under `Observations.evened`, which has less noise. Its eigenvalues
    are then shrunk for the noise that is left.
    """
    widths = em.widths
    d = len(widths.floor)
    if not widths.matrices:
        return components.covariances
    errors = _errors(em, components)
    unsampled = 1 / np.maximum(count * (components.weights if len(errors) > 1 else np.ones(1)), 1)
    # A sample of every item has no error. This is the finite-population correction.
    scarce = np.flatnonzero((errors - unsampled) * d * _AMPLE_ITEMS_PER_COLUMN > 1)
    covariances = components.covariances.copy()
    if not len(scarce):
        return covariances
    targets = replace(em, data=em.data.evened()).run(components, 1, 0).components
    target_errors = np.minimum(_errors(em, targets), errors)
    if len(errors) > 1:
        metric = widths.blur(widths.shared(covariances, components.items))[0]
    else:
        metric = np.diag(widths.blur(covariances)[0].diagonal())
    for j in scarce:
        em.work.spend(4 * d**3)
        own, target = widths.blur(np.array([covariances[j], targets.covariances[j]]))
        gap = ((spectrum(own, target)[0] - 1) ** 2).sum()
        extra_error = errors[j] - target_errors[j]
        # The share of the gap that sampling alone explains. The rest is drift, and stays.
        trust = min(_HEAVY_TAILS * d * (d + 1) * extra_error / max(gap, 1e-300), 1)
        covariances[j] = blend(covariances[j], targets.covariances[j], trust)
        error = target_errors[j] + (1 - trust) ** 2 * extra_error - unsampled[j]
        if error > 0:
            covariances[j] = shrink_eigenvalues(covariances[j], metric, 1 / error)
    return covariances


def _errors(em: EM, components: Components) -> Floats:
    """For each covariance, one over the effective number of items behind it."""
    errors = 1 / np.maximum(components.items, 1)
    return np.array([components.weights**2 @ errors]) if em.widths.covariance_type == "tied" else errors
