"""Weighted EM for Gaussian mixtures."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.geometry.gaussians import Mixture, density_work, mixture
from corestream.numerics.allocation import empty
from corestream.numerics.compiled import vector_kernel
from corestream.solvers.mixtures.evidence import Observations
from corestream.solvers.mixtures.widths import Widths, blend, pooled
from corestream.work import Work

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

# A stretch of rows, their log-densities (m,), and their weights × responsibilities (k, m).
Expectation = tuple[slice, Floats, Floats]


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

    def run(self, start: Components | Mixture, steps: int, tolerance: float) -> Run:
        """At least one step, until one gains less than `tolerance` nats per unit of weight."""
        run = self._step(start if isinstance(start, Mixture) else self.density(start))
        for _ in range(steps - 1):
            if self.work.exhausted:
                break
            last = run
            run = self._step(self.density(run.components))
            if abs(last.cost - run.cost) < tolerance:
                return replace(run, converged=True)
        return run

    def score(self, run: Run) -> float:
        """The cost that the run's mixture is expected to have on rows that it has not seen."""
        return run.cost + float(self.widths.optimism(run.components.weights, run.components.items).sum())

    def e_step(self, density: Mixture) -> Iterator[Expectation]:
        k, d = density.means.shape
        stride = _BLOCK * max(1, _RESPONSIBILITIES // max(k, d // 8) // _BLOCK)
        for start in range(0, len(self.data), stride):
            stretch = slice(start, start + stride)
            weights = self.data.weights[stretch]
            self.work.spend(density_work(len(weights), k, d, self.widths.covariance_type) + _OVERHEAD)
            yield stretch, *density.responsibilities(self.data.rows[stretch], weights)

    def fit_groups(self, groups: Floats) -> Components:
        """A component for each row of `groups` (k, n), which marks its members. None may be empty."""
        weighted = groups * self.data.weights
        anchors = weighted / weighted.sum(1, keepdims=True) @ self.data.rows
        return self._m_step(lambda: [(slice(None), np.zeros(len(self.data)), weighted)], anchors).components

    def _step(self, density: Mixture) -> Run:
        return self._m_step(lambda: self.e_step(density), density.means)

    def _m_step(self, expectations: Callable[[], Iterable[Expectation]], anchors: Floats) -> Run:
        widths = self.widths
        moments = self._moments(expectations(), anchors)
        for _ in range(_MOST_REPEATS):
            variances = widths.diagonals(moments.scatters) + widths.row_variances
            if (moments.offsets**2 <= _LARGEST_MOVE**2 * variances).all():
                break
            anchors = anchors + moments.offsets
            moments = self._moments(expectations(), anchors)
        mass = moments.mass
        items = np.divide(
            mass**2, moments.squared_mass, out=np.zeros(len(mass)), where=moments.squared_mass > 0
        )
        if widths.covariance_type == "tied":
            covariances = pooled(mass, moments.scatters)
            if self.outside is not None:
                share, others = self.outside
                covariances = blend(covariances, others, share)
        else:
            covariances = widths.regularize(widths.constrain(moments.scatters), items, moments.distinct)
        return Run(Components(mass / mass.sum(), anchors + moments.offsets, covariances, items), moments.cost)

    def _moments(self, expectations: Iterable[Expectation], anchors: Floats) -> _Moments:
        k, d = anchors.shape
        data = self.data
        totals = np.zeros((3, k))
        sums = np.zeros((k, d))
        products = np.zeros((k, d if self.widths.matrices else 1, d))
        cost = 0.0
        for stretch, log_densities, weighted in expectations:
            weights = data.weights[stretch]
            cost -= float(weights @ log_densities)
            _add_moments(
                data.rows[stretch],
                weights,
                data.item_weights[stretch],
                weighted,
                anchors,
                totals,
                sums,
                products,
            )
        distinct, mass, squared_mass = totals
        divisor = np.where(mass > 0, mass, 1)[:, None]
        offsets = sums / divisor
        squares = offsets[:, None] * (offsets[:, :, None] if self.widths.matrices else offsets[:, None])
        return _Moments(cost, distinct, mass, squared_mass, offsets, products / divisor[:, None] - squares)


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
    of offsets from its anchor. `weighted` (k, n) holds weight × responsibility."""
    n, d = rows.shape
    members = empty(n + 1, np.int64)
    roots = empty(n)
    scaled = empty((n, d))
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
        if not found:
            continue
        for m in range(found):
            i = members[m]
            root = roots[m] = np.sqrt(parts[i])
            for c in range(d):
                scaled[m, c] = root * (rows[i, c] - anchor[c])
        offset = np.dot(roots[:found], scaled[:found])
        if len(product) > 1:
            np.dot(scaled[:found].T, scaled[:found], product)
        else:
            for c in range(d):
                product[0, c] = 0.0
            for m in range(found):
                for c in range(d):
                    product[0, c] += scaled[m, c] ** 2
        for c in range(d):
            sums[j, c] += offset[c]
        for r in range(len(product)):
            for c in range(d):
                products[j, r, c] += product[r, c]
