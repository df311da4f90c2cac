"""Hyperplanes: distances to them, and the one that fits weighted rows best."""

from dataclasses import dataclass

import numpy as np

from corestream.arrays import Floats, Ints

# Distances are found for this many pairs of a row and a plane at a time.
_PAIRS = 2**18


@dataclass(frozen=True, eq=False)
class Planes:
    """The planes normal·x = offset."""

    normals: Floats
    """(k, d), of length 1."""
    offsets: Floats
    """(k,)."""

    def __len__(self) -> int:
        return len(self.offsets)

    def take(self, rows: Ints) -> "Planes":
        return Planes(self.normals[rows], self.offsets[rows])

    def squared(self, rows: Floats) -> Floats:
        """(n, k) squared distances."""
        return np.asarray((rows @ self.normals.T - self.offsets) ** 2)

    def nearest(self, rows: Floats) -> tuple[Ints, Floats]:
        """Each row's nearest plane, and its squared distance."""
        labels = np.empty(len(rows), np.int64)
        least = np.empty(len(rows))
        stride = max(1, _PAIRS // len(self))
        for start in range(0, len(rows), stride):
            part = slice(start, start + stride)
            table = self.squared(rows[part])
            labels[part] = table.argmin(1)
            least[part] = table[np.arange(len(table)), labels[part]]
        return labels, least


def joined_planes(parts: list[Planes]) -> Planes:
    return Planes(np.concatenate([p.normals for p in parts]), np.concatenate([p.offsets for p in parts]))


def unit_planes(normals: Floats, offsets: Floats) -> Planes:
    """The same planes, from normals of any length but 0."""
    largest = np.abs(normals).max(1)
    scaled = normals / largest[:, None]  # The square of a very short normal would vanish.
    lengths = np.linalg.norm(scaled, axis=1)
    return Planes(scaled / lengths[:, None], offsets / largest / lengths)


def best_plane(rows: Floats, weights: Floats) -> Planes:
    """The plane with the least weighted sum of squared distances: total least squares.

    Its normal is the covariance's least eigenvector. If one column has much larger units, rounding would hide
    that eigenvector. So the covariance is inverted in standardised units, and the normal is found as the
    largest eigenvector of the inverse.
    """
    shares = weights / weights.sum()
    offsets = rows - rows[shares.argmax()]
    shift = shares @ offsets
    offsets = (offsets - shift) * np.sqrt(shares)[:, None]
    deviations = np.linalg.norm(offsets, axis=0)
    if deviations.all():
        offsets /= deviations
        variances, axes = np.linalg.eigh(offsets.T @ offsets)
        root = axes / np.sqrt(np.maximum(variances, np.finfo(float).eps ** 2))
        root *= (deviations.min() / deviations)[:, None]
        normal = np.linalg.eigh(root @ root.T)[1][:, -1]
    else:  # A constant column is a plane that holds every row.
        normal = np.eye(1, len(deviations), deviations.argmin())[0]
    normal = normal * np.sign(normal[np.abs(normal).argmax()])
    return Planes(normal[None], np.array([normal @ (rows[shares.argmax()] + shift)]))
