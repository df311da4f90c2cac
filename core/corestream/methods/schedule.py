"""How many items go into a leaf, a node and the served coreset."""

import math
from dataclasses import dataclass, replace
from typing import Protocol

from corestream.data.node import LEAF_REGIONS
from corestream.errors import InvalidInput
from corestream.limits import LARGEST_BUFFER, MAX_CORESET_NUMBERS, MAX_SIZE, WIDE_BATCH_NUMBERS
from corestream.settings import DEFAULT_DELTA, DEFAULT_SIZE, Settings

# A node of fixed size is larger than the served coreset, so that the tree adds little to its error:
# node = max(size, min(max(NODE_PER_SERVED × size, SMALLEST_NODE), NODE_NUMBERS / numbers in an item)).
NODE_PER_SERVED = 4
SMALLEST_NODE = 1024
NODE_NUMBERS = 400_000
# Roll-ups and compacted buckets get this multiple of the node size, because a read may rest on only one.
LONE_PER_NODE = 2
# Its leaves are much larger, so that most rows are touched once and never stored:
# leaf = max(2 × node, min(LEAF_PER_NODE × node, LEAF_NUMBERS / numbers in an item)).
LEAF_PER_NODE = 8
LEAF_NUMBERS = 3_200_000
# No node is larger, so that each fits one Redis value even with the longest ids.
LARGEST_NODE = 2 * MAX_SIZE

# The effective sample size that a stream keeps: the largest of ROWS_PER_CENTER × k, ROOT_PER_NODE × node and
# ROOT_PER_SERVED × min(size, DEFAULT_SIZE), but at most ROOT_NUMBERS / numbers in an item.
ROWS_PER_CENTER = 256
ROOT_PER_NODE = 5
ROOT_PER_SERVED = 16
ROOT_NUMBERS = 50_000_000
# With a window, a read is taken to rest on this many nodes, as it has a tree for each bucket.
BUCKET_NODES_PER_READ = 16
# With `retain`, each leaf is stored beside about two nodes. So it has this many times a node's items.
RETAINED_LEAF_PER_NODE = 6
# The nodes of a root have about the largest size over this.
ROOT_NODES_PER_LARGEST = 3
# A tree is reduced to its root size once it holds this many times as many items.
CAPACITY_PER_ROOT = 2
WIDE_CAPACITY_PER_ROOT = 1.5
# The buffer becomes a leaf at min(root / BUFFERS_PER_ROOT, LARGEST_BUFFER) items, or WIDE_BATCH_NUMBERS.
BUFFERS_PER_ROOT = 5
# A node with a share w of the stream keeps root × max(w, OVERSAMPLING × √w) items. The second term favours
# light nodes, whose few rows are stratified and raked coarsely. Wide rows gain too little to repay it.
OVERSAMPLING = 0.65
# A wide leaf keeps only this part of root × w. Older nodes keep more than that as the stream grows past them,
# which makes up for it, and the leaf can stay as it is until the stream has grown about fourfold.
WIDE_LEAF_FILL = 2 / 3
# Items are wide past NARROW_COLUMNS. So are points past FEW_COLUMNS, once columns × k passes NARROW_MODEL:
# raking each cell's moments then takes many times as long as keeping the rows that k asks for.
NARROW_COLUMNS = 128
FEW_COLUMNS = 32
NARROW_MODEL = 2048
# However light, a node keeps this many items, or half as many wide ones, up to a third of the buffer's.
LIGHTEST_NODE = 512
# A node of less than this share of the root size has a cover of fewer regions.
LIGHT_SHARE = 1 / 3
LIGHT_REGIONS = 128

# With `epsilon`, the coreset has at least this size, as SIZE_CONSTANTS were fitted on no smaller ones.
SMALLEST_SERVED = 200
# The c of Theorem B.5 for each method, from `benchmarks/epsilon.py --calibrate`.
SIZE_CONSTANTS = {"cells": 0.16, "projective": 3.0, "dense": 4.0, "sensitivity": 16.0, "uniform": 16.0}
# A lower bound on c for some kinds. Good centres lie almost on most lines, so a few sets carry the cost.
LEAST_CONSTANTS = {"line_sets": 0.75}


