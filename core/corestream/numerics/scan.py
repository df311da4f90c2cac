"""One blocked pass over wide rows, which measures each against a few pilot centres in float32.

Rows are first centred and scaled, so that float32 serves at any origin and in any unit. A row so far out that
it overflows all the same gets the distance FAR.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from corestream.arrays import Floats, Floats32, Ints, Reals, in_either_precision, widened
from corestream.numerics.allocation import empty
from corestream.numerics.compiled import inlined, vector_kernel
from corestream.numerics.threads import even_slices, together

# Squared distances, in the pilot's unit, stop here.
FAR = 1e30
# What a row's scan against the most centres takes, as it is made and as it is joined.
SCAN_BYTES = 560

# The pilot is fitted on 1 in _ROWS_PER_PILOT_ROW rows, within these limits.
_ROWS_PER_PILOT_ROW = 64
_LEAST_SUBSAMPLE = 256
_MOST_SUBSAMPLE = 1024
# They are clipped to this, so that their squares stay below FAR.
_MAX_COORDINATE = 1e13
# It has the fewest of these centres whose radius on the subsample is within _RADIUS_SLACK of the best.
_CENTER_COUNTS = (16, 32, 64)
_RADIUS_SLACK = 1.1
# These seeds are random, to split the bulk. The others are picked farthest first, to find every cluster.
_RANDOM_SEEDS = 8
# A block of float32 rows stays in the second-level cache. A task is worth handing to another thread.
_BLOCK_NUMBERS = 2**16
_TASK_NUMBERS = 2**20


@dataclass(frozen=True, eq=False)
class Pilot:
    """A row's coordinates are (row - origin) / unit."""

    origin: Floats
    unit: float
    centers: Floats32
    """(m, d) in those coordinates."""
    inverse_deviations: Floats32
    """(d,) 1 / each coordinate's standard deviation."""

    @cached_property
    def raw_centers(self) -> Floats:
        """The centres in the rows' own units."""
        return self.origin + self.unit * widened(self.centers)


@dataclass(frozen=True, eq=False)
class Scan:
    """What the pass found for n rows, in the pilot's coordinates."""

    labels: Ints
    """The nearest centre, up to rounding."""
    squared: Floats
    """The squared distance to that centre, summed from differences."""
    fourth_powers: Floats
    """Σ (coordinate / its standard deviation)⁴, which is large if any one column is odd."""
    products: Floats32
    """(n, m) the inner product with each centre. It is 0 for a row that is FAR."""

    def take(self, rows: Ints | slice) -> "Scan":
        return Scan(*(array[rows] for array in vars(self).values()))


def joined_scans(scans: Sequence[Scan]) -> Scan:
    if len(scans) == 1:
        return scans[0]
    return Scan(*(np.concatenate(arrays) for arrays in zip(*(vars(s).values() for s in scans), strict=True)))


