"""The k-means solver, for any kind of item and any loss: greedy starts, swaps, and Lloyd's steps.

Small problems have few and deep local optima, so starts and swaps gain much. With many centres or columns the
optima cost nearly the same, and the time goes to many quick steps on fresh batches of the items.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from corestream.arrays import Floats, Ints, sums_by
from corestream.geometry.crossings import candidate_centers
from corestream.geometry.flats import Flats, Geometry, Nearest, Sites, joined_sites, sites_at
from corestream.geometry.lloyd import best_additions, pilot_centers, several_additions, update_centers
from corestream.geometry.losses import Loss
from corestream.numerics.sampling import sample_along, shares, shares_within
from corestream.solvers.batches import serve_far_items, step_on_batches
from corestream.solvers.job import typical_ceiling
from corestream.work import Work, report, watched_by

MAX_STEPS = 300
TOLERANCE = 1e-6

# The search is whole up to min(_FEW_CENTERS + (_WIDE / columns)², _MANY_CENTERS) centres. Past that, its
# effort falls with the square of k.
_FEW_CENTERS = 8
_MANY_CENTERS = 512
_WIDE = 256
# The default tolerance is (centres × columns / _LARGE)², from TOLERANCE to _LOOSEST.
_LARGE = 2**19
_LOOSEST = 0.05
# Starts and swaps run on a sample of 16 items per centre, from _SAMPLE to _AMPLE_SAMPLE, and at least 4 each.
_SAMPLE = 4096
_AMPLE_SAMPLE = 16_384
_SAMPLE_PER_CENTER = 16
_LEAST_PER_CENTER = 4
# With less effort, the rough clusters that guide sampling are fewer, down to this many.
_PILOT_CENTERS = 16
# With less effort, a swap moves up to this share of the centres.
_SWAPPED_AT_ONCE = 1 / 32
# Up to this effort, a default search has one start and no swaps.
_ONE_START = 0.1
# Items that then change cells make a refit gain 1.3 to 1.9 times what its first move does, on embeddings.
_REASSIGNED = 1.5
# The most distances in one table.
_TABLE = 2**22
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
    steps: int = 0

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
        tolerance: float | None = None,
    ) -> Solution:
        """The best of several starts, improved by swaps.

        With no `tolerance` it follows the size of the model. The solution's `nearest` and `cost` may then be
        from before its last move.
        """
        effort = self.effort(k)
        importance = None if len(self.flats) <= _SAMPLE and effort == 1 else self._importance(k, rng)
        sample = self._sample(k, importance, rng)
        finalists = sample._search(k, math.ceil(starts * effort), rng)
        if importance is not None and effort < 1:
            finalists = [
                step_on_batches(self.flats, self.weights, importance[1], sites, self.loss, self.work, rng)
                for sites in finalists
            ]
        default_tolerance = min(max((k * self.flats.geometry.dim / _LARGE) ** 2, TOLERANCE), _LOOSEST)
        report("steps on all items")
        if len(finalists) > 1:
            compared = (
                self.descend(sites, _SEARCH_STEPS, max(_SEARCH_TOLERANCE, default_tolerance))
                for sites in finalists
            )
            best = min(compared, key=_cost)
        else:
            best = self._assign(finalists[0])
        if effort < 1 and (
            served := serve_far_items(self.flats, self.weights, best.sites, best.nearest, self.loss)
        ):
            best = min(best, self._assign(served), key=_cost)
        sites = self._seed(k, rng, best)
        best = best if len(sites) == len(best.sites) else self._assign(sites)
        if tolerance is None and effort < 1 and self.loss.name == "squared" and best.cost:
            # Whether a step is the last shows in its move, which saves a pass to measure its gain.
            moved, gain = self.move(best, self.weights)
            if gain <= default_tolerance * min(best.cost, self._ceiling(best)):
                return replace(best, sites=moved, converged=True, steps=1)
        return self._descend(best, steps, default_tolerance if tolerance is None else tolerance)

    def effort(self, k: int) -> float:
        """The share of the starts and swaps that is worth making, up to 1."""
        return min(min(_FEW_CENTERS + (_WIDE / self.flats.geometry.dim) ** 2, _MANY_CENTERS) / k, 1) ** 2

    def move(self, solution: Solution, weights: Floats) -> tuple[Sites, float]:
        """One of Lloyd's moves under these weights, and about what it gains in squared distances."""
        sites, nearest = _relocate_empty(solution, self.flats.geometry)
        moved = update_centers(self.flats, weights, sites, nearest)
        lengths = ((moved.points - sites.points) ** 2).sum(1)
        return moved, float(sums_by(nearest.labels, weights, len(sites)) @ lengths)

    def regain_function(self, solution: Solution) -> Callable[[Floats], float] | None:
        """How far the cost would fall if the centres were refitted to other weights, from one move alone.

        None where only a second search can tell, as much of that gain comes from the choice among starts.
        """
        if (
            self.loss.name != "squared"
            or self.flats.geometry.colored
            or self.effort(len(solution.sites)) > _ONE_START
        ):
            return None
        return lambda weights: _REASSIGNED * self.move(solution, weights)[1]

    def _search(self, k: int, starts: int, rng: np.random.Generator) -> list[Sites]:
        """The few best solutions."""
        if starts == 1 and self.effort(k) <= _ONE_START:
            return [self._seed(k, rng)]
        found = list[Solution]()
        # A third of the work is left for swaps, and a third for the steps on all the items.
        while len(found) < starts and not (found and self.work.spent > self.work.limit / 3):
            report("starts", len(found), starts)
            with watched_by(None):
                found.append(self.descend(self._seed(k, rng), _SEARCH_STEPS, _SEARCH_TOLERANCE))
        best = _unlike_first(found)[: math.ceil(_FINALISTS * self.effort(k))]
        finalists = list[Solution]()
        for start in best:
            report("swaps", len(finalists), len(best))
            with watched_by(None):
                finalists.append(self._swap_centers(start, rng))
        if self.flats.geometry.lines:
            report("crossings")
            with watched_by(None):
                finalists.append(self._start_at_crossings(min(finalists, key=_cost), rng))
        return [finalist.sites for finalist in finalists]

    def descend(self, sites: Sites, steps: int, tolerance: float = 0.0) -> Solution:
        """Lloyd's steps, reweighted for the loss, until one gains no more than `tolerance` of the cost."""
        return self._descend(self._assign(sites), steps, tolerance)

    def _ceiling(self, solution: Solution) -> float:
        return float(self.weights.sum()) * typical_ceiling(self.loss(solution.nearest.squared))

    def _descend(self, start: Solution, steps: int, tolerance: float) -> Solution:
        best = current = start
        ceiling = self._ceiling(start)
        stages = self._stages(min(best.cost, ceiling) / float(self.weights.sum()))
        taken = 0
        while taken < steps and best.cost and stages and not self.work.exhausted:
            report("steps on all items", taken)
            taken += 1
            before = stages[0](current.nearest.squared)
            sites, nearest = _relocate_empty(current, self.flats.geometry)
            pull = self.weights * stages[0].influence(nearest.squared)
            current = self._assign(update_centers(self.flats, pull, sites, nearest))
            best = min(current, best, key=_cost)
            # The gain is summed item by item, since a far item's loss would take all the digits of a total.
            after = stages[0](current.nearest.squared)
            if self.weights @ (before - after) <= tolerance * min(float(self.weights @ after), ceiling):
                del stages[0]
        return replace(best, converged=not (best.cost and stages), steps=taken)

    def _stages(self, mean_loss: float) -> list[Loss]:
        """The losses to descend in turn. `distance` has a corner, which would hold a centre on an item."""
        if self.loss.name != "distance":
            return [self.loss]
        return [Loss("huber", max(share * mean_loss, math.ulp(0))) for share in _HUBER_SCALES]

    def _spend(self, centers: int) -> None:
        self.work.spend(len(self.flats) * self.flats.geometry.distance_work(centers) + _OVERHEAD)

    def _assign(self, sites: Sites) -> Solution:
        self._spend(len(sites) + 8)  # The move that follows costs about as much as 8 centres.
        nearest = self.flats.nearest(sites)
        return Solution(sites, nearest, float(self.weights @ self.loss(nearest.squared)))

    def subsample(self, k: int, rng: np.random.Generator) -> "KMeans":
        """The search on as many of the items as k centres need."""
        return self._sample(k, self._importance(k, rng) if len(self.flats) > _SAMPLE else None, rng)

    def _importance(self, k: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """An order that keeps like items together, and each item's sensitivity: a third by weight, a third by
        cost, and a third evenly from rough clusters."""
        rough = min(k, max(_PILOT_CENTERS, round(k * self.effort(k))))
        nearest = self._assign(pilot_centers(self.flats, self.weights, rough, rng)).nearest
        in_cell = shares_within(nearest.labels, self.weights)
        sensitivity = (
            shares(self.weights) + shares(self.weights * self.loss(nearest.squared)) + shares(in_cell)
        )
        outward = np.argsort(nearest.squared)
        return outward[np.argsort(nearest.labels[outward].astype(np.int16), kind="stable")], sensitivity

    def _sample(self, k: int, importance: tuple[Ints, Floats] | None, rng: np.random.Generator) -> "KMeans":
        size = max(_SAMPLE, min(_SAMPLE_PER_CENTER * k, _AMPLE_SAMPLE), _LEAST_PER_CENTER * k)
        if importance is None or len(self.flats) <= size:
            return self
        order, sensitivity = importance
        if self.flats.geometry.colored:  # Centres that serve the shortest set can serve every set.
            sensitivity = sensitivity.copy()
            sensitivity[self.flats.lengths.argmin()] = sensitivity.sum()
        sample = sample_along(order, sensitivity, self.weights, size, rng)
        return replace(self, flats=self.flats.take(sample.rows), weights=sample.weights)

    def _additions(self, costs: Floats | None, count: int, rng: np.random.Generator) -> tuple[Sites, Floats]:
        """Up to `count` new centres by greedy k-means++, and the items' costs with them."""
        geometry = self.flats.geometry
        trials = _SET_TRIALS if geometry.lines or geometry.set_size > 1 else _POINT_TRIALS
        if costs is None:
            self._spend(2 * trials)
            site, (costs,) = best_additions(self.flats, self.weights[None], None, trials, self.loss, rng)
            return site, costs
        count = min(count, max(2 * _TABLE // (trials * len(costs)), 1))
        trials = trials * (count + 1) // 2
        self._spend(2 * trials)
        candidates = candidate_centers(self.flats, self.weights * costs, trials, rng)
        return several_additions(self.flats, self.weights, costs, candidates, count, self.loss)

    def _seed(self, k: int, rng: np.random.Generator, start: Solution | None = None) -> Sites:
        """Greedy additions to `start`, until there are k centres or nothing is left to gain."""
        found, costs = ([start.sites], self.loss(start.nearest.squared)) if start else ([], None)
        share = 1 - self.effort(k)  # Of the centres so far, that a round adds.
        while (count := sum(map(len, found))) < k and (costs is None or costs.any()):
            report("first centres", count, k)
            sites, costs = self._additions(costs, min(max(round(share * count), 1), k - count), rng)
            found.append(sites)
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

    def _patience(self, k: int) -> int:
        return int(min(2 + k, _PATIENCE) * self.effort(k))

    def _swap_centers(self, best: Solution, rng: np.random.Generator) -> Solution:
        """Adds centres, drops as many that are missed least, and keeps the change if it is a gain."""
        k = len(best.sites)
        # Dropping several centres at once could leave a colour with none.
        count = 1 if self.flats.geometry.colored else max(int(_SWAPPED_AT_ONCE * k * (1 - self.effort(k))), 1)
        failures = 0
        while failures < self._patience(k) and best.cost and self.work.spent < self.work.limit * 2 / 3:
            added, _ = self._additions(self.loss(best.nearest.squared), count, rng)
            more = self.descend(joined_sites([best.sites, added]), 2, _SEARCH_TOLERANCE)
            fewer = more.sites.take(
                np.delete(np.arange(len(more.sites)), self.least_missed(more, len(added)))
            )
            trial = self.descend(fewer, _SWAP_STEPS, _SEARCH_TOLERANCE)
            failures = 0 if trial.cost < best.cost * (1 - _REAL_GAIN) else failures + 1
            count = count if trial.cost < best.cost else max(count // 2, 1)
            best = min(best, trial, key=_cost)
        return best

    def least_missed(self, solution: Solution, count: int = 1) -> Ints:
        """The centres whose items would lose least by going to their second nearest.

        Two centres that share a cluster are missed only together, so the nearest to a chosen one comes last.
        """
        sites = solution.sites
        labels = solution.nearest.labels
        self._spend(2 * len(sites))
        second = np.empty(len(labels))
        step = _TABLE // len(sites)
        for start in range(0, len(labels), step):
            part = slice(start, start + step)
            table = (self.flats.take(part) if len(labels) > step else self.flats).estimates(sites)
            table[labels[part], np.arange(table.shape[1])] = np.inf
            second[part] = table.min(0)
        rise = self.weights * (self.loss(second) - self.loss(solution.nearest.squared))
        missed = sums_by(labels, np.where(np.isinf(second), np.inf, rise), len(sites))
        chosen = np.empty(count, np.int64)
        for place in range(count):
            chosen[place] = missed.argmin()
            gaps = ((sites.points - sites.points[chosen[place]]) ** 2).sum(1)
            missed[np.argsort(gaps)[:2]] = sys.float_info.max
            missed[chosen[: place + 1]] = np.inf
        return chosen


def _cost(solution: Solution) -> float:
    return solution.cost


def _unlike_first(solutions: list[Solution]) -> list[Solution]:
    """By cost, but with those last that cost about as much as a better one, and so are probably the same."""
    best, *others = sorted(solutions, key=_cost)
    unlike = [best]
    alike = list[Solution]()
    for solution in others:
        (unlike if solution.cost > unlike[-1].cost * (1 + _REAL_GAIN) else alike).append(solution)
    return unlike + alike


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
