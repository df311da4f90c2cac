"""Raking a sample to the moments of each cell.

While its items keep their closest elements, a cell's cost is a quadratic in its centre. An item's features
are its coefficients in that quadratic, from coarse to fine:

    1;   its cost;   its offset from the centre;   the products uᵢuⱼ,

where u is a line's direction, or marks a row's missing columns. A cell is raked on as many of these four
tiers as it has sampled items for. Its cost is then right wherever its centre moves.
"""

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.geometry.flats import Flats, Nearest, Sites
from corestream.numerics.allocation import empty, zeros
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.ordering import sort_by_label
from corestream.numerics.raking import rake_groups
from corestream.numerics.sampling import Sample

# Ridge penalty = this / the cell's sampled items, for its weight and for its other features.
_WEIGHT_RIDGE = 0.01
_RIDGE = 0.3
# A cell needs this many sampled items for each feature after the first.
_ITEMS_PER_FEATURE = 3
# Wider items have only the first two tiers.
_MAX_COLUMNS = 32
# Wider lines have the products uᵢuᵢ only.
_MAX_COLUMNS_FOR_PRODUCTS = 4


def rake_cells(sample: Sample, flats: Flats, weights: Floats, sites: Sites, nearest: Nearest) -> Floats:
    """The sample's raked weights. `weights` and `nearest` are of all items, and `sites` make the cells."""
    geometry = flats.geometry
    columns = geometry.dim if geometry.dim <= _MAX_COLUMNS else 0
    products = np.array(np.diag_indices(columns if geometry.lines or geometry.incomplete else 0))
    if geometry.lines and columns <= _MAX_COLUMNS_FOR_PRODUCTS:
        products = np.hstack([products, np.triu_indices(columns, 1)])
    order, starts = sort_by_label(nearest.labels[sample.rows], len(sites))
    positions = np.full(len(flats), -1)
    positions[sample.rows[order]] = np.arange(len(order))
    features, totals = _features(
        flats.rows,
        weights,
        nearest.labels,
        nearest.elements,
        nearest.squared,
        sites.points,
        columns,
        products,
        positions,
        len(order),
    )

    units = np.maximum(np.abs(features).max(0), np.finfo(float).tiny)
    counts = np.diff(starts)
    tier_ends = np.array([0, 1, 2, 2 + columns, len(units)])
    feature_counts = tier_ends[
        np.searchsorted(_ITEMS_PER_FEATURE * (tier_ends - 1), counts, side="right") - 1
    ]
    ridges = np.r_[_WEIGHT_RIDGE, np.full(len(units) - 1, _RIDGE)] / np.maximum(counts, 1)[:, None]
    raked = np.empty(len(order))
    raked[order] = rake_groups(
        sample.weights[order],
        sample.probabilities[order],
        (features / units).astype(np.float32),
        starts,
        totals / units,
        ridges,
        feature_counts,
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
    products: Ints,
    positions: Ints,
    sampled: int,
) -> tuple[Floats, Floats]:
    """The features of the sampled items, and each cell's weighted sum of the features of all its items.

    `positions` (n,) has each item's row in the first result, or -1.
    """
    n, _, r, _ = rows.shape
    count = 2 + columns + products.shape[1]
    features = empty((sampled, count))
    totals = zeros((len(centers), count))
    feature = empty(count)
    feature[0] = 1
    u = empty(columns)
    for i in range(n):
        j, e = labels[i], elements[i]
        feature[1] = squared[i]
        along = 0.0
        for c in range(columns * (r - 1)):
            along += (centers[j, c] - rows[i, e, 0, c]) * rows[i, e, 1, c]
        for c in range(columns):
            offset = rows[i, e, 0, c] - centers[j, c]
            u[c] = rows[i, e, 1, c] if r == 2 else offset != offset
            feature[2 + c] = offset + along * u[c] if offset == offset else 0.0
        for pair in range(products.shape[1]):
            feature[2 + columns + pair] = u[products[0, pair]] * u[products[1, pair]]
        for f in range(count):
            totals[j, f] += weights[i] * feature[f]
        for f in range(count if positions[i] >= 0 else 0):
            features[positions[i], f] = feature[f]
    return features, totals
