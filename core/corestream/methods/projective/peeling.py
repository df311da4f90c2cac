"""Sensitivities from ℓ∞ coresets, by peeling them off one after another (section E)."""

import itertools
from collections.abc import Callable

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.numerics.deferred import scipy

LInfinityCoreset = Callable[[Ints], Ints]
"""Of the given row numbers, some whose largest cost is within 1 + ε of the largest of all, for any query."""

# From this first term on, a logarithm gives a harmonic sum to 1e-10, and two digammas start to cancel.
_LONG_SUM = 3e4


def sensitivities(rows: Ints, epsilon: float, coreset: LInfinityCoreset, rounds: int | None = None) -> Floats:
    """Algorithm E.2: of these row numbers, those in the i-th ℓ∞ coreset get (1 + ε)/i.

    Rows that are left after `rounds` coresets get the bound of the next one, which the same proof gives.
    """
    bounds = np.empty(len(rows))
    left = np.arange(len(rows))
    for i in itertools.count(1):
        bounds[left] = (1 + epsilon) / i
        if not len(left) or (rounds is not None and i > rounds):
            break
        left = left[~np.isin(rows[left], coreset(rows[left]))]
    return bounds


def weighted_sensitivities(weights: Floats, epsilon: float, coreset: LInfinityCoreset) -> Floats:
    """Algorithm E.4: E.2 on copies of each row, which are counted and never stored.

    A coreset stays the same until one of its rows has no copy left, so those rounds are taken at once.
    """
    copies = copies_of(weights, epsilon)
    bounds = np.zeros(len(weights))
    i = 1.0
    while copies.any():
        members = coreset(np.flatnonzero(copies))
        fewest = copies[members].min()
        bounds[members] += (1 + epsilon) ** 2 * _harmonic(i, fewest)
        copies[members] -= fewest
        i += fewest
    return bounds


def queued_sensitivities(weights: Floats, epsilon: float, queues: list[Ints]) -> Floats:
    """Algorithm E.4 in closed form, when the ℓ∞ coreset is the first row left in each of these queues.

    A row then joins the coreset once all copies ahead of it are gone, and stays for as many rounds as it
    has copies.
    """
    copies = copies_of(weights, epsilon)
    ahead = np.zeros(len(weights))
    for queue in queues:
        ahead[queue[1:]] = np.cumsum(copies[queue[:-1]])
    return (1 + epsilon) ** 2 * _harmonic(ahead + 1, copies)


def copies_of(weights: Floats, epsilon: float) -> Floats:
    """h(p) in Theorem E.7. They are floats, because weights may differ by more than any integer holds."""
    return np.asarray(np.ceil(weights / weights.min() / epsilon))


def _harmonic(first: Floats | float, terms: Floats | float) -> Floats:
    """1/first + 1/(first + 1) + …, for this many terms."""
    short = scipy.special.digamma(first + terms) - scipy.special.digamma(first)
    return np.where(np.less(first, _LONG_SUM), short, np.log1p(terms / (first - 0.5)))
