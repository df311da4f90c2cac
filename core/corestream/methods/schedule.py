"""How many items go into a leaf, a node and the served coreset."""

import math
from dataclasses import dataclass, replace
from typing import Protocol

from corestream.errors import InvalidInput
from corestream.limits import MAX_CORESET_NUMBERS, MAX_SIZE
from corestream.settings import DEFAULT_DELTA, DEFAULT_SIZE, Settings

# Nodes are larger than the served coreset, so that the tree adds little to its error:
# node = max(size, min(max(NODE_PER_SERVED × size, SMALLEST_NODE), NODE_NUMBERS / numbers in an item)).
NODE_PER_SERVED = 4
SMALLEST_NODE = 1024
NODE_NUMBERS = 400_000
# Roll-ups and compacted buckets get this multiple of the node size, because a read may rest on only one.
LONE_PER_NODE = 2
# Leaves are much larger than nodes, so that most rows are touched once and never stored:
# leaf = max(2 × node, min(LEAF_PER_NODE × node, LEAF_NUMBERS / numbers in an item)).
LEAF_PER_NODE = 8
LEAF_NUMBERS = 3_200_000
# A growing node stops here, so that it fits one Redis value even with the longest ids.
LARGEST_NODE = 2 * MAX_SIZE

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

    def node(self, epoch: int) -> int:
        """The most items that a node of this epoch keeps: s(h) in Algorithm F.4."""


@dataclass(frozen=True)
class FixedBudget:
    served: int
    leaf: int
    per_node: int

    def node(self, epoch: int) -> int:
        return self.per_node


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


def schedule_for(settings: Settings, item_numbers: int) -> Schedule:
    """The sizes for items of `item_numbers` numbers each. Wide items get smaller nodes and leaves."""
    most = MAX_CORESET_NUMBERS // item_numbers
    if settings.epsilon is not None:
        constant = max(SIZE_CONSTANTS[settings.method], LEAST_CONSTANTS.get(settings.kind, 0))
        accuracy = Accuracy(settings.epsilon, settings.delta or DEFAULT_DELTA, settings.k, constant)
        _check_affordable(accuracy, settings.method, min(most, MAX_SIZE))
        served = min(most, max(SMALLEST_SERVED, math.ceil(accuracy.size())))
        budget = _fixed_budget(served, item_numbers)
        return Halving(budget.served, budget.leaf, budget.per_node, accuracy, min(most, LARGEST_NODE))
    size = settings.size or DEFAULT_SIZE
    if size > most:
        raise InvalidInput(
            f"size is {size} and an item has {item_numbers} numbers; a coreset holds at most "
            f"{MAX_CORESET_NUMBERS} numbers, so size can be at most {most}"
        )
    return _fixed_budget(size, item_numbers)


def _fixed_budget(size: int, item_numbers: int) -> FixedBudget:
    node = max(size, min(max(NODE_PER_SERVED * size, SMALLEST_NODE), NODE_NUMBERS // item_numbers))
    leaf = max(2 * node, min(LEAF_PER_NODE * node, LEAF_NUMBERS // item_numbers))
    return FixedBudget(size, leaf, node)


def _check_affordable(accuracy: Accuracy, method: str, most: int) -> None:
    if accuracy.size() <= most:
        return
    least = math.ceil(math.sqrt(replace(accuracy, epsilon=1).size() / most) * 1e4) / 1e4
    advice = f"epsilon can be as low as {least:g}" if least < 0.5 else "give size instead"
    raise InvalidInput(
        f"epsilon {accuracy.epsilon:g} and delta {accuracy.delta:g} need a coreset of {accuracy.size():.6g} "
        f"items with method {method} and k = {accuracy.k}; the limit for this stream is {most}, so {advice}"
    )
