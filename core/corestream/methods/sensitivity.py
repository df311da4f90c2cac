"""Classical sensitivity sampling, for every kind of item."""

import numpy as np

from corestream.geometry.lloyd import greedy_seeds
from corestream.methods.base import Reduction
from corestream.numerics.sampling import Sample, shares, shares_within


def sensitivity_sample(job: Reduction) -> Sample:
    """Importance sampling from a k-means++ solution (Lucic, Faulkner, Krause and Feldman, 2018)."""
    flats = job.kind.geometry.flats(job.values)
    (seeds,) = greedy_seeds(flats, job.weights[None], job.k, 1, job.rng)
    nearest = flats.nearest(seeds)
    labels = nearest.labels
    cost = shares(job.weights * nearest.squared)
    in_cluster = shares_within(labels, job.weights)
    approximation = 16 * (np.log2(job.k) + 2)  # The factor α within which k-means++ is of the optimum.
    sensitivity = approximation * (cost + 2 * np.bincount(labels, cost)[labels] * in_cluster) + 4 * in_cluster
    return job.protection.sample_along(
        job.rng.permutation(len(labels)), sensitivity, job.weights, job.size, job.rng
    )
