"""Weighted rows in cells: each cell's exact moments, and the features that its sample is raked on.

Let x be a row less its cell's mean, and z the same whitened. Its features, from coarse to fine, are:

    1;   ‖x‖² in raw units, and ‖z‖²;   each zᵢ;   each zᵢ²;   each zᵢzⱼ.

A query's cost is nearly quadratic within a cell, so these explain all of it but the part at the edges.
"""

from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats, Floats32, Ints, Labels
from corestream.methods.cells.embedding import Coordinates
from corestream.methods.tuning import Tuning
from corestream.numerics.allocation import empty, zeros
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.ordering import sort_by_label
from corestream.numerics.pilot_models import BLOCK, MAX_COORDINATE, whitening_matrices
from corestream.numerics.products import gram_matrices
from corestream.numerics.threads import by_halves, in_parts

# Copies of more numbers than this are worth several tasks.
_SCATTERED_NUMBERS = 2**19


@dataclass(frozen=True, eq=False)
class Features:
    """Those of some rows, sorted by cell."""

    order: Ints
    starts: Ints
    values: Floats32
    """(m, f)."""
    totals: Floats
    """(cells, f) the weighted sums over all rows of each cell."""
    ridges: Floats
    """(cells, f) the penalty on each feature, relative to its variance."""
    counts: Ints
    """(cells,) how many of the features each cell has enough rows for."""


