"""Sampling by weight alone: the baseline."""

from corestream.methods.base import Reduction
from corestream.numerics.sampling import Sample


def uniform_sample(job: Reduction) -> Sample:
    """Every unit of weight is as likely to be sampled."""
    return job.protection.sample_along(
        job.rng.permutation(len(job.weights)), job.weights, job.weights, job.size, job.rng
    )
