"""The exact count and weight of each value of a tag, which every node keeps beside its sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat

import numpy as np

from corestream.arrays import Floats, Ints, Labels, Objects, sums_by
from corestream.data.items import Items
from corestream.data.tags import Tag, texts_of


@dataclass(frozen=True, eq=False)
class Tally:
    """Of items of positive weight."""

    values: Objects
    """(v,) one for each text, in the order of `sorted_texts`."""
    counts: Ints
    weights: Floats

    @cached_property
    def texts(self) -> list[str]:
        return texts_of(self.values)

    def only(self, texts: frozenset[str]) -> "Tally":
        kept = np.fromiter(map(texts.__contains__, self.texts), bool, len(self.values))
        return Tally(self.values[kept], self.counts[kept], self.weights[kept])

    def positions(self, texts: list[str]) -> Ints:
        """The position here of each text, or -1."""
        if texts == self.texts:
            return np.arange(len(texts))
        return np.fromiter(map(self._positions.get, texts, repeat(-1)), np.int64, len(texts))

    def labels(self, tag: Tag) -> Ints:
        """The position here of each item's value, or -1."""
        return self.positions(tag.grouped.texts).take(tag.grouped.codes)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return dict(zip(self.texts, range(len(self.values)), strict=True))


Tallies = Mapping[str, Tally]
"""By the tag's name. A tag with more than MAX_COUNTED_VALUES values is left out."""


def tally_of(tag: Tag, weights: Floats, counts: Floats | Ints | None = None) -> Tally:
    """`counts` says how many items each of the tag's stands for, if not one."""
    groups = tag.grouped
    return Tally(groups.values, _summed_counts(groups.codes, counts), sums_by(groups.codes, weights))


def tallies_of(items: Items, counts: Floats | None = None) -> Tallies:
    return {name: tally_of(tag, items.weights, counts) for name, tag in items.tags.items() if tag.is_counted}


def merged_tallies(parts: Sequence[Tallies]) -> Tallies:
    """The tallies of the union of one or more parts, none of which is empty."""
    if len(parts) == 1:
        return parts[0]
    everywhere = [name for name in parts[0] if all(name in part for part in parts)]
    merged = {name: _merged_tally([part[name] for part in parts]) for name in everywhere}
    return {name: tally for name, tally in merged.items() if tally is not None}


def _merged_tally(parts: Sequence[Tally]) -> Tally | None:
    """None if they have too many values."""
    counts = np.concatenate([part.counts for part in parts])
    weights = np.concatenate([part.weights for part in parts])
    longest = max(parts, key=lambda part: len(part.values))
    labels = np.concatenate([longest.positions(part.texts) for part in parts])
    if labels.min() >= 0:  # As is usual, one part has every value.
        return Tally(longest.values, _summed_counts(labels, counts), sums_by(labels, weights))
    tag = Tag(np.arange(len(labels), dtype=np.int32), np.concatenate([part.values for part in parts]))
    return tally_of(tag, weights, counts) if tag.is_counted else None


def _summed_counts(labels: Ints | Labels, counts: Floats | Ints | None) -> Ints:
    return np.bincount(labels, counts).round().astype(np.int64)
