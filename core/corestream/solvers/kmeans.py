"""The k-means solver, for any kind of item and any loss: greedy starts, Lloyd's steps, and swaps."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from corestream.arrays import Floats, sums_by
from corestream.geometry.flats import Flats, Geometry, Nearest, Sites, joined_sites, sites_at
from corestream.geometry.lloyd import best_additions, pilot_centers, update_centers
from corestream.geometry.losses import Loss
from corestream.numerics.sampling import sample_along, shares, shares_within
from corestream.solvers.job import typical_ceiling
from corestream.work import Work

MAX_STEPS = 300
TOLERANCE = 1e-6

# Starts and swaps run on a sample of this many items, or of this many per centre.
_SAMPLE = 4096
_SAMPLE_PER_CENTER = 16
_SEARCH_STEPS = 30
_SEARCH_TOLERANCE = 3e-4
_SWAP_STEPS = 6
# Swaps end after min(k + 2, _PATIENCE) in a row that each gain less than _REAL_GAIN × the cost.
_PATIENCE = 24
_REAL_GAIN = 2e-3
# The sample cannot tell close solutions apart, so this many are compared on all the items.
_FINALISTS = 3
# Most crossings of two sets are of the wrong elements, so sets need more tries than points.
_POINT_TRIALS = 6
_SET_TRIALS = 32
# Lines meet where they pass within this many times their median distance in the best solution so far.
_CROSSING_SCALE = 4.0
# The `distance` loss is approached through Huber losses whose scales are these shares of the mean distance.
_HUBER_SCALES = (1e-1, 1e-2, 1e-3, 1e-5, 1e-7)
# What Python adds to a step, in multiply-adds.
_OVERHEAD = 1e5


@dataclass(frozen=True, eq=False)
class Solution:
    sites: Sites
    nearest: Nearest
    cost: float
    converged: bool = False

    @property
    def used_sites(self) -> Sites:
        """The centres, without those that are left over when the cost is 0."""
        return self.sites if self.cost else self.sites.take(np.flatnonzero(np.bincount(self.nearest.labels)))


@dataclass(frozen=True, eq=False)
class KMeans:
    """The search for centres of some weighted items."""

    flats: Flats
    weights: Floats
    work: Work
    loss: Loss = field(default_factory=Loss)

    def solve(
        self,
        k: int,
        starts: int,
        rng: np.random.Generator,
        steps: int = MAX_STEPS,
        tolerance: float = TOLERANCE,
    ) -> Solution:
        """The best of several starts, improved by swaps."""
        sample = self._subsample(k, rng)
        found = list[Solution]()
        # A third of the work is left for swaps, and a third for the steps on all the items.
        while len(found) < starts and not (found and self.work.spent > self.work.limit / 3):
            found.append(sample.descend(sample._seed(k, rng), _SEARCH_STEPS, _SEARCH_TOLERANCE))
        finalists = [sample._swap_centers(start, rng) for start in sorted(found, key=_cost)[:_FINALISTS]]
        if self.flats.geometry.lines:
            finalists.append(sample._start_at_crossings(min(finalists, key=_cost), rng))
        best = min((self.descend(f.sites, _SEARCH_STEPS, _SEARCH_TOLERANCE) for f in finalists), key=_cost)
        return self.descend(self._seed(k, rng, best), steps, tolerance)

    def descend(self, sites: Sites, steps: int, tolerance: float = 0.0) -> Solution:
        """Lloyd's steps, reweighted for the loss, until one gains no more than `tolerance` of the cost."""
        best = current = self._assign(sites)
        total = float(self.weights.sum())
        ceiling = total * typical_ceiling(self.loss(best.nearest.squared))
        stages = self._stages(min(best.cost, ceiling) / total)
        for _ in range(steps):
            if not (best.cost and stages) or self.work.exhausted:
                break
            before = stages[0](current.nearest.squared)
            sites, nearest = _relocate_empty(current, self.flats.geometry)
            pull = self.weights * stages[0].influence(nearest.squared)
            current = self._assign(update_centers(self.flats, pull, sites, nearest))
            best = min(current, best, key=_cost)
            # The gain is summed item by item, since a far item's loss would take all the digits of a total.
            after = stages[0](current.nearest.squared)
            if self.weights @ (before - after) <= tolerance * min(float(self.weights @ after), ceiling):
                del stages[0]
        return replace(best, converged=not (best.cost and stages))

    def _stages(self, mean_loss: float) -> list[Loss]:
        """The losses to descend in turn. `distance` has a corner, which would hold a centre on an item."""
        if self.loss.name != "distance":
            return [self.loss]
        return [Loss("huber", max(share * mean_loss, math.ulp(0))) for share in _HUBER_SCALES]

    def _spend(self, centers: int) -> None:
        self.work.spend(self.flats.rows.size * centers + _OVERHEAD)

    def _assign(self, sites: Sites) -> Solution:
        self._spend(len(sites) + 8)  # The move that follows costs about as much as 8 centres.
        nearest = self.flats.nearest(sites)
        return Solution(sites, nearest, float(self.weights @ self.loss(nearest.squared)))

    def _subsample(self, k: int, rng: np.random.Generator) -> "KMeans":
        """Fewer items: a third drawn by weight, a third by cost, and a third evenly from rough clusters."""
        size = max(_SAMPLE, _SAMPLE_PER_CENTER * k)
        if len(self.flats) <= size:
            return self
        nearest = self._assign(pilot_centers(self.flats, self.weights, k, rng)).nearest
        in_cell = shares_within(nearest.labels, self.weights)
        sensitivity = (
            shares(self.weights) + shares(self.weights * self.loss(nearest.squared)) + shares(in_cell)
        )
        if self.flats.geometry.colored:  # Centres that serve the shortest set can serve every set.
            sensitivity[self.flats.lengths.argmin()] = sensitivity.sum()
        order = np.lexsort((nearest.squared, nearest.labels))
        sample = sample_along(order, sensitivity, self.weights, size, rng)
        return replace(self, flats=self.flats.take(sample.rows), weights=sample.weights)

    def _best_addition(self, costs: Floats | None, rng: np.random.Generator) -> tuple[Sites, Floats]:
        geometry = self.flats.geometry
        trials = _SET_TRIALS if geometry.lines or geometry.set_size > 1 else _POINT_TRIALS
        self._spend(2 * trials)
        return best_additions(self.flats, self.weights[None], costs, trials, self.loss, rng)

    def _seed(self, k: int, rng: np.random.Generator, start: Solution | None = None) -> Sites:
        """Greedy additions to `start`, until there are k centres or nothing is left to gain."""
        found, costs = ([start.sites], self.loss(start.nearest.squared)[None]) if start else ([], None)
        while sum(map(len, found)) < k and (costs is None or costs.any()):
            site, costs = self._best_addition(costs, rng)
            found.append(site)
        return joined_sites(found)

    def _start_at_crossings(self, best: Solution, rng: np.random.Generator) -> Solution:
        """A start at the places where many lines truly meet.

        Squares draw centres to where many lines pass fairly close, such as the cameras that they come from,
        and no swap leads away from there. Losses that weigh a near miss almost like a far one do not.
        """
        scale = _CROSSING_SCALE * float(np.sqrt(np.median(best.nearest.squared)))
        if not scale:
            return best
        bounded = replace(self, loss=Loss("tukey", scale))
        linear = replace(self, loss=Loss("distance"))
        sites = bounded._seed(len(best.sites), rng)
        for guide in (bounded, linear):
            best = guide._swap_centers(guide.descend(sites, _SWAP_STEPS, _SEARCH_TOLERANCE), rng)
            sites = best.sites
        return best

    def _swap_centers(self, best: Solution, rng: np.random.Generator) -> Solution:
        """Adds a centre, drops the one that is missed least, and keeps the change if it is a gain."""
        failures = 0
        patience = min(2 + len(best.sites), _PATIENCE)
        while failures < patience and best.cost and self.work.spent < self.work.limit * 2 / 3:
            added, _ = self._best_addition(self.loss(best.nearest.squared)[None], rng)
            more = self.descend(joined_sites([best.sites, added]), 2, _SEARCH_TOLERANCE)
            fewer = more.sites.take(np.delete(np.arange(len(more.sites)), self._least_missed(more)))
            trial = self.descend(fewer, _SWAP_STEPS, _SEARCH_TOLERANCE)
            failures = 0 if trial.cost < best.cost * (1 - _REAL_GAIN) else failures + 1
            best = min(best, trial, key=_cost)
        return best

    def _least_missed(self, solution: Solution) -> int:
        """The centre whose items would lose least by going to their second nearest."""
        self._spend(2 * len(solution.sites))
        labels = solution.nearest.labels
        table = self.flats.squared(solution.sites)
        table[labels, np.arange(len(labels))] = np.inf
        second = table.min(0)
        rise = self.weights * (self.loss(second) - self.loss(solution.nearest.squared))
        return int(sums_by(labels, np.where(np.isinf(second), np.inf, rise), len(table)).argmin())


