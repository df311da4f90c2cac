"""The base of every query: checks on its arrays, its use on any items, and the sum over a stream."""

import math
import sys
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from corestream.arrays import Floats, Ints, sums_by
from corestream.data.items import Items
from corestream.errors import InvalidInput, TooLarge
from corestream.kinds.points import checked_table
from corestream.limits import MAX_QUERY_CENTERS, MAX_QUERY_NUMBERS
from corestream.methods.scheme import scheme_for
from corestream.numerics.compiled import serial_blas
from corestream.numerics.sampling import shares
from corestream.queries.intervals import margins
from corestream.queries.registry import Registry
from corestream.results import Evaluation
from corestream.settings import Settings, parse_settings
from corestream.trees.head import Head
from corestream.trees.retained import Retained
from corestream.validation.schema import Coordinate, Finite, Model
from corestream.work import MAX_QUERY_WORK, require_work

# A fit's optimism is itself an estimate, from one replica.
_OPTIMISM_MARGIN = 2.0
# The work of comparing one distance with the least so far.
_COMPARISON_WORK = 4

Centers = Annotated[list[list[Coordinate]], Field(min_length=1, max_length=MAX_QUERY_CENTERS)]


@dataclass(frozen=True, eq=False)
class Costs:
    each: Floats
    """(n,) the cost of each item, before its weight."""
    served: Floats
    """(k,) the weight that each centre or component serves."""
    labels: Ints | None = None
    """(n,) the centre that serves each item, where one centre does."""
    least: float = 0.0
    """What no item, of these or any others, can cost less than."""


Pricing = Callable[[Items], Costs]
Column = tuple[str, Sequence[object]]


def nearest_costs(labels: Ints, each: Floats, items: Items, k: int) -> Costs:
    """The costs of items that are each served by one of k centres."""
    return Costs(each, sums_by(labels, items.weights, k), labels)


class Query(Model):
    """A model: it can be evaluated on a stream, and applied to any items.

    The methods that take `items` take points (n, d). For other kinds, pass the stream's `settings` too.
    """

    example: ClassVar[dict[str, Any]]
    """The fields of a query for two columns, for the API's documentation."""

    @property
    @abstractmethod
    def vectors(self) -> list[list[float]]:
        """What each item is measured against, such as centres: (m, d), in the stream's columns."""

    @abstractmethod
    def pricing(self, retained: Retained) -> Pricing:
        """The function that prices this stream's items, or an InvalidInput if the query does not suit it."""

    @abstractmethod
    def answer(self, retained: Retained, price: Pricing) -> Evaluation:
        """The cost on the whole stream, from the costs of its retained items."""

    def work(self, items: int, numbers: int) -> float:
        """The work of pricing this many items, which have this many numbers each."""
        return items * len(self.vectors) * (numbers + _COMPARISON_WORK)

    def table(self, labels: list[str]) -> list[Column]:
        """The model for a reader, with a row for each of its shares. `labels` name the stream's columns."""
        return list(zip(labels, zip(*self.vectors, strict=True), strict=True))

    def bounded_pricing(self, retained: Retained, items: int, remedy: str) -> Pricing:
        """`pricing`, or a TooLarge that suggests `remedy` if this many items would take too much work."""
        work = self.work(items, math.prod(retained.scheme.kind.item_shape))
        require_work("query", work, MAX_QUERY_WORK, f"use a smaller model, or {remedy}")
        return self.pricing(retained)

    def evaluate(self, retained: Retained) -> Evaluation:
        """The cost on the whole stream."""
        items = sum(map(len, retained.parts)) + sum(len(node.cover) for node in retained.nodes)
        return self.answer(retained, self.bounded_pricing(retained, items, "a stream with a lower size"))

    def predict(self, items: Any, settings: Settings | None = None) -> Ints:
        """The number of the centre or component that serves each item."""
        labels = self._priced(items, settings).labels
        assert labels is not None
        return labels

    def score_samples(self, items: Any, settings: Settings | None = None) -> Floats:
        """Each item's cost, negated: for a mixture, its log-density. Anomalies score lowest."""
        return np.fmax(-self._priced(items, settings).each, -np.inf)

    def _priced(self, items: Any, settings: Settings | None) -> Costs:
        price, checked = self._prepared(items, settings)
        with serial_blas():
            return price(checked)

    def _prepared(self, items: Any, settings: Settings | None) -> tuple[Pricing, Items]:
        scheme = scheme_for(settings or parse_settings({"dim": len(self.vectors[0])}))
        checked = scheme.batch(items).items
        retained = Retained(scheme, Head(), (), checked)
        return self.bounded_pricing(retained, len(checked), "fewer items at a time"), checked


QUERIES = Registry[Query]()
AnyQuery = Annotated[Query, QUERIES]


class SumQuery(Query):
    """A query whose cost is a weighted sum over the items."""

    confidence: float = Field(default=0.95, ge=0.5, le=0.9999)
    """The chance that the true cost lies from `lower` to `upper`."""
    optimism: Finite | None = Field(default=None, ge=0)
    """Set by a fit: how much lower, per unit of weight, the cost is on the items that the model was fitted
    to than on the stream. The interval makes room for it."""

    def extras(self, cost: float, weight: float) -> dict[str, Any]:
        """Fields that this type adds to the reply, and to each bucket of a trend, for this total weight."""
        return {}

    def answer(self, retained: Retained, price: Pricing) -> Evaluation:
        parts = retained.parts
        costs = [price(part) for part in parts]
        with np.errstate(over="ignore", invalid="ignore"):
            cost = float(sum(part.weights @ priced.each for part, priced in zip(parts, costs, strict=True)))
        checked_cost(cost)
        served = shares(np.sum([priced.served for priced in costs], 0, float)).tolist()
        lower, upper = (cost, cost) if retained.exact else self._interval(cost, costs, price, retained)
        return Evaluation(
            **retained.totals,
            cost=cost,
            lower=lower,
            upper=upper,
            bound="exact" if retained.exact else "confidence",
            shares=served,
            **self.extras(cost, retained.head.total_weight),
        )

    def _interval(
        self, cost: float, costs: list[Costs], price: Pricing, retained: Retained
    ) -> tuple[float, float]:
        each = [priced.each for priced in costs]
        below, above = margins(retained, each, lambda items: price(items).each, self.confidence)
        above += _OPTIMISM_MARGIN * (self.optimism or 0) * retained.head.total_weight
        least = min(cost, costs[0].least * retained.head.total_weight)
        return max(cost - below, least), min(sys.float_info.max, cost + above)


def checked_cost(cost: float) -> float:
    if not np.isfinite(cost):
        raise InvalidInput(
            "the cost of this query overflows 64-bit numbers; check its scale against the data"
        )
    return cost


def check_query_size(name: str, numbers: int) -> None:
    if numbers > MAX_QUERY_NUMBERS:
        raise TooLarge(f"{name} has {numbers} numbers; the limit is {MAX_QUERY_NUMBERS}")


def center_array(name: str, centers: list[list[float]], retained: Retained) -> Floats:
    """`centers` as an array (k, dim)."""
    dim = retained.scheme.settings.dim
    table = checked_table(name, centers, dim)
    check_query_size(name, table.size)
    return table
