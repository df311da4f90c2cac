"""`cells` for wide items: one scan of the rows gives both a node's sample and its cover.

In hundreds of columns, a projection, a pilot mixture and moments for each cell cost many times as much as
the scan, and gain less than more rows do. What matters there is to keep many rows of nearly equal weight,
and to lose no odd one.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import xxhash

from corestream.arrays import Floats, Ints, Reals, sums_by, widened
from corestream.data.items import Items, joined
from corestream.data.node import Cover, Node, joined_covers
from corestream.data.statistics import merged_statistics
from corestream.data.tags import group_labels, take_tags
from corestream.data.tallies import merged_tallies, tallies_of
from corestream.geometry.anchors import anchors_of, middle_of
from corestream.geometry.balls import argmax_by_label, enclosing_balls, outermost_rows
from corestream.geometry.flats import Geometry
from corestream.kinds import Kind
from corestream.methods.protection import protection_for
from corestream.numerics.ordering import sort_by_label
from corestream.numerics.raking import rake
from corestream.numerics.repeats import without_repeats
from corestream.numerics.sampling import LEAST_SHARE, Sample, normalized_weights, shares, shares_within
from corestream.numerics.scan import (
    FAR,
    Pilot,
    Scan,
    distance_bounds,
    fit_pilot,
    joined_scans,
    remoteness,
    scan_rows,
    subsample_positions,
)
from corestream.numerics.seeding import kmeans_plusplus
from corestream.numerics.threads import together

# This share of a sample goes to the rows that are farthest from the pilot's centres, and as much again to
# those with the oddest single columns, and to the worst of a rough k-means. They are kept for certain.
ODD_SHARE = 1 / 32
# The steps of that k-means.
_ROUGH_STEPS = 3
# Sensitivity = share of the weight + share of the pilot's cost + this × share of the row's cell / cells.
CELL_TERM = 1 / 8
# Rows beyond _STRAY_FACTOR × the _STRAY_QUANTILE of distances get balls of their own: one for each
# _ROWS_PER_STRAY_BALL of the sample, within _STRAY_BALLS.
_STRAY_QUANTILE = 0.9
_STRAY_FACTOR = 1.2
_ROWS_PER_STRAY_BALL = 16
_STRAY_BALLS = (8, 48)
# A sample is raked on its products with this many centres, if it has _ROWS_PER_FEATURE for each feature.
_RAKED_PRODUCTS = 16
_ROWS_PER_FEATURE = 8
# Copies of this many numbers are worth a task of their own.
_COPY_NUMBERS = 2**20


@dataclass(frozen=True, eq=False)
class _Scanned:
    """Items, each seen through its anchor that is nearest to a centre."""

    scan: Scan
    anchors: Reals
    """The anchors of all the items' elements."""
    chosen: Ints
    """(n,) the position in `anchors` of each item's nearest."""
    errors: Floats
    """(n,) how far each chosen anchor may be off its item."""


def first_pass_node(kind: Kind, parts: Sequence[Node | Items], size: int, k: int, seed: int) -> Node:
    """One node of at most `size` items, for some nodes and some raw items of positive weight."""
    samples = [part.items if isinstance(part, Node) else part for part in parts]
    values = [items.values for items in samples]
    pilot, scans = _scan(kind.geometry, values, seed)
    # The values stay in their parts, since only those that are kept need a copy.
    items = joined([replace(each, values=each.values[:, :0]) for each in samples])
    tasks: list[Callable[[], Any]] = [
        partial(_sample, items, values, pilot, [each.scan for each in scans], size, k, seed)
    ]
    tasks += [partial(_cover, kind, part, pilot, scan, size) for part, scan in zip(parts, scans, strict=True)]
    # Helpers start from the end. Sampling and covering mostly hold the GIL, and the statistics do not.
    tasks += [partial(kind.statistics, part) for part in parts if isinstance(part, Items)]
    sample, *others = together(tasks)
    covers = others[: len(parts)]
    statistics = others[len(parts) :] + [part.statistics for part in parts if isinstance(part, Node)]
    inclusion = np.concatenate([p.inclusion if isinstance(p, Node) else np.ones(len(p)) for p in parts])
    return Node(
        replace(items.take(sample.rows), values=_gather(values, sample.rows), weights=sample.weights),
        sample.probabilities * inclusion[sample.rows],
        np.empty((len(sample.rows), 0), np.int64),
        joined_covers(covers),
        statistics[0] if len(parts) == 1 else merged_statistics(statistics),
        merged_tallies([p.tallies if isinstance(p, Node) else tallies_of(p) for p in parts]),
    )


