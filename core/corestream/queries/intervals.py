"""The sampling error of a sum over the retained items.

For each node we draw a few dozen replicas of the errors that sampling left in its weights. They are as large
as each item's chance of being kept over all levels implies, they cancel between neighbours in the sampling
order, and they are raked as the weights were. The spread of a query's cost under them is its error.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import xxhash

from corestream.arrays import Floats, Floats32, Ints
from corestream.data.items import Items
from corestream.data.node import Node
from corestream.methods.cells.frame import project_wide_rows
from corestream.numerics.covariances import inverse_factor
from corestream.numerics.deferred import scipy
from corestream.numerics.ordering import sort_by_label
from corestream.trees.retained import Retained

_REPLICAS = 32
# Raking stops short of its targets by this part of the error.
_UNRAKED = 0.03
# Where a group has few other rows, it moves even those that were kept for certain, by about this part.
_CERTAIN_DRIFT = 0.002
# Times features per row. A group needs this many rows for each feature that it is credited with.
_RIDGE = 0.3
_ROWS_PER_FEATURE = 3
# A row's own error hides in a fit that passes through it. This bounds the correction for that.
_MOST_LEVERAGE = 0.95
_ROUNDING = 1e-12
# The weight of two signs of a long tail. A cover shows only a few of the items that a sample missed.
_MISSED = 2.0
_LARGEST_TERM = 0.5
# Costly items that a reduction overlooked, beside those that it noticed.
_OVERLOOKED = 1.0

ItemCosts = Callable[[Items], Floats]


@dataclass(frozen=True, eq=False)
class _Doubt:
    """What a node's error depends on beside the query."""

    draw: int
    """Names the sample. Equal batches are sampled alike, so nodes with one name err in the same direction."""
    replicas: Floats32
    """(replicas, m) relative errors of the weights."""
    sampled: Ints
    """The items that were not kept for certain."""
    unseen: float
    """The mean number of items that one of those stands for, beside itself."""
    noticed: Ints
    """The items that were kept for certain although no farther out than sampled ones."""
    missed: Items
    """The items of the cover that are not in the sample."""


# A node never changes, so this is worked out once and lasts as long as the node does.
_DOUBTS: WeakKeyDictionary[Node, _Doubt] = WeakKeyDictionary()


@np.errstate(over="ignore", invalid="ignore")
def margins(
    retained: Retained, costs: Sequence[Floats], price: ItemCosts, confidence: float
) -> tuple[float, float]:
    """How far the true sum may lie below and above the estimate. `costs` are those of each retained part."""
    errors, tails, rounding = defaultdict[int, float](float), [0.0], 0.0
    for node, each in zip(retained.nodes, costs, strict=False):
        weights = node.items.weights
        rounding += float(weights @ (_ROUNDING * np.abs(each)))
        if len((doubt := _doubt(node)).sampled):
            # The errors sum to 0, so taking out a typical cost changes only the digits that are needed.
            terms = weights * (each - np.median(each[::16]))
            unit = np.abs(terms).max() or 1
            errors[doubt.draw] += unit * math.hypot(*doubt.replicas @ (terms / unit).astype(np.float32))
            tails.append(_tail(node, each, terms, price))
    deviation = math.hypot(*errors.values()) / math.sqrt(_REPLICAS)
    factor = float(scipy.special.stdtrit(_REPLICAS, (1 + confidence) / 2))
    return factor * deviation + rounding, factor * math.hypot(deviation, *tails) + rounding


def _tail(node: Node, each: Floats, terms: Floats, price: ItemCosts) -> float:
    """The deviation that costly items add. A sample that lacks them is low, and looks the surer for it.

    The cover has the outermost items, so where they cost more than any sampled one, some were missed.
    Those further in, as just off a thin sheet, show only where the reduction noticed them. It may miss some.
    """
    doubt = _doubt(node)
    usual = each[doubt.sampled].max()

    def excess(costs: Floats) -> float:
        return float(
            np.hypot.reduce(np.fmin(costs - usual, np.inf).clip(0), initial=0)
        )  # NaN is an overflow.

    missed = _MISSED * math.sqrt(doubt.unseen) * excess(price(doubt.missed))
    lightest = node.items.weights[doubt.noticed].min() if len(doubt.noticed) else 0
    overlooked = _OVERLOOKED * lightest * excess(each[doubt.noticed])
    return math.hypot(missed, overlooked, _LARGEST_TERM * (terms * (1 - node.inclusion)).max(initial=0))


