"""The time and the score of the estimators, beside scikit-learn's with the same parameters."""

import time

import numpy as np
from common import Table, parser, rows_of
from sklearn import cluster, mixture

from corestream import estimators

BATCH = 10_000


def whole(estimator, rows):
    return estimator.fit(rows)


def in_batches(estimator, rows):
    for start in range(0, len(rows), BATCH):
        estimator.partial_fit(rows[start : start + BATCH])
    estimator.predict(rows[:1])
    return estimator


WAYS = {
    "KMeans": (estimators.KMeans, whole),
    "scikit-learn's KMeans": (cluster.KMeans, whole),
    "KMeans, partial_fit": (estimators.KMeans, in_batches),
    "MiniBatchKMeans, partial_fit": (cluster.MiniBatchKMeans, in_batches),
    "GaussianMixture": (estimators.GaussianMixture, whole),
    "scikit-learn's GaussianMixture": (mixture.GaussianMixture, whole),
}

if __name__ == "__main__":
    arguments = parser(__doc__, ["clusters"])
    arguments.add_argument("--rows", type=int, default=1_000_000, help="of a generator")
    options = arguments.parse_args()
    table = Table("input", "estimator", "seconds", "mean cost")
    for name in options.inputs:
        rows = rows_of(name, options, options.rows)
        for title, (estimator, fit) in WAYS.items():
            fit(
                estimator(2, random_state=0),
                rows[: 60_000 if estimator.__module__ == estimators.__name__ else 500],
            )
            start = time.perf_counter()
            fitted = fit(estimator(10, random_state=options.seed), rows)
            seconds = time.perf_counter() - start
            cost = -fitted.score(rows) / (1 if hasattr(fitted, "means_") else len(rows))
            table.row(name, title, seconds, f"{np.float64(cost):.5g}")