class Schedule(Protocol):
    @property
    def served(self) -> int:
        """The most items that the coreset has."""

    @property
    def leaf(self) -> int:
        """Items stay in the buffer, as sent, until there are this many."""

    @property
    def bulk_leaf(self) -> int:
        """A large batch is cut into leaves of at least this many items."""

    def node(self, epoch: int) -> int:
        """The most items that a node of this epoch keeps: s(h) in Algorithm F.4."""

    def regions(self, size: int) -> int:
        """The most regions in the cover of a leaf whose node has this size."""


@dataclass(frozen=True)
class FixedBudget:
    served: int
    leaf: int
    per_node: int

    @property
    def bulk_leaf(self) -> int:
        return self.leaf

    def node(self, epoch: int) -> int:
        return self.per_node

    def regions(self, size: int) -> int:
        return LEAF_REGIONS


@dataclass(frozen=True)
class WeightedBudget:
    """Node sizes that follow each node's share of the stream. trees/budget.py applies them."""

    served: int
    leaf: int
    bulk_leaf: int
    root: int
    """The size of a sample of the whole tree."""
    capacity: int
    """A tree holds fewer items than this, beside its buffer and its nodes of the lightest size."""
    oversampling: float
    lightest: int
    largest: int
    """The least and the greatest size of one node."""
    leaf_fill: float = 1
    """The least part of the size for its share that a leaf keeps."""

    @property
    def is_rolling(self) -> bool:
        """Whether a tree at its capacity shrinks only its oldest parts, as new ones have none to spare."""
        return self.leaf_fill < 1

    @property
    def first_reduced(self) -> int:
        """Leaves stay as they were sent until the tree has this many items."""
        return self.root if self.is_rolling else self.capacity

    @property
    def root_nodes(self) -> int:
        """The number of nodes that a root is cut into, so that no one reduction needs much memory."""
        return math.ceil(ROOT_NODES_PER_LARGEST * self.root / self.largest)

    def node(self, epoch: int) -> int:
        """Only roll-ups follow this, which thus get the size of a root."""
        return max(min(self.root, self.largest) // LONE_PER_NODE, 1)

    def regions(self, size: int) -> int:
        return LEAF_REGIONS if size >= LIGHT_SHARE * self.root else LIGHT_REGIONS

    def size_for(self, share: float) -> int:
        """The size of a node with this share of its tree.

        The share is rounded to a power of √2, so that one from a slightly stale head usually gives the same.
        """
        share = 2 ** (round(2 * math.log2(min(max(share, 1e-30), 1))) / 2)
        size = round(self.root * max(share, self.oversampling * math.sqrt(share)))
        return min(max(size, self.lightest), self.largest)


@dataclass(frozen=True)
class Accuracy:
    """A relative error ε, the probability δ of a larger one, and what else the size for them depends on."""

    epsilon: float
    delta: float
    k: int
    constant: float

    def size(self, epoch: int | None = None) -> float:
        """The size of Theorem B.5 for ε and δ, or for ε/h and δ/4^h in epoch h.

        The theorem's total sensitivity is taken as k, and its dimension, k⁴d³, as 1:
        size = c (k + 1) (ln(k + 1) + ln(1 / δ)) / ε².
        """
        inverse_error = (epoch or 1) / self.epsilon
        log_inverse_delta = (epoch or 0) * math.log(4) - math.log(self.delta)
        terms = (self.k + 1) * (math.log(self.k + 1) + log_inverse_delta)
        return self.constant * terms * inverse_error * inverse_error


@dataclass(frozen=True)
class Halving(FixedBudget):
    """Nodes that grow by the halving function of Definition F.2, from the fixed budget up to `largest`."""

    accuracy: Accuracy
    largest: int

    def node(self, epoch: int) -> int:
        return max(self.per_node, math.ceil(min(self.accuracy.size(epoch), self.largest)))


def takes_first_pass(settings: Settings) -> bool:
    """Whether nodes are made by methods/first_pass.py.

    A ball cannot cover every colour of a set, and the sizes for `epsilon` are fitted to `cells` itself.
    """
    is_large = settings.dim > FEW_COLUMNS and settings.dim * settings.k > NARROW_MODEL
    is_wide = settings.dim > NARROW_COLUMNS or (is_large and settings.kind == "points")
    return is_wide and settings.method == "cells" and not settings.colored and settings.epsilon is None


def schedule_for(settings: Settings, item_numbers: int) -> Schedule:
    """The sizes for items of `item_numbers` numbers each. Wide items get smaller nodes and leaves."""
    most = MAX_CORESET_NUMBERS // item_numbers
    if settings.epsilon is not None:
        constant = max(SIZE_CONSTANTS[settings.method], LEAST_CONSTANTS.get(settings.kind, 0))
        accuracy = Accuracy(settings.epsilon, settings.delta or DEFAULT_DELTA, settings.k, constant)
        _check_affordable(accuracy, settings.method, min(most, MAX_SIZE))
        served = min(most, max(SMALLEST_SERVED, math.ceil(accuracy.size())))
        budget = _fixed_budget(served, item_numbers)
        return Halving(budget.served, budget.leaf, budget.per_node, accuracy, _largest_node(item_numbers))
    size = settings.size or DEFAULT_SIZE
    if size > most:
        raise InvalidInput(
            f"size is {size} and an item has {item_numbers} numbers; a coreset holds at most "
            f"{MAX_CORESET_NUMBERS} numbers, so size can be at most {most}"
        )
    usual = _fixed_budget(size, item_numbers)
    for_k = ROWS_PER_CENTER * settings.k
    wanted = max(for_k, ROOT_PER_NODE * usual.per_node, ROOT_PER_SERVED * min(size, DEFAULT_SIZE))
    root = min(wanted, ROOT_NUMBERS // item_numbers)
    if settings.window is None and not settings.retain:
        return _weighted_budget(size, item_numbers, root, takes_first_pass(settings))
    # Buckets are compacted whole, and a deletion builds one path again, so these nodes each keep one size.
    node = root // ROOT_PER_NODE if settings.window is None else for_k // BUCKET_NODES_PER_READ
    longest_leaf = _largest_node(item_numbers) // 2
    budget = _fixed_budget(size, item_numbers, min(node, longest_leaf // RETAINED_LEAF_PER_NODE))
    leaf = min(RETAINED_LEAF_PER_NODE * budget.per_node, longest_leaf) if settings.retain else 0
    return replace(budget, leaf=max(budget.leaf, leaf))


def _fixed_budget(size: int, item_numbers: int, least_node: int = 0) -> FixedBudget:
    usual = min(max(NODE_PER_SERVED * size, SMALLEST_NODE), NODE_NUMBERS // item_numbers)
    node = max(size, usual, least_node)
    leaf = max(2 * node, min(LEAF_PER_NODE * node, LEAF_NUMBERS // item_numbers))
    return FixedBudget(size, leaf, node)


def _weighted_budget(size: int, item_numbers: int, root: int, wide: bool) -> WeightedBudget:
    largest = _largest_node(item_numbers)
    leaf = min(root // BUFFERS_PER_ROOT, LARGEST_BUFFER, max(WIDE_BATCH_NUMBERS // item_numbers, 1))
    capacity = round((WIDE_CAPACITY_PER_ROOT if wide else CAPACITY_PER_ROOT) * root)
    # Oversampled leaves keep fewer items in all if they are few. Wide ones are cut finer, to bound memory.
    bulk_leaf = _fixed_budget(size, item_numbers, root // ROOT_PER_NODE).leaf if wide else capacity
    return WeightedBudget(
        served=size,
        leaf=leaf,
        bulk_leaf=max(leaf, min(bulk_leaf, largest // 2)),
        root=root,
        capacity=capacity,
        oversampling=0 if wide else OVERSAMPLING,
        lightest=max(min(LIGHTEST_NODE // (2 if wide else 1), leaf // 3), 1),
        largest=largest,
        leaf_fill=WIDE_LEAF_FILL if wide else 1,
    )


def _largest_node(item_numbers: int) -> int:
    return min(MAX_CORESET_NUMBERS // item_numbers, LARGEST_NODE)


def _check_affordable(accuracy: Accuracy, method: str, most: int) -> None:
    if accuracy.size() <= most:
        return
    least = math.ceil(math.sqrt(replace(accuracy, epsilon=1).size() / most) * 1e4) / 1e4
    advice = f"epsilon can be as low as {least:g}" if least < 0.5 else "give size instead"
    raise InvalidInput(
        f"epsilon {accuracy.epsilon:g} and delta {accuracy.delta:g} need a coreset of {accuracy.size():.6g} "
        f"items with method {method} and k = {accuracy.k}; the limit for this stream is {most}, so {advice}"
    )
