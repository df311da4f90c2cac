"""The confidence interval of a sum over the retained items.

Its width is Student's t times the spread of the sum under each node's replicate weights. A sample that lacks
a few very costly items is too low and also looks too sure, so the upper end allows for a long tail as well.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import xxhash

from corestream.arrays import Floats, Floats32, Ints, widened
from corestream.data.items import Items
from corestream.data.node import Node
from corestream.methods.cells.points.frame import choose_frame
from corestream.methods.tuning import Tuning
from corestream.numerics.deferred import scipy
from corestream.queries.replicates import REPLICATES, center_and_whiten, replicate_errors
from corestream.trees.retained import Retained

# The relative rounding error that is allowed for in a sum.
_ROUNDING = 1e-12
# The factors on three signs of a long tail, which `_tail_deviation` describes.
_MISSED = 2.0
_INNER_OUTLIERS = 1.0
_LARGEST_TERM = 0.5
# A sample's checksum is of evenly spaced items that have about this many numbers.
_HASHED_NUMBERS = 2**18
# Up to this many columns, inner outliers are looked for under every method.
_NARROW = 64

ItemCosts = Callable[[Items], Floats]


@dataclass(frozen=True, eq=False)
class _Design:
    """What a node's sampling error depends on, apart from the query."""

    checksum: int
    """Of the sample. Equal batches are sampled alike, so nodes with one checksum have the same error."""
    replicates: Floats32
    """(REPLICATES, m) relative errors of the weights."""
    sampled: Ints
    """The items that were not kept for certain."""
    unseen: float
    """The mean number of dropped items that one of those stands for."""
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
    errors = defaultdict[int, float](float)
    tails = [0.0]
    rounding = 0.0
    for node, each in zip(retained.nodes, costs, strict=False):
        weights = node.items.weights
        rounding += float(weights @ (_ROUNDING * np.abs(each)))
        design = _design(node)
        if len(design.sampled) or node.statistics.removed:
            # Replicates keep the total weight, so subtracting a typical cost only saves digits.
            terms = weights * (each - np.median(each[::16]))
            unit = np.abs(terms).max() or 1
            sums = design.replicates @ (terms / unit).astype(np.float32)
            errors[design.checksum] += unit * math.hypot(*sums)
            if len(design.sampled):
                tails.append(_tail_deviation(node, each, terms, costs_of))
    deviation = math.hypot(*errors.values()) / math.sqrt(REPLICATES)
    factor = float(scipy.special.stdtrit(REPLICATES, (1 + confidence) / 2))
    return factor * deviation + rounding, factor * math.hypot(deviation, *tails) + rounding


def _tail_deviation(node: Node, each: Floats, terms: Floats, costs_of: ItemCosts) -> float:
    """The deviation that costly items outside the sample may add. There are three signs of them.

    - The cover has the outermost items. Where one costs more than any sampled item, more like it were missed.
    - Costly items further in, as just off a thin sheet, are kept for certain only if the reduction noticed
      them. It may have overlooked as many.
    - The largest sampled term shows how much one more such item would add.
    """
    design = _design(node)
    usual = each[design.sampled].max()

    def excess(costs: Floats) -> float:
        above = np.fmin(costs - usual, np.inf).clip(0)  # fmin turns the NaN of an overflow into infinity.
        return float(np.hypot.reduce(above, initial=0))

    missed = _MISSED * math.sqrt(design.unseen) * excess(costs_of(design.missed))
    lightest = node.items.weights[design.inner_outliers].min() if len(design.inner_outliers) else 0
    overlooked = _INNER_OUTLIERS * lightest * excess(each[design.inner_outliers])
    return math.hypot(missed, overlooked, _LARGEST_TERM * (terms * (1 - node.inclusion)).max(initial=0))


def weight_errors(retained: Retained, rng: np.random.Generator) -> Floats:
    """Random errors of the kind that sampling gave the weights of `retained.items()`."""
    chosen = defaultdict[int, int](lambda: int(rng.integers(REPLICATES)))
    errors = []
    for node in retained.nodes:
        design = _design(node)
        errors.append(node.items.weights * design.replicates[chosen[design.checksum]])
    return np.concatenate([*errors, np.zeros(len(retained.unreduced))])


def _design(node: Node) -> _Design:
    if node not in _DESIGNS:
        cover = node.cover.items
        values = node.items.values
        checksum = xxhash.xxh3_64_intdigest(
            widened(values[:: 1 + values.size // _HASHED_NUMBERS].copy()).data
        )
        rng = np.random.default_rng(checksum)
        sampled = np.flatnonzero(node.inclusion < 1)
        # Wide rows without groups come from the first pass, which sees no frame.
        framed = values.ndim == 2 and (node.groups.shape[1] or values.shape[1] <= _NARROW)
        raked = len(sampled) and framed and not np.isnan(values).any()
        rows = choose_frame(widened(values), 1, Tuning(), rng)[1] if raked else None
        _DESIGNS[node] = _Design(
            checksum=checksum,
            replicates=replicate_errors(node, rows, rng),
            sampled=sampled,
            unseen=float((1 / node.inclusion[sampled]).mean() - 1) if len(sampled) else 0.0,
            inner_outliers=_inner_outliers(node, rows, sampled),
            missed=cover.take(np.flatnonzero(~np.isin(cover.indices, node.items.indices))),
        )
    return _DESIGNS[node]


def _inner_outliers(node: Node, rows: Floats | None, sampled: Ints) -> Ints:
    if rows is None or len(sampled) == len(rows):
        return sampled[:0]
    views = center_and_whiten(rows, node.items.weights / node.items.weights.max())
    lengths = np.column_stack([np.einsum("nd,nd->n", view, view) for view in views])
    return np.flatnonzero((node.inclusion == 1) & (lengths <= lengths[sampled].max(0)).all(1))
