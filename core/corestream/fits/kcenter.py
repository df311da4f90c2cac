"""k-center: farthest-first, then rounds of local search on the items that are hardest to cover."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from corestream.arrays import Floats, Ints, sums_by
from corestream.errors import InvalidInput
from corestream.fits.base import Fit, Found, Job, too_few_items
from corestream.items import Items, joined
from corestream.kinds.points import Points
from corestream.limits import MAX_K, MAX_QUERY_CENTERS
from corestream.numerics.covering import TRIES, swap_until_covered
from corestream.numerics.crossings import candidates
from corestream.numerics.flats import ANY_COLOR, Flats, Nearest, Sites, joined_sites
from corestream.numerics.repeats import distinct_rows
from corestream.numerics.sampling import drawn, sample_along, shares
from corestream.queries import KCenterQuery
from corestream.queries.base import Centers, center_array, check_query_size
from corestream.queries.centers import Colors, center_fields, check_one_per_center, checked_sites
from corestream.schema import Finite

# Each round adds a spread of the outermost items to the targets that the search must cover.
_OUTER = 1024
_OUTER_PER_CENTER = 32
_CENTERS_PER_SPREAD = 40
_MOST_TARGETS = 4096
_CANDIDATES = 512
_SWAPS = 300
# A cover counts as new if its squared radius is below this part of the last one's.
_SHRINK = 0.998
_MEASURED_AT_ONCE = 2e8


class KCenterFit(Fit):
    """Centres such that no item is far from the nearest of them. `n_init` counts rounds of search."""

    type: Literal["kcenter"] = "kcenter"
    fixed: Centers | None = Field(default=None, max_length=MAX_QUERY_CENTERS - MAX_K)
    """Centres that stay. They come first in the model, and `k` more are chosen."""
    colors: Colors | None = None
    """With `fixed` on a coloured stream: the colour of each."""
    outliers: Finite = Field(default=0.0, ge=0)
    """The weight of the farthest items, which the centres need not be near."""
    on_items: bool = True
    """Streams of points: whether centres are real items. Other kinds' centres are free points."""

    @model_validator(mode="after")
    def _one_color_per_fixed(self) -> Self:
        check_one_per_center("colors", self.colors, "fixed", len(self.fixed or []))
        return self

    def search(self, job: Job) -> Found:
        total, kind = job.retained.head.total_weight, job.retained.scheme.kind
        if self.outliers >= total:
            raise InvalidInput(f"outliers is {self.outliers:g}; it must be below the total weight, {total:g}")
        fixed = []
        if self.fixed is not None:
            fixed = [
                checked_sites(center_array("fixed", self.fixed, job.retained), self.colors, kind.geometry)
            ]
        items, given = _distinct_items(job), len(self.fixed or [])
        count = given + min(job.k, len(items))
        check_query_size("the model", count * kind.geometry.dim)
        job.work.require(count * items.values.size, "lower k")
        on_items = self.on_items and isinstance(kind, Points)
        search = _Search(job, items, kind.geometry.flats(items.values), self.outliers, on_items)
        picks, radius = (search.after(fixed[0]) if fixed else search).best(self.n_init)

        sites = joined_sites([*fixed, picks.sites])
        model = KCenterQuery(**center_fields(sites, kind.geometry))
        extras: dict[str, object] = {"inlier_radius": radius if self.outliers else None}
        if on_items:
            chosen = items.take(picks.rows)
            extras["indices"] = [None] * given + chosen.indices.tolist()
            extras["ids"] = None if chosen.ids is None else [None] * given + chosen.ids.tolist()
        return Found(model, notes=too_few_items(given + job.k, len(sites)), extras=extras)


def _distinct_items(job: Job) -> Items:
    """The samples' items, and with weight 0 the covers' items, which are the outermost of the stream."""
    covers = [node.cover.items for node in job.retained.nodes if not node.exact]
    items = joined([job.items, *(replace(cover, weights=np.zeros(len(cover))) for cover in covers)])
    firsts, groups = distinct_rows(items.values.reshape(len(items), -1))
    return replace(items.take(firsts), weights=sums_by(groups, items.weights))


