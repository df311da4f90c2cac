"""How many items go into a leaf, a node and the served coreset."""

from dataclasses import dataclass
from typing import Protocol

from corestream.errors import InvalidInput
from corestream.limits import MAX_CORESET_NUMBERS
from corestream.settings import DEFAULT_SIZE, Settings

# Nodes are larger than the served coreset, so that the tree adds little to its error.
NODE_PER_SERVED = 4
SMALLEST_NODE = 1024
NODE_NUMBERS = 400_000
# Leaves are much larger than nodes, so that most rows are touched once and never stored.
LEAF_PER_NODE = 8
LEAF_NUMBERS = 3_200_000


class Schedule(Protocol):
    @property
    def served(self) -> int:
        """The most items that the coreset has."""

    @property
    def leaf(self) -> int:
        """Items wait, as sent, until there are this many."""

    def node(self, epoch: int) -> int:
        """The most items that a node of this epoch keeps: s(h) in Algorithm F.4."""


@dataclass(frozen=True)
class FixedBudget:
    served: int
    leaf: int
    per_node: int

    def node(self, epoch: int) -> int:
        return self.per_node


def schedule_for(settings: Settings, item_numbers: int) -> Schedule:
    """The sizes for items of `item_numbers` numbers each. Wide items get smaller nodes and leaves."""
    size = settings.size or DEFAULT_SIZE
    if size * item_numbers > MAX_CORESET_NUMBERS:
        raise InvalidInput(
            f"size is {size} and an item has {item_numbers} numbers; a coreset holds at most "
            f"{MAX_CORESET_NUMBERS} numbers, so size can be at most {MAX_CORESET_NUMBERS // item_numbers}"
        )
    node = max(size, min(max(NODE_PER_SERVED * size, SMALLEST_NODE), NODE_NUMBERS // item_numbers))
    leaf = max(2 * node, min(LEAF_PER_NODE * node, LEAF_NUMBERS // item_numbers))
    return FixedBudget(size, leaf, node)
