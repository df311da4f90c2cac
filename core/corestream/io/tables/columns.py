"""A table's columns, and the one rule by which every format decides what a column holds."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Literal, NamedTuple

import numpy as np

from corestream.io.limits import check_width

MISSING = ("", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NAN", "null", "NULL", "None", "\\N")
"""Texts that stand for an empty cell."""

NESTED = -1
"""In place of a length: the list's elements are lists."""

# A survey stops when each column has this many filled cells, or its share of _SURVEY_CELLS in a wide table.
_SURVEY_ROWS = 100_000
_SURVEY_CELLS = 2**21


class ColumnType(NamedTuple):
    holds: Literal["numbers", "booleans", "lists", "nested lists", "other", "nothing"]
    """Lists are of numbers, and mostly of one length."""
    length: int = 0


@dataclass(frozen=True)
class Columns:
    """The leaves of a table: each field of a struct is a column of its own."""

    paths: Sequence[tuple[str, ...]]
    """Such as `("position", "x")`. A column without a name has `("",)`."""
    type_of: Callable[[int], ColumnType]
    """By position. For formats without a schema it rests on the first rows, until `survey` has run."""
    survey: "Callable[[], Columns] | None" = None
    """Reads ahead for reliable types, which choosing columns by their type needs."""
    row_labels: Collection[str] = ()
    """The columns that the file's metadata declares to be an index."""

    def __post_init__(self) -> None:
        check_width(len(self.paths))

    @cached_property
    def names(self) -> list[str]:
        return [".".join(path) for path in self.paths]

    def surveyed(self) -> "Columns":
        return self.survey() if self.survey else self


@dataclass
class CellCounts:
    """What the filled cells of one column hold, where the format has no types."""

    numbers: int = 0
    booleans: int = 0
    others: int = 0
    words: set[str] = field(default_factory=set)
    """Up to two distinct texts among `others`."""
    lengths: Counter[int] = field(default_factory=Counter)
    """Lists of numbers, by length."""

    @property
    def filled(self) -> int:
        return self.numbers + self.booleans + self.others + self.lengths.total()

    def is_settled(self, width: int) -> bool:
        """Whether a survey of a table with `width` columns has seen enough of this one."""
        return self.filled + sum(max(n - 1, 0) * count for n, count in self.lengths.items()) >= min(
            _SURVEY_ROWS, _SURVEY_CELLS // width
        )

    def add_words(self, count: int, examples: Iterable[str]) -> None:
        self.others += count
        for word in examples:
            if len(self.words) > 1:
                break
            self.words.add(word)

    def add_values(self, values: Iterable[object]) -> "CellCounts":
        """Counts Python objects, as JSON and pandas have them."""
        for value in values:
            if isinstance(value, str):
                if value not in MISSING:
                    self.add_words(1, [value])
            elif isinstance(value, bool | np.bool_):
                self.booleans += 1
            elif is_number(value):
                self.numbers += value == value  # NaN is an empty cell.
            elif length := _list_length(value):
                self.lengths[length] += 1
            elif value is not None:
                self.others += 1
        return self

    @property
    def type(self) -> ColumnType:
        """A column holds what at least half of its filled cells hold, so a stray cell is reported and does
        not make its column disappear. One repeated word among numbers is a mark of missing values."""
        filled = self.filled
        if not filled:
            return ColumnType("nothing")
        marked = len(self.words) == 1 and self.numbers + self.others == filled
        if self.numbers and (2 * self.numbers >= filled or marked):
            return ColumnType("numbers")
        for length, count in self.lengths.most_common(1):
            if 2 * count >= filled:
                return ColumnType("nested lists") if length == NESTED else ColumnType("lists", length)
        return ColumnType("booleans" if self.booleans == filled else "other")


def is_number(value: object) -> bool:
    return type(value) in (float, int) or (isinstance(value, Real | Decimal) and not isinstance(value, bool))


def is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _list_length(value: object, depth: int = 4) -> int:
    """The length of a list of numbers, NESTED for a list of such lists, and otherwise 0."""
    if not (depth and is_list(value)):
        return 0
    assert isinstance(value, list | tuple | np.ndarray)
    if any(map(is_number, value)):
        return len(value)
    return NESTED if len(value) and _list_length(value[0], depth - 1) else 0
