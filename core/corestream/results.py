"""What a stream returns, in process and over HTTP."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, cast, runtime_checkable

import numpy as np
from pydantic import ConfigDict, SerializerFunctionWrapHandler, SkipValidation, model_serializer

from corestream.arrays import Floats, Ints, Reals, widened
from corestream.reprs import short_repr
from corestream.settings import Settings
from corestream.validation.schema import Picklable

if TYPE_CHECKING:
    import pyarrow

# A type of model may add fields of its own.
_WITH_EXTRAS = ConfigDict(extra="allow")


@runtime_checkable
class Exportable(Protocol):
    """A stream in process or on a service, as a source for `merge`."""

    def export(self) -> bytes: ...


class Reply(Picklable):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    def __repr__(self) -> str:
        return short_repr(type(self).__name__, self)


class Receipt(Reply):
    """A stored batch or merge."""

    version: int
    """The stream's version with this batch in it."""
    accepted: int
    """Items in this batch; or in the sources of this merge that were new, or newer than those held."""
    count: int
    """Items in the stream."""
    ignored_columns: list[str] | None = None
    """For a table: its columns that were not read."""
    skipped_rows: int | None = None
    """For a table sent with `skip_bad_rows`: the rows that were left out."""


class Deleted(Reply):
    version: int
    deleted: int
    """Items that were found and deleted."""
    count: int
    """Items that remain."""

    @classmethod
    def of(cls, receipt: Receipt) -> Self:
        return cls(version=receipt.version, deleted=receipt.accepted, count=receipt.count)


class Totals(Reply):
    """The state of the stream that a reply describes."""

    version: int
    count: int
    total_weight: float


class Info(Totals):
    settings: Settings


class StreamInfo(Info):
    name: str


class StreamList(Reply):
    streams: list[StreamInfo]
    cursor: str | None = None
    """Gives the next page. The last page has none."""
    damaged: list[str] | None = None
    """The streams of this page that cannot be read, if there are any."""
    unavailable: list[str] | None = None
    """Those whose shard of a Redis Cluster is away, if there are any."""


class Bookmark(Reply):
    position: str
    """As the last batch with this bookmark set it, or `-` if there was none."""


class Update(Reply):
    """A version of a stream, as an event."""

    version: int
    count: int
    """Items in the stream."""


