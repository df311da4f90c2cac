"""Rough k-means queries, whose costliest rows a node keeps for `outliers`.

A sensitivity follows a row's share of a cost. Where tails are light, the worst row costs only a few times
what a usual one does, and would be dropped as readily.
"""

from corestream.arrays import Floats, Floats32, Ints
from corestream.methods.base import Reduction
from corestream.methods.cells.embedding import MAX_POOL_K
from corestream.methods.cells.points.frame import SUBSAMPLE, Frame
from corestream.numerics.ordering import largest_rows
from corestream.numerics.pilot_models import assign_centers
from corestream.numerics.sampling import draw_rows
from corestream.numerics.seeding import fit_pilot_kmeans

_STEPS = 4
# The queries are fitted on one row for each this many of the sample, and on 1 to 4 times SUBSAMPLE.
_SAMPLED_PER_FITTED = 8


def costliest_rows(rows: Floats, blocks: Floats32, frame: Frame, job: Reduction) -> list[Ints]:
    """The `job.extremes` rows that are farthest, in raw units, from k centres, and from half as many.

    The second query stands for fits that give no centre to a light cluster which the first one serves.
    """
    if not job.extremes:
        return []
    count = min(max(job.size // _SAMPLED_PER_FITTED, SUBSAMPLE), 4 * SUBSAMPLE)
    subsample = frame.coordinates(rows.take(draw_rows(job.weights, count, job.rng), 0)) * frame.to_raw
    k = min(job.k, MAX_POOL_K)
    queries = [fit_pilot_kmeans(subsample, each, _STEPS, job.rng)[0] for each in (k, (k + 1) // 2)]
    costs = [assign_centers(blocks, centers, frame.to_raw)[1][: len(rows)] for centers in queries]
    return [largest_rows(each, job.extremes) for each in costs]
