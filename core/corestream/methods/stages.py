"""The stages that `cells` goes through for every kind of item."""

from dataclasses import replace

import numpy as np

from corestream.data.tags import group_labels
from corestream.methods.base import Method, Reduction
from corestream.methods.cells import sample_node
from corestream.methods.served import sample_served
from corestream.numerics.repeats import without_repeats
from corestream.numerics.sampling import Sample

# The served coreset is picked from about this many items: few enough to cost under every query of a pool.
CANDIDATES = 16384


def cells_sample(job: Reduction) -> Sample:
    """Joins repeated items, then reduces as a node, and once more if users get the result."""
    rows, weights = without_repeats(job.values, job.weights, job.rng, group_labels(job.tags)) or (
        None,
        job.weights,
    )
    kept = Sample(np.arange(len(weights)) if rows is None else rows, weights, np.ones(len(weights)))
    if len(weights) <= job.size:
        return kept
    if not job.served:
        return _subsample(job, kept, sample_node)
    most = max(CANDIDATES, 4 * job.size)
    if len(weights) > 1.25 * most:
        kept = _subsample(replace(job, size=most), kept, sample_node)
    return _subsample(job, kept, sample_served)


def _subsample(job: Reduction, kept: Sample, method: Method) -> Sample:
    """Applies `method` to the items in `kept`. The result's rows and probabilities refer to all items."""
    if len(kept.rows) == len(job.weights):
        return method(job)
    sample = method(job.take(kept.rows, kept.weights))
    probabilities = sample.probabilities * kept.probabilities[sample.rows]
    return replace(sample, rows=kept.rows[sample.rows], probabilities=probabilities)
