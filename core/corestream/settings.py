"""The settings of a stream, which are fixed when it is made."""

from collections import Counter
from collections.abc import Sized
from typing import Annotated, Any, Self

from pydantic import Field, TypeAdapter, model_validator

from corestream import limits
from corestream.schema import Model, parsed

ColumnName = Annotated[str, Field(min_length=1, max_length=limits.MAX_COLUMN_NAME_LENGTH)]


class Settings(Model):
    """Give `dim` or `columns`; the rest have defaults."""

    kind: str = "points"
    """What one item is."""
    dim: int = Field(default_factory=int, ge=1, le=limits.MAX_DIM)
    """The number of coordinates."""
    columns: list[ColumnName] | None = Field(default=None, min_length=1, max_length=limits.MAX_DIM)
    """The names of the coordinates."""
    size: int = Field(default=2000, ge=1, le=limits.MAX_SIZE)
    """Items in the served coreset, and the most that can be asked for."""
    k: int = Field(default=10, ge=1, le=limits.MAX_K)
    """The number of centres or components that the summary is tuned for. Queries may have more."""
    method: str = "cells"
    """How items are reduced."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """The same settings, and the same batches in the same order, give the same coreset."""

    @model_validator(mode="before")
    @classmethod
    def _dim_from_columns(cls, data: Any) -> Any:
        if not isinstance(data, dict) or data.get("dim") is not None:
            return data
        if data.get("columns") is None:
            return {name: value for name, value in data.items() if name != "dim"}
        return {**data, "dim": len(data["columns"])} if isinstance(data["columns"], Sized) else data

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.dim:
            raise ValueError("give dim, the number of coordinates, or columns, a list of their names")
        if self.columns is not None:
            if len(self.columns) != self.dim:
                raise ValueError(f"dim is {self.dim}, but columns has {len(self.columns)} names")
            name, uses = Counter(name.strip().casefold() for name in self.columns).most_common(1)[0]
            if uses > 1:
                raise ValueError(f"columns has {name!r} {uses} times; names must differ in more than case")
        return self


_SETTINGS = TypeAdapter(Settings)


def parse_settings(data: object) -> Settings:
    """Checked settings from a mapping."""
    return parsed(_SETTINGS, data)
