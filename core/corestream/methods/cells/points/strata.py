"""The strata of points: round cells, and the components of a pilot mixture."""

from dataclasses import dataclass, replace

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.methods.base import Reduction
from corestream.methods.cells.points.calibration import calibrate
from corestream.methods.cells.points.frame import Projection, choose_projection
from corestream.methods.cells.points.importance import sensitivities
from corestream.methods.cells.points.partition import Partition, partition_rows
from corestream.methods.cells.points.pool import PointPool, fit_pool
from corestream.numerics.ordering import kd_order
from corestream.numerics.sampling import Sample


@dataclass(frozen=True, eq=False)
class PointStrata:
    job: Reduction
    projection: Projection | None
    rows: Floats
    partition: Partition
    positions: Ints
    """(n,) each row's place in the partition's order."""
    sensitivity: Floats

    def order(self, probabilities: Floats, samples_per_leaf: float) -> Ints:
        partition = self.partition
        by_run = probabilities.take(partition.order)
        return partition.order.take(kd_order(partition.offsets, partition.starts, by_run, samples_per_leaf))

    def calibrate(self, sample: Sample) -> Sample:
        raked = calibrate(replace(sample, rows=self.positions[sample.rows]), self.partition)
        return replace(raked, rows=sample.rows)

    def random_queries(self, rng: np.random.Generator) -> PointPool:
        return fit_pool(self.rows, self.job.weights, self.projection, self.partition.frame, self.job.k, rng)


def stratify_points(job: Reduction) -> PointStrata:
    projection = choose_projection(job.values, job.rng)
    rows = np.asarray(job.values, np.float64) if projection is None else projection.apply(job.values)
    # A served coreset is not raked to its cells, so they can be as fine as a node's however small it is.
    partition = partition_rows(rows, job.weights, len(rows) if job.served else job.size, job.k, job.rng)
    positions = np.empty_like(partition.order)
    positions[partition.order] = np.arange(len(rows))
    sensitivity = sensitivities(rows, job.weights, partition, job.rng).take(positions)
    return PointStrata(job, projection, rows, partition, positions, sensitivity)
