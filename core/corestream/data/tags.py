"""Tags: columns of labels that travel with the items. Two values are the same if their text is."""

import itertools
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from corestream.arrays import Ints, Labels, Objects
from corestream.limits import MAX_COUNTED_VALUES

TagValue = str | int | bool | None

# What a value costs in memory beyond its text: a Python object, and a pointer to it.
_BYTES_PER_VALUE = 64


def text_of(value: TagValue) -> str:
    """The text by which a value is compared. Null has none, and booleans are written as in JSON.

    It is in Unicode's composed form, so that "ü" is one letter however a system has spelt it.
    """
    if isinstance(value, bool):
        return "true" if value else "false"
    return "" if value is None else unicodedata.normalize("NFC", str(value))


def texts_of(values: Objects) -> list[str]:
    """`text_of` each value."""
    plain: list[Any] = values.tolist()
    types = set(map(type, plain))
    if types <= {str} and all(map(str.isascii, plain)):
        return plain
    return list(map(str if types == {int} else text_of, plain))


def sorted_texts(texts: Collection[str]) -> list[str]:
    """Whole numbers first, in their own order, and then the other texts."""
    numbers = set(filter(str.isdecimal, texts))
    return sorted(sorted(numbers), key=len) + sorted(set(texts) - numbers)


def object_array(values: Iterable[Any]) -> Objects:
    return np.fromiter(values, object)


@dataclass(frozen=True, eq=False)
class Tag:
    """One tag of n items, dictionary-encoded: item i has `values[codes[i]]`."""

    codes: Labels
    values: Objects
    """As sent. A value may be here twice, or be unused, which makes taking and joining cheap."""

    @classmethod
    def of(cls, values: Sequence[TagValue], types: set[type] | None = None) -> "Tag":
        """The tag with these values, each of which it holds once. `types` are theirs, if those are known."""
        is_mixed = {bool, int} <= (types or set(map(type, values)))  # To a dict, True is 1.
        keys: Iterable[Any] = zip(values, map(type, values), strict=True) if is_mixed else values
        code_of: defaultdict[Any, int] = defaultdict(itertools.count().__next__)
        codes = np.fromiter(map(code_of.__getitem__, keys), np.int32, len(values))
        return cls(codes, object_array((value for value, _ in code_of) if is_mixed else code_of))

    @classmethod
    def null(cls, count: int) -> "Tag":
        return cls(np.zeros(count, np.int32), object_array([None]))

    def __len__(self) -> int:
        return len(self.codes)

    @cached_property
    def texts(self) -> list[str]:
        """That of each of `values`."""
        return texts_of(self.values)

    def tolist(self) -> list[TagValue]:
        return list(self.values[self.codes].tolist())

    def take(self, rows: NDArray[Any] | slice) -> "Tag":
        """The result has no more values than items, or than a counted tag, so it keeps little alive."""
        codes = self.codes[rows]
        if len(self.values) <= max(len(codes), MAX_COUNTED_VALUES):
            return Tag(codes, self.values)
        used, positions = np.unique(codes, return_inverse=True)
        return Tag(positions.astype(np.int32), self.values[used])

    def compacted(self) -> "Tag":
        """The same tag with only the values that its items have, each once and in order of arrival."""
        firsts = np.full(len(self.values), len(self))
        np.minimum.at(firsts, self.codes, np.arange(len(self)))
        used = self.codes[np.sort(firsts[firsts < len(self)])]
        return self._recoded(used, Tag.of(self.values[used].tolist()))

    @cached_property
    def grouped(self) -> "Tag":
        """The tag with one value for each text that occurs, as `sorted_texts`. Its codes label the groups."""
        values = self.values[self._used]
        texts = texts_of(values)
        value_of = dict(zip(texts, values.tolist(), strict=True))
        if len(value_of) < len(texts) and len(set(map(type, values))) > 1:
            # Of 7 and "7" the number stands for both, and of null and "" the null, whichever came first.
            value_of.update((text_of(value), value) for value in values if not isinstance(value, str))
        ordered = sorted_texts(value_of)
        label_of = dict(zip(ordered, range(len(ordered)), strict=True))
        labels = np.fromiter(map(label_of.__getitem__, texts), np.int32, len(texts))
        return self._recoded(self._used, Tag(labels, object_array(map(value_of.__getitem__, ordered))))

    @cached_property
    def is_counted(self) -> bool:
        """Whether it has few enough values to be counted, and protected in a sample."""
        if len(self.values) <= MAX_COUNTED_VALUES:
            return True
        first = self.values[self._used[: 2 * MAX_COUNTED_VALUES]]  # These spare sorting a million titles.
        return (
            len(set(texts_of(first))) <= MAX_COUNTED_VALUES and len(self.grouped.values) <= MAX_COUNTED_VALUES
        )

    def is_in(self, texts: frozenset[str]) -> NDArray[np.bool_]:
        """Whether each item's value has one of these texts."""
        return np.fromiter(map(texts.__contains__, self.texts), bool, len(self.values)).take(self.codes)

    @property
    def nbytes(self) -> int:
        texts = sum(len(value) for value in self.values.tolist() if isinstance(value, str))
        return self.codes.nbytes + _BYTES_PER_VALUE * len(self.values) + texts

    @property
    def expanded_bytes(self) -> int:
        """About the size of all its items' values as text."""
        return int(np.fromiter(map(len, self.texts), np.int64, len(self.values)).take(self.codes).sum())

    @cached_property
    def _used(self) -> Ints:
        return np.flatnonzero(np.bincount(self.codes))

    def _recoded(self, used: Ints | Labels, dictionary: "Tag") -> "Tag":
        """`dictionary` has an item for each of the `used` values."""
        codes = np.zeros(len(self.values), np.int32)
        codes[used] = dictionary.codes
        return Tag(codes.take(self.codes), dictionary.values)


Tags = Mapping[str, Tag]
"""By name. Empty for a stream without tags."""


def take_tags(tags: Tags, rows: NDArray[Any] | slice) -> Tags:
    return {name: tag.take(rows) for name, tag in tags.items()}


def joined_tag(parts: Sequence[Tag]) -> Tag:
    """The items of one or more parts, in order."""
    if len(parts) == 1:
        return parts[0]
    starts = np.cumsum([0, *(len(part.values) for part in parts)]).tolist()
    codes = np.concatenate([part.codes + start for part, start in zip(parts, starts, strict=False)])
    return Tag(codes, np.concatenate([part.values for part in parts]))


def joined_tags(parts: Sequence[Tags]) -> Tags:
    """Every part that has items has the same tags. An empty one may have none."""
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: joined_tag([part[name] for part in parts if name in part]) for name in names}


def group_labels(tags: Tags) -> Iterable[Labels]:
    """For each tag, a label that is equal for items with the same value. They are worked out on demand."""
    return (tag.grouped.codes for tag in tags.values())
