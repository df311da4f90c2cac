"""Weighted EM for Gaussian mixtures."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.geometry.gaussians import Mixture, density_work, mixture
from corestream.numerics.allocation import empty
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.threads import together
from corestream.solvers.mixtures.evidence import Observations
from corestream.solvers.mixtures.widths import Widths, blend
from corestream.work import Work, report

_BLOCK = 128
# Responsibilities are computed this many at a time, so that they stay in the cache.
_RESPONSIBILITIES = 32_768
# A row with a smaller responsibility is left out of a component's sums, which then skip most rows.
_NEGLIGIBLE = 1e-13
# Scatter is summed about the old mean. A mean that moves by more deviations than this would take too many
# of its digits, so the sums are repeated about the new one. Each repeat wins about 15 digits.
_LARGEST_MOVE = 10.0
_MOST_REPEATS = 12
_LEAST_WEIGHT = 1e-250
# What Python adds to a step, in units of work.
_OVERHEAD = 1e5
# From _SHARED_WORK, two threads share a step, in turns of about _TURN_WORK.
_SHARED_WORK = 4e6
_TURN_WORK = 4e8

# From a stretch of rows to their log-densities (m,), and their weights × responsibilities (k, m).
Expectation = Callable[[slice], tuple[Floats, Floats]]


@dataclass(frozen=True, eq=False)
class Components:
    weights: Floats
    """(k,), which sum to 1."""
    means: Floats
    """(k, d)."""
    covariances: Floats
    """A stack, as `Widths` takes it, before any floor."""
    items: Floats
    """(k,) the effective number of observed items behind each component."""

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, chosen: Ints) -> "Components":
        """These components alone. A tied covariance stays."""
        covariances = self.covariances if len(self.covariances) == 1 else self.covariances[chosen]
        weights = np.maximum(self.weights[chosen], _LEAST_WEIGHT)
        return Components(weights / weights.sum(), self.means[chosen], covariances, self.items[chosen])


@dataclass(frozen=True, eq=False)
class Run:
    """Where some steps of EM ended."""

    components: Components
    cost: float
    """The mean negative log-likelihood before the last M step."""
    converged: bool = False
    steps: int = 1


@dataclass(frozen=True, eq=False)
class _Moments:
    """Each component's sums over the rows, each row counted by its responsibility."""

    cost: float
    distinct: Floats
    mass: Floats
    squared_mass: Floats
    """The sum of the squared weights of the observed items."""
    offsets: Floats
    """(k, d) the mean, less the anchor that the sums were taken about."""
    scatters: Floats
    """A stack, as `Widths` takes it."""


