"""The places where many lines truly meet, when neither their number nor the noise is known.

Distances are a poor guide here: every line passes through the point that it was sent from, so centres on a
few cameras cost nothing. This search measures a miss by its angle as seen from that point, which is large for
any centre near a camera. It halves the angle within which a centre serves a line, from wide to very narrow,
and at each angle covers the lines greedily with crossings of pairs. A centre is a target if more of its
lines pass within a quarter of the angle than chance allows. The angle that is kept is the one whose targets
give the lines the shortest description, which makes it several times the noise.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from corestream.arrays import Floats, Floats32, Ints
from corestream.geometry.flats import Flats, Nearest, sites_at
from corestream.geometry.lloyd import update_centers
from corestream.geometry.losses import Loss
from corestream.numerics.deferred import scipy
from corestream.numerics.sampling import draw_rows, sample_along, shares, shares_within
from corestream.work import Work

# The search is for at least this many centres, on this many items for each, up to this many lines in all.
_LEAST_CENTERS = 64
_ITEMS_PER_CENTER = 64
_MOST_LINES = 16_384
# That many lines cannot show more targets than this.
_MOST_CENTERS = 1300
# Angles are given as their sines.
_WIDEST = 0.25
_NARROWEST = 1e-5
# Each round crosses this many lines, each with the best of this many others.
_CROSSINGS = 192
_PARTNERS = 256
_ROUNDS_PER_ANGLE = 2
_LAST_ROUNDS = 8
_REFINING_STEPS = 2
# A centre's inner lines pass within this part of the angle.
_INNER = 0.25
# Chance would put as many of a target's lines there with a probability below exp(-_EVIDENCE).
_EVIDENCE = 12.0
# Targets are believed if they serve this share of the weight.
_LEAST_SERVED = 0.15
# The field of view is twice the angle within which this share of the lines passes one point.
_VIEW_QUANTILE = 0.9
# The noise is this quantile of a target's distances, in the target at this quantile among them.
_DISTANCE_QUANTILE = 0.8
_TARGET_QUANTILE = 0.9
# Squared distances from inner products are uncertain by this share of the squared lengths.
_ROUNDING = 1e-14
_PAIRS_AT_ONCE = 2**16
_WORK_PER_PAIR = 20


@dataclass(frozen=True, eq=False)
class Targets:
    points: Floats
    """The targets, of which those that serve the most come first, and then the next best places."""
    count: int
    """How many of `points` are targets."""
    noise: float
    """The distance within which most lines pass their target."""


@dataclass(frozen=True, eq=False)
class _Covering:
    angle: float
    points: Floats
    labels: Ints
    """Each item's centre, or -1 if none is within the angle."""
    squared: Floats
    """Each item's squared sine to the nearest centre."""