def _cost(solution: Solution) -> float:
    return solution.cost


def _relocate_empty(solution: Solution, geometry: Geometry) -> tuple[Sites, Nearest]:
    """Gives each centre that serves nothing one of the farthest items, as scikit-learn does."""
    sites = solution.sites
    nearest = solution.nearest
    empty = np.flatnonzero(np.bincount(nearest.labels, minlength=len(sites)) == 0)
    if not len(empty):
        return sites, nearest
    farthest = np.argsort(-nearest.squared)[: min(len(empty), np.count_nonzero(nearest.squared))]
    empty = empty[: len(farthest)]
    points = sites.points.copy()
    colors = sites.colors.copy()
    labels = nearest.labels.copy()
    points[empty] = points[labels[farthest]]
    labels[farthest] = empty
    if geometry.colored:
        colors[empty] = nearest.elements[farthest]
    return Sites(points, colors), replace(nearest, labels=labels)


def best_centers(
    rows: Floats, weights: Floats, k: int, n_init: int, rng: np.random.Generator, work: Work
) -> Floats:
    """Up to k centres for points (n, d)."""
    return KMeans(Geometry(rows.shape[1]).flats(rows), weights, work).solve(k, n_init, rng).used_sites.points


def lloyd(rows: Floats, weights: Floats, centers: Floats, steps: int, work: Work) -> Floats:
    """`centers` after at most `steps` of Lloyd's steps on points (n, d)."""
    solver = KMeans(Geometry(rows.shape[1]).flats(rows), weights, work)
    return solver.descend(sites_at(centers), steps).sites.points
