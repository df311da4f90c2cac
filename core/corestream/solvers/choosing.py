"""k-means when the number of centres, or the scale of the loss, is left to the fit."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from corestream.geometry.flats import Sites, sites_at
from corestream.geometry.losses import Loss
from corestream.limits import MAX_MAGNITUDE
from corestream.solvers.kmeans import KMeans, Solution
from corestream.solvers.targets import Targets, find_targets

CLEAR_ELBOW = 2.5
"""An elbow is clear from this ratio of slopes. Data without clusters gives about 1."""

# Past the targets of lines, centres are added in a rough order, which makes elbows of up to 5 by chance.
_SPLITTING_ELBOW = 7.0
# A chosen scale is this many times the typical distance of an item from its centre.
_SCALE_FACTORS = {"huber": 1.5, "tukey": 5.0}
# The scale is measured again on the fit that it gave, until it moves by less than this factor.
_SCALE_ROUNDS = 3
_SETTLED = 1.4
# The slope after k is measured up to this × k + 1.
_LOOKAHEAD = 1.25
# With fewer items than this for each centre, costs fall by chance.
_ITEMS_PER_CENTER = 3
# Slopes below this, in log cost per log k, count as this over the number of columns.
_LEAST_SLOPE = 0.1
# Distances below this share of the largest coordinate are rounding.
_ROUNDING = 1e-12
_PATH_STARTS = 3
_PATH_STEPS = 20
_PATH_TOLERANCE = 3e-4


@dataclass(frozen=True)
class Trial:
    """How one k did."""

    cost: float
    converged: bool
    elbow: float | None


@dataclass(frozen=True, eq=False)
class Choice:
    k: int
    start: Sites
    """Good centres for that k, which steps on all the items will improve."""
    loss: Loss
    trials: dict[int, Trial]
    targets: int | None = None
    """If `start` is where lines truly meet, the number of such places. Another search could leave them."""


def choose_k_and_scale(
    solver: KMeans, ks: Sequence[int], auto_scale: bool, rng: np.random.Generator
) -> Choice:
    """The best of `ks`, which are in order. With `auto_scale`, the scale of the loss is chosen too."""
    name = solver.loss.name
    tried = _with_neighbours(ks) if len(ks) > 1 else list(ks)
    sample = solver.subsample(tried[-1], rng)
    if solver.flats.geometry.lines and (
        targets := find_targets(solver.flats, solver.weights, tried[-1], rng, solver.work)
    ):
        loss = (
            Loss(name, min(_SCALE_FACTORS[name] * targets.noise, MAX_MAGNITUDE))
            if auto_scale
            else solver.loss
        )
        path = _path_from_targets(replace(sample, loss=loss), tried, targets)
        trials = _trials(replace(solver, loss=loss), ks, path)
        # Targets that are very close together are found as one, and show as an elbow a little further on.
        near = [
            k for k in _elbows_from(trials, _SPLITTING_ELBOW) if targets.count <= k <= _horizon(targets.count)
        ]
        count = max(near, key=lambda k: trials[k].elbow or 0, default=targets.count)
        k = next((k for k in ks if k >= count), ks[-1])
        return Choice(k, path[k].sites, loss, trials, count)
    if not auto_scale:
        return _choice(solver, ks, _path_by_dropping(sample, tried, rng))
    pilot = replace(sample, loss=Loss("distance")).solve(ks[-1], 1, rng, _PATH_STEPS, _PATH_TOLERANCE)
    scale = _scale_at(sample, pilot.sites)
    for _ in range(_SCALE_ROUNDS):
        loss = Loss(name, scale)
        choice = _choice(
            replace(solver, loss=loss), ks, _path_by_dropping(replace(sample, loss=loss), tried, rng)
        )
        scale = _scale_at(sample, choice.start)
        if 1 / _SETTLED < scale / loss.scale < _SETTLED or solver.work.spent > solver.work.limit / 3:
            break
    return choice


def choose_scale_from(solver: KMeans, start: Sites) -> Choice:
    """The scale for steps from these centres."""
    for _ in range(_SCALE_ROUNDS):
        loss = Loss(solver.loss.name, _scale_at(solver, start))
        start = replace(solver, loss=loss).descend(start, _PATH_STEPS, _PATH_TOLERANCE).sites
    return Choice(len(start), start, loss, {})


def _horizon(k: int) -> int:
    return math.ceil(_LOOKAHEAD * k) + 1


def _with_neighbours(ks: Sequence[int]) -> list[int]:
    """With one k below them and two above, so that the first and the last have a slope on each side."""
    return sorted({max(ks[0] - 1, 1), *ks, ks[-1] + 1, _horizon(ks[-1])})


def _path_by_dropping(sample: KMeans, ks: Sequence[int], rng: np.random.Generator) -> dict[int, Solution]:
    """A solution for each k. Too many centres miss no cluster, and duplicates are the first to be dropped."""
    path: dict[int, Solution] = {}
    for k in reversed(ks):
        larger = path.get(k + 1)
        if larger is None:
            found = sample.solve(k, _PATH_STARTS, rng, _PATH_STEPS, _PATH_TOLERANCE).sites
        elif len(larger.sites) > k:
            found = larger.sites.take(np.delete(np.arange(k + 1), sample.least_missed(larger)))
        else:
            found = larger.sites
        path[k] = sample.descend(found, _PATH_STEPS, _PATH_TOLERANCE)
    return path


def _path_from_targets(sample: KMeans, ks: Sequence[int], targets: Targets) -> dict[int, Solution]:
    return {k: sample.descend(sites_at(targets.points[:k]), _PATH_STEPS, _PATH_TOLERANCE) for k in ks}


def _trials(solver: KMeans, ks: Sequence[int], path: Mapping[int, Solution]) -> dict[int, Trial]:
    """With costs on all the items, where the path had a sample."""
    costs = {k: solver.descend(path[k].sites, 0).cost for k in sorted(path)}
    elbows = _elbows(costs, solver)
    return {k: Trial(costs[k], path[k].converged, elbows.get(k)) for k in ks}


def _elbows_from(trials: Mapping[int, Trial], least: float) -> list[int]:
    return [k for k, trial in trials.items() if (trial.elbow or 0) >= least]


def _choice(solver: KMeans, ks: Sequence[int], path: Mapping[int, Solution]) -> Choice:
    """The last clear elbow. If there is none: 1 if it is offered, or else the sharpest."""
    trials = _trials(solver, ks, path)
    elbows = {k: trial.elbow for k, trial in trials.items() if trial.elbow is not None}
    if clear := _elbows_from(trials, CLEAR_ELBOW):
        k = clear[-1]
    else:
        k = max(elbows, key=elbows.__getitem__) if elbows and ks[0] > 1 else ks[0]
    return Choice(k, path[k].sites, solver.loss, trials)


def _elbows(costs: Mapping[int, float], solver: KMeans) -> dict[int, float]:
    """For each inner k: the slope of log cost against log k just before it, over the steepest after it."""
    n = len(solver.flats)
    rounding = (_ROUNDING * float(np.nanmax(np.abs(solver.flats.rows[:, :, 0]), initial=0))) ** 2
    floor = max(float(solver.weights.sum() * solver.loss(np.array(rounding))), math.ulp(0))
    ks = np.array([k for k in costs if k < n])
    if len(ks) < 3:
        return {}
    # Each centre could meet one item exactly, so a cost is per degree of freedom that is left.
    heights = np.minimum.accumulate(np.log(np.maximum([costs[k] for k in ks], floor)) - np.log1p(-ks / n))
    steps = np.log(ks)
    elbows = {}
    for i in range(1, len(ks) - 1):
        if i > 1 and ks[i] * _ITEMS_PER_CENTER > n:
            break
        later = slice(i + 1, max(i + 2, int(ks.searchsorted(_horizon(ks[i]), "right"))))
        before = (heights[i - 1] - heights[i]) / (steps[i] - steps[i - 1])
        after = ((heights[i] - heights[later]) / (steps[later] - steps[i])).max()
        elbows[int(ks[i])] = float(before / max(after, _LEAST_SLOPE / solver.flats.geometry.dim))
    return elbows


def _scale_at(sample: KMeans, sites: Sites) -> float:
    """The loss's multiple of the weighted median distance to a centre, of the items that are not on one."""
    squared = sample.descend(sites, 0).nearest.squared
    away = squared > (_ROUNDING * np.abs(sites.points).max()) ** 2
    if not away.any():
        return 1.0
    median = np.quantile(squared[away], 0.5, weights=sample.weights[away], method="inverted_cdf")
    return min(_SCALE_FACTORS[sample.loss.name] * math.sqrt(median), MAX_MAGNITUDE)
