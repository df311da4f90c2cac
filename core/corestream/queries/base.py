"""The base of every query: checks on its arrays, its use on any items, and the sum over a stream."""

import math
import sys
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, TypeAdapter, model_validator

from corestream.arrays import Floats, Ints, Reals, sums_by, widened
from corestream.data.items import Items
from corestream.errors import InvalidInput, TooLarge
from corestream.io.inputs import is_table, table_rows
from corestream.kinds.points import checked_table
from corestream.limits import MAX_DIM, MAX_MAGNITUDE, MAX_QUERY_CENTERS, MAX_QUERY_NUMBERS
from corestream.methods.scheme import Scheme, scheme_for
from corestream.numerics.blas import serial_blas
from corestream.numerics.sampling import shares
from corestream.queries.columns import ColumnMatch, match_columns
from corestream.queries.groups import Grouping, Sums, check_by, check_group_numbers, group_by, one_group
from corestream.queries.intervals import margins
from corestream.queries.registry import Registry
from corestream.reprs import short_repr
from corestream.results import Evaluation, Group
from corestream.settings import ColumnName, Settings, check_distinct_names, parse_settings
from corestream.trees.head import Head
from corestream.trees.retained import Retained
from corestream.validation.schema import Coordinate, Finite, Model
from corestream.work import MAX_QUERY_WORK, checkpoint, require_work

# The factor on a fit's optimism in the interval. It is above 1 because one replicate gives a noisy estimate.
_OPTIMISM_MARGIN = 2.0
# The work of comparing one distance with the least so far.
_COMPARISON_WORK = 4
# Costs are worked out in multiples of the kernels' blocks, for about 0.1 s at a time.
_BLOCK_ITEMS = 128
_WORK_PER_CHECKPOINT = 2e8

_GROUPS = TypeAdapter(list[Group])

Centers = Annotated[list[list[Coordinate]], Field(min_length=1, max_length=MAX_QUERY_CENTERS)]
ColumnNames = Annotated[list[ColumnName], Field(min_length=1, max_length=MAX_DIM)]
ColumnScales = Annotated[
    list[Annotated[Finite, Field(ge=1 / MAX_MAGNITUDE, le=MAX_MAGNITUDE)]],
    Field(min_length=1, max_length=MAX_DIM),
]


@dataclass(frozen=True, eq=False)
class Costs:
    each: Floats
    """(n,) the cost of each item, before its weight."""
    served: Floats
    """(k,) the weight that each centre or component serves."""
    labels: Ints | None = None
    """(n,) the centre that serves each item, where one centre does."""
    least: float = 0.0
    """A lower bound on the cost of any possible item."""


CostFunction = Callable[[Items], Costs]
Column = tuple[str, Sequence[object]]


def nearest_costs(labels: Ints, each: Floats, items: Items, k: int) -> Costs:
    """The costs of items that are each served by one of k centres."""
    return Costs(each, sums_by(labels, items.weights, k), labels)


def _costs_in_blocks(costs_of: CostFunction, step: int, widen: bool, items: Items) -> Costs:
    blocks = []
    for start in range(0, max(len(items), 1), step):
        checkpoint()
        block = items.take(slice(start, start + step))
        blocks.append(costs_of(block.widened() if widen else block))
    if len(blocks) == 1:
        return blocks[0]
    labels = [block.labels for block in blocks if block.labels is not None]
    return Costs(
        np.concatenate([block.each for block in blocks]),
        np.sum([block.served for block in blocks], 0),
        np.concatenate(labels) if labels else None,
        blocks[0].least,
    )