class Moments:
    """Of the cells that `labels` // `parts` give. The weights sum to 1."""

    cells: Labels
    """(n,) each row's cell."""
    order: Ints
    """(n,) the rows by label. `label_starts` and `starts` say where each label and each cell begins."""
    offsets: Floats32
    """(n, d) in that order: the row's coordinates, less a point of its cell."""
    lengths: Floats32
    """(n, 2) in that order: the row's ‖x‖² in raw units, and its ‖z‖²."""

    def __init__(self, coordinates: Coordinates, weights: Floats, labels: Labels, parts: int = 1) -> None:
        rows = coordinates.rows
        n, d = rows.shape
        self._to_raw = coordinates.to_raw
        self.order, self.label_starts = sort_by_label(labels, (labels.max() // parts + 1) * parts)
        self.starts = self.label_starts[::parts].copy()
        self.offsets = np.empty((n, d), np.float32)
        self.lengths = np.empty((n, 2), np.float32)
        self.row_weights = weights.take(self.order)
        self._places = np.empty(n, np.int64)
        self._places[self.order] = np.arange(n)
        # Offsets from the first row of the cell are small enough for float32.
        anchors = rows[self.order[self.starts[:-1]]]
        self.cells = labels // np.int32(parts)

        def scatter(some: slice) -> None:
            _scatter_offsets(
                rows[some], self.cells[some], self._places[some], anchors, coordinates.scale, self.offsets
            )

        in_parts(scatter, n, _SCATTERED_NUMBERS // d)

        def measure_half(cells: slice, half: slice, starts: Ints) -> tuple[Floats, ...]:
            offsets = self.offsets[half]
            grams = gram_matrices(offsets, np.zeros(d), self.row_weights[half], starts)
            totals = grams[:, d, d].copy()
            grams /= np.where(totals > 0, totals, 1)[:, None, None]
            means = grams[:, d, :d].copy()
            covariances = grams[:, :d, :d] - means[:, :, None] * means[:, None]
            whitenings = whitening_matrices(covariances)
            _fill_lengths(
                offsets, starts, means, whitenings.astype(np.float32), self._to_raw, self.lengths[half]
            )
            return totals, means, covariances, whitenings

        halves = zip(*by_halves(measure_half, self.starts), strict=True)
        self.weights, self._means, self._covariances, self._whitenings = map(np.concatenate, halves)

    def features(self, rows: Ints, tuning: Tuning) -> Features:
        """A cell gets as many of the five tiers as there are `rows` in it for."""
        d = len(self._to_raw)
        order, starts = sort_by_label(self.cells.take(rows), len(self.weights))
        members = np.diff(starts)
        products = d * (d + 1) // 2 if d <= tuning.max_quadratic_columns else 0
        ends = np.array([0, 1, 3, 3 + d, 3 + d + min(d, products), 3 + d + products])
        counts = ends[np.searchsorted(tuning.rows_per_feature * (ends - 1), members, side="right") - 1]
        used = max(0, counts.max() - 3 - d)
        first, second = np.hstack([np.diag_indices(d), np.triu_indices(d, 1)])[:, :used].copy()

        # The covariance of z is the identity. Directions of mere rounding error fall short, and are dropped.
        z_covariances = self._whitenings @ self._covariances @ self._whitenings.transpose(0, 2, 1)
        varying = z_covariances.diagonal(axis1=1, axis2=2) > 0.5
        z_covariances *= varying[:, :, None] & varying[:, None, :]
        whitenings = self._whitenings * varying[:, :, None]
        inertia = self._covariances.diagonal(axis1=1, axis2=2) @ self._to_raw**2
        raw_metrics = self._to_raw**2 / np.where(inertia > 0, inertia, 1)[:, None]
        offsets = self.offsets.take(self._places.take(rows.take(order)), 0)
        values = _features(offsets, starts, self._means, whitenings, raw_metrics, first, second)

        means = np.zeros((len(members), values.shape[1]))
        means[:, 0] = 1
        means[:, 1] = inertia > 0
        means[:, 2] = np.trace(z_covariances, axis1=1, axis2=2)
        means[:, 3 + d :] = z_covariances[:, first, second]
        # The weight is matched closely. Second moments explain less of a cost than first ones, and least so.
        ridges = tuning.ridge * np.repeat([1 / 30, 1, d, 3 * products], [1, 2, d, used])
        totals = means * self.weights[:, None]
        return Features(order, starts, values, totals, ridges / np.maximum(members, 1)[:, None], counts)


@vector_kernel
def _scatter_offsets(
    rows: Floats, cells: Labels, places: Ints, anchors: Floats, scale: Floats, offsets: Floats32
) -> None:
    """Writes (row - its cell's anchor) × scale to each row's place."""
    for i in range(len(rows)):
        cell, place = np.uint64(cells[i]), np.uint64(places[i])
        for c in range(len(scale)):
            offset = (rows[i, c] - anchors[cell, c]) * scale[c]
            offsets[place, c] = min(max(offset, -MAX_COORDINATE), MAX_COORDINATE)


@vector_kernel
def _fill_lengths(
    offsets: Floats32, starts: Ints, means: Floats, whitenings: Floats32, to_raw: Floats, lengths: Floats32
) -> None:
    d = offsets.shape[1]
    for cell in range(len(starts) - 1):
        for start in range(starts[cell], starts[cell + 1], BLOCK):
            width = min(BLOCK, starts[cell + 1] - start)
            first = np.uint64(start)
            centered = empty((d, width), np.float32)
            whitened = empty((d, width), np.float32)
            sums = zeros((2, width), np.float32)
            for c in range(d):
                mean = np.float32(means[cell, c])
                for i in range(width):
                    centered[c, i] = offsets[first + np.uint64(i), c] - mean
            np.dot(whitenings[cell], centered, whitened)
            for c in range(d):
                unit = np.float32(to_raw[c])
                for i in range(width):
                    sums[0, i] += (unit * centered[c, i]) ** 2
                for i in range(width):
                    sums[1, i] += whitened[c, i] ** 2
            for i in range(width):
                lengths[first + np.uint64(i), 0] = sums[0, i]
                lengths[first + np.uint64(i), 1] = sums[1, i]


@vector_kernel
def _features(
    offsets: Floats32,
    starts: Ints,
    means: Floats,
    whitenings: Floats,
    raw_metrics: Floats,
    first: Ints,
    second: Ints,
) -> Floats32:
    """The features of rows that are sorted by cell. `first` and `second` are the i and j of each zᵢzⱼ."""
    m, d = offsets.shape
    features = empty((m, 3 + d + len(first)), np.float32)
    for cell in range(len(starts) - 1):
        start = starts[cell]
        centered = empty((starts[cell + 1] - start, d))
        whitened = empty(centered.shape)
        for i in range(len(centered)):
            for c in range(d):
                centered[i, c] = offsets[np.uint64(start + i), c] - means[cell, c]
        np.dot(centered, whitenings[cell].T, whitened)
        for i in range(len(centered)):
            row = np.uint64(start + i)
            raw_length = length = 0.0
            for c in range(d):
                raw_length += raw_metrics[cell, c] * centered[i, c] ** 2
                length += whitened[i, c] ** 2
                features[row, 3 + c] = whitened[i, c]
            features[row, 0] = 1
            features[row, 1] = min(raw_length, 1e30)
            features[row, 2] = length
            for pair in range(len(first)):
                product = whitened[i, np.uint64(first[pair])] * whitened[i, np.uint64(second[pair])]
                features[row, np.uint64(3 + d + pair)] = product
    return features
