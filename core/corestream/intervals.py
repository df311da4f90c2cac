"""The sampling error of a sum over the retained items.

For each node we draw a few dozen replicas of the errors that sampling left in its weights. They are as large
as each item's chance of being kept over all levels implies, they cancel between neighbours in the sampling
order, and they are raked as the weights were. The spread of a query's cost under them is its error.
"""

from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import stdtrit

from corestream.arrays import Floats, Ints, Singles
from corestream.methods.cells.frame import narrowed
from corestream.node import Node
from corestream.numerics.covariances import inverse_factor
from corestream.numerics.ordering import runs_of
from corestream.retained import Retained

_REPLICAS = 32
# Raking stops short of its targets by this part of the error.
_UNRAKED = 0.03
# It also moves the weights of rows that were kept for certain: within the groups' sums, and beside them.
_CERTAIN_VARIANCE = 1e-3
_CERTAIN_DRIFT = 0.005
# Times features per row. A group needs this many rows for each feature that it is credited with.
_RIDGE = 0.3
_ROWS_PER_FEATURE = 3
# A row's own error hides in a fit that passes through it. This bounds the correction for that.
_MOST_LEVERAGE = 0.95
_ROUNDING = 1e-12

# A node never changes, so its replicas are made once and last as long as it does.
_REPLICAS_OF: WeakKeyDictionary[Node, Singles] = WeakKeyDictionary()


def margin(retained: Retained, costs: Sequence[Floats], confidence: float) -> float:
    """The half-width of the interval about a sum, from the items' costs in each of the retained parts."""
    errors, rounding = [np.zeros(1)], 0.0
    for node, each in zip(retained.nodes, costs, strict=False):
        weights = node.items.weights
        # The errors sum to 0, so taking out a typical cost changes nothing but the digits that are needed.
        terms = weights * (each - np.median(each[::16]))
        unit = np.abs(terms).max()
        rounding += float(weights @ (_ROUNDING * np.abs(each)))
        if unit and not node.exact:
            errors.append(unit * (_replicas(node) @ (terms / unit).astype(np.float32)).astype(float))
    deviation = np.hypot.reduce(np.concatenate(errors)) / np.sqrt(_REPLICAS)
    return float(stdtrit(_REPLICAS, (1 + confidence) / 2) * deviation + rounding)


def weight_errors(retained: Retained, rng: np.random.Generator) -> Floats:
    """Random errors of the kind that sampling gave the weights of `retained.items()`."""
    errors = [node.items.weights * _replicas(node)[rng.integers(_REPLICAS)] for node in retained.nodes]
    return np.concatenate([*errors, np.zeros(len(retained.pending))])


def _replicas(node: Node) -> Singles:
    """(replicas, m) relative errors of the node's weights."""
    if node not in _REPLICAS_OF:
        _REPLICAS_OF[node] = _drawn(node)
    return _REPLICAS_OF[node]


def _drawn(node: Node) -> Singles:
    weights, sampled = node.items.weights / node.items.weights.max(), np.flatnonzero(node.inclusion < 1)
    if not len(sampled):
        return np.zeros((_REPLICAS, len(weights)), np.float32)
    rng = np.random.default_rng(node.items.indices[:4])
    signs = rng.integers(2, size=(len(weights), _REPLICAS), dtype=np.int8) * np.float32(2) - 1
    errors = signs.copy()
    if len(sampled) > 1:
        errors[sampled] = (signs[sampled] - signs[np.roll(sampled, 1)]) * np.float32(0.5**0.5)
    unraked = _UNRAKED * errors[:, ::-1]

    spread = np.sqrt(1 + _CERTAIN_VARIANCE - node.inclusion)
    bases, unexplained = list(_raking_bases(node, weights * spread, rng)), np.ones(len(weights))
    for members, basis in bases:
        unexplained[members] *= 1 - np.einsum("nf,nf->n", basis, basis)
    errors /= np.sqrt(np.maximum(unexplained, 1 - _MOST_LEVERAGE))[:, None]
    for members, basis in bases:
        errors[members] -= basis @ (basis.T @ errors[members])
    replicas = (errors + unraked).T * spread + _CERTAIN_DRIFT * signs.T[::-1] * (node.inclusion == 1)
    replicas -= (replicas @ weights / weights.sum())[:, None]  # The total weight is exact.
    return np.ascontiguousarray(replicas, np.float32)


def _raking_bases(node: Node, scale: Floats, rng: np.random.Generator) -> Iterator[tuple[Ints, Singles]]:
    """Each group's rows, and nearly orthonormal columns that span its features times `scale`."""
    values = node.items.values
    if not node.groups.size or values.ndim != 2 or np.isnan(values).any():
        return
    values = narrowed(values, rng)
    for labels in node.groups.T[::-1]:
        order, starts = runs_of(np.ascontiguousarray(labels), labels.max() + 1)
        for members in np.split(order, starts[1:-1]):
            if len(members) > 1 and scale[members].any():
                yield members, _basis(values[members], scale[members] / scale[members].max())


def _basis(rows: Floats, scale: Floats) -> Singles:
    """The features are 1, the raw and the whitened squared length, and the whitened coordinates."""
    m, d = rows.shape
    offsets = rows - scale @ rows / scale.sum()
    offsets /= np.abs(offsets).max() or 1
    scatter = offsets.T * scale @ offsets
    white = offsets @ inverse_factor(scatter + np.diag(1e-11 * scatter.diagonal() + 1e-60)).T
    lengths = [np.einsum("nd,nd->n", part, part) for part in (offsets, white)]
    count = max(count for count in (1, 3, 3 + d) if _ROWS_PER_FEATURE * (count - 1) < m)
    design = np.column_stack([np.ones(m), *lengths, white])[:, :count] * scale[:, None]
    gram = design.T @ design
    ridges = np.r_[0.03, 1, 1, np.full(d, d)][:count] * _RIDGE / m
    gram += np.diag(gram.diagonal() * (ridges + 1e-9) + 1e-200)
    return (design @ inverse_factor(gram).T).astype(np.float32)
