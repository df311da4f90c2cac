"""The stages that `cells` goes through for every kind of item."""

from dataclasses import replace

import numpy as np

from corestream.data.tags import group_labels
from corestream.methods.base import Reduction
from corestream.methods.cells import sample_node
from corestream.numerics.repeats import without_repeats
from corestream.numerics.sampling import Sample


def cells_sample(job: Reduction) -> Sample:
    """Joins repeated items, and then samples the distinct ones."""
    distinct = without_repeats(job.values, job.weights, job.rng, group_labels(job.tags))
    if distinct is None:
        return sample_node(job)
    rows, weights = distinct
    if len(rows) <= job.size:
        return Sample(rows, weights, np.ones(len(rows)))
    sample = sample_node(job.take(rows, weights))
    return replace(sample, rows=rows[sample.rows])