class Query(Model):
    """A model: it can be evaluated on a stream, and applied to any items.

    The methods that take `items` take points (n, d), or a table. For other kinds, pass the stream's
    `settings` too. For a table of sets, `sets` names the column that tells them apart.
    """

    example: ClassVar[dict[str, Any]]
    """The fields of a query for two columns, for the API's documentation."""
    measures_distances: ClassVar[bool] = True
    """Whether items are divided by `column_scales` before `cost_function` sees them."""
    takes_float32: ClassVar[bool] = False
    """Whether `cost_function` takes items of either precision. Otherwise it gets float64."""

    columns: ColumnNames | None = None
    """The names of the model's columns. They are looked up in any table or stream that has names."""
    metric: Literal["euclidean", "cosine"] | None = None
    """A fit on a cosine stream sets it. The model then scales the rows that it is given to length 1."""
    column_scales: ColumnScales | None = None
    """The length that counts as 1 in each column, for distances. Centres are in the columns' own units."""

    @model_validator(mode="after")
    def _one_per_column(self) -> Self:
        for name, values, noun in (
            ("columns", self.columns, "names"),
            ("column_scales", self.column_scales, "values"),
        ):
            if values is not None and len(values) != (dim := len(self.vectors[0])):
                raise ValueError(f"{name} has {len(values)} {noun}; the model has {dim} columns")
        check_distinct_names(self.columns or ())
        return self

    def __repr__(self) -> str:
        return short_repr(type(self).__name__, (field for field in self if field[0] != "type"))

    @property
    @abstractmethod
    def vectors(self) -> list[list[float]]:
        """What each item is measured against, such as centres: (m, d), in the model's columns."""

    @abstractmethod
    def cost_function(self, scheme: Scheme) -> CostFunction:
        """The function that gives each item's cost, or an InvalidInput if the query does not suit it."""

    @abstractmethod
    def answer(self, retained: Retained, costs_of: CostFunction) -> Evaluation:
        """The cost on the whole stream, from the costs of its retained items."""

    def work(self, items: int, numbers: int) -> float:
        """The work of the costs of this many items, which have this many numbers each."""
        return items * len(self.vectors) * (numbers + _COMPARISON_WORK)

    def rescaled(self, factors: Floats) -> Self:
        """The same model, for items whose columns are multiplied by these factors."""
        raise InvalidInput("this type of model takes neither standardize nor column_scales")

    def cluster_points(self, items: Items, members: list[Ints], scheme: Scheme) -> Reals:
        """(n, d) the point by which each item counts in its cluster. `members` has each cluster's rows."""
        return items.values

    def remarks(self, items: Items, members: list[Ints], scheme: Scheme) -> tuple[str, ...]:
        """Notes on a fit that found this model and these clusters."""
        return ()

    def table(self, labels: list[str]) -> list[Column]:
        """The model for a reader, with a row for each of its shares. `labels` name the stream's columns."""
        return list(zip(self.columns or labels, zip(*self.vectors, strict=True), strict=True))

    def bounded_cost_function(self, retained: Retained, items: int, remedy: str) -> CostFunction:
        """`cost_function`, or a TooLarge that suggests `remedy` if this many items are too much work."""
        work = self.work(items, math.prod(retained.scheme.kind.item_shape))
        require_work("query", work, MAX_QUERY_WORK, f"use a smaller model, or {remedy}")
        return self.matched_cost_function(retained.scheme)

    def matched(self, settings: Settings) -> tuple[Self, ColumnMatch | None]:
        """This model in the units of its distances, and the way to those from the stream's columns."""
        match = match_columns(self.columns, settings, self.column_scales if self.measures_distances else None)
        return self if match is None or match.scales is None else self.rescaled(match.factors), match

    def matched_cost_function(self, scheme: Scheme) -> CostFunction:
        """`cost_function` on the stream's columns that have the model's names. It can be stopped."""
        if self.metric not in (None, scheme.settings.metric):
            raise InvalidInput(
                f"the model's metric is {self.metric}, but the stream's is {scheme.settings.metric}",
                remedy="to measure the rows as the stream has them, leave metric out of the model",
            )
        model, match = self.matched(scheme.settings)
        costs_of = model.cost_function(scheme if match is None else match.scheme)
        numbers = math.prod(scheme.kind.item_shape)
        work_per_block = self.work(_BLOCK_ITEMS, numbers) - self.work(0, numbers)
        step = _BLOCK_ITEMS * math.ceil(_WORK_PER_CHECKPOINT / work_per_block)
        return partial(
            _costs_in_blocks,
            costs_of if match is None else lambda some: costs_of(match.select(some)),
            step,
            not self.takes_float32,
        )

    def evaluate(self, retained: Retained, by: str | None = None) -> Evaluation:
        """The cost on the whole stream, and with `by`, on each value of that tag."""
        items = sum(map(len, retained.parts)) + sum(len(node.cover) for node in retained.nodes)
        costs_of = self.bounded_cost_function(retained, items, "a stream with a lower size")
        if by is None:
            return self.answer(retained, costs_of)
        costs_of = cache(costs_of)
        return self.answer(retained, costs_of).model_copy(update=self.groups(retained, costs_of, by))

    def groups(self, retained: Retained, costs_of: CostFunction, by: str) -> dict[str, Any]:
        """The fields that `by` adds to a reply."""
        check_by(retained, by)
        if not any(map(len, retained.parts)):
            return {"groups": [], "estimates": retained.estimates or []}
        grouping = group_by(retained, by)
        check_group_numbers(len(grouping), len(self.vectors), "choose some values with where")
        costs = [costs_of(part) for part in retained.parts]
        sums = self.group_costs(retained, grouping, by, costs_of)
        fields = grouping.fields(sums, self.served_by_group(retained, grouping, costs))
        if self.extras(1.0, 1.0):
            for each in fields:
                each.update(self.extras(each["cost"], each["total_weight"]))
        estimates = [] if grouping.is_known else ["groups.count", "groups.total_weight"]
        return {
            "groups": _GROUPS.validate_python(fields),
            "estimates": [*(retained.estimates or ()), *estimates],
        }

    def group_costs(self, retained: Retained, grouping: Grouping, by: str, costs_of: CostFunction) -> Sums:
        """The cost of each group, and its bounds."""
        raise InvalidInput("this type of model does not take by; evaluate it on each value with where")

    def served_by_group(self, retained: Retained, grouping: Grouping, costs: list[Costs]) -> Floats:
        """(groups, k) the weight that each centre or component serves, from the costs of each part."""
        labels = np.concatenate([each.labels for each in costs if each.labels is not None])
        return grouping.served(labels, len(costs[0].served))

    def extras(self, cost: float, weight: float) -> dict[str, Any]:
        """Fields that this type adds to the reply, to a bucket and to a group, for this total weight."""
        return {}

    def predict(self, items: Any, settings: Settings | None = None, *, sets: str | None = None) -> Ints:
        """The number of the centre or component that serves each item."""
        labels = self.costs(items, settings, sets).labels
        assert labels is not None
        return labels

    def score_samples(
        self, items: Any, settings: Settings | None = None, *, sets: str | None = None
    ) -> Floats:
        """Each item's cost, negated: for a mixture, its log-density. Anomalies score lowest."""
        return np.fmax(-self.costs(items, settings, sets).each, -np.inf)

    def costs(self, items: Any, settings: Settings | None = None, sets: str | None = None) -> Costs:
        """The labels and the costs of these items, in one pass."""
        costs_of, checked = self._prepare(items, settings, sets)
        with serial_blas():
            return costs_of(checked)

    def _prepare(self, items: Any, settings: Settings | None, sets: str | None) -> tuple[CostFunction, Items]:
        """The user's items, checked and in the model's columns, and the function that gives their costs."""
        settings = settings or parse_settings(
            {"dim": len(self.vectors[0]), "metric": self.metric or "euclidean"}
        )
        match = match_columns(self.columns, settings)
        own = settings if match is None else match.settings
        if is_table(items) and (self.columns is not None or sets is not None):
            named = own.model_copy(update={"columns": own.columns or self.columns})
            checked = scheme_for(own).batch(table_rows(items, named, sets=sets).values).items
        elif sets is not None:
            raise InvalidInput("sets names a column, so the items must be a table")
        else:
            checked = scheme_for(settings).batch(items).items
            checked = checked if match is None else match.select(checked)
        retained = Retained(scheme_for(own), Head(), (), checked)
        return self.bounded_cost_function(retained, len(checked), "fewer items at a time"), checked


