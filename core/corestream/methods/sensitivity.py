"""Classical sensitivity sampling for points."""

import numpy as np

from corestream.methods.base import Reduction
from corestream.numerics.distances import nearest_centers
from corestream.numerics.sampling import Sample, sample_along, shares
from corestream.numerics.seeding import seed_rows


def sensitivity_sample(job: Reduction) -> Sample:
    """Importance sampling from a k-means++ solution (Lucic, Faulkner, Krause and Feldman, 2018)."""
    labels, squared = nearest_centers(
        job.values, job.values[seed_rows(job.values, job.weights, job.k, job.rng)]
    )
    cost = shares(job.weights * squared)
    in_cluster = job.weights / np.bincount(labels, job.weights)[labels]
    approximation = 16 * (np.log2(job.k) + 2)
    sensitivity = approximation * (cost + 2 * np.bincount(labels, cost)[labels] * in_cluster) + 4 * in_cluster
    return sample_along(job.rng.permutation(len(labels)), sensitivity, job.weights, job.size, job.rng)
