"""The exact count and weight of each value of a tag, which every node keeps beside its sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat

import numpy as np

from corestream.arrays import Floats, Ints, Objects, sums_by
from corestream.data.items import Items
from corestream.data.tags import Tag, has_text, texts_of


@dataclass(frozen=True, eq=False)
class Tally:
    """Of items of positive weight."""

    values: Objects
    """(v,) one for each text, in the order of `sorted_texts`."""
    counts: Ints
    weights: Floats

    def only(self, texts: frozenset[str]) -> "Tally":
        kept = has_text(self.values, texts)
        return Tally(self.values[kept], self.counts[kept], self.weights[kept])

    def labels(self, tag: Tag) -> Ints:
        """The position here of each item's value, or -1."""
        groups = tag.grouped
        positions = map(self._positions.get, texts_of(groups.values), repeat(-1))
        return np.fromiter(positions, np.int64, len(groups.values)).take(groups.codes)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return dict(zip(texts_of(self.values), range(len(self.values)), strict=True))


Tallies = Mapping[str, Tally]
"""By the tag's name. A tag with more than MAX_COUNTED_VALUES values is left out."""


def tally_of(tag: Tag, weights: Floats, counts: Floats | Ints | None = None) -> Tally:
    """`counts` says how many items each of the tag's stands for, if not one."""
    groups = tag.grouped
    totals = np.bincount(groups.codes, counts).round().astype(np.int64)
    return Tally(groups.values, totals, sums_by(groups.codes, weights))


def tallies_of(items: Items, counts: Floats | None = None) -> Tallies:
    return {name: tally_of(tag, items.weights, counts) for name, tag in items.tags.items() if tag.is_counted}


def merged_tallies(parts: Sequence[Tallies]) -> Tallies:
    """The tallies of the union of one or more parts, none of which is empty."""
    if len(parts) == 1:
        return parts[0]
    merged = {}
    for name in parts[0]:
        if all(name in part for part in parts):
            values = np.concatenate([part[name].values for part in parts])
            tag = Tag(np.arange(len(values), dtype=np.int32), values)
            if tag.is_counted:
                weights = np.concatenate([part[name].weights for part in parts])
                merged[name] = tally_of(tag, weights, np.concatenate([part[name].counts for part in parts]))
    return merged