QUERIES = Registry[Query]()
AnyQuery = Annotated[Query, QUERIES]


class SumQuery(Query):
    """A query whose cost is a weighted sum over the items."""

    confidence: float = Field(default=0.95, ge=0.5, le=0.9999)
    """The chance that the true cost lies from `lower` to `upper`."""
    optimism: Finite | None = Field(default=None, ge=0)
    """Set by a fit: how much lower, per unit of weight, the cost is on the items that the model was fitted
    to than on the stream. The interval makes room for it."""

    def group_costs(self, retained: Retained, grouping: Grouping, by: str, costs_of: CostFunction) -> Sums:
        return self._group_sums(grouping, [costs_of(part) for part in retained.parts])

    def _group_sums(self, grouping: Grouping, costs: list[Costs]) -> Sums:
        each = np.concatenate([part_costs.each for part_costs in costs])
        return grouping.sums(each, costs[0].least, self.confidence, _OPTIMISM_MARGIN * (self.optimism or 0))

    def answer(self, retained: Retained, costs_of: CostFunction) -> Evaluation:
        parts = retained.parts
        costs = [costs_of(part) for part in parts]
        with np.errstate(over="ignore", invalid="ignore"):
            cost = float(
                sum(part.weights @ part_costs.each for part, part_costs in zip(parts, costs, strict=True))
            )
        checked_cost(cost)
        served = shares(np.sum([part_costs.served for part_costs in costs], 0, float)).tolist()
        lower, upper = (cost, cost) if retained.exact else self._interval(cost, costs, costs_of, retained)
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
        self, cost: float, costs: list[Costs], costs_of: CostFunction, retained: Retained
    ) -> tuple[float, float]:
        if retained.selection:
            sums = self._group_sums(one_group(retained), costs)
            return min(cost, sums.lower.item()), max(cost, sums.upper.item())
        each = [part_costs.each for part_costs in costs]
        below, above = margins(retained, each, lambda items: costs_of(items).each, self.confidence)
        above += _OPTIMISM_MARGIN * (self.optimism or 0) * retained.head.total_weight
        least = min(cost, costs[0].least * retained.head.total_weight)
        return max(cost - below, least), min(sys.float_info.max, cost + above)


def checked_cost(cost: float) -> float:
    if not np.isfinite(cost):
        raise InvalidInput(
            "the cost of this query overflows 64-bit numbers; check its scale against the data"
        )
    return cost


def rescaled_rows(name: str, rows: list[list[float]], factors: Floats) -> list[list[float]]:
    """Each row times the factors."""
    return list((checked_table(name, rows, len(factors)) * factors).tolist())


def check_query_size(name: str, numbers: int) -> None:
    if numbers > MAX_QUERY_NUMBERS:
        raise TooLarge(f"{name} has {numbers} numbers; the limit is {MAX_QUERY_NUMBERS}")


def center_array(name: str, centers: list[list[float]], scheme: Scheme) -> Floats:
    """`centers` as an array (k, dim)."""
    dim = scheme.settings.dim
    table = checked_table(name, centers, dim)
    check_query_size(name, table.size)
    return widened(table)
