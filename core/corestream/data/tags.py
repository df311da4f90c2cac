"""Tags: columns of labels that travel with the items. Two values are the same if their text is."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from corestream.arrays import Ints, Labels, Objects
from corestream.limits import MAX_COUNTED_VALUES

TagValue = str | int | bool | None

# What a value costs in memory beyond its text: a Python object, and a pointer to it.
_BYTES_PER_VALUE = 64


def text_of(value: TagValue) -> str:
    """The text by which a value is compared. Null has none, and booleans are written as in JSON."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return "" if value is None else str(value)


def value_order(value: TagValue) -> tuple[bool, int, str]:
    """A key that sorts by text, but with whole numbers first and in their own order."""
    text = text_of(value)
    is_number = text.isascii() and text.isdigit()
    return not is_number, len(text) if is_number else 0, text


def object_array(values: Iterable[Any]) -> Objects:
    return np.fromiter(values, object)


@dataclass(frozen=True, eq=False)
class Tag:
    """One tag of n items, dictionary-encoded: item i has `values[codes[i]]`."""

    codes: Labels
    values: Objects
    """As sent. A value may be here twice, or be unused, which makes taking and joining cheap."""

    @classmethod
    def of(cls, values: Sequence[TagValue]) -> "Tag":
        """The tag with these checked values, each of which it holds once."""
        # To a dict, True is 1.
        keys: Sequence[Any] = values
        if {bool, int} <= set(map(type, values)):
            keys = [(value, type(value)) for value in values]
        distinct = dict(zip(keys, values, strict=True))
        code_of = dict(zip(distinct, range(len(distinct)), strict=True))
        codes = np.fromiter(map(code_of.__getitem__, keys), np.int32, len(keys))
        return cls(codes, object_array(distinct.values()))

    @classmethod
    def null(cls, count: int) -> "Tag":
        return cls(np.zeros(count, np.int32), object_array([None]))

    def __len__(self) -> int:
        return len(self.codes)

    def tolist(self) -> list[TagValue]:
        return list(self.values[self.codes].tolist())

    def take(self, rows: Ints | slice) -> "Tag":
        """The result has no more values than items, or than a counted tag, so it keeps little alive."""
        codes = self.codes[rows]
        if len(self.values) <= max(len(codes), MAX_COUNTED_VALUES):
            return Tag(codes, self.values)
        used, codes = np.unique(codes, return_inverse=True)
        return Tag(codes.astype(np.int32), self.values[used])

    def compacted(self) -> "Tag":
        """The same tag with only the values that its items have, each once."""
        used = self._used
        return self._recoded(used, Tag.of(self.values[used].tolist()))

    @cached_property
    def grouped(self) -> "Tag":
        """The tag with one value for each text that occurs, in `value_order`. Its codes label the groups."""
        used = self._used
        values = self.values[used].tolist()
        texts = list(map(text_of, values))
        # Of 7 and "7" the number stands for both, and of null and "" the null, whichever came first.
        value_of = dict(zip(texts, values, strict=True))
        value_of.update((text_of(value), value) for value in values if not isinstance(value, str))
        ordered = sorted(value_of, key=value_order)
        label_of = dict(zip(ordered, range(len(ordered)), strict=True))
        labels = np.fromiter(map(label_of.__getitem__, texts), np.int32, len(texts))
        return self._recoded(used, Tag(labels, object_array(map(value_of.__getitem__, ordered))))

    @cached_property
    def is_counted(self) -> bool:
        """Whether it has few enough values to be counted, and protected in a sample."""
        if len(self.values) <= MAX_COUNTED_VALUES:
            return True
        texts = set()
        for value in self.values[self._used]:
            texts.add(text_of(value))
            if len(texts) > MAX_COUNTED_VALUES:
                return False
        return True

    def is_in(self, texts: frozenset[str]) -> np.ndarray[Any, np.dtype[np.bool_]]:
        """Whether each item's value has one of these texts."""
        found = map(texts.__contains__, map(text_of, self.values.tolist()))
        return np.fromiter(found, bool, len(self.values)).take(self.codes)

    @property
    def nbytes(self) -> int:
        texts = sum(len(value) for value in self.values.tolist() if isinstance(value, str))
        return self.codes.nbytes + _BYTES_PER_VALUE * len(self.values) + texts

    @cached_property
    def _used(self) -> Ints:
        return np.flatnonzero(np.bincount(self.codes))

    def _recoded(self, used: Ints, dictionary: "Tag") -> "Tag":
        """`dictionary` has an item for each of the `used` values."""
        codes = np.zeros(len(self.values), np.int32)
        codes[used] = dictionary.codes
        return Tag(codes.take(self.codes), dictionary.values)


Tags = Mapping[str, Tag]
"""By name. Empty for a stream without tags."""


def take_tags(tags: Tags, rows: Ints | slice) -> Tags:
    return {name: tag.take(rows) for name, tag in tags.items()}


def joined_tag(parts: Sequence[Tag]) -> Tag:
    """The items of one or more parts, in order."""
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