def weight_errors(retained: Retained, rng: np.random.Generator) -> Floats:
    """Random errors of the kind that sampling gave the weights of `retained.items()`."""
    picks = defaultdict[int, int](lambda: int(rng.integers(_REPLICAS)))
    errors = [node.items.weights * _doubt(node).replicas[picks[_doubt(node).draw]] for node in retained.nodes]
    return np.concatenate([*errors, np.zeros(len(retained.unreduced))])


def _doubt(node: Node) -> _Doubt:
    if node not in _DOUBTS:
        cover = node.cover.items
        missed = cover.take(np.flatnonzero(~np.isin(cover.indices, node.items.indices)))
        draw, sampled = xxhash.xxh3_64_intdigest(node.items.values.data), np.flatnonzero(node.inclusion < 1)
        unseen = float((1 / node.inclusion[sampled]).mean() - 1) if len(sampled) else 0.0
        rng, values = np.random.default_rng(draw), node.items.values
        rows = (
            project_wide_rows(values, rng)
            if len(sampled) and values.ndim == 2 and not np.isnan(values).any()
            else None
        )
        replicas, noticed = _replicas(node, rows, sampled, rng), _noticed(node, rows, sampled)
        _DOUBTS[node] = _Doubt(draw, replicas, sampled, unseen, noticed, missed)
    return _DOUBTS[node]


def _noticed(node: Node, rows: Floats | None, sampled: Ints) -> Ints:
    if rows is None or len(sampled) == len(rows):
        return sampled[:0]
    views = _whitened(rows, node.items.weights / node.items.weights.max())
    lengths = np.column_stack([np.einsum("nd,nd->n", view, view) for view in views])
    return np.flatnonzero((node.inclusion == 1) & (lengths <= lengths[sampled].max(0)).all(1))


def _replicas(node: Node, rows: Floats | None, sampled: Ints, rng: np.random.Generator) -> Floats32:
    """`rows` are the items as the raking saw them, or None unless they are complete points."""
    weights = node.items.weights / node.items.weights.max()
    if not len(sampled):
        return np.zeros((_REPLICAS, len(weights)), np.float32)
    signs = rng.integers(2, size=(len(weights), _REPLICAS), dtype=np.int8) * np.float32(2) - 1
    errors = signs.copy()
    if len(sampled) > 1:
        errors[sampled] = (signs[sampled] - signs[np.roll(sampled, 1)]) * np.float32(0.5**0.5)
    unraked = _UNRAKED * errors[:, ::-1]

    spread = np.sqrt(1 - node.inclusion)
    bases = [] if rows is None else list(_raking_bases(rows, node.groups, weights * spread))
    unexplained = np.ones(len(weights))
    for members, basis in bases:
        unexplained[members] *= 1 - np.einsum("nf,nf->n", basis, basis)
    errors /= np.sqrt(np.maximum(unexplained, 1 - _MOST_LEVERAGE))[:, None]
    for members, basis in bases:
        errors[members] -= basis @ (basis.T @ errors[members])
    replicas = (errors + unraked).T * spread + _CERTAIN_DRIFT * signs.T[::-1] * (node.inclusion == 1)
    replicas -= (replicas @ weights / weights.sum())[:, None]  # The total weight is exact.
    return np.ascontiguousarray(replicas, np.float32)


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
    offsets, white = _whitened(rows, scale)
    lengths = [np.einsum("nd,nd->n", part, part) for part in (offsets, white)]
    count = max(count for count in (1, 3, 3 + d) if _ROWS_PER_FEATURE * (count - 1) < m)
    design = np.column_stack([np.ones(m), *lengths, white])[:, :count] * scale[:, None]
    gram = design.T @ design
    ridges = np.r_[0.03, 1, 1, np.full(d, d)][:count] * _RIDGE / m
    gram += np.diag(gram.diagonal() * (ridges + 1e-9) + 1e-200)
    return (design @ inverse_factor(gram).T).astype(np.float32)


def _whitened(rows: Floats, scale: Floats) -> tuple[Floats, Floats]:
    """The rows about their mean under the weights `scale`, and the same with equal spread on every axis."""
    offsets = rows - scale @ rows / scale.sum()
    offsets /= np.abs(offsets).max() or 1
    scatter = offsets.T * scale @ offsets
    return offsets, offsets @ inverse_factor(scatter + np.diag(1e-11 * scatter.diagonal() + 1e-60)).T