def _scan(geometry: Geometry, values: Sequence[Reals], seed: int) -> tuple[Pilot, list[_Scanned]]:
    rng = np.random.default_rng(seed)
    m = geometry.set_size
    positions = subsample_positions(sum(map(len, values)), rng)
    subsample = _gather(values, np.sort(positions))  # Rows are gathered quickest in order.
    middle = middle_of(geometry, subsample, rng)
    points = anchors_of(geometry, subsample, middle).points
    pilot = fit_pilot(points[rng.permutation(np.flatnonzero(~np.isnan(points[:, 0])))[: len(positions)]])

    anchors = [anchors_of(geometry, part, middle) for part in values]
    scanned = []
    for each, scan in zip(anchors, scan_rows(pilot, [each.points for each in anchors]), strict=True):
        chosen = np.arange(0, len(each.points), m)
        if m > 1:  # Padding is FAR, and never first.
            chosen += remoteness(pilot, scan).reshape(-1, m).argmin(1)
        scanned.append(
            _Scanned(scan.take(chosen) if m > 1 else scan, each.points, chosen, each.errors[chosen])
        )
    return pilot, scanned


def _sample(
    items: Items, values: Sequence[Reals], pilot: Pilot, scans: Sequence[Scan], size: int, k: int, seed: int
) -> Sample:
    """A sample with the items' total weight. It is stratified by part, then cell, then distance."""
    scan = joined_scans(scans)
    # Equal rows have equal fingerprints, so these spare the pass that a checksum of the rows would take.
    fingerprints = np.column_stack([scan.squared, scan.fourth_powers])
    checksums = [
        xxhash.xxh3_64_intdigest(array.data) for array in (fingerprints, items.weights, pilot.origin)
    ]
    rng = np.random.default_rng([seed, *checksums])

    rows = np.arange(len(items))
    weights = items.weights
    if len(items) > size and without_repeats(fingerprints, weights, rng):
        all_values = np.concatenate(values, dtype=np.float64)
        rows, weights = without_repeats(all_values, weights, rng, group_labels(items.tags)) or (rows, weights)
    if len(rows) <= size:
        return Sample(rows, weights.copy(), np.ones(len(rows)))

    scan = scan if len(rows) == len(items) else scan.take(rows)
    share = np.maximum(shares(weights), LEAST_SHARE)
    parts = np.repeat(np.arange(len(scans)), list(map(len, values)))[rows]
    strata = parts * len(pilot.centers) + scan.labels
    by_distance = np.argsort(scan.squared.astype(np.float32))
    order = by_distance[sort_by_label(strata[by_distance], strata.max() + 1)[0]]
    protection = protection_for(take_tags(items.tags, rows), share, size)
    sensitivity = _sensitivities(pilot, scan, share, size, k, rng)
    sample = protection.sample_along(order, sensitivity, share, size, rng)
    factors = normalized_weights(_raked(sample, pilot, scan, share)) / share[sample.rows]
    kept = np.maximum(weights[sample.rows] * factors, math.ulp(0))
    return Sample(rows[sample.rows], kept, sample.probabilities)


def _sensitivities(
    pilot: Pilot, scan: Scan, share: Floats, size: int, k: int, rng: np.random.Generator
) -> Floats:
    """The odd rows are left out of the pilot's cost, which one of them could otherwise take up alone."""
    usual = len(share) - int(ODD_SHARE * size)
    scores = [remoteness(pilot, scan), scan.fourth_powers]
    if k < len(pilot.centers):
        scores.append(_rough_costs(pilot, scan, share, k, rng))
    odd = np.concatenate([np.argpartition(score, usual - 1)[usual:] for score in scores])
    costs = share * scan.squared
    costs[odd] = 0
    sensitivity = share + shares(costs) + CELL_TERM * shares(shares_within(scan.labels, share))
    sensitivity[odd] = sensitivity.sum()
    return sensitivity


