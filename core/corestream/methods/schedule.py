"""How many items go into a leaf, a node and the served coreset."""

import math
from dataclasses import dataclass, replace
from typing import Protocol

from corestream.data.node import LEAF_REGIONS
from corestream.errors import InvalidInput
from corestream.limits import MAX_CORESET_NUMBERS, MAX_SIZE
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
# A long tree of equal nodes has an effective sample size of about this many of them.
NODES_PER_ROOT = 4
# A tree is reduced to its root size once it holds this many times as many items.
CAPACITY_PER_ROOT = 1.6
# The buffer becomes a leaf at min(root / BUFFERS_PER_ROOT, LARGEST_BUFFER) items.
BUFFERS_PER_ROOT = 5
LARGEST_BUFFER = 8192
# A node with a share w of the stream keeps root × max(w, OVERSAMPLING × √w) items. The second term favours
# light nodes, whose few rows are stratified and raked coarsely. Wide rows gain too little to repay it.
OVERSAMPLING = 0.65
# Items are wide past NARROW_COLUMNS. So are points past FEW_COLUMNS, once columns × k passes NARROW_MODEL:
# raking each cell's moments then takes many times as long as keeping the rows that k asks for.
NARROW_COLUMNS = 128
FEW_COLUMNS = 32
NARROW_MODEL = 2048
# However light, a node keeps this many items, or a third of the buffer's if that is less.
LIGHTEST_NODE = 512
# A node of less than this share of the root size has a cover of fewer regions.
LIGHT_SHARE = 1 / 3
LIGHT_REGIONS = 96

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
    per_node: int
    """Sets the size of roll-ups, which stand for several trees."""
    root: int
    """The size of a sample of the whole tree."""
    oversampling: float
    lightest: int
    largest: int
    """The least and the greatest size of one node."""

    @property
    def capacity(self) -> int:
        """A tree holds fewer items than this, beside `lightest` for each node."""
        return round(CAPACITY_PER_ROOT * self.root)

    def node(self, epoch: int) -> int:
        return self.per_node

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
    """Whether nodes are made by methods/first_pass.py. A ball cannot cover every colour of a set."""
    is_large = settings.dim > FEW_COLUMNS and settings.dim * settings.k > NARROW_MODEL
    is_wide = settings.dim > NARROW_COLUMNS or (is_large and settings.kind == "points")
    return is_wide and settings.method == "cells" and not settings.colored


def schedule_for(settings: Settings, item_numbers: int) -> Schedule:
    """The sizes for items of `item_numbers` numbers each. Wide items get smaller nodes and leaves."""
    most = MAX_CORESET_NUMBERS // item_numbers
    if settings.epsilon is not None:
        constant = max(SIZE_CONSTANTS[settings.method], LEAST_CONSTANTS.get(settings.kind, 0))
        accuracy = Accuracy(settings.epsilon, settings.delta or DEFAULT_DELTA, settings.k, constant)
        _check_affordable(accuracy, settings.method, min(most, MAX_SIZE))
        served = min(most, max(SMALLEST_SERVED, math.ceil(accuracy.size())))
        budget = _fixed_budget(served, item_numbers, least_node=0)
        return Halving(budget.served, budget.leaf, budget.per_node, accuracy, _largest_node(item_numbers))
    size = settings.size or DEFAULT_SIZE
    if size > most:
        raise InvalidInput(
            f"size is {size} and an item has {item_numbers} numbers; a coreset holds at most "
            f"{MAX_CORESET_NUMBERS} numbers, so size can be at most {most}"
        )
    if settings.window is not None:  # A read has a tree for each bucket, so each needs less.
        return _fixed_budget(size, item_numbers, ROWS_PER_CENTER * settings.k // NODES_PER_ROOT**2)
    node = _fixed_budget(size, item_numbers, least_node=0).per_node
    wanted = max(
        ROWS_PER_CENTER * settings.k, ROOT_PER_NODE * node, ROOT_PER_SERVED * min(size, DEFAULT_SIZE)
    )
    root = min(wanted, ROOT_NUMBERS // item_numbers)
    if settings.retain:  # A deletion rebuilds one path of the tree, whose nodes must each keep their size.
        return _fixed_budget(size, item_numbers, root // (NODES_PER_ROOT + 1))
    return _weighted_budget(size, item_numbers, root, takes_first_pass(settings))


def _fixed_budget(size: int, item_numbers: int, least_node: int) -> FixedBudget:
    usual = min(max(NODE_PER_SERVED * size, SMALLEST_NODE), NODE_NUMBERS // item_numbers)
    # A leaf has up to four times a node's items, and must fit one Redis value too.
    node = max(size, usual, min(least_node, _largest_node(item_numbers) // 4))
    leaf = max(2 * node, min(LEAF_PER_NODE * node, LEAF_NUMBERS // item_numbers))
    return FixedBudget(size, leaf, node)


def _weighted_budget(size: int, item_numbers: int, root: int, wide: bool) -> WeightedBudget:
    fixed = _fixed_budget(size, item_numbers, root // (NODES_PER_ROOT + 1))
    largest = _largest_node(item_numbers)
    leaf = min(root // BUFFERS_PER_ROOT, LARGEST_BUFFER, largest // 2)
    return WeightedBudget(
        served=size,
        leaf=leaf,
        bulk_leaf=max(leaf, min(fixed.leaf, largest // 2)),
        per_node=fixed.per_node,
        root=root,
        oversampling=0 if wide else OVERSAMPLING,
        lightest=max(min(LIGHTEST_NODE, leaf // 3), 1),
        largest=largest,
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