@dataclass(frozen=True, eq=False)
class EM:
    """The steps of EM on some rows."""

    data: Observations
    widths: Widths
    work: Work
    outside: tuple[float, Floats] | None = None
    """For a tied mixture of which these rows are a part: the other rows' share of the weight, and their
    covariance."""

    def density(self, components: Components) -> Mixture:
        """The mixture that EM scores rows by: its log-density is averaged over `Widths.row_variances`."""
        whiteners = self.widths.whiteners(components.covariances)
        self.work.spend(whiteners.size * whiteners.shape[1] / 4)
        density = mixture(components.weights, components.means, whiteners)
        blur = (whiteners**2).sum(1) @ self.widths.row_variances / 2
        return replace(density, log_peaks=density.log_peaks - blur)

    def run(self, start: Components | Mixture, steps: int, tolerance: float, stage: str = "") -> Run:
        """At least one step, until one gains less than `tolerance` nats per unit of weight. With a `stage`,
        they are reported as progress."""
        run = self._step(start if isinstance(start, Mixture) else self.density(start))
        for step in range(1, steps):
            if self.work.exhausted:
                break
            if stage:
                report(stage, step)
            last = run
            run = replace(self._step(self.density(run.components)), steps=step + 1)
            if abs(last.cost - run.cost) < tolerance:
                return replace(run, converged=True)
        return run

    def score(self, run: Run) -> float:
        """The cost that the run's mixture is expected to have on rows that it has not seen."""
        return run.cost + float(self.widths.optimism(run.components.weights, run.components.items).sum())

    def e_step(self, density: Mixture, stretch: slice) -> tuple[Floats, Floats]:
        return density.responsibilities(self.data.rows[stretch], self.data.weights[stretch])

    def visit_rows(self, k: int, visit: Callable[[int, slice], None]) -> None:
        """Calls `visit(lane, stretch)` on all the rows, for k components. Lanes 0 and 1 may run at once."""
        n, d = self.data.rows.shape
        stride = _BLOCK * max(1, _RESPONSIBILITIES // max(k, d // 8) // _BLOCK, d // _BLOCK)
        each = density_work(1, k, d, self.widths.covariance_type)

        def run_lane(lane: int, start: int, end: int) -> None:
            for first in range(start, end, stride):
                visit(lane, slice(first, min(first + stride, end)))

        turn = stride * max(2, int(_TURN_WORK / each / stride))
        for start in range(0, n, turn):
            end = min(start + turn, n)
            self.work.spend((end - start) * each + _OVERHEAD * -((start - end) // stride))
            if n * each < _SHARED_WORK:
                run_lane(0, start, end)
            else:
                middle = (start + end) // 2
                together([partial(run_lane, 0, start, middle), partial(run_lane, 1, middle, end)])

    def fit_groups(self, groups: Floats) -> Components:
        """A component for each row of `groups` (k, n), which marks its members. None may be empty."""
        weighted = groups * self.data.weights
        anchors = weighted / weighted.sum(1, keepdims=True) @ self.data.rows
        zeros = np.zeros(len(self.data))
        return self._m_step(lambda stretch: (zeros[stretch], weighted[:, stretch].copy()), anchors).components

    def _step(self, density: Mixture) -> Run:
        return self._m_step(partial(self.e_step, density), density.means)

    def _m_step(self, expect: Expectation, anchors: Floats) -> Run:
        widths = self.widths
        moments = self._moments(expect, anchors)
        for _ in range(_MOST_REPEATS):
            variances = widths.diagonals(moments.scatters) + widths.row_variances
            if (moments.offsets**2 <= _LARGEST_MOVE**2 * variances).all():
                break
            anchors = anchors + moments.offsets
            moments = self._moments(expect, anchors)
        mass = moments.mass
        items = np.divide(
            mass**2, moments.squared_mass, out=np.zeros(len(mass)), where=moments.squared_mass > 0
        )
        if widths.covariance_type == "tied":
            covariances = moments.scatters
            if self.outside is not None:
                share, others = self.outside
                covariances = blend(covariances, others, share)
        else:
            covariances = widths.regularize(widths.constrain(moments.scatters), items, moments.distinct)
        return Run(Components(mass / mass.sum(), anchors + moments.offsets, covariances, items), moments.cost)

    def _moments(self, expect: Expectation, anchors: Floats) -> _Moments:
        k, d = anchors.shape
        data = self.data
        tied = self.widths.covariance_type == "tied"
        costs = np.zeros(2)
        totals = np.zeros((2, 3, k))
        sums = np.zeros((2, k, d))
        products = np.zeros((2, 1 if tied else k, d if self.widths.matrices else 1, d))

        def add(lane: int, stretch: slice) -> None:
            log_densities, weighted = expect(stretch)
            weights = data.weights[stretch]
            costs[lane] -= weights @ log_densities
            rows = (data.rows[stretch], weights, data.item_weights[stretch])
            _add_moments(*rows, weighted, anchors, totals[lane], sums[lane], products[lane])

        self.visit_rows(k, add)
        distinct, mass, squared_mass = totals[0] + totals[1]
        divisor = np.where(mass > 0, mass, 1)[:, None]
        offsets = (sums[0] + sums[1]) / divisor
        scatters = products[0] + products[1]
        if tied:
            scatters = (scatters - offsets.T * mass @ offsets) / mass.sum()
        else:
            scatters /= divisor[:, None]
            scatters -= offsets[:, None] * (offsets[:, :, None] if self.widths.matrices else offsets[:, None])
        return _Moments(float(costs[0] + costs[1]), distinct, mass, squared_mass, offsets, scatters)


@vector_kernel
def _add_moments(
    rows: Floats,
    weights: Floats,
    item_weights: Floats,
    weighted: Floats,
    anchors: Floats,
    totals: Floats,
    sums: Floats,
    products: Floats,
) -> None:
    """Adds to each component's `totals` (distinct rows, mass, squared mass), and to its `sums` and `products`
    of offsets from its anchor. `weighted` (k, n) holds weight × responsibility. Tied components share their
    `products`."""
    n, d = rows.shape
    members = empty(n + 1, np.int64)
    # Offsets × √weight wait here for one product: a component's, or if they are tied, those of several.
    waiting = empty((2 * n, d))
    count = 0
    product = empty((products.shape[1], d))
    for j in range(len(anchors)):
        parts = weighted[j]
        anchor = anchors[j]
        distinct = mass = squared_mass = 0.0
        for i in range(n):
            distinct += parts[i] / weights[i]
            mass += parts[i]
            squared_mass += parts[i] * item_weights[i]
        totals[0, j] += distinct
        totals[1, j] += mass
        totals[2, j] += squared_mass
        found = 0
        for i in range(n):
            members[found] = i
            found += parts[i] > _NEGLIGIBLE * weights[i]
        total = sums[j]
        summed = products[j % len(products)]
        for m in range(found):
            row = rows[members[m]]
            part = parts[members[m]]
            if len(product) > 1:
                root = np.sqrt(part)
                for c in range(d):
                    waiting[count, c] = root * (row[c] - anchor[c])
                    total[c] += part * (row[c] - anchor[c])
                count += 1
            else:
                for c in range(d):
                    total[c] += part * (row[c] - anchor[c])
                    summed[0, c] += part * (row[c] - anchor[c]) ** 2
        if count and (len(products) > 1 or count > n or j == len(anchors) - 1):
            np.dot(waiting[:count].T, waiting[:count], product)
            count = 0
            for r in range(d):
                for c in range(d):
                    summed[r, c] += product[r, c]
