"""A stream's mergeable coreset scheme (Definition F.3): its kind, method and sizes, put together."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import xxhash

from corestream.arrays import Floats, Ints, widened
from corestream.data.items import Batch, Items, joined
from corestream.data.node import LEAF_REGIONS, Node, joined_covers
from corestream.data.rounding import rounded
from corestream.data.statistics import merged_statistics
from corestream.data.tag_input import checked_tags
from corestream.data.tags import group_labels
from corestream.data.tallies import merged_tallies, tallies_of
from corestream.kinds import Kind, as_stored, kind_for
from corestream.methods import Method, Reduction, method_for
from corestream.methods.first_pass import first_pass_node
from corestream.methods.schedule import Schedule, schedule_for, takes_first_pass
from corestream.methods.tuning import Tuning
from corestream.numerics.blas import serial_blas
from corestream.numerics.repeats import without_repeats
from corestream.numerics.sampling import LEAST_SHARE, Sample, absolute_weights
from corestream.numerics.threads import together
from corestream.settings import Settings
from corestream.validation.checks import checked_ids, checked_weights
from corestream.validation.times import checked_times

# A sampled item also has an inclusion probability and groups. With them, it takes at most this many times
# the bytes of a raw item.
_SAMPLED_PER_RAW = 1.5
# The cover of a leaf takes about as much as this many items, as each region has a centre and an item.
_COVER_ITEMS = 2 * LEAF_REGIONS
# A merged cover is thinned once it has this many times a leaf's regions, to that many times. Radii add up
# each time, so it is thinned seldom and by much.
_MOST_PER_LEAF_COVER = 8
_THINNED_PER_LEAF_COVER = 3
# With `retain`, a node is stored beside its raw items, so it is made only for this many times its bytes.
_RETAINED_PER_NODE = 4


@dataclass(frozen=True, eq=False)
class Scheme:
    settings: Settings
    kind: Kind
    method: Method
    schedule: Schedule
    tuning: Tuning = field(default_factory=Tuning)
    uncounted: frozenset[str] = frozenset()
    """Tags that have too many values to protect, although they may have few among the items at hand."""

    @cached_property
    def item_bytes(self) -> int:
        """What a raw item takes with its weight and its index."""
        return 8 * (math.prod(self.kind.item_shape) + 2)

    def break_even(self, size: int) -> int:
        """How many raw items take as many bytes as a node of this size, with its cover and covariance."""
        dim = self.settings.dim
        return math.ceil(_SAMPLED_PER_RAW * size) + _COVER_ITEMS + (dim if self.settings.covariance else 0)

    @cached_property
    def fewest_to_reduce(self) -> int:
        """Fewer items of one bucket than this are stored as they were sent, and not as a leaf."""
        factor = _RETAINED_PER_NODE if self.settings.retain else 1
        return min(factor * self.break_even(self.schedule.node(1)), self.schedule.leaf)

    def batch(
        self, data: Any, weights: Any = None, ids: Any = None, time: Any = None, tags: Any = None
    ) -> Batch:
        """A user's input, checked. The batch may share memory with it."""
        values = as_stored(self.kind.values(data), self.settings)
        count = len(values)
        items = Items(values, checked_weights(weights, count), np.arange(count), checked_ids(ids, count))
        items = replace(items, tags=checked_tags(tags, count))
        stored = items if self.settings.retain else items.with_positive_weight()
        return Batch(stored, count, checked_times(time, count))

    @serial_blas()
    def leaf(self, items: Items, size: int) -> Node:
        """The node for items as they were sent."""
        if takes_first_pass(self.settings):
            return self.combined([items], size)
        makers: list[Callable[[Items], Any]] = [
            partial(self.reduced, size=size),
            self.kind.statistics,
            partial(self.kind.cover, regions=self.schedule.regions(size)),
        ]
        (kept, inclusion, groups), statistics, cover = together([partial(make, items) for make in makers])
        return self._slimmed(Node(kept, inclusion, groups, cover, statistics, tallies_of(items)), size)

    @serial_blas()
    def merged(self, nodes: Sequence[Node], size: int) -> Node:
        """The parent of these nodes."""
        if takes_first_pass(self.settings):
            return self.combined(nodes, size)
        items = joined([node.items for node in nodes])
        inclusion = np.concatenate([node.inclusion for node in nodes])
        # Equal batches give equal samples. Their rows are joined, or intervals would take their sampling
        # errors for independent ones.
        if len(items) > size:
            items, rows = self.distinct(items)
            inclusion = inclusion[rows]
        parent = Node(
            *self.reduced(items, size, inclusion),
            joined_covers([node.cover for node in nodes]),
            merged_statistics([node.statistics for node in nodes]),
            merged_tallies([node.tallies for node in nodes]),
        )
        return self._slimmed(parent, size)

    @serial_blas()
    def combined(self, parts: Sequence[Node | Items], size: int) -> Node:
        """One node for some nodes and some raw items of positive weight."""
        if takes_first_pass(self.settings):
            return self._slimmed(
                first_pass_node(self.kind, parts, size, self.settings.k, self.settings.seed), size
            )
        nodes = [part for part in parts if isinstance(part, Node)]
        raw = [part for part in parts if isinstance(part, Items)]
        if not nodes:
            return self.leaf(joined(raw), size)
        if raw:
            nodes.append(self.leaf(joined(raw), sum(map(len, raw))))
        return self.merged(nodes, size)

    def _slimmed(self, node: Node, size: int) -> Node:
        """A new node as it is stored: rounded, and with its cover thinned if that has grown too large."""
        regions = self.schedule.regions(size)
        if len(node.cover) > _MOST_PER_LEAF_COVER * regions:
            node = replace(node, cover=self.kind.thin_cover(node.cover, _THINNED_PER_LEAF_COVER * regions))
        return rounded(node)

    def distinct(self, items: Items) -> tuple[Items, Ints]:
        """The items with their repeats joined, unless those are rare, and the rows that are left."""
        rng = np.random.default_rng(0)
        if found := without_repeats(widened(items.values), items.weights, rng, group_labels(items.tags)):
            rows, weights = found
            return replace(items.take(rows), weights=weights), rows
        return items, np.arange(len(items))

    def job(self, items: Items, size: int, served: bool = False) -> Reduction:
        wide = items.widened()
        shares = np.maximum(items.weights / items.weights.sum(), LEAST_SHARE)
        return Reduction(
            self.kind,
            wide.values64,
            shares,
            size,
            self.settings.k,
            self.rng(wide),
            served,
            items.tags,
            self.tuning,
            self.uncounted,
        )

    def reduced(self, items: Items, size: int, inclusion: Floats | None = None) -> tuple[Items, Floats, Ints]:
        """A sample of at most `size` items with the same total weight, in new arrays.

        Returns the sample, its inclusion probabilities and its groups; see Node.
        """
        n = len(items)
        total = items.weights.sum()
        if n <= size:
            sample = Sample(np.arange(n), items.weights.copy(), np.ones(n))
        else:
            sample = self.method(self.job(items, size))
            sample = replace(sample, weights=absolute_weights(sample, items.weights, total))
        return (
            replace(items.take(sample.rows), weights=sample.weights),
            sample.probabilities * (1 if inclusion is None else inclusion[sample.rows]),
            np.empty((len(sample.rows), 0), np.int64) if sample.groups is None else sample.groups,
        )

    def rng(self, items: Items) -> np.random.Generator:
        """Depends on the seed and the items alone, so a retry or another process makes the same node."""
        checksums = [xxhash.xxh3_64_intdigest(array.data) for array in (widened(items.values), items.weights)]
        return np.random.default_rng([self.settings.seed, *checksums])


def scheme_for(settings: Settings) -> Scheme:
    """The scheme for these settings, or an InvalidInput if they do not go together."""
    kind = kind_for(settings)
    return Scheme(settings, kind, method_for(settings), schedule_for(settings, math.prod(kind.item_shape)))
