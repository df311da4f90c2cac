"""Classical sensitivity sampling, for every kind of item."""

import numpy as np

from corestream.geometry.lloyd import seeded
from corestream.methods.base import Reduction
from corestream.numerics.sampling import Sample, sample_along, shares, shares_within


def sensitivity_sample(job: Reduction) -> Sample:
    """Importance sampling from a k-means++ solution (Lucic, Faulkner, Krause and Feldman, 2018)."""
    flats = job.kind.geometry.flats(job.values)
    nearest = flats.nearest(seeded(flats, job.weights[None], job.k, 1, job.rng)[0])
    labels, cost = nearest.labels, shares(job.weights * nearest.squared)
    in_cluster = shares_within(labels, job.weights)
    approximation = 16 * (np.log2(job.k) + 2)
    sensitivity = approximation * (cost + 2 * np.bincount(labels, cost)[labels] * in_cluster) + 4 * in_cluster
    return sample_along(job.rng.permutation(len(labels)), sensitivity, job.weights, job.size, job.rng)
