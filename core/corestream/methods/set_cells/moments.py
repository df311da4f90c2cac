"""Raking a sample to the moments of each cell."""

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.geometry.flats import Flats, Nearest, Sites
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.ordering import runs_of
from corestream.numerics.raking import raked_groups
from corestream.numerics.sampling import Sample

# Over the number of items kept in a cell. Its weight is matched far more closely than its other features.
_RIDGE = 0.3
_WEIGHT_RIDGE = 0.01
_ITEMS_PER_FEATURE = 3
# Wider items are raked on their cell's weight and cost alone, or without products of two columns.
_MOST_COLUMNS = 32
_MOST_CROSSED = 4


def cell_weights(sample: Sample, flats: Flats, weights: Floats, sites: Sites, nearest: Nearest) -> Floats:
    """The sample's weights, raked in each cell so that its cost is right wherever its centre moves.

    While its items keep their elements, a cell's cost is a quadratic in the centre. The features are the
    coefficients: 1, the cost, the offset from the centre, and the directions that the element leaves free.
    """
    geometry, cells = flats.geometry, len(sites)
    columns = geometry.dim if geometry.dim <= _MOST_COLUMNS else 0
    first, second = np.diag_indices(columns if geometry.lines or geometry.holes else 0)
    if geometry.lines and columns <= _MOST_CROSSED:
        first, second = np.hstack([(first, second), np.triu_indices(columns, 1)])
    places = np.full(len(flats), -1)
    order, starts = runs_of(nearest.labels[sample.rows], cells)
    places[sample.rows[order]] = np.arange(len(order))
    features, totals = _features(
        flats.rows,
        weights,
        nearest.labels,
        nearest.elements,
        nearest.squared,
        sites.points,
        columns,
        np.array([first, second]),
        places,
    )
    units = np.maximum(np.abs(features).max(0), np.finfo(float).tiny)
    counts, tiers = np.diff(starts), np.array([0, 1, 2, 2 + columns, len(units)])
    widths = tiers[np.searchsorted(_ITEMS_PER_FEATURE * (tiers - 1), counts, side="right") - 1]
    ridges = np.r_[_WEIGHT_RIDGE, np.full(len(units) - 1, _RIDGE)] / np.maximum(counts, 1)[:, None]
    raked = np.empty(len(order))
    raked[order] = raked_groups(
        sample.weights[order],
        sample.probabilities[order],
        (features / units).astype(np.float32),
        starts,
        totals / units,
        ridges,
        widths,
    )
    return raked


@vector_kernel
def _features(
    rows: Floats,
    weights: Floats,
    labels: Ints,
    elements: Ints,
    squared: Floats,
    centers: Floats,
    columns: int,
    pairs: Ints,
    places: Ints,
) -> tuple[Floats, Floats]:
    """The features of the items that have a place, and each cell's weighted sum of them over all items."""
    n, _, r, _ = rows.shape
    count = 2 + columns + pairs.shape[1]
    features, totals = np.empty((places.max() + 1, count)), np.zeros((len(centers), count))
    feature, free = np.ones(count), np.empty(columns)
    for i in range(n):
        j, e, along = labels[i], elements[i], 0.0
        feature[1] = squared[i]
        for c in range(columns * (r - 1)):
            along += (centers[j, c] - rows[i, e, 0, c]) * rows[i, e, 1, c]
        for c in range(columns):
            offset = rows[i, e, 0, c] - centers[j, c]
            free[c] = rows[i, e, 1, c] if r == 2 else offset != offset
            feature[2 + c] = offset + along * free[c] if offset == offset else 0.0
        for pair in range(pairs.shape[1]):
            feature[2 + columns + pair] = free[pairs[0, pair]] * free[pairs[1, pair]]
        for f in range(count):
            totals[j, f] += weights[i] * feature[f]
        for f in range(count if places[i] >= 0 else 0):
            features[places[i], f] = feature[f]
    return features, totals
