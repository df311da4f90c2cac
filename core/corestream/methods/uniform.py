"""Sampling by weight alone: the baseline."""

from corestream.methods.base import Reduction
from corestream.numerics.sampling import Sample, sample_along


def uniform_sample(job: Reduction) -> Sample:
    """Every unit of weight is as likely to be sampled."""
    return sample_along(job.rng.permutation(len(job.weights)), job.weights, job.weights, job.size, job.rng)
