"""The steps of the method, put together."""

from dataclasses import replace

from corestream.methods.base import Reduction
from corestream.methods.cells.calibration import calibrated
from corestream.methods.cells.frame import narrowed
from corestream.methods.cells.importance import sensitivities
from corestream.methods.cells.partition import partition_of
from corestream.methods.cells.pool import pool_costs
from corestream.methods.stages import staged_sample
from corestream.numerics.balancing import balanced_sample
from corestream.numerics.ordering import split_order
from corestream.numerics.sampling import Sample, inclusion_probabilities, pivotal_sample

# A node's order is refined until a stretch holds this many kept rows. Finer costs time and gains nothing.
STRETCH = 2.5


def cells_sample(job: Reduction) -> Sample:
    """Importance sampling (Algorithm B.6) with cheap sensitivities and most of its variance taken out."""
    return staged_sample(job, _node, _served)


def _node(job: Reduction) -> Sample:
    """Samples along a k-d order, and rakes to the moments of cells and components."""
    rows = narrowed(job.values, job.rng)
    partition = partition_of(rows, job.weights, job.size, job.k, job.rng)
    probabilities = inclusion_probabilities(sensitivities(rows, job.weights, partition, job.rng), job.size)
    order = split_order(partition.offsets, partition.starts, probabilities, STRETCH)
    sample = calibrated(pivotal_sample(order, probabilities, partition.weights, job.size, job.rng), partition)
    return replace(sample, rows=partition.order[sample.rows])


def _served(job: Reduction) -> Sample:
    """Samples along a finer order, and balances the sample against a pool of queries."""
    rows = narrowed(job.values, job.rng)
    # These cells are not raked, so they can be as fine as a node's however small the coreset is.
    partition = partition_of(rows, job.weights, len(rows), job.k, job.rng)
    sample = balanced_sample(
        pool_costs(rows[partition.order], partition.weights, partition.frame, job.k, job.rng),
        partition.weights,
        sensitivities(rows, job.weights, partition, job.rng),
        lambda probabilities: split_order(partition.offsets, partition.starts, probabilities, 0.5),
        job.size,
        job.rng,
    )
    return replace(sample, rows=partition.order[sample.rows])
