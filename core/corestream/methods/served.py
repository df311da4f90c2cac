"""The last reduction, which makes the coreset that users get."""

from functools import partial

from corestream.methods.base import Reduction
from corestream.methods.cells import stratify
from corestream.numerics.balancing import balanced_sample
from corestream.numerics.sampling import Sample

# Each leaf of the k-d order holds about this many sampled rows.
SAMPLES_PER_LEAF = 0.5


def sample_served(job: Reduction) -> Sample:
    """Samples along a fine order, and balances the sample against a pool of queries."""
    strata = stratify(job)
    costs = strata.random_queries(job.rng).costs(job.values)
    order = partial(strata.order, samples_per_leaf=SAMPLES_PER_LEAF)
    return balanced_sample(costs, job.weights, strata.sensitivity, order, job.size, job.rng)
