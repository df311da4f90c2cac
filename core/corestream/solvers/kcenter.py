"""k-center: farthest-first, then rounds of local search on the items that are hardest to cover."""

from dataclasses import dataclass, replace

import numpy as np

from corestream.arrays import Floats, Ints, sums_by
from corestream.data.items import Items, joined
from corestream.geometry.crossings import candidate_centers
from corestream.geometry.flats import ANY_COLOR, Flats, Nearest, Sites, joined_sites
from corestream.numerics.repeats import distinct_rows
from corestream.numerics.sampling import draw_rows, sample_along, shares
from corestream.solvers.covering import TRIES, swap_until_covered
from corestream.solvers.job import Job
from corestream.work import report

# Each round adds to its targets a cover of the outermost items: max(_OUTER, _OUTER_PER_CENTER × k) of them.
_OUTER = 1024
_OUTER_PER_CENTER = 32
# Those items are covered in groups, with one group for this many centres.
_CENTERS_PER_GROUP = 40
_MOST_TARGETS = 4096
_CANDIDATES = 512
_SWAPS = 300
# Swaps aim for a squared radius below this share of the best so far.
_SHRINK = 0.998
# Up to this many centres × columns, all rounds are made. Past it they gain little, and fall in proportion.
_SMALL = 2**14
# Farthest-first picks among this many of the farthest items before it measures the others again.
_POOL = 1024
# Distances are computed in steps of about this much work.
_MEASURED_AT_ONCE = 4e8


def useful_rounds(wanted: int, k: int, dim: int, outlier_weight: float) -> int:
    """How many of the `wanted` rounds of swaps are worth making. Only swaps can leave outliers out."""
    if outlier_weight:
        return wanted
    return int(wanted * min(_SMALL / (k * dim), 1)) if 2 * k <= _MOST_TARGETS else 0


def items_to_cover(job: Job, distinct: bool) -> Items:
    """The samples' items, and with weight 0 the covers' items, which are the outermost of the stream.

    Swaps need them `distinct`, or copies would crowd their targets.
    """
    covers = [node.cover.items for node in job.retained.nodes if not node.exact]
    items = joined([job.items, *(replace(cover, weights=np.zeros(len(cover))) for cover in covers)])
    if not distinct:
        return items
    firsts, groups = distinct_rows(items.values.reshape(len(items), -1))
    return replace(items.take(firsts), weights=sums_by(groups, items.weights))


@dataclass(frozen=True, eq=False)
class Picks:
    sites: Sites
    rows: Ints
    """The item that each centre is, where centres are items."""

    def take(self, places: Ints | slice) -> "Picks":
        return Picks(self.sites.take(places), self.rows[places])


def _join(parts: list[Picks]) -> Picks:
    return Picks(joined_sites([part.sites for part in parts]), np.concatenate([part.rows for part in parts]))


