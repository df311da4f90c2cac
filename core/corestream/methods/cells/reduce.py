"""The steps of the method, put together.

1. Choose coordinates (`frame.py`), and partition the rows into cells and components (`partition.py`).
2. Estimate each row's sensitivity (`importance.py`).
3. Sample along a k-d order, which stratifies the sample.
4. Rake a node to the moments of its groups (`calibration.py`), or balance a served coreset against a pool of
   queries (`pool.py`).
"""

from dataclasses import replace

from corestream.methods.base import Reduction
from corestream.methods.cells.calibration import calibrate
from corestream.methods.cells.frame import project_wide_rows
from corestream.methods.cells.importance import sensitivities
from corestream.methods.cells.partition import partition_rows
from corestream.methods.cells.pool import pool_costs
from corestream.methods.stages import staged_sample
from corestream.numerics.balancing import balanced_sample
from corestream.numerics.ordering import kd_order
from corestream.numerics.sampling import Sample, inclusion_probabilities, pivotal_sample

# Each leaf of the k-d order holds about this many sampled rows. For a node, a finer order gains nothing.
NODE_SAMPLES_PER_LEAF = 2.5
SERVED_SAMPLES_PER_LEAF = 0.5


def cells_sample(job: Reduction) -> Sample:
    """Importance sampling (Algorithm B.6) with cheap sensitivities and most of its variance taken out."""
    return staged_sample(job, _sample_node, _sample_served)


def _sample_node(job: Reduction) -> Sample:
    """Samples along a k-d order, and rakes to the moments of cells and components."""
    rows = project_wide_rows(job.values, job.rng)
    partition = partition_rows(rows, job.weights, job.size, job.k, job.rng)
    probabilities = inclusion_probabilities(sensitivities(rows, job.weights, partition, job.rng), job.size)
    order = kd_order(partition.offsets, partition.starts, probabilities, NODE_SAMPLES_PER_LEAF)
    sample = calibrate(pivotal_sample(order, probabilities, partition.weights, job.size, job.rng), partition)
    return replace(sample, rows=partition.order[sample.rows])


def _sample_served(job: Reduction) -> Sample:
    """Samples along a finer order, and balances the sample against a pool of queries."""
    rows = project_wide_rows(job.values, job.rng)
    # These cells are not raked, so they can be as fine as a node's however small the coreset is.
    partition = partition_rows(rows, job.weights, len(rows), job.k, job.rng)
    sample = balanced_sample(
        pool_costs(rows[partition.order], partition.weights, partition.frame, job.k, job.rng),
        partition.weights,
        sensitivities(rows, job.weights, partition, job.rng),
        lambda probabilities: kd_order(
            partition.offsets, partition.starts, probabilities, SERVED_SAMPLES_PER_LEAF
        ),
        job.size,
        job.rng,
    )
    return replace(sample, rows=partition.order[sample.rows])
