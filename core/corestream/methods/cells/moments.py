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
from corestream.numerics.threads import by_halves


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
    """Of the cells that `labels` give. The weights sum to 1."""

    def __init__(self, coordinates: Coordinates, weights: Floats, labels: Labels) -> None:
        rows = coordinates.rows
        d = rows.shape[1]
        self.labels = labels
        self._to_raw = coordinates.to_raw
        order, self._starts = sort_by_label(labels, labels.max() + 1)
        # Offsets from the first row of the cell are small enough for float32.
        anchors = rows[order[self._starts[:-1]]]
        self._offsets, self._positions = _sorted_offsets(
            rows, labels, self._starts, anchors, coordinates.scale, MAX_COORDINATE
        )
        sorted_weights = weights.take(order)

        def sum_half(_: slice, half: slice, starts: Ints) -> Floats:
            return gram_matrices(self._offsets[half], np.zeros(d), sorted_weights[half], starts)

        grams = np.concatenate(by_halves(sum_half, self._starts))
        self.weights = grams[:, d, d].copy()
        grams /= np.where(self.weights > 0, self.weights, 1)[:, None, None]
        self._means = grams[:, d, :d].copy()
        self._covariances = grams[:, :d, :d] - self._means[:, :, None] * self._means[:, None]
        self._whitenings = whitening_matrices(self._covariances)
        anchors = (anchors - anchors[self.weights.argmax()]) * coordinates.scale
        self._centers = anchors.clip(-MAX_COORDINATE, MAX_COORDINATE) + self._means

    def offsets(self, rows: Ints) -> Floats32:
        """The coordinates of these rows, less a point of their cell."""
        return self._offsets.take(self._positions.take(rows), 0)

    def lengths(self) -> Floats32:
        """(3, n) each row's ‖x‖² in raw units, its ‖z‖², and its ‖z‖² if all rows were one cell."""
        deviations = self._centers - self.weights @ self._centers
        within = np.tensordot(self.weights, self._covariances, 1)
        (whole,) = whitening_matrices((within + deviations.T * self.weights @ deviations)[None])
        both = np.hstack([self._whitenings, np.broadcast_to(whole, self._whitenings.shape)], dtype=np.float32)
        shifts = deviations @ whole.T

        def measure_half(cells: slice, half: slice, starts: Ints) -> Floats32:
            offsets = self._offsets[half]
            return _lengths(offsets, starts, self._means[cells], both[cells], shifts[cells], self._to_raw)

        return np.hstack(by_halves(measure_half, self._starts)).take(self._positions, 1)

    def features(self, rows: Ints, tuning: Tuning) -> Features:
        """A cell gets as many of the five tiers as there are `rows` in it for."""
        d = len(self._to_raw)
        order, starts = sort_by_label(self.labels.take(rows), len(self.weights))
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
        values = _features(
            self.offsets(rows.take(order)), starts, self._means, whitenings, raw_metrics, first, second
        )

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
def _sorted_offsets(
    rows: Floats, labels: Labels, starts: Ints, anchors: Floats, scale: Floats, limit: float
) -> tuple[Floats32, Ints]:
    """(row - its cell's anchor) × scale, clipped to ±limit and sorted by cell, and where each row went."""
    n, d = rows.shape
    offsets = empty((n, d), np.float32)
    positions = empty(n, np.int64)
    cursors = starts.copy()
    for i in range(n):
        cell = np.uint64(labels[i])
        positions[i] = cursors[cell]
        target = np.uint64(cursors[cell])
        cursors[cell] += 1
        for c in range(d):
            offsets[target, c] = min(max((rows[i, c] - anchors[cell, c]) * scale[c], -limit), limit)
    return offsets, positions


@vector_kernel
def _lengths(
    offsets: Floats32, starts: Ints, means: Floats, whitenings: Floats32, shifts: Floats, to_raw: Floats
) -> Floats32:
    n, d = offsets.shape
    lengths = zeros((3, n), np.float32)
    for cell in range(len(starts) - 1):
        for start in range(starts[cell], starts[cell + 1], BLOCK):
            width = min(BLOCK, starts[cell + 1] - start)
            first = np.uint64(start)
            centered = empty((d, width), np.float32)
            whitened = empty((2 * d, width), np.float32)
            for c in range(d):
                mean = np.float32(means[cell, c])
                for i in range(width):
                    centered[c, i] = offsets[first + np.uint64(i), c] - mean
            np.dot(whitenings[cell], centered, whitened)
            for c in range(d):
                unit = np.float32(to_raw[c])
                for i in range(width):
                    lengths[0, first + np.uint64(i)] += (unit * centered[c, i]) ** 2
                for i in range(width):
                    lengths[1, first + np.uint64(i)] += whitened[c, i] ** 2
                shift = np.float32(shifts[cell, c])
                for i in range(width):
                    lengths[2, first + np.uint64(i)] += (whitened[np.uint64(d + c), i] + shift) ** 2
    return lengths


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
