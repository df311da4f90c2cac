"""How often a default fit finds a planted mixture, beside scikit-learn's on all the rows.

A mixture counts as found if the fit gives at least 97% as many rows to their true component as the planted
model does, in every component. The families are each hard for EM in their own way.
"""

import time
import warnings

import numpy as np
from common import Table, parser, streamed
from scipy.optimize import linear_sum_assignment
from scipy.stats import special_ortho_group
from sklearn.mixture import GaussianMixture

from corestream import MixtureQuery


def _factors(rng, k, deviations):
    """k matrices that turn unit noise into clouds with these deviations, each in its own orientation."""
    return np.array(
        [special_ortho_group.rvs(len(deviations), random_state=rng) * deviations for _ in range(k)]
    )


def tail(rng):
    """Eight groups in 10 columns, from half of the rows down to one in 1,000."""
    return np.geomspace(500, 1, 8), rng.normal(0, 5, (8, 10)), _factors(rng, 8, rng.lognormal(0, 0.5, 10))


def grid(rng):
    """36 round groups on a lattice, six deviations apart."""
    return np.ones(36), 6.0 * np.indices((6, 6)).reshape(2, -1).T, _factors(rng, 36, np.ones(2))


def layers(rng):
    """Five parallel sheets in 8 columns, which are 100 times as wide as they are thick."""
    factor = _factors(rng, 1, np.r_[1, np.full(7, 100)])[0]
    return rng.uniform(1, 2, 5), np.outer(7 * np.arange(5), factor[:, 0]), np.array([factor] * 5)


def crossing(rng):
    """Four thin slabs through one point, in 5 columns."""
    return rng.uniform(1, 3, 4), np.zeros((4, 5)), _factors(rng, 4, np.r_[0.02, np.ones(4)])


def nested(rng):
    """Three small, dense groups inside a wide one."""
    sizes = np.array([1, 0.03, 0.03, 0.03])[:, None, None]
    return np.array([90, 5, 3, 2]), rng.normal(0, 0.6, (4, 3)), sizes * _factors(rng, 4, np.ones(3))


def touching(rng):
    """Six groups of unequal shape in 4 columns, which overlap."""
    return rng.uniform(1, 3, 6), rng.normal(0, 2, (6, 4)), _factors(rng, 6, np.geomspace(0.5, 1.5, 4))


def sheared(rng):
    """Seven groups in 12 columns, seen through a map that mixes them with scales from 0.01 to 100."""
    shear = _factors(rng, 1, np.geomspace(0.01, 100, 12))[0] @ _factors(rng, 1, np.ones(12))[0]
    return rng.uniform(1, 5, 7), rng.normal(0, 2.5, (7, 12)) @ shear.T, np.array([shear] * 7)


def wide(rng):
    """Six groups in 40 columns."""
    return rng.uniform(1, 3, 6), rng.normal(0, 1.2, (6, 40)), _factors(rng, 6, rng.lognormal(0, 0.2, 40))


FAMILIES = {f.__name__: f for f in (tail, grid, layers, crossing, nested, touching, sheared, wide)}


def recalls(predicted, labels):
    """For each true component, the share of its rows that the matching fitted one was given."""
    k = labels.max() + 1
    table = np.bincount(labels * k + predicted, minlength=k * k).reshape(k, k) / np.bincount(labels)[:, None]
    return table[linear_sum_assignment(table, maximize=True)]


def case(family, count, rng):
    """Whether we find the mixture, whether BIC chooses its k, our seconds, and whether the peer finds it."""
    sizes, means, factors = family(rng)
    k = len(sizes)
    truth = MixtureQuery(weights=sizes / sizes.sum(), means=means, covariances=factors @ factors.mT)
    labels = rng.choice(k, count, p=truth.weights)
    rows = rng.normal(size=(count, means.shape[1]))
    for j in range(k):
        rows[labels == j] = means[j] + rows[labels == j] @ factors[j].T
    least = 0.97 * recalls(truth.predict(rows), labels) - 0.01
    stream = streamed(rows)
    start = time.process_time()
    model = stream.fit({"type": "gmm", "k": k}).model
    seconds = time.process_time() - start
    chosen = stream.fit({"type": "gmm", "k": [k - 1, k, k + 1]}).model
    with warnings.catch_warnings(action="ignore"):
        peer = GaussianMixture(k, random_state=0).fit(rows)
    ours, theirs = ((recalls(each.predict(rows), labels) >= least).all() for each in (model, peer))
    return ours, len(chosen.weights) == k, seconds, theirs


def main():
    arguments = parser(__doc__, FAMILIES)
    arguments.add_argument(
        "--cases", type=int, default=6, help="of each family: half 20,000 rows, half 130,000"
    )
    options = arguments.parse_args()
    table = Table("family", "found", "BIC's k is right", "seconds", "scikit-learn found")
    for name in options.inputs:
        rng = np.random.default_rng(options.seed)
        cases = [case(FAMILIES[name], (20_000, 130_000)[i % 2], rng) for i in range(options.cases)]
        table.row(name, *np.mean(cases, 0))


if __name__ == "__main__":
    main()
