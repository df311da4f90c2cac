"""What raking leaves of a node's sampling error.

An item of weight w that was kept with probability p adds an error of about w √(1 - p) × its cost. Raking
takes out the part of the cost that its group's features explain. This is the regression estimator of survey
sampling, and its error is that of the residuals.
"""

from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats, Floats32, Ints
from corestream.data.node import Node
from corestream.kinds import Kind
from corestream.methods.cells import node_features
from corestream.numerics.allocation import zeros
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.covariances import positive_definite
from corestream.numerics.raking import MIN_RIDGE


@dataclass(frozen=True, eq=False)
class Regression:
    """A ridge regression within each group, with the features and the ridges that the node was raked with."""

    rows: Ints
    """The node's items, by group."""
    starts: Ints
    basis: Floats32
    """(m, f) in that order. A group's rows B give the fitted values B Bᵀ y."""
    leverages: Floats
    """(m,) in the node's order: how much each item's own value decides its fitted one."""

    def residuals(self, terms: Floats) -> Floats:
        """Each term less its prediction from the other items.

        With its own help, an item would be fitted better than the dropped ones that it stands for.
        """
        return self._without_fitted(terms.copy()) / (1 - self.leverages)

    def raked(self, errors: Floats) -> Floats:
        """What raking leaves of independent errors, such that `raked(errors) @ y = errors @ residuals(y)`."""
        return self._without_fitted(errors / (1 - self.leverages))

    def _without_fitted(self, values: Floats) -> Floats:
        if len(self.rows):
            _subtract_fitted(values, self.rows, self.starts, self.basis)
        return values


def regression_for(kind: Kind, node: Node, scales: Floats, rng: np.random.Generator) -> Regression:
    """For terms that are `scales` × a cost."""
    items = node.items
    groups = list(node_features(kind, items.values, items.weights, node.groups, rng))
    starts = np.cumsum([0, *(len(members) for members, _, _ in groups)])
    rows = np.empty(starts[-1], np.int64)
    basis = np.zeros((starts[-1], max((len(ridges) for _, _, ridges in groups), default=0)), np.float32)
    for start, (members, features, ridges) in zip(starts, groups, strict=False):
        own = scales[members]
        design: Floats = features.astype(np.float64) * (own / (own.max() or 1))[:, None]
        gram = design.T @ design
        gram += np.diag(gram.diagonal() * (ridges + MIN_RIDGE) + 1e-100)
        rows[start : start + len(members)] = members
        basis[start : start + len(members), : len(ridges)] = design @ positive_definite(gram)[1].T
    leverages = np.zeros(len(items))
    leverages[rows] = np.einsum("mf,mf->m", basis, basis)
    return Regression(rows, starts, basis, leverages)


@vector_kernel
def _subtract_fitted(terms: Floats, rows: Ints, starts: Ints, basis: Floats32) -> None:
    features = basis.shape[1]
    for group in range(len(starts) - 1):
        sums = zeros(features)
        for i in range(starts[group], starts[group + 1]):
            term = terms[rows[i]]
            for f in range(features):
                sums[f] += basis[i, f] * term
        for i in range(starts[group], starts[group + 1]):
            fitted = 0.0
            for f in range(features):
                fitted += basis[i, f] * sums[f]
            terms[rows[i]] -= fitted
