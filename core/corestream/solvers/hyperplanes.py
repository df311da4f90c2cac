"""The k hyperplanes that best serve a stream of points."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from corestream.arrays import Floats, Ints, members_by
from corestream.geometry.planes import Planes, best_plane, joined_planes
from corestream.numerics.sampling import sample_along, shares
from corestream.work import Work

# Starts are compared on this many rows, or on enough to pin down every plane several times over.
_START_ROWS = 2048
_ROWS_PER_COEFFICIENT = 30
_START_STEPS = 15
_START_TOLERANCE = 1e-3
# Planes tried for each one that `grow` adds, and for each one that `pursue` adds.
_CANDIDATES = 6
_PURSUITS = 4
_PURSUIT_STEPS = 20
# Half of a sheet's rows lie within its width of the plane, and nearly all within this many widths.
_SHEET_WIDTHS = 4
# A distance below this share of the terms of normal·x is rounding noise.
_NOISE = 1e-14


@dataclass(frozen=True, eq=False)
class _Solution:
    planes: Planes
    labels: Ints
    costs: Floats
    """Of each row, with its weight. 0 where it lies on its plane as nearly as rounding can tell."""
    converged: bool = False

    @property
    def cost(self) -> float:
        return float(self.costs.sum())


@dataclass(frozen=True, eq=False)
class KPlanes:
    """The search for planes through some weighted rows."""

    rows: Floats
    weights: Floats
    work: Work

    @cached_property
    def _magnitudes(self) -> Floats:
        return np.abs(self.rows)

    def step_work(self, k: int) -> float:
        n, d = map(float, self.rows.shape)
        return n * (d + 10) * (k + 20 + d / 8) + k * (2 * d**3 + 400 * d**2 + 2e5)

    def solve(
        self, k: int, count: int, rng: np.random.Generator, steps: int, tolerance: float
    ) -> tuple[Planes, bool]:
        """Up to k planes from the best of `count` starts, and whether its steps converged."""
        start = self.single_plane()
        if k > 1 and not self.is_served(start):
            starts = self.subsample(start, k, rng).starts(k, count, rng)
            start = min(chain([start], map(self.solution, starts)), key=self.rank)
            # The sample may be served in full by fewer planes than all the rows need.
            start = self.grow(start, k, rng)
        best = self.descend(start, steps, tolerance)
        planes = best.planes.take(np.unique(best.labels))
        if len(planes) < k:  # A plane may have lost all its rows on the way.
            planes = self.grow(self.solution(planes), k, rng).planes
        return planes, best.converged

    def solution(self, planes: Planes) -> _Solution:
        labels, squared = planes.nearest(self.rows)
        terms = np.einsum("nd,nd->n", self._magnitudes, np.abs(planes.normals)[labels])
        return _Solution(planes, labels, self.weights * _denoised(squared, terms))

    def single_plane(self) -> _Solution:
        return self.solution(best_plane(self.rows, self.weights))

    def rank(self, solution: _Solution) -> tuple[float, int]:
        """Lower is better. Of two solutions that serve every row, the one with fewer planes wins."""
        return solution.cost, len(np.unique(solution.labels))

    def is_served(self, solution: _Solution) -> bool:
        """Whether no further plane can gain anything. Any d rows lie on the best single plane."""
        return len(self.rows) <= self.rows.shape[1] or not solution.cost

    def subsample(self, rough: _Solution, k: int, rng: np.random.Generator) -> "KPlanes":
        """Fewer rows, drawn half by weight and half by cost, so that costly outliers stay."""
        n, d = self.rows.shape
        size = max(_START_ROWS, _ROWS_PER_COEFFICIENT * k * d)
        importance = shares(self.weights) + shares(rough.costs)
        sample = sample_along(rng.permutation(n), importance, self.weights, min(size, n), rng)
        return KPlanes(self.rows[sample.rows], sample.weights, self.work)

    def starts(self, k: int, count: int, rng: np.random.Generator) -> Iterator[Planes]:
        """Greedy starts suit rows with no clear planes, and pursuit suits thin planes that cross."""
        for number in range(count):
            first = self.pursue(k, rng) if number % 2 else self._local_plane(self.weights, k, rng)
            start = self.grow(self.solution(first), k, rng)
            yield self.descend(start, _START_STEPS, _START_TOLERANCE).planes
            if self.work.exhausted:
                return

    def pursue(self, k: int, rng: np.random.Generator) -> Planes:
        """Up to k planes in turn, each pulled onto the thinnest sheet of the rows that are left."""
        left = np.arange(len(self.rows))
        found = []
        for remaining in range(k, 0, -1):
            rest = KPlanes(self.rows[left], self.weights[left], self.work)
            sheets = (rest._sheet(remaining, rng) for _ in range(_PURSUITS))
            plane, squared, width = min(sheets, key=lambda sheet: sheet[2])
            found.append(plane)
            left = left[squared > _SHEET_WIDTHS**2 * width]
            if not len(left) or not self.work.spend(_PURSUITS * _PURSUIT_STEPS * rest.step_work(1)):
                break
        return joined_planes(found)

    def _sheet(self, k: int, rng: np.random.Generator) -> tuple[Planes, Floats, float]:
        """A plane by reweighted least squares, each row's squared distance, and their 1/2k quantile."""
        plane = self._local_plane(self.weights, k, rng)
        rank = len(self.rows) // (2 * k)
        for step in range(_PURSUIT_STEPS + 1):
            squared = plane.squared(self.rows)[:, 0]
            width = float(np.partition(squared, rank)[rank])
            if not width or step == _PURSUIT_STEPS:
                break
            plane = best_plane(self.rows, self.weights * (width / (width + squared)))
        return plane, squared, width

    def grow(self, solution: _Solution, k: int, rng: np.random.Generator) -> _Solution:
        """`solution` with planes added up to k, each the best of a few near rows that are drawn by cost."""
        while len(solution.planes) < k and solution.cost:
            if not self.work.spend(_CANDIDATES * self.step_work(1)):
                break
            tried = joined_planes([self._local_plane(solution.costs, k, rng) for _ in range(_CANDIDATES)])
            squared = _denoised(tried.squared(self.rows), self._magnitudes @ np.abs(tried.normals).T)
            costs = np.minimum(squared * self.weights[:, None], solution.costs[:, None])
            best = costs.sum(0).argmin(keepdims=True)
            labels = np.where(costs[:, best[0]] < solution.costs, len(solution.planes), solution.labels)
            planes = joined_planes([solution.planes, tried.take(best)])
            solution = _Solution(planes, labels, costs[:, best[0]])
        return solution

    def descend(self, solution: _Solution, steps: int, tolerance: float) -> _Solution:
        """Lloyd's steps for planes: each is fitted to the rows that it serves."""
        for _ in range(steps):
            if not self.work.spend(self.step_work(len(solution.planes))):
                break
            cells = members_by(solution.labels)
            moved = self.solution(joined_planes([best_plane(self.rows[c], self.weights[c]) for c in cells]))
            if moved.cost >= (1 - tolerance) * solution.cost:
                return replace(moved if moved.cost < solution.cost else solution, converged=True)
            solution = moved
        return solution

    def _local_plane(self, mass: Floats, k: int, rng: np.random.Generator) -> Planes:
        """The plane of the neighbours of a row that is drawn by `mass`: from d of them to a plane's share."""
        n, d = self.rows.shape
        offsets = self.rows - self.rows[rng.choice(n, p=mass / mass.sum())]
        distances = np.where(mass > 0, np.einsum("nd,nd->n", offsets, offsets), np.inf)
        count = min(round(d * max(1, n / (k * d)) ** rng.random()), np.count_nonzero(mass))
        near = np.argpartition(distances, count - 1)[:count]
        return best_plane(self.rows[near], self.weights[near])


def _denoised(squared: Floats, terms: Floats) -> Floats:
    """Squared distances, with 0 for those that are rounding noise. `terms` is Σ |normal| |x| for each."""
    return np.where(squared > (_NOISE * terms) ** 2, squared, 0)
