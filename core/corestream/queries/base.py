"""What queries share: checks on their arrays, and the sum over a stream."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from corestream.arrays import Floats, Ints
from corestream.errors import InvalidInput, TooLarge
from corestream.items import Items
from corestream.kinds.points import checked_table
from corestream.limits import MAX_QUERY_CENTERS, MAX_QUERY_NUMBERS
from corestream.numerics.sampling import shares
from corestream.results import Evaluation
from corestream.retained import Retained
from corestream.schema import Coordinate, Model

Centers = Annotated[list[list[Coordinate]], Field(min_length=1, max_length=MAX_QUERY_CENTERS)]


class Query(Model):
    @abstractmethod
    def evaluate(self, retained: Retained) -> Evaluation:
        """The cost on the whole stream, or an InvalidInput if the query does not suit the stream."""


@dataclass(frozen=True, eq=False)
class Costs:
    each: Floats
    """(n,) the cost of each item, before its weight."""
    served: Floats
    """(k,) the weight that each centre or component serves."""
    labels: Ints | None = None
    """(n,) the centre or component that serves each item best."""


class SumQuery(Query):
    """A query whose cost is a weighted sum over the items."""

    @abstractmethod
    def pricing(self, retained: Retained) -> Callable[[Items], Costs]:
        """The function that prices this stream's items."""

    def extras(self, cost: float, retained: Retained) -> dict[str, Any]:
        """Fields that this type of query adds to the reply."""
        return {}

    def evaluate(self, retained: Retained) -> Evaluation:
        price, parts = self.pricing(retained), retained.parts
        costs = [price(part) for part in parts]
        with np.errstate(over="ignore", invalid="ignore"):
            cost = float(sum(part.weights @ priced.each for part, priced in zip(parts, costs, strict=True)))
        if not np.isfinite(cost):
            raise InvalidInput(
                "the cost of this query overflows 64-bit numbers; check its scale against the data"
            )
        bounds: dict[str, Any] = {"lower": cost, "upper": cost, "bound": "exact"} if retained.exact else {}
        served = shares(np.sum([priced.served for priced in costs], 0, float)).tolist()
        return Evaluation(
            **retained.totals, cost=cost, shares=served, **bounds, **self.extras(cost, retained)
        )


def check_query_size(name: str, numbers: int) -> None:
    if numbers > MAX_QUERY_NUMBERS:
        raise TooLarge(f"{name} has {numbers} numbers; the limit is {MAX_QUERY_NUMBERS}")


def center_array(name: str, centers: list[list[float]], retained: Retained) -> Floats:
    """`centers` as an array (k, dim)."""
    dim = retained.scheme.settings.dim
    table = checked_table(name, centers, dim)
    check_query_size(name, table.size)
    return table