@dataclass(frozen=True, eq=False)
class _Picks:
    sites: Sites
    rows: Ints
    """The item that each centre is, where centres are items."""

    def take(self, places: Ints | slice) -> "_Picks":
        return _Picks(self.sites.take(places), self.rows[places])


def _joined(parts: list[_Picks]) -> _Picks:
    return _Picks(joined_sites([part.sites for part in parts]), np.concatenate([part.rows for part in parts]))


@dataclass(frozen=True, eq=False)
class _Search:
    job: Job
    items: Items
    flats: Flats
    spare: float
    on_items: bool
    ceiling: Floats | float = np.inf
    """Each item's squared distance to the fixed centres."""

    def after(self, fixed: Sites) -> "_Search":
        return replace(self, ceiling=self._nearest(fixed).squared)

    def best(self, rounds: int) -> tuple[_Picks, float]:
        """The centres and their radius, which is never above farthest-first's."""
        best = picks = self._farthest_first()
        least, targets = np.inf, np.empty(0, np.int64)
        for left in range(rounds, -1, -1):
            nearest = self._nearest(picks.sites)
            squared = _radius(nearest.squared, self.items.weights, self.spare)
            if squared < least:
                best, least = picks, squared
            if not left or not least or self.job.work.spent > 0.8 * self.job.work.limit:
                break
            targets, weights = self._targets(targets, nearest)
            picks = self._improved(picks, self._candidates(picks, nearest, targets), targets, weights)
        return best, float(np.sqrt(least))

    def _nearest(self, sites: Sites) -> Nearest:
        n, step = len(self.flats), max(1, int(_MEASURED_AT_ONCE / self.flats.rows.size))
        best = Nearest(np.zeros(n, np.int64), np.zeros(n, np.int64), np.zeros(n) + self.ceiling)
        for start in range(0, len(sites), step):
            some = sites.take(slice(start, start + step))
            self.job.work.spend(len(some) * self.flats.rows.size)
            found = self.flats.nearest(some)
            closer = found.squared < best.squared
            np.copyto(best.labels, found.labels + start, where=closer)
            np.copyto(best.elements, found.elements, where=closer)
            np.copyto(best.squared, found.squared, where=closer)
        return best

    def _on(self, rows: Ints) -> _Picks:
        """A centre on each of these items."""
        if self.on_items:
            return _Picks(Sites(self.items.values[rows], np.full(len(rows), ANY_COLOR)), rows)
        return _Picks(candidates(self.flats.take(rows), np.eye(len(rows)), 1, self.job.rng), rows)

    def _farthest_first(self) -> _Picks:
        # The shortest set goes first, since on a coloured stream its colours serve every set.
        squared = np.zeros(len(self.flats)) + self.ceiling
        row = squared.argmax() if np.isfinite(squared).all() else self.flats.lengths.argmin()
        picks = [self._on(np.array([row])).take(slice(0))]
        while len(picks) <= self.job.k and squared[row] > 0:
            picks.append(self._on(np.array([row])))
            self.job.work.spend(self.flats.rows.size)
            np.minimum(squared, self.flats.squared(picks[-1].sites)[0], out=squared)
            squared[row] = 0  # Rounding can leave a line a hair away from its own point.
            row = squared.argmax()
        return _joined(picks)

    def _targets(self, earlier: Ints, nearest: Nearest) -> tuple[Ints, Floats]:
        """The items that a round tries to cover, and their weights."""
        order, weights = np.argsort(-nearest.squared), self.items.weights
        if self.spare:
            far = np.zeros(len(order))
            far[order] = np.cumsum(weights[order]) - weights[order] < 3 * self.spare
            sensitivity = shares(weights) + shares(weights * far)
            sample = sample_along(
                order, sensitivity, weights, min(_MOST_TARGETS // 2, len(order)), self.job.rng
            )
            return sample.rows, sample.weights
        outer = order[: max(_OUTER, _OUTER_PER_CENTER * self.job.k)] if len(earlier) else order
        outer = outer[np.argsort(nearest.labels[outer], kind="stable")]
        self.job.work.spend(_CANDIDATES * len(outer) * self.flats.rows[0].size)
        spreads = [
            self.job.retained.scheme.kind.cover(Items(self.items.values[pool], np.ones(len(pool)), pool))
            for pool in np.array_split(outer, min(1 + self.job.k // _CENTERS_PER_SPREAD, len(outer)))
        ]
        rows = np.concatenate([order[: self.job.k], *(spread.items.indices for spread in spreads), earlier])
        rows = rows[np.sort(np.unique(rows, return_index=True)[1])][:_MOST_TARGETS]
        return rows, np.ones(len(rows))

    def _candidates(self, picks: _Picks, nearest: Nearest, targets: Ints) -> _Picks:
        """Places to move a centre to: on the targets, and at every distance from the present centres."""
        rng, n = self.job.rng, len(self.flats)
        near = self._favouring_first(np.argsort(nearest.squared))
        rows = np.unique(np.concatenate([near, rng.permutation(targets)[:_CANDIDATES]]))
        if self.on_items:
            return self._on(rows)
        crossings = candidates(self.flats, sums_by(rows, np.ones(len(rows)), n), _CANDIDATES, rng)
        # A centre must often move toward several far items at once, so each way is mixed with the next.
        far = self._favouring_first(targets[np.argsort(-nearest.squared[targets])])
        far = far[np.argsort(nearest.labels[far], kind="stable")]
        labels, centers = nearest.labels[far], picks.sites.take(nearest.labels[far])
        ways = self.flats.take(far).feet(nearest.elements[far], centers.points) - centers.points
        ways *= rng.exponential(size=(len(far), 1))
        for shift in (1, 2):
            ways += np.roll(ways, shift, 0) * (labels == np.roll(labels, shift))[:, None]
        moved = replace(centers, points=centers.points + ways * 10 ** rng.uniform(-3, -0.5, (len(far), 1)))
        return _Picks(joined_sites([crossings, moved]), np.zeros(2 * _CANDIDATES, np.int64))

    def _favouring_first(self, rows: Ints) -> Ints:
        """Draws as many from the first k rows as from the next 2k, the next 4k, and so on."""
        mass = 1 / (self.job.k + np.arange(len(rows)))
        return rows[drawn(mass, _CANDIDATES, self.job.rng)]

    def _improved(self, picks: _Picks, others: _Picks, targets: Ints, weights: Floats) -> _Picks:
        """The smallest cover of the targets that swaps find."""
        rng, k = self.job.rng, len(picks.rows)
        options = _joined([picks, others.take(rng.permutation(len(others.rows)))])
        self.job.work.spend(len(options.rows) * len(targets) * self.flats.rows[0].size)
        table = self.flats.take(targets).squared(options.sites)
        np.minimum(table, np.broadcast_to(self.ceiling, len(self.flats))[targets], out=table)
        best, chosen, urgency = np.arange(k), np.arange(k), weights.copy()
        draws = rng.random((_SWAPS + 3 * k, 2))
        while len(draws):
            best, limit = chosen.copy(), _SHRINK * _radius(table[chosen].min(0), weights, self.spare)
            if not limit:
                break
            swaps = swap_until_covered(table, limit, chosen, weights, self.spare, urgency, draws)
            self.job.work.spend(4 * len(targets) * (k + TRIES * (swaps if swaps >= 0 else len(draws))))
            if swaps < 0:
                break
            draws = draws[max(swaps, 1) :]
        return options.take(best)


def _radius(squared: Floats, weights: Floats, spare: float) -> float:
    """The least squared radius that leaves out no more than `spare` weight."""
    if not spare or np.isinf(squared).any():
        return float(squared.max())
    order = np.argsort(-squared)
    left_out = int(np.searchsorted(np.cumsum(weights[order]), spare, "right"))
    return float(squared[order[min(left_out, len(order) - 1)]])