def _rough_costs(pilot: Pilot, scan: Scan, share: Floats, k: int, rng: np.random.Generator) -> Floats:
    """Each row's squared distance from the nearest of k means of the pilot's centres.

    A fit with fewer centres than the pilot leaves some cells unserved, and its worst rows are among theirs.
    The scan's products give these distances without another pass over the columns.
    """
    centers = widened(pilot.centers)
    weights = sums_by(scan.labels, share, len(centers))
    seeds = centers[kmeans_plusplus(centers, weights, k, rng)]
    for _ in range(_ROUGH_STEPS):
        groups = ((seeds**2).sum(1) - 2 * centers @ seeds.T).argmin(1)
        parts = (groups == np.unique(groups[weights > 0])[:, None]) * weights
        parts /= parts.sum(1, keepdims=True)
        seeds = parts @ centers
    own = np.take_along_axis(scan.products, scan.labels[:, None], 1)[:, 0]
    lengths = scan.squared + 2 * own - (centers**2).sum(1).take(scan.labels)
    products = parts.astype(np.float32) @ scan.products.T
    return np.asarray(lengths + ((seeds**2).sum(1)[:, None] - 2 * products).min(0))


def _raked(sample: Sample, pilot: Pilot, scan: Scan, share: Floats) -> Sample:
    """Matches the sums of what the scan measured, over the rows that were left to chance."""
    uncertain = sample.probabilities < 1
    rows = sample.rows[uncertain]
    # With `own`, the squared distance also gives the squared length.
    halved_norms = (pilot.centers**2).sum(1) / 2
    own = scan.products[np.arange(len(share)), scan.labels] - halved_norms[scan.labels]
    columns = [scan.squared[:, None], own[:, None], scan.products[:, :_RAKED_PRODUCTS]]
    count = 1 + sum(each.shape[1] for each in columns)
    if len(rows) < _ROWS_PER_FEATURE * count:
        return sample
    share = share.copy()
    share[sample.rows[~uncertain]] = 0
    mass = shares(share)
    centered = np.column_stack([np.ones(len(rows)), *(each[rows] - mass @ each for each in columns)])
    totals = np.r_[share.sum(), np.zeros(count - 1)]
    weights = sample.weights.copy()
    ridge = count / len(rows)
    weights[uncertain] = rake(weights[uncertain], sample.probabilities[uncertain], centered, totals, ridge)
    return replace(sample, weights=weights)


def _cover(kind: Kind, items: Node | Items, pilot: Pilot, scanned: _Scanned, size: int) -> Cover:
    """A ball about each of the pilot's centres, with its farthest item, and further balls for the strays."""
    if isinstance(items, Node):
        return items.cover
    scan = scanned.scan
    rank = int(_STRAY_QUANTILE * (len(items) - 1))
    limit = min(_STRAY_FACTOR**2 * np.partition(scan.squared, rank)[rank], FAR / 2)
    strays = np.flatnonzero(scan.squared > limit)
    distances = distance_bounds(pilot, scan) + scanned.errors
    distances[strays] = -1  # They then count for no label.
    rows = argmax_by_label(scan.labels, distances, len(pilot.centers))
    balls = np.column_stack([distances[rows], pilot.raw_centers])[rows >= 0]
    rows = rows[rows >= 0]

    centers = widened(scanned.anchors[scanned.chosen[strays]])
    radii = scanned.errors[strays]
    most = int(np.clip(size // _ROWS_PER_STRAY_BALL, *_STRAY_BALLS))
    if len(strays) > most:
        points = centers
        labels, centers, radii = enclosing_balls(points, radii, most)
        strays = strays[outermost_rows(points, labels, centers)]
    balls = np.vstack([balls, np.column_stack([radii, centers])])
    return Cover(items.take(np.r_[rows, strays]), kind.regions_of_balls(balls))


def _gather(values: Sequence[Reals], rows: Ints) -> Reals:
    """`np.concatenate(values)[rows]` in one copy. It is quick if the rows of each part come in long runs."""
    dtype = np.result_type(*{part.dtype for part in values})
    values = [part.astype(dtype, copy=False) for part in values]
    gathered = np.empty((len(rows), *values[0].shape[1:]), dtype)
    starts = np.cumsum([0, *map(len, values)])
    parts = starts.searchsorted(rows, "right") - 1
    step = max(_COPY_NUMBERS // math.prod(gathered.shape[1:]), 1)

    def copy(first: int) -> None:
        last = min(first + step, len(rows))
        cuts = first + 1 + np.flatnonzero(np.diff(parts[first:last]))
        for start, end in pairwise([first, *cuts.tolist(), last]):
            part = parts[start]
            # In its default mode, `take` writes to a buffer first.
            values[part].take(rows[start:end] - starts[part], 0, gathered[start:end], "clip")

    together([partial(copy, first) for first in range(0, len(rows), step)])
    return gathered
