"""The steps of the method, put together."""

from dataclasses import replace

import numpy as np

from corestream.methods.base import Reduction
from corestream.methods.cells.calibration import calibrated
from corestream.methods.cells.frame import narrowed
from corestream.methods.cells.importance import sensitivities
from corestream.methods.cells.partition import partition_of
from corestream.methods.cells.pool import pool_costs
from corestream.numerics.balancing import balanced_sample
from corestream.numerics.ordering import split_order
from corestream.numerics.repeats import without_repeats
from corestream.numerics.sampling import Sample, inclusion_probabilities, sample_along, shares

# A node's order is refined until a stretch holds this many kept rows. Finer costs time and gains nothing.
STRETCH = 2.5
CANDIDATES = 16384


def cells_sample(job: Reduction) -> Sample:
    """Importance sampling (Algorithm B.6) with cheap sensitivities and most of its variance taken out."""
    distinct = without_repeats(job.values, job.weights, job.rng)
    rows, weights = distinct or (np.arange(len(job.weights)), job.weights)
    if len(rows) <= job.size:
        return Sample(rows, weights, np.ones(len(rows)))
    job = replace(
        job, values=narrowed(job.values[rows] if distinct else job.values, job.rng), weights=weights
    )
    sample = _served(job) if job.served else _node(job)
    return replace(sample, rows=rows[sample.rows])


def _node(job: Reduction) -> Sample:
    partition = partition_of(job.values, job.weights, job.size, job.k, job.rng)
    sensitivity = sensitivities(partition)
    probabilities = inclusion_probabilities(sensitivity, job.size)
    order = split_order(partition.offsets, partition.starts, probabilities, STRETCH)
    sample = calibrated(sample_along(order, sensitivity, partition.weights, job.size, job.rng), partition)
    return replace(sample, rows=partition.order[sample.rows])


def _served(job: Reduction) -> Sample:
    """Picks among candidates, which are few enough to be priced under every query of a pool."""
    most = max(CANDIDATES, 4 * job.size)
    candidates = Sample(np.arange(len(job.weights)), job.weights, np.ones(len(job.weights)))
    if len(job.weights) > 1.25 * most:
        candidates = _node(replace(job, size=most))
    values = job.values[candidates.rows]
    partition = partition_of(values, shares(candidates.weights), job.size, job.k, job.rng)
    sample = balanced_sample(
        pool_costs(values[partition.order], partition.weights, partition.frame, job.k, job.rng),
        partition.weights,
        sensitivities(partition),
        lambda probabilities: split_order(partition.offsets, partition.starts, probabilities, 0.5),
        job.size,
        job.rng,
    )
    rows = partition.order[sample.rows]
    return Sample(
        candidates.rows[rows], sample.weights, sample.probabilities * candidates.probabilities[rows]
    )
