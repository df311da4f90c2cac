"""Narrowing what is retained to the items that match a `where`.

A node's matching items are a sample of all its matching items. Their weights are post-stratified to the exact
tallies. Its cover stays whole, as any region may hold a match, so k-center's upper bound stays certain.
"""

from dataclasses import replace
from typing import TypeVar

import msgspec
import numpy as np

from corestream.arrays import Floats, Ints
from corestream.data.items import Items, joined
from corestream.data.node import Cover, Node
from corestream.data.where import Where
from corestream.kinds import Kind
from corestream.numerics.blas import serial_blas
from corestream.numerics.poststratification import post_stratify
from corestream.trees.retained import Retained, Selection

R = TypeVar("R", bound=Retained)

# A node's weights count as those that were sent if post-stratifying moves none by more than this share.
_ROUNDING = 1e-9


@serial_blas()
def narrow(retained: R, where: Where) -> R:
    """The same state with only the matching items. Its totals are theirs."""
    if retained.selection is not None:
        whole = retained.selection.whole
        where &= retained.selection.where
        retained = replace(
            retained, head=whole.head, nodes=whole.nodes, unreduced=whole.unreduced, selection=None
        )
    if not where:
        return retained
    parts = retained.parts
    rows = [np.flatnonzero(where.matches(part)) for part in parts]
    complete = [
        _has_every_match(node, where, len(own)) for node, own in zip(retained.nodes, rows, strict=False)
    ]
    starts = np.cumsum([0, *map(len, parts)])
    kept = np.concatenate([own + start for own, start in zip(rows, starts, strict=False)])
    sampled = np.concatenate([part.weights for part in parts])[kept]
    strata = _strata(retained, where)
    weights, variances = (each[kept] for each in retained.post_stratified(strata))
    multiplicities = np.maximum(retained.multiplicities[kept] * (weights / sampled), 1)
    exact = (
        all(complete)
        and not variances.max(initial=0) > _ROUNDING
        and np.allclose(weights, sampled, _ROUNDING, 0)
    )

    tallies = {}
    count = len(kept) if all(complete) else round(multiplicities.sum())
    weight = float((sampled if exact else weights).sum())
    if len(where.conditions) == 1 and retained.has_exact_tally(name := where.conditions[0][0]):
        tally = tallies[name] = retained.tallies[name].only(where.conditions[0][1])
        count = int(tally.counts.sum())
        weight = float(tally.weights.sum())
        if len(kept):  # A value may have no retained item.
            weights, variances = post_stratify(
                weights, variances, np.zeros(len(kept), np.int64), np.array([weight])
            )
    weights = sampled if exact else weights

    ends = np.cumsum(list(map(len, rows)))[:-1]
    nodes = []
    unsampled = []
    own_weights = np.split(weights, ends)
    for node, own, its_weights, counts, is_complete in zip(
        retained.nodes, rows, own_weights, np.split(multiplicities, ends), complete, strict=False
    ):
        if len(own):
            below = len(own) if is_complete else max(round(counts.sum()), len(own) + 1)
            nodes.append(_narrow_node(retained.scheme.kind, node, where, own, its_weights, below))
        elif not is_complete:
            unsampled.append(node.cover)
    return replace(
        retained,
        head=msgspec.structs.replace(retained.head, count=count, total_weight=weight),
        nodes=tuple(nodes),
        unreduced=replace(retained.unreduced.take(rows[-1]), weights=own_weights[-1]),
        selection=Selection(
            where, retained, kept, strata, bool(exact), tallies, variances, multiplicities, tuple(unsampled)
        ),
    )


def _has_every_match(node: Node, where: Where, matches: int) -> bool:
    """Whether the node's sample, which has this many matching items, is known to lack none."""
    if node.exact or node.statistics.removed:
        return node.exact
    for name, texts in where.conditions:
        if name in node.tallies:
            found = matches if len(where.conditions) == 1 else node.items.tag(name).is_in(texts).sum()
            if node.tallies[name].only(texts).counts.sum() == found:
                return True
    return False


def _strata(retained: Retained, where: Where) -> list[str]:
    """The filter's tags that have exact tallies. The most selective is last, so its totals are met."""
    counted = {name: texts for name, texts in where.conditions if retained.has_exact_tally(name)}
    return sorted(counted, key=lambda name: -retained.tallies[name].only(counted[name]).weights.sum())


def _narrow_node(kind: Kind, node: Node, where: Where, rows: Ints, weights: Floats, count: int) -> Node:
    """`count` is that of all its matching items, or an estimate."""
    items = replace(node.items.take(rows), weights=weights)
    cover = _with_matching_items(node.cover, where, items)
    # Raking matched the moments of all items, and not those of these, so the node has no groups.
    groups = np.empty((len(rows), 0), np.int64)
    statistics = replace(kind.statistics(items), count=count)
    extent = kind.statistics(joined([items.take(slice(1)), cover.items]))
    statistics = replace(
        statistics, low=np.fmin(statistics.low, extent.low), high=np.fmax(statistics.high, extent.high)
    )
    return Node(items, node.inclusion[rows], groups, cover, statistics)


def _with_matching_items(cover: Cover, where: Where, matching: Items) -> Cover:
    """The same regions. Where one's item does not match, a matching item takes its place."""
    rows = np.where(where.matches(cover.items), np.arange(len(cover)), len(cover))
    return replace(cover, items=joined([cover.items, matching.take(slice(1))]).take(rows))