@dataclass(frozen=True, eq=False)
class KCenter:
    """Each round picks far items as targets, and swaps centres to bring them within a smaller radius."""

    job: Job
    items: Items
    flats: Flats
    outlier_weight: float
    on_items: bool
    to_fixed: Floats | float = np.inf
    """Each item's squared distance to the fixed centres."""

    def with_fixed(self, fixed: Sites) -> "KCenter":
        return replace(self, to_fixed=self._nearest(fixed).squared)

    def solve(self, rounds: int) -> tuple[Picks, float]:
        """The centres and their radius, which is never above farthest-first's."""
        picks, nearest = self._farthest_first()
        best = picks
        least = np.inf
        targets = np.empty(0, np.int64)
        for left in range(rounds, -1, -1):
            squared = _radius(nearest.squared, self.items.weights, self.outlier_weight)
            if squared < least:
                best = picks
                least = squared
            if not left or not least or self.job.work.spent > 0.8 * self.job.work.limit:
                break
            report("rounds of swaps", rounds - left, rounds)
            targets, weights = self._targets(targets, nearest)
            picks = self._swap_centers(picks, self._candidates(picks, nearest, targets), targets, weights)
            nearest = self._nearest(picks.sites)
        return best, float(np.sqrt(least))

    def _nearest(self, sites: Sites) -> Nearest:
        n = len(self.flats)
        best = Nearest(np.zeros(n, np.int64), np.zeros(n, np.int64), np.zeros(n) + self.to_fixed)
        self._add_centers(best, sites, 0)
        return best

    def _add_centers(self, best: Nearest, sites: Sites, first: int) -> None:
        """Updates `best` with more centres, which are numbered from `first`."""
        each = len(self.flats) * self.flats.geometry.distance_work(len(sites)) / max(len(sites), 1)
        step = max(1, int(_MEASURED_AT_ONCE / max(each, 1)))
        for start in range(0, len(sites), step):
            some = sites.take(slice(start, start + step))
            self.job.work.spend(len(some) * each)
            found = self.flats.nearest(some)
            closer = found.squared < best.squared
            np.copyto(best.labels, found.labels + first + start, where=closer)
            np.copyto(best.elements, found.elements, where=closer)
            np.copyto(best.squared, found.squared, where=closer)

    def _centers_on(self, rows: Ints) -> Picks:
        """A centre on each of these items."""
        if self.on_items:
            return Picks(Sites(self.items.take(rows).values64, np.full(len(rows), ANY_COLOR)), rows)
        return Picks(candidate_centers(self.flats.take(rows), np.eye(len(rows)), 1, self.job.rng), rows)

    def _farthest_first(self) -> tuple[Picks, Nearest]:
        """Gonzalez's algorithm, in batches. No item outside a pool of the farthest can get any farther, so
        picks within it are the true ones for as long as they are farther than all of those."""
        picks = [self._centers_on(np.array([0])).take(slice(0))]
        nearest = self._nearest(picks[0].sites)
        squared = nearest.squared
        count = 0
        while count < self.job.k and squared.max() > 0:
            report("farthest first", count, self.job.k)
            if not np.isfinite(squared).all():
                # The shortest set goes first, since on a coloured stream its colours serve every set.
                batch = self._centers_on(np.array([self.flats.lengths.argmin()]))
            elif len(squared) <= _POOL:
                batch = self._picks_among(np.arange(len(squared)), squared, 0, self.job.k - count)
            else:
                farthest = np.argpartition(squared, -_POOL - 1)[-_POOL - 1 :]
                batch = self._picks_among(
                    np.sort(farthest[1:]), squared, squared[farthest[0]], self.job.k - count
                )
            self._add_centers(nearest, batch.sites, count)
            squared[batch.rows] = 0  # Rounding can leave a line a hair away from its own point.
            picks.append(batch)
            count += len(batch.rows)
        return _join(picks), nearest

    def _picks_among(self, pool: Ints, squared: Floats, outside: float, most: int) -> Picks:
        flats = self.flats.take(pool)
        squared = squared[pool]
        picks = list[Picks]()
        while len(picks) < most and squared[place := squared.argmax()] >= outside and squared[place] > 0:
            picks.append(self._centers_on(pool[[place]]))
            self.job.work.spend(flats.rows.size)
            np.minimum(squared, flats.squared(picks[-1].sites)[0], out=squared)
            squared[place] = 0
        return _join(picks)

    def _targets(self, earlier: Ints, nearest: Nearest) -> tuple[Ints, Floats]:
        """The items that a round tries to cover, and their weights."""
        order = np.argsort(-nearest.squared)
        weights = self.items.weights
        if self.outlier_weight:
            far = np.zeros(len(order))
            far[order] = np.cumsum(weights[order]) - weights[order] < 3 * self.outlier_weight
            sensitivity = shares(weights) + shares(weights * far)
            sample = sample_along(
                order, sensitivity, weights, min(_MOST_TARGETS // 2, len(order)), self.job.rng
            )
            return sample.rows, sample.weights
        outer = order[: max(_OUTER, _OUTER_PER_CENTER * self.job.k)] if len(earlier) else order
        outer = outer[np.argsort(nearest.labels[outer], kind="stable")]
        self.job.work.spend(_CANDIDATES * len(outer) * self.flats.rows[0].size)
        covers = [
            self.job.retained.scheme.kind.cover(Items(self.items.values[pool], np.ones(len(pool)), pool))
            for pool in np.array_split(outer, min(1 + self.job.k // _CENTERS_PER_GROUP, len(outer)))
        ]
        rows = np.concatenate([order[: self.job.k], *(cover.items.indices for cover in covers), earlier])
        rows = rows[np.sort(np.unique(rows, return_index=True)[1])][:_MOST_TARGETS]
        return rows, np.ones(len(rows))

    def _candidates(self, picks: Picks, nearest: Nearest, targets: Ints) -> Picks:
        """Places to move a centre to: on the targets, and at every distance from the present centres."""
        rng = self.job.rng
        n = len(self.flats)
        near = self._favouring_first(np.argsort(nearest.squared))
        rows = np.unique(np.concatenate([near, rng.permutation(targets)[:_CANDIDATES]]))
        if self.on_items:
            return self._centers_on(rows)
        crossings = candidate_centers(self.flats, sums_by(rows, np.ones(len(rows)), n), _CANDIDATES, rng)
        # A centre must often move toward several far items at once, so each move is added to the next.
        far = self._favouring_first(targets[np.argsort(-nearest.squared[targets])])
        far = far[np.argsort(nearest.labels[far], kind="stable")]
        labels = nearest.labels[far]
        centers = picks.sites.take(nearest.labels[far])
        moves = self.flats.take(far).closest_points(nearest.elements[far], centers.points) - centers.points
        moves *= rng.exponential(size=(len(far), 1))
        for shift in (1, 2):
            moves += np.roll(moves, shift, 0) * (labels == np.roll(labels, shift))[:, None]
        moved = replace(centers, points=centers.points + moves * 10 ** rng.uniform(-3, -0.5, (len(far), 1)))
        return Picks(joined_sites([crossings, moved]), np.zeros(2 * _CANDIDATES, np.int64))

    def _favouring_first(self, rows: Ints) -> Ints:
        """Draws as many from the first k rows as from the next 2k, the next 4k, and so on."""
        mass = 1 / (self.job.k + np.arange(len(rows)))
        return rows[draw_rows(mass, _CANDIDATES, self.job.rng)]

    def _swap_centers(self, picks: Picks, others: Picks, targets: Ints, weights: Floats) -> Picks:
        """The centres with the least radius over the targets that swaps find."""
        rng = self.job.rng
        k = len(picks.rows)
        options = _join([picks, others.take(rng.permutation(len(others.rows)))])
        self.job.work.spend(len(targets) * self.flats.geometry.distance_work(len(options.rows)))
        table = self.flats.take(targets).estimates(options.sites)
        np.minimum(table, np.broadcast_to(self.to_fixed, len(self.flats))[targets], out=table)
        best = np.arange(k)
        chosen = np.arange(k)
        penalties = weights.copy()
        draws = rng.random((_SWAPS + 3 * k, 2))
        while len(draws):
            best = chosen.copy()
            limit = _SHRINK * _radius(table[chosen].min(0), weights, self.outlier_weight)
            if not limit:
                break
            swaps = swap_until_covered(table, limit, chosen, weights, self.outlier_weight, penalties, draws)
            self.job.work.spend(4 * len(targets) * (k + TRIES * (swaps if swaps >= 0 else len(draws))))
            if swaps < 0:
                break
            draws = draws[max(swaps, 1) :]
        return options.take(best)


def _radius(squared: Floats, weights: Floats, outlier_weight: float) -> float:
    """The least squared radius that leaves out no more than `outlier_weight`."""
    if not outlier_weight or np.isinf(squared).any():
        return float(squared.max())
    order = np.argsort(-squared)
    left_out = int(np.searchsorted(np.cumsum(weights[order]), outlier_weight, "right"))
    return float(squared[order[min(left_out, len(order) - 1)]])
