"""Queries on one table with their exact costs. scikit-learn and SciPy fit and price them, not our code."""

import warnings

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture


class Judge:
    """Holds k-means centres and mixtures that were fitted on 150 to 6,000 random rows, with 3 to 2k parts."""

    def __init__(self, rows, k, rng, queries=24):
        self.origin, self.unit = rows.mean(0), np.where(rows.std(0) > 0, rows.std(0), 1)
        self.centers, self.mixtures = [], []
        with warnings.catch_warnings(action="ignore"):
            for count in np.geomspace(max(150, 5 * rows.shape[1]), 6000, queries).astype(int):
                some, seed = rng.choice(rows, count) - self.origin, int(rng.integers(2**31))
                parts, steps = int(rng.integers(3, 2 * k + 1)), int(rng.choice([1, 5, 30]))
                start = str(rng.choice(["random", "k-means++"]))
                means = KMeans(parts, init=start, n_init=1, max_iter=steps, random_state=seed).fit(some)
                self.centers.append(means.cluster_centers_ + self.origin)
                shape, floor = str(rng.choice(["full", "full", "diag", "tied"])), 10 ** rng.uniform(-7, -2)
                mixture = GaussianMixture(
                    parts, covariance_type=shape, reg_covar=floor, max_iter=steps, random_state=seed
                )
                self.mixtures.append(mixture.fit(some / self.unit))
        self.exact = self.costs(rows, np.ones(len(rows)))

    def row_costs(self, points):
        """(2, queries, n): each row's k-means costs, and its φ under the mixtures."""
        standard = (points - self.origin) / self.unit
        squared = [cdist(points, centers, "sqeuclidean").min(1) for centers in self.centers]
        return np.array([squared, [_log_z(model) - model.score_samples(standard) for model in self.mixtures]])

    def costs(self, points, weights):
        """(2, queries): the k-means costs, and φ of the mixtures."""
        return self.row_costs(points) @ weights

    def errors(self, points, weights):
        """The largest relative error of a k-means cost, and of a mixture's φ."""
        return np.abs(self.costs(points, weights) / self.exact - 1).max(1)


def _log_z(model):
    """ln Z, which makes the negative log-likelihood at least 1, so that a relative error has a meaning."""
    factors, d = model.precisions_cholesky_, model.n_features_in_
    diagonals = factors if model.covariance_type == "diag" else factors.diagonal(axis1=-2, axis2=-1)
    return logsumexp(np.log(diagonals).sum(-1) + np.log(model.weights_)) - d / 2 * np.log(2 * np.pi) + 1
