"""The records of what is saved with a stream under a name: models and monitors. See docs/format.md.

Head ── SavedIndex ── SavedEntry ── Saved
"""

from typing import Literal

import msgspec

Sort = Literal["model", "monitor"]


class Saved(msgspec.Struct, frozen=True, tag="saved"):
    """A model or a monitor. The name is part of the record, so no two entries share a key."""

    sort: Sort
    name: str
    description: bytes
    """JSON: what a listing shows."""
    body: bytes
    """JSON: the query, or the drift request."""
    percentiles: bytes = b""
    """For a model of a stream that had weight: 2n scores and then their percentiles, as float64."""

    @property
    def size(self) -> int:
        return len(self.description) + len(self.body) + len(self.percentiles)


class SavedEntry(msgspec.Struct, frozen=True, array_like=True):
    """A reference to a Saved record."""

    sort: Sort
    name: str
    key: str
    size: int
    description: bytes


class SavedIndex(msgspec.Struct, frozen=True, tag="saved_index"):
    entries: tuple[SavedEntry, ...] = ()
    """By sort, then by name."""

    def of(self, sort: Sort) -> list[SavedEntry]:
        return [entry for entry in self.entries if entry.sort == sort]

    def find(self, sort: Sort, name: str) -> SavedEntry | None:
        return next((entry for entry in self.entries if entry.name == name and entry.sort == sort), None)
