"""The confidence interval of a sum over the retained items.

Its width is the normal quantile times the deviation of the residuals (`residuals.py`). Raking has cancelled
most of their bias. A sample that lacks a few very costly items is too low and also looks too sure. So the
upper end also counts each sign of such items once; see `_tail_deviation`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from weakref import WeakKeyDictionary

import numpy as np
import xxhash

from corestream.arrays import Floats, Ints, sums_by, widened
from corestream.data.items import Items
from corestream.data.node import Node
from corestream.kinds import Kind
from corestream.methods.cells import node_features
from corestream.numerics.raking import TOLERANCE
from corestream.numerics.sampling import shares
from corestream.queries.residuals import Regression, regression_for
from corestream.trees.retained import Retained

# The relative error that is allowed for in a sum, as a node's weights are rounded to float32.
ROUNDING = 1e-7
# Raking leaves the rows of small groups alone, and its bias is larger among the uneven weights of the rest.
# So a node with counted tags keeps this share of the error that it had before raking.
UNRAKED_WITH_TAGS = 0.3

ItemCosts = Callable[[Items], Floats]


@dataclass(frozen=True, eq=False)
class _Design:
    """What a node's sampling error depends on, apart from the query."""

    checksum: int
    """Of the sample. Equal batches are sampled alike, so nodes with one checksum have the same error."""
    scales: Floats
    """(m,) the deviation of each weight's error before raking: w √(1 - p), for inclusion probability p."""
    centering: Floats
    """(m,) shares that sum to 1, of the mean that costs are measured from."""
    regression: Regression
    sampled: Ints
    """The items that were not kept for certain."""
    odds_of_dropping: float
    """Their mean (1 - p) / p."""
    inner_outliers: Ints
    """The items that were kept for certain although they lie no farther out than sampled ones."""
    missed: Items
    """The items of the cover that are not in the sample."""


# A node never changes, so its design is worked out once and lasts as long as the node does.
_DESIGNS: WeakKeyDictionary[Node, _Design] = WeakKeyDictionary()


@np.errstate(over="ignore", invalid="ignore")
def margins(
    retained: Retained, costs: Sequence[Floats], costs_of: ItemCosts, confidence: float
) -> tuple[float, float]:
    """How far the true sum may lie below and above the estimate. `costs` are those of each retained part."""
    designs = [_design(retained.scheme.kind, node) for node in retained.nodes]
    nodes = zip(designs, retained.nodes, costs, strict=False)
    errors = [_node_errors(*node, costs_of) for node in nodes]
    owns, tails, roundings = np.reshape(errors, (-1, 3)).T
    groups = np.unique(np.array([design.checksum for design in designs], np.uint64), return_inverse=True)[1]
    deviation = _length(sums_by(groups, owns))
    factor = NormalDist().inv_cdf((1 + confidence) / 2)
    below, above = factor * np.array([deviation, math.hypot(deviation, *tails)]) + roundings.sum()
    return float(np.fmin(below, np.inf)), float(np.fmin(above, np.inf))


def _node_errors(
    design: _Design, node: Node, each: Floats, costs_of: ItemCosts
) -> tuple[float, float, float]:
    """The deviation of the node's sum, that of its tail, and the most that rounding adds."""
    weights = node.items.weights
    # The weights keep their total, so a cost that all items share has no error.
    offsets = each - design.centering @ each
    terms = design.scales * offsets
    residuals = design.regression.residuals(terms)
    # Raking stops short of its targets by √TOLERANCE.
    unraked = (UNRAKED_WITH_TAGS if node.tallies else math.sqrt(TOLERANCE)) * _length(terms)
    removal = _removal_error(node)
    return (
        math.hypot(_length(residuals), unraked, removal and removal * _length(weights * offsets)),
        _tail_deviation(design, node, each, residuals, costs_of) if len(design.sampled) else 0,
        ROUNDING * float(weights @ (np.abs(offsets) + ROUNDING * np.abs(each))),
    )


def _tail_deviation(
    design: _Design, node: Node, each: Floats, residuals: Floats, costs_of: ItemCosts
) -> float:
    """The deviation that costly items outside the sample may add. There are three signs of them.

    - The cover has the outermost items. One that was dropped adds what it would have as a sampled item.
    - Costly items further in, as just off a thin sheet, are kept for certain only if the reduction noticed
      them. It may have overlooked as many.
    - There may be one more item like the sampled one with the largest residual.
    """
    usual = each.take(design.sampled).max()
    missed = math.sqrt(design.odds_of_dropping) * _length((costs_of(design.missed) - usual).clip(0))
    inner = design.inner_outliers
    lightest = node.items.weights[inner].min() if len(inner) else 0
    return math.hypot(missed, lightest * _length((each[inner] - usual).clip(0)), residuals.max())


def weight_errors(retained: Retained, rng: np.random.Generator) -> Floats:
    """Random errors of the kind that sampling gave the weights of `retained.items()`."""
    seed = int(rng.integers(2**63))
    errors = []
    for node in retained.nodes:
        design = _design(retained.scheme.kind, node)
        weights = node.items.weights
        signs = np.random.default_rng([seed, design.checksum]).choice([-1.0, 1.0], (2, len(weights)))
        error = design.scales * design.regression.raked(signs[0]) + _removal_error(node) * weights * signs[1]
        errors.append(error - weights * (error.sum() / weights.sum()))
    return np.concatenate([*errors, np.zeros(len(retained.unreduced))])


def _removal_error(node: Node) -> float:
    """If a share f of the items was removed after raking, each weight has a further relative error of √f."""
    return math.sqrt(node.statistics.removed / (node.statistics.removed + node.statistics.count))


def _length(values: Floats) -> float:
    """The Euclidean length, whose squares cannot overflow. It is NaN if a value has overflowed."""
    unit = np.abs(values).max(initial=0) or 1
    return float(unit * np.linalg.norm(values / unit))


def _relative(weights: Floats) -> Floats:
    return np.asarray(weights / (weights.max() or 1) + 1e-300)


def _design(kind: Kind, node: Node) -> _Design:
    if node not in _DESIGNS:
        items = node.items
        cover = node.cover.items
        # A few rows tell samples apart. A few columns would not, as they can be constant.
        checksum = xxhash.xxh3_64_intdigest(widened(items.values[:: 1 + len(items) // 32]).tobytes())
        rng = np.random.default_rng(checksum)
        scales = items.weights * np.sqrt(1 - node.inclusion)
        sampled = np.flatnonzero(node.inclusion < 1)
        _DESIGNS[node] = _Design(
            checksum=checksum,
            scales=scales,
            centering=shares(_relative(scales if len(sampled) else items.weights)),
            regression=regression_for(kind, node, scales, rng),
            sampled=sampled,
            odds_of_dropping=float((1 / node.inclusion[sampled] - 1).sum()) / max(len(sampled), 1),
            inner_outliers=_inner_outliers(kind, node, rng),
            missed=cover.take(np.flatnonzero(~np.isin(cover.indices, items.indices))),
        )
    return _DESIGNS[node]


def _inner_outliers(kind: Kind, node: Node, rng: np.random.Generator) -> Ints:
    """By the raw and the whitened squared length, which are the second and third features of one group."""
    is_certain = node.inclusion == 1
    if is_certain.all() or not is_certain.any() or not node.groups.size:
        return np.empty(0, np.int64)
    items = node.items
    ((rows, features, _),) = node_features(kind, items.values, items.weights, 0 * node.groups, rng)
    lengths = features[:, 1:3]
    return np.asarray(rows[is_certain[rows] & (lengths <= lengths[~is_certain[rows]].max(0)).all(1)])
