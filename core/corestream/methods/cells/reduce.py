"""Importance sampling (Algorithm B.6) with cheap sensitivities and most of its variance taken out.

1. Embed the items in coordinates, and stratify them into groups.
2. Score each item by an estimate of its sensitivity.
3. Sample along an order in which neighbours are alike.
4. Calibrate the weights to the moments of the groups.
"""

from corestream.kinds.points import Points
from corestream.methods.base import Reduction
from corestream.methods.cells.points.strata import stratify_points
from corestream.methods.cells.sets.strata import stratify_sets
from corestream.methods.cells.strata import Strata
from corestream.numerics.sampling import Sample, pivotal_sample

# Each leaf of the k-d order holds about this many sampled rows. For a node, a finer order gains nothing.
SAMPLES_PER_LEAF = 2.5


def stratify(job: Reduction) -> Strata:
    return stratify_points(job) if isinstance(job.kind, Points) else stratify_sets(job)


def sample_node(job: Reduction) -> Sample:
    strata = stratify(job)
    probabilities = job.protection.probabilities(strata.sensitivity, job.size)
    order = job.protection.stratified(strata.order(probabilities, SAMPLES_PER_LEAF))
    return strata.calibrate(pivotal_sample(order, probabilities, job.weights, job.size, job.rng))