def subsample_positions(count: int, rng: np.random.Generator) -> Ints:
    """The rows for `fit_pilot`, in random order."""
    wanted = min(max(count // _ROWS_PER_PILOT_ROW, _LEAST_SUBSAMPLE), _MOST_SUBSAMPLE)
    return rng.choice(count, min(count, wanted), replace=False)


def fit_pilot(subsample: Reals) -> Pilot:
    """Each centre is the mean of the rows nearest to one seed."""
    subsample = widened(subsample)
    few = np.sort(subsample[:15], 0)
    median = few[len(few) // 2]
    offsets = subsample - median
    reaches = np.sort(np.maximum(offsets.max(1), -offsets.min(1)))
    reaches = reaches[reaches > 0]
    unit = max(float(reaches[len(reaches) // 2]), 1e-150) if len(reaches) else 1.0
    offsets /= unit
    rows = offsets.clip(-_MAX_COORDINATE, _MAX_COORDINATE, out=offsets).astype(np.float32)

    labels, radii = _farthest_first(rows @ rows.T, _CENTER_COUNTS[-1])
    count = next(count for count in _CENTER_COUNTS if radii[count - 1] <= _RADIUS_SLACK**2 * radii[-1])
    members = labels[count - 1] == np.arange(count)[:, None]
    members = members[members.any(1)].astype(np.float32)
    centers = members / members.sum(1, keepdims=True) @ rows

    deviations = np.sqrt(np.einsum("nd,nd->d", rows, rows) / len(rows))
    varies = deviations > 0
    deviations[~varies] = deviations[varies].min(initial=1)
    return Pilot(median, unit, centers, 1 / deviations)


def scan_rows(pilot: Pilot, parts: Sequence[Reals]) -> list[Scan]:
    """The scan of each array of rows. All are cut into tasks of fixed size, which run side by side."""
    columns = np.ascontiguousarray(pilot.centers.T)
    halved_norms = np.einsum("md,md->m", pilot.centers, pilot.centers) / 2

    def scan_into(scan: Scan, rows: Reals) -> None:
        rows64, rows32 = in_either_precision(rows)
        _scan(
            rows64,
            rows32,
            pilot.origin,
            1 / pilot.unit,
            pilot.inverse_deviations,
            pilot.centers,
            columns,
            halved_norms,
            scan.labels,
            scan.squared,
            scan.fourth_powers,
            scan.products,
        )

    scans = []
    tasks = []
    for rows in parts:
        n = len(rows)
        scan = Scan(
            np.empty(n, np.int64), np.empty(n), np.empty(n), np.empty((n, len(halved_norms)), np.float32)
        )
        scans.append(scan)
        for some in even_slices(n, max(_TASK_NUMBERS // rows.shape[1], 1)):
            tasks.append(partial(scan_into, scan.take(some), rows[some]))
    together(tasks)
    return scans


def remoteness(pilot: Pilot, scan: Scan) -> Floats:
    """About each row's squared distance from the common rows. A few odd rows may have a centre of their
    own, so a rare centre adds its own squared distance from the nearest common one."""
    counts = np.bincount(scan.labels, minlength=len(pilot.centers))
    centers = widened(pilot.centers)
    is_common = counts * _LEAST_SUBSAMPLE > len(scan.labels)
    common = centers[is_common]
    gaps = ((common**2).sum(1) - 2 * centers @ common.T).min(1) + (centers**2).sum(1)
    return np.asarray(scan.squared + np.where(is_common, 0, gaps)[scan.labels])


def distance_bounds(pilot: Pilot, scan: Scan) -> Floats:
    """No less than each row's true distance from its one of `pilot.raw_centers`, unless the row is FAR.

    With u = 2⁻²⁴, a float32 coordinate is off by u of itself, and a sum of d squares by (d + 2) u of itself.
    Squares may underflow, and a centre is rounded in float64. Each allowance is about twice its error.
    """
    d = len(pilot.origin)
    offsets = pilot.unit * np.linalg.norm(widened(pilot.centers), axis=1)
    allowances = 2.0**-23 * offsets + 2.0**-52 * np.sqrt(d) * np.abs(pilot.raw_centers).max(1)
    distances = pilot.unit * np.sqrt(scan.squared + d * 2.0**-125)
    return np.asarray(distances * (1 + (d + 4) * 2.0**-24) + allowances[scan.labels])


@vector_kernel
def _farthest_first(gram: Floats32, count: int) -> tuple[Ints, Floats]:
    """From the rows' inner products: after each seed, every row's nearest seed and the largest square."""
    n = len(gram)
    labels = empty((count, n), np.int64)
    radii = empty(count)
    least = empty(n)
    farthest = 0
    for seed in range(count):
        pick = seed if seed < min(_RANDOM_SEEDS, n) else farthest
        radii[seed] = 0.0
        for i in range(n):
            squared = np.float64(gram[i, i]) + gram[pick, pick] - 2.0 * gram[pick, i]
            if seed == 0 or squared < least[i]:
                least[i] = squared
                labels[seed, i] = seed
            else:
                labels[seed, i] = labels[seed - 1, i]
            if least[i] > radii[seed]:
                radii[seed] = least[i]
                farthest = i
    return labels, radii


@vector_kernel
def _scan(
    rows64: Floats,
    rows32: Floats32,
    origin: Floats,
    scale: float,
    inverse_deviations: Floats32,
    centers: Floats32,
    columns: Floats32,
    halved_norms: Floats32,
    labels: Ints,
    squared: Floats,
    fourth_powers: Floats,
    products: Floats32,
) -> None:
    """Fills the last four arrays. `columns` is `centers` transposed."""
    m, d = centers.shape
    step = max(_BLOCK_NUMBERS // d, 32)
    block = empty((step, d), np.float32)
    for start in range(0, len(labels), step):
        count = min(step, len(labels) - start)
        _fill_block(rows64[start : start + count], origin, scale, block)
        _fill_block(rows32[start : start + count], origin, scale, block)
        np.dot(block[:count], columns, products[start : start + count])
        for i in range(count):
            label = 0
            best = products[start + i, 0] - halved_norms[0]
            for j in range(1, m):
                gain = products[start + i, j] - halved_norms[j]
                label = j if gain > best else label
                best = gain if gain > best else best
            row, center = block[i], centers[np.uint64(label)]
            total = fourth = np.float32(0)
            for c in range(d):
                difference = row[c] - center[c]
                total += difference * difference
                standardized = row[c] * inverse_deviations[c]
                square = standardized * standardized
                fourth += square * square
            for j in range(0 if total < FAR else m):
                products[start + i, j] = 0
            labels[start + i] = label
            squared[start + i] = total if total < FAR else FAR
            fourth_powers[start + i] = fourth if fourth < FAR else FAR


@inlined
def _fill_block(rows: Reals, origin: Floats, scale: float, block: Floats32) -> None:
    for i in range(len(rows)):
        for c in range(len(origin)):
            block[i, c] = (rows[i, c] - origin[c]) * scale
