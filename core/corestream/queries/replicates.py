"""Replicate weights: random errors like those that sampling left in a node's weights.

Surveys estimate their sampling error in the same way. Each replicate follows how the node was made:
- An item that was kept with probability p gets a relative error of ±√(1 - p).
- Neighbours in the sampling order competed for one place, so their errors cancel.
- The weights were raked to each group's moments, so what those moments explain is taken out.
- If a share f of the items was removed afterwards, each weight gets a further error of ±√f, never raked.
"""

from collections.abc import Iterator

import numpy as np

from corestream.arrays import Floats, Floats32, Ints
from corestream.data.node import Node
from corestream.numerics.covariances import inverse_factor
from corestream.numerics.ordering import sort_by_label

REPLICATES = 32

# Raking stops short of its targets, and leaves this share of the error.
_UNRAKED = 0.03
# In a group with few sampled rows, raking moves even the rows kept for certain, by about this share.
_CERTAIN_DRIFT = 0.002
# The ridge penalty on a group's features is this × features / rows.
_RIDGE = 0.3
# A group counts as raked to a feature only if it has this many rows for each.
_ROWS_PER_FEATURE = 3
# Residuals understate errors by √(1 - leverage). The correction for that takes the leverage up to this.
_MOST_LEVERAGE = 0.95


def replicate_errors(node: Node, rows: Floats | None, rng: np.random.Generator) -> Floats32:
    """(REPLICATES, m) relative errors of the node's weights, each set of which keeps the total weight.

    `rows` are the items as raking saw them, or None unless they are complete points.
    """
    replicates = _sampling_errors(node, rows, rng)
    if removed := node.statistics.removed:
        errors = rng.choice([-1, 1], replicates.shape) * (removed / (removed + node.statistics.count)) ** 0.5
        replicates += errors - np.average(errors, 1, node.items.weights / node.statistics.weight)[:, None]
    return replicates


def _sampling_errors(node: Node, rows: Floats | None, rng: np.random.Generator) -> Floats32:
    weights = node.items.weights / node.items.weights.max()
    sampled = np.flatnonzero(node.inclusion < 1)
    if not len(sampled):
        return np.zeros((REPLICATES, len(weights)), np.float32)
    signs = rng.integers(2, size=(len(weights), REPLICATES), dtype=np.int8) * np.float32(2) - 1
    errors = signs.copy()
    if len(sampled) > 1:
        errors[sampled] = (signs[sampled] - signs[np.roll(sampled, 1)]) * np.float32(0.5**0.5)
    # Reversing the replicates gives errors that are independent of these, without drawing more.
    unraked = _UNRAKED * errors[:, ::-1]

    deviations = np.sqrt(1 - node.inclusion)
    bases = [] if rows is None else list(_raking_bases(rows, node.groups, weights * deviations))
    unexplained = np.ones(len(weights))
    for members, basis in bases:
        unexplained[members] *= 1 - np.einsum("nf,nf->n", basis, basis)
    errors /= np.sqrt(np.maximum(unexplained, 1 - _MOST_LEVERAGE))[:, None]
    for members, basis in bases:
        errors[members] -= basis @ (basis.T @ errors[members])
    replicates = (errors + unraked).T * deviations + _CERTAIN_DRIFT * signs.T[::-1] * (node.inclusion == 1)
    replicates -= (replicates @ weights / weights.sum())[:, None]
    return np.ascontiguousarray(replicates, np.float32)


def _raking_bases(rows: Floats, groups: Ints, scale: Floats) -> Iterator[tuple[Ints, Floats32]]:
    """Each group's rows, and nearly orthonormal columns that span its features times `scale`."""
    for labels in groups.T[::-1]:
        order, starts = sort_by_label(np.ascontiguousarray(labels), labels.max() + 1)
        for group in np.split(order, starts[1:-1]):
            if len(members := group[scale[group] > 0]) > 1:
                yield members, _basis(rows[members], scale[members] / scale[members].max())


def _basis(rows: Floats, scale: Floats) -> Floats32:
    """The features are 1, the raw and the whitened squared length, and the whitened coordinates."""
    m, d = rows.shape
    offsets, white = center_and_whiten(rows, scale)
    lengths = [np.einsum("nd,nd->n", part, part) for part in (offsets, white)]
    count = max(count for count in (1, 3, 3 + d) if _ROWS_PER_FEATURE * (count - 1) < m)
    design = np.column_stack([np.ones(m), *lengths, white])[:, :count] * scale[:, None]
    gram = design.T @ design
    ridges = np.r_[0.03, 1, 1, np.full(d, d)][:count] * _RIDGE / m
    gram += np.diag(gram.diagonal() * (ridges + 1e-9) + 1e-200)
    return (design @ inverse_factor(gram).T).astype(np.float32)


def center_and_whiten(rows: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The rows about their weighted mean, and the same with equal spread in every direction."""
    offsets = rows - weights @ rows / weights.sum()
    offsets /= np.abs(offsets).max() or 1
    scatter = offsets.T * weights @ offsets
    return offsets, offsets @ inverse_factor(scatter + np.diag(1e-11 * scatter.diagonal() + 1e-60)).T