def find_targets(
    flats: Flats, weights: Floats, count: int, rng: np.random.Generator, work: Work
) -> Targets | None:
    """At least `count` places if there are as many, or None if the lines meet sharply nowhere."""
    if count > _MOST_CENTERS:
        return None
    count = max(count, _LEAST_CENTERS)
    size = min(_ITEMS_PER_CENTER * count, _MOST_LINES // flats.geometry.set_size)
    if len(flats) > size:
        sample = sample_along(
            rng.permutation(len(flats)), shares(weights) + 1 / len(flats), weights, size, rng
        )
        flats = flats.take(sample.rows)
        weights = sample.weights
    return _Search(flats, shares(weights), count, rng, work).run()


@dataclass(frozen=True, eq=False)
class _Search:
    flats: Flats
    weights: Floats
    count: int
    rng: np.random.Generator
    work: Work

    def run(self) -> Targets | None:
        n = len(self.flats)
        covering = _Covering(1.0, np.empty((0, self.flats.geometry.dim)), np.full(n, -1), np.ones(n))
        coverings = list[_Covering]()
        angle = _WIDEST
        while angle >= _NARROWEST and self.work.spent < self.work.limit / 3:
            for _ in range(_ROUNDS_PER_ANGLE):
                covering = self._improve(covering, angle)
            if self.weights[covering.labels >= 0].sum() < _LEAST_SERVED and coverings:
                break
            coverings.append(covering)
            angle /= 2
        if not (coverings and len(coverings[0].points)):
            return None
        # The lines' spread about the one best point is the field of view, over which stray lines scatter.
        to_best = self._squared_sines(coverings[0].points[:1])[0]
        view = 2 * math.sqrt(
            np.quantile(to_best, _VIEW_QUANTILE, weights=self.weights, method="inverted_cdf")
        )
        covering = max(coverings, key=lambda covering: self._saving(covering, max(view, _NARROWEST)))
        for _ in range(_LAST_ROUNDS):
            covering = self._improve(covering, covering.angle)
        inner = self._inner_weights(covering)
        if inner.sum() < _LEAST_SERVED:
            return None
        found = inner > 0
        points = np.vstack([covering.points[found], covering.points[~found], self._spares(covering)])
        return Targets(points, int(found.sum()), self._noise(covering, np.flatnonzero(found)))

    @cached_property
    def _origin(self) -> Floats:
        return np.asarray(np.median(self.flats.rows[:, 0, 0], 0), np.float64)

    @cached_property
    def _lines(self) -> tuple[Floats, Floats]:
        """Points less `_origin`, and directions, each (m × n, d). A short set repeats its lines."""
        n, m, _, d = self.flats.rows.shape
        lines = self.flats.rows[np.arange(n), np.arange(m)[:, None] % self.flats.lengths].reshape(m * n, 2, d)
        return lines[:, 0] - self._origin, lines[:, 1].copy()

    def _squared_sines(self, points: Floats) -> Floats32:
        """(k, n) by how much the best line of each item misses each point. It is 1 where the line began."""
        starts, directions = self._lines
        start_squares = np.einsum("nd,nd->n", starts, starts)
        start_along = np.einsum("nd,nd->n", starts, directions)
        table = np.empty((len(points), len(self.flats)), np.float32)
        step = math.ceil(_PAIRS_AT_ONCE / len(starts))
        self.work.spend(len(points) * len(starts) * (_WORK_PER_PAIR + starts.shape[1]))
        for first in range(0, len(points), step):
            some = points[first : first + step] - self._origin
            ranges = np.einsum("kd,kd->k", some, some)[:, None] + start_squares
            ranges *= 1 + _ROUNDING
            ranges -= 2 * some @ starts.T - math.ulp(0)
            cosines = (some @ directions.T - start_along) ** 2 / ranges
            table[first : first + step] = 1 - cosines.reshape(len(some), -1, len(self.flats)).max(1)
        return table.clip(0, 1, out=table)

    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def _crossings(self, mass: Floats, angle: float) -> Floats:
        """Points on lines that are drawn by `mass`, each where it meets another far from their starts."""
        starts, directions = self._lines
        mass = np.tile(mass, self.flats.geometry.set_size)
        own = draw_rows(mass, _CROSSINGS, self.rng)
        others = draw_rows(mass, _PARTNERS, self.rng)
        p, u, q, v = starts[own], directions[own], starts[others], directions[others]
        # The lines p + s·u and q + t·v come closest at these s and t; see geometry/crossings.py.
        cosines = u @ v.T
        along_own = u @ q.T - (p * u).sum(1)[:, None]
        along_other = (q * v).sum(1) - p @ v.T
        s = (along_own - cosines * along_other) / (1 - cosines**2)
        t = cosines * s - along_other
        lengths = (p**2).sum(1)[:, None] + (q**2).sum(1)
        gaps = np.abs(lengths - 2 * p @ q.T - s * along_own + t * along_other) + _ROUNDING * lengths
        misses = np.nan_to_num(gaps / np.minimum(s**2, t**2), nan=np.inf, posinf=np.inf)
        misses[cosines**2 > 1 - _NARROWEST**2] = np.inf
        # Any partner that comes close enough will do. The closest is often nearly the same line.
        misses = np.maximum(misses, (_INNER * angle) ** 2) * (1 + self.rng.random(misses.shape))
        rows = np.flatnonzero(np.isfinite(misses.min(1)))
        return np.asarray(self._origin + p[rows] + s[rows, misses[rows].argmin(1), None] * u[rows])

    def _improve(self, covering: _Covering, angle: float) -> _Covering:
        """A covering at this angle, from these centres and new crossings.

        Half of the crossings are of the lines that are served worst. The others are drawn evenly from the
        centres, since one target's lines may be shared among several weak ones.
        """
        mass = shares(self.weights * (np.minimum(covering.squared / angle**2, 1) ** 2 + 1e-6))
        mass += shares(shares_within(covering.labels + 1, self.weights))
        pool = np.vstack([covering.points, self._crossings(mass, angle)])
        if not len(pool):
            return covering
        table = self._squared_sines(pool)
        chosen = _greedy_cover(table, self.weights, angle, self.count)
        points = pool[chosen]
        table = table[chosen]
        for _ in range(_REFINING_STEPS if chosen else 0):
            moved = self._refined(_covering(angle, points, table))
            moved_table = self._squared_sines(moved)
            better = _closeness(moved_table, angle) @ self.weights > _closeness(table, angle) @ self.weights
            points[better] = moved[better]
            table[better] = moved_table[better]
        return _covering(angle, points, table)

    def _offsets(self, covering: _Covering) -> tuple[Nearest, Floats]:
        """Each item's best line for its centre, with its squared distance, and the squared range along it."""
        n = len(self.flats)
        starts, directions = (each.reshape(-1, n, each.shape[1]) for each in self._lines)
        labels = covering.labels.clip(0)
        offsets = covering.points[labels] - self._origin - starts
        ranges = np.maximum((offsets**2).sum(2), 1e-300)
        squared = ((offsets - (offsets * directions).sum(2, keepdims=True) * directions) ** 2).sum(2)
        best = ((squared + 1e-300) / ranges).argmin(0)
        items = np.arange(n)
        return Nearest(labels, best % self.flats.lengths, squared[best, items]), ranges[best, items]

    def _refined(self, covering: _Covering) -> Floats:
        """The centres after a step of reweighted least squares on the angles."""
        nearest, ranges = self._offsets(covering)
        pull = self.weights * Loss("tukey", covering.angle).influence(covering.squared)
        pull *= np.minimum(np.median(ranges) / ranges, 1 / _ROUNDING)
        return update_centers(self.flats, pull, sites_at(covering.points), nearest).points

    def _saving(self, covering: _Covering, view: float) -> float:
        """The nats that are saved by describing each inner line by its target, in place of by the view."""
        inner = self._inner_weights(covering)
        inner = inner[inner > 0]
        narrowing = (self.flats.geometry.dim - 1) * math.log(view / (_INNER * covering.angle))
        return float(inner @ (narrowing + np.log(inner / inner.sum())))

    def _inner_weights(self, covering: _Covering) -> Floats:
        """The weight of each target's inner lines, and 0 for a centre that is no target.

        Each centre is judged on the lines that no earlier target serves.
        """
        weights = np.zeros(len(covering.points))
        unserved = np.ones(len(self.flats), bool)
        for j, squared in enumerate(self._squared_sines(covering.points)):
            served = unserved & (squared < covering.angle**2)
            inner = served & (squared < (_INNER * covering.angle) ** 2)
            if self._gathers(int(served.sum()), int(inner.sum())):
                weights[j] = self.weights @ inner
                unserved &= ~served
        return weights

    def _gathers(self, served: int, inner: int) -> bool:
        """Whether more of the served lines are inner ones than an even spread allows, by Chernoff's bound."""
        d = self.flats.geometry.dim
        chance = max(_INNER ** (d - 1), 1e-300)
        # A line that passes through a point meets d - 1 conditions, and a centre is free to meet d.
        free = d / max(d - 1, 1)
        trials = served - free
        hits = inner - free
        if hits <= max(chance * trials, 0):
            return False
        expected = np.array([chance, 1 - chance]) * trials
        return bool(scipy.special.rel_entr([hits, trials - hits], expected).sum() >= _EVIDENCE)

    def _noise(self, covering: _Covering, targets: Ints) -> float:
        nearest, ranges = self._offsets(covering)
        targets = np.intersect1d(targets, covering.labels)
        each = [np.quantile(nearest.squared[covering.labels == j], _DISTANCE_QUANTILE) for j in targets]
        least = _ROUNDING * np.median(ranges[covering.labels >= 0])
        return math.sqrt(max(np.quantile(each, _TARGET_QUANTILE), least))

    def _spares(self, covering: _Covering) -> Floats:
        """The crossings that bring the lines closest, to make `count` centres in all."""
        spares = np.vstack(
            [self._crossings(self.weights, covering.angle) for _ in range(1 + self.count // _CROSSINGS)]
        )
        gains = _closeness(self._squared_sines(spares), covering.angle)
        reached = _closeness(covering.squared, covering.angle)
        chosen = _lazy_greedy(
            gains, self.weights, reached, self.count - len(covering.points), exclusive=False
        )
        return spares[chosen]


def _covering(angle: float, points: Floats, table: Floats32) -> _Covering:
    squared = table.min(0, initial=1).astype(np.float64)
    labels = np.where(squared < angle**2, table.argmin(0) if len(table) else 0, -1)
    return _Covering(angle, points, labels, squared)


def _closeness(squared: Floats | Floats32, angle: float) -> Floats32:
    """1 less the Tukey loss over its greatest value: 1 for a hit, and 0 from `angle` on."""
    rest = np.maximum(1 - squared.astype(np.float32, copy=False) / np.float32(angle**2), 0)
    return np.asarray(rest * rest * rest)


def _greedy_cover(table: Floats32, weights: Floats, angle: float, count: int) -> list[int]:
    """Up to `count` rows of the table. Items that one of them serves are no gain to the next."""
    return _lazy_greedy(
        _closeness(table, angle), weights, np.zeros(len(weights), np.float32), count, exclusive=True
    )


def _lazy_greedy(
    closeness: Floats32, weights: Floats, reached: Floats32, count: int, exclusive: bool
) -> list[int]:
    """The rows that raise the items' weighted closeness most, in turn. Gains only fall, so few are redone."""
    narrow = weights.astype(np.float32)
    gains = np.maximum(closeness - reached, 0) @ narrow
    chosen: list[int] = []
    while len(chosen) < count and gains.max(initial=0) > 0:
        row = int(gains.argmax())
        gain = np.maximum(closeness[row] - reached, 0) @ narrow
        gains[row] = 0
        if gain > 0 and gain >= gains.max():
            chosen.append(row)
            reached = np.maximum(reached, closeness[row] > 0 if exclusive else closeness[row])
        else:
            gains[row] = gain
    return chosen