def _with_value(self, handler: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
    """Null is a value of a tag, so it stays where other nulls are left out.

    The result has no annotation, as pydantic would show that as the schema.
    """
    return {"value": self.value, **handler(self)}


class Ranged(Totals):
    """The totals are those of the range that was read."""

    since: datetime | None = None
    """On a stream with a window: the start of the first bucket that was covered."""
    until: datetime | None = None
    """The end of the last one."""
    estimates: list[str] | None = None
    """With `where` or `by`: the figures that are otherwise exact, and here come from the sample, such as
    `count` or `groups.total_weight`."""


class TagCount(Reply):
    """One value of a tag, and its items of positive weight."""

    value: str | int | bool | None
    count: int
    weight: float

    _keep_null = model_serializer(mode="wrap")(_with_value)


class Group(Reply):
    """The items that have one value of a tag, under the model of the reply."""

    model_config = _WITH_EXTRAS

    value: str | int | bool | None
    count: int
    total_weight: float
    cost: float
    lower: float
    upper: float
    """The reply's `bound` says what kind of bounds these are."""
    retained: int
    """How many of the items are in the sample. With none, `cost` is only a guess from the other groups."""
    shares: SkipValidation[list[float] | None] = (
        None  # Checking each number would take much of a read's time.
    )
    """The part of its weight that each centre or component serves, unless it has no item in the sample."""
    mean_log_likelihood: float | None = None
    """Mixtures: scikit-learn's `score`."""

    _keep_null = model_serializer(mode="wrap")(_with_value)


class BucketCost(Reply):
    model_config = _WITH_EXTRAS

    since: datetime
    until: datetime
    count: int
    total_weight: float
    cost: float
    mean_log_likelihood: float | None = None
    """Mixtures: scikit-learn's `score`."""
    groups: list[Group] | None = None
    """With `by`: one for each value of that tag."""


class Trend(Ranged):
    """One query's cost over time."""

    buckets: list[BucketCost]
    """Those that have weight, oldest first."""
    groups: list[Group] | None = None
    """With `by`: one for each value of that tag, over the whole range."""


class NodeInfo(Reply):
    epoch: int
    level: int
    """-1 for the buffer."""
    items: int
    weight: float
    bytes: int


class Summary(Ranged):
    """Exact statistics of every item of positive weight. They are null while there is none."""

    mean: list[float | None] | None = None
    variance: list[float | None] | None = None
    covariance: list[list[float]] | None = None
    """Divided by the total weight. Null if the stream, or a source of it, lacks `covariance`."""
    min: list[float | None] | None = None
    max: list[float | None] | None = None
    known: list[float] | None = None
    """Incomplete points: the share of the weight that has a value in each column. Where it is 0, the
    column's other statistics are null."""
    tags: dict[str, list[TagCount] | None] | None = None
    """Each value of each tag. Null for a tag with more than 1,000 values."""
    estimated: bool = False
    """True if some of the statistics come from a sample: those that `estimates` names after a `where`; or all
    but `count` and `total_weight`, if a source deleted an item from a bucket that is held only reduced."""
    nodes: list[NodeInfo]


class Evaluation(Ranged):
    """The cost of a query on the whole stream. Fields that do not apply are left out of JSON."""

    model_config = _WITH_EXTRAS

    cost: float
    lower: float
    upper: float
    bound: Literal["exact", "certain", "confidence"]
    """`exact`: nothing was reduced. `certain`: the true cost always lies from `lower` to `upper`.
    `confidence`: it does so with the query's `confidence`."""
    shares: list[float]
    """The part of the weight that each centre or component serves."""
    phi: float | None = None
    """Mixtures: the negative log-likelihood plus ln Z per unit of weight, which is never below the weight."""
    mean_log_likelihood: float | None = None
    """Mixtures: scikit-learn's `score`."""
    groups: list[Group] | None = None
    """With `by`: one for each value of that tag."""


class SavedInfo(Reply):
    """Something that is saved with a stream."""

    name: str
    saved_at: datetime


class ModelInfo(Ranged, SavedInfo):
    """A saved model. The totals, the range and the filter are those of the items behind its percentiles."""

    type: str
    columns: list[str] | None = None
    """The model's columns, unless they are the stream's or have no names."""
    where: dict[str, list[str]] | None = None


class ModelList(Reply):
    models: list[ModelInfo]
    """In order of name."""


@dataclass(frozen=True, eq=False, repr=False)
class Predictions:
    """What a saved model says of each item."""

    labels: Ints
    """The centre or component that serves it."""
    scores: Floats
    """Its cost, negated, as from `score_samples`. Anomalies score lowest."""
    percentiles: Floats | None
    """The part of the stream's weight, 0 to 100, that scored higher when the model was saved. None if the
    stream had no weight then."""
    saved_at: datetime
    """When that was, which tells this model from others that have had its name."""

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return short_repr("Predictions", vars(self).items())


@dataclass(frozen=True, eq=False, repr=False)
class Coreset:
    """Real items of the stream in order of arrival, with weights that sum to the stream's."""

    version: int
    count: int
    total_weight: float
    exact: bool
    """Whether these are all the items of positive weight, as sent."""
    key: str
    """The name that the items were posted under, and the attribute that has them."""
    values: Reals
    """Float32 if all were sent so. Under the name `key`, such as `points`, they are always float64."""
    weights: Floats
    indices: Ints
    ids: list[str | int | None] | None
    since: datetime | None = None
    until: datetime | None = None
    """On a stream with a window, the range that was covered."""
    tags: dict[str, list[str | int | bool | None]] | None = None
    """On a stream with tags, each item's value of each."""
    estimates: list[str] | None = None
    """With `where`: those of `count` and `total_weight` that come from the sample."""
    settings: Settings | None = field(default=None, kw_only=True)
    """The stream's, which name the columns of `to_arrow`."""
    scores: Floats | None = None
    """Only from `outliers`, whose items come worst first: each one's cost, negated. There `exact` says that
    every item was searched, and the weights are only those of the items listed."""

    def __len__(self) -> int:
        return len(self.weights)

    def __repr__(self) -> str:
        totals = ("version", "count", "total_weight", "exact", "since", "until")
        return short_repr(
            "Coreset", [(self.key, self.values), *((name, getattr(self, name)) for name in totals)]
        )

    def to_arrow(self) -> "pyarrow.Table":
        """A row for each item, or for each element of a set: its coordinates, tags, weight, index and id."""
        from corestream.io.arrow.writers import coreset_table

        return coreset_table(self, self.settings or self._unnamed_settings())

    def to_pandas(self) -> Any:
        """`to_arrow` as a pandas frame."""
        from corestream.io.arrow.writers import table_as_frame

        return table_as_frame(self.to_arrow())

    def _unnamed_settings(self) -> Settings:
        """For a coreset that was made by hand, or pickled by release 0.1.0."""
        shape = self.values.shape
        return Settings(kind=self.key, dim=shape[-1], set_size=shape[1] if len(shape) > 2 else None)

    def _values_as(self, key: str) -> Floats:
        if key != self.key:
            raise AttributeError(f"this coreset has {self.key}, not {key}")
        return widened(self.values) if self.values.dtype == np.float32 else cast(Floats, self.values)

    @cached_property
    def points(self) -> Floats:
        return self._values_as("points")

    @cached_property
    def line_sets(self) -> Floats:
        return self._values_as("line_sets")

    @cached_property
    def point_sets(self) -> Floats:
        return self._values_as("point_sets")
