"""Predicts each measure from the reference: a constant, or a daily or weekly cycle if that does better."""

import numpy as np

from corestream.arrays import Floats

DAY = 86_400
WEEK = 7 * DAY
# A cycle is fitted only to a reference that lasts this many periods. Then each fold's times of day occur in
# the other folds too.
PERIODS = 1.75
_FOLDS = 4
_DAILY_HARMONICS = (1, 3, 12)
# Three give each day of the week its own level.
_WEEKLY_HARMONICS = 3
# A richer design is taken if it leaves less than this share of the squared error.
_GAIN = 0.85
# In steps. Times of day that the reference lacks, as at night, then get its mean.
_RIDGE = 0.01


def cycle_designs(starts: Floats, ends: Floats, reference_seconds: float) -> list[Floats]:
    """Design matrices (steps, terms) for steps between these Unix times, from the plainest up."""

    def waves(period: float, harmonics: int) -> Floats:
        frequencies = np.arange(1, harmonics + 1) / period
        phases = 2 * np.pi * np.outer((starts + ends) / 2 % period, frequencies)
        # The mean of a wave over a step is its value at the middle, times this.
        damping = np.sinc(np.outer(ends - starts, frequencies))
        terms = np.hstack([damping * np.cos(phases), damping * np.sin(phases)])
        return np.asarray(terms[:, np.abs(terms).max(0) > 0.01])

    designs = [np.ones((len(starts), 1))]
    if reference_seconds >= PERIODS * DAY:
        designs += [np.hstack([designs[0], waves(DAY, harmonics)]) for harmonics in _DAILY_HARMONICS]
    if reference_seconds >= PERIODS * WEEK:
        designs += [np.hstack([daily, waves(WEEK, _WEEKLY_HARMONICS)]) for daily in (designs[0], designs[-1])]
    return list({design.shape[1]: design for design in reversed(designs)}.values())[::-1]


def prediction_errors(values: Floats, weights: Floats, split: int, designs: list[Floats]) -> Floats:
    """(groups, steps, measures) each value less its prediction. The first `split` steps are the reference.

    `weights` are (groups, steps). A stretch of the reference is predicted from the rest of it, so that its
    errors are like those of a stretch that has not been seen.
    """
    known = weights[:, :split, None]
    values = values - (known * values[:, :split]).sum(1, keepdims=True) / (
        known.sum(1, keepdims=True) + 1e-100
    )
    best = values.copy()
    least = np.full((len(values), 1, values.shape[2]), np.inf)
    for design in designs:
        errors = _errors(values, weights, split, design)
        squared = (known * errors[:, :split] ** 2).sum(1, keepdims=True)
        is_better = squared < _GAIN * least
        np.copyto(best, errors, where=is_better)
        np.copyto(least, squared, where=is_better)
    return np.asarray(best)


def _errors(values: Floats, weights: Floats, split: int, design: Floats) -> Floats:
    edges = [split * fold // _FOLDS for fold in range(_FOLDS + 1)]
    folds = list(map(slice, edges, edges[1:]))
    weighted = [design[fold].T * weights[:, None, fold] for fold in folds]
    grams = [terms @ design[fold] for terms, fold in zip(weighted, folds, strict=True)]
    sums = [terms @ values[:, fold] for terms, fold in zip(weighted, folds, strict=True)]
    gram = sum(grams, _RIDGE * np.eye(design.shape[1]))
    total = np.sum(sums, 0)
    errors = values.copy()
    errors[:, split:] -= design[split:] @ np.linalg.solve(gram, total)
    for fold, own_gram, own_sum in zip(folds, grams, sums, strict=True):
        errors[:, fold] -= design[fold] @ np.linalg.solve(gram - own_gram, total - own_sum)
    return errors
