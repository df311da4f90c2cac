"""The settings of a stream, which are fixed when it is made."""

from collections import Counter
from collections.abc import Iterable, Sized
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, TypeAdapter, ValidationInfo, field_validator, model_validator

from corestream import limits
from corestream.reprs import short_repr
from corestream.validation.checks import shown
from corestream.validation.schema import Coordinate, Finite, Model, parsed

DEFAULT_SIZE = 2000
DEFAULT_DELTA = 0.05
# Past this many columns the covariance takes longer than the rest of ingest, so it must be asked for.
DEFAULT_COVARIANCE_DIM = 128
# Stored settings that lack `covariance` are of streams that keep it up to this many columns.
_UNSTATED_COVARIANCE_DIM = 512

ColumnName = Annotated[str, Field(min_length=1, max_length=limits.MAX_COLUMN_NAME_LENGTH)]
Levels = Annotated[list[Coordinate], Field(min_length=1, max_length=limits.MAX_LEVELS)]

# The settings that only some kinds of stream have.
_KINDS_WITH = {
    "set_size": ("line_sets", "point_sets"),
    "colored": ("point_sets",),
    "levels": ("incomplete_points",),
    "covariance": ("points", "line_sets", "point_sets"),
}


class Window(Model):
    """A tree for each stretch of time, of which the latest are kept."""

    bucket_seconds: int = Field(default=60, ge=1)
    """Reads cover whole buckets, which start at multiples of this in Unix time."""
    keep_buckets: int = Field(default=1440, ge=1, le=limits.MAX_BUCKETS)
    """The number of buckets that are kept, counting the current one."""

    @model_validator(mode="after")
    def _within_a_century(self) -> Self:
        if self.bucket_seconds * self.keep_buckets > limits.MAX_WINDOW_SECONDS:
            raise ValueError("bucket_seconds times keep_buckets is more than the limit of 100 years")
        return self


class Settings(Model):
    """Give `dim` or `columns`; the rest have defaults."""

    kind: str = "points"
    """What one item is: `points`, `line_sets`, `point_sets` or `incomplete_points`."""
    dim: int = Field(default_factory=int, ge=1, le=limits.MAX_DIM)
    """The number of coordinates."""
    columns: list[ColumnName] | None = Field(default=None, min_length=1, max_length=limits.MAX_DIM)
    """The names of the coordinates."""
    tags: list[ColumnName] | None = Field(default=None, max_length=limits.MAX_TAGS)
    """The names of further columns that travel with each item: text, integers, booleans or null."""
    size: int | None = Field(default=None, ge=1, le=limits.MAX_SIZE)
    """Items in the served coreset, and the most that can be asked for. 2000, unless `epsilon` is given."""
    epsilon: Finite | None = Field(default=None, gt=0, lt=0.5)
    """In place of `size`: the relative error that sizes are chosen for. They grow with the stream."""
    delta: Finite | None = Field(default=None, gt=0, lt=0.5)
    """With `epsilon`: the probability of a larger error. The default is 0.05."""
    k: int = Field(default=10, ge=1, le=limits.MAX_K)
    """The number of centres or components that the summary is tuned for. Queries may have more."""
    method: str = "cells"
    """How items are reduced."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """The same settings, and the same batches in the same order, give the same coreset."""
    set_size: int | None = Field(default=None, ge=1, le=limits.MAX_SET_SIZE)
    """Line-sets and point-sets: the most lines or points in one item."""
    colored: bool = False
    """Point-sets: a point's position in its set is its colour, and only centres of that colour serve it."""
    levels: dict[str, Levels] | None = None
    """Incomplete points: the allowed values of each discrete column, by its name or its position from 0."""
    window: Window | None = None
    """Keeps only recent items, and lets reads choose a range of time."""
    retain: bool = False
    """Keeps the raw items too, so that items can be deleted."""
    metric: Literal["euclidean", "cosine"] = "euclidean"
    """With `cosine`, points are scaled to length 1 on arrival. Costs are Euclidean on the scaled rows."""
    covariance: bool | None = Field(default=None, validate_default=True)
    """Whether the summary has the exact covariance. By default it has up to 128 columns, and an existing
    stream keeps what it has."""
    linf_routine: Literal["grid", "ellipsoid"] | None = Field(default=None, validate_default=True)
    """Set by the stream, for `projective`: Algorithms G.1 and G.2 (`grid`) or the practical routine."""

    @model_validator(mode="before")
    @classmethod
    def _size_or_delta_by_default(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        name, default = ("size", DEFAULT_SIZE) if data.get("epsilon") is None else ("delta", DEFAULT_DELTA)
        return {**data, name: default} if data.get(name) is None else data

    @model_validator(mode="before")
    @classmethod
    def _elements_of_a_list_column(cls, data: Any) -> Any:
        """`columns=["v"]` with `dim=3` stands for v[0], v[1] and v[2]."""
        match data:
            case {"columns": [str(name)], "dim": int(dim)} if 1 < dim <= limits.MAX_DIM:
                return {**data, "columns": [f"{name}[{element}]" for element in range(dim)]}
        return data

    @model_validator(mode="before")
    @classmethod
    def _dim_from_columns(cls, data: Any) -> Any:
        if not isinstance(data, dict) or data.get("dim") is not None:
            return data
        if data.get("columns") is None:
            return {name: value for name, value in data.items() if name != "dim"}
        return {**data, "dim": len(data["columns"])} if isinstance(data["columns"], Sized) else data

    @field_validator("levels", mode="before")
    @classmethod
    def _levels_by_label(cls, levels: Any, info: ValidationInfo) -> Any:
        if not isinstance(levels, dict) or not info.data.get("dim"):
            return levels
        positions = [str(position) for position in range(info.data["dim"])]
        labels = info.data.get("columns") or positions
        label_of = dict(zip(positions, labels, strict=False)) | {label: label for label in labels}
        by_label = {}
        for column, allowed in levels.items():
            label = label_of.get(str(column))
            if label is None:
                raise ValueError(
                    f"{shown(column)} is not a column's name or a position from 0 to {positions[-1]}"
                )
            if label in by_label:
                raise ValueError(f"column {shown(label)} is given twice, by name and by position")
            by_label[label] = np.asarray(allowed, object).tolist()
        return by_label

    @field_validator("tags")
    @classmethod
    def _tags_distinct(cls, tags: list[str] | None, info: ValidationInfo) -> list[str] | None:
        if not tags:
            return None
        # Tables of the stream's items also have these columns, under the names that io/tables gives them.
        names = info.data.get("columns") or [f"x{position}" for position in range(info.data.get("dim") or 0)]
        names = [*names, *(name.rpartition("[")[0] for name in names if name.endswith("]"))]
        names += [f"direction_{name}" for name in names if info.data.get("kind") == "line_sets"]
        taken = {name.strip().casefold(): "a column" for name in names}
        for name in tags:
            if ":" in name:
                raise ValueError(f"{shown(name)} has a colon, which in `where` ends a tag's name")
            if (key := name.strip().casefold()) in taken:
                raise ValueError(
                    f"{shown(name)} is already {taken[key]}; names must differ in more than case"
                )
            taken[key] = "a tag"
        return tags

    @model_validator(mode="before")
    @classmethod
    def _null_covariance_is_unset(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("covariance") is None:
            return {name: value for name, value in data.items() if name != "covariance"}
        return data

    @field_validator("covariance")
    @classmethod
    def _covariance_from_width(cls, given: bool | None, info: ValidationInfo) -> bool:
        dim = info.data.get("dim", 0)
        if given and dim > limits.MAX_COVARIANCE_DIM:
            raise ValueError(f"it is kept for up to {limits.MAX_COVARIANCE_DIM} columns, and dim is {dim}")
        return _has_covariance(info.data.get("kind"), dim) if given is None else given

    @field_validator("linf_routine")
    @classmethod
    def _routine_from_sizes(cls, given: str | None, info: ValidationInfo) -> str | None:
        if not {"method", "dim", "k"} <= info.data.keys():
            return given
        projective = info.data["method"] == "projective"
        routine = limits.linf_routine(info.data["dim"], info.data["k"]) if projective else None
        if given not in (None, routine):
            raise ValueError("it follows from method, dim and k; leave it out")
        return routine

    @field_validator("levels")
    @classmethod
    def _levels_sorted(cls, levels: dict[str, list[float]] | None) -> dict[str, list[float]] | None:
        if not levels:
            return None
        if (count := sum(map(len, levels.values()))) > limits.MAX_LEVELS:
            raise ValueError(f"there are {count} allowed values in all; the limit is {limits.MAX_LEVELS}")
        return {label: sorted(set(allowed)) for label, allowed in levels.items()}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.dim:
            raise ValueError("give dim, the number of coordinates, or columns, a list of their names")
        if self.columns is not None:
            if len(self.columns) != self.dim:
                raise ValueError(f"dim is {self.dim}, but columns has {len(self.columns)} names")
            check_distinct_names(self.columns)
        if self.epsilon is not None and self.size is not None:
            raise ValueError("give size or epsilon, not both: epsilon sets the size")
        if self.epsilon is None and self.delta is not None:
            raise ValueError("delta needs epsilon")
        for name, kinds in _KINDS_WITH.items():
            if getattr(self, name) and self.kind not in kinds:
                raise ValueError(f"{name} is for {' and '.join(kinds)}, but kind is {shown(self.kind)}")
        if self.metric == "cosine" and self.kind != "points":
            raise ValueError(f"the metric cosine is for points, but kind is {shown(self.kind)}")
        if self.set_size is None and self.kind in _KINDS_WITH["set_size"]:
            raise ValueError(f"{self.kind} need set_size, the most elements in one set")
        return self

    def __repr__(self) -> str:
        return short_repr("Settings", self.non_default().items())

    def non_default(self) -> dict[str, Any]:
        """`dim`, `size` or `epsilon`, and each other setting that differs from its default."""
        defaults = {name: field.default for name, field in type(self).model_fields.items()}
        defaults["covariance"] = _has_covariance(self.kind, self.dim)
        return {name: value for name, value in self if value != defaults[name]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Settings that release 0.1.0 pickled lack the later ones."""
        super().__setstate__(state | {"__dict__": vars(stored_settings(state["__dict__"]))})

    @property
    def labels(self) -> list[str]:
        """The name of each column, or its position as text."""
        return self.columns or [str(position) for position in range(self.dim)]


def check_distinct_names(columns: Iterable[str]) -> None:
    """For the validators of settings and of models."""
    for name, uses in Counter(name.strip().casefold() for name in columns).most_common(1):
        if uses > 1:
            raise ValueError(f"columns has {name!r} {uses} times; names must differ in more than case")


def _has_covariance(kind: object, dim: int, widest: int = DEFAULT_COVARIANCE_DIM) -> bool:
    return kind in _KINDS_WITH["covariance"] and dim <= widest


_SETTINGS = TypeAdapter(Settings)


def parse_settings(data: object) -> Settings:
    """Checked settings from a mapping."""
    return parsed(_SETTINGS, data)


def stored_settings(fields: dict[str, Any]) -> Settings:
    """Checked settings from a stored record. Those of format version 1 do not state `covariance`."""
    settings = parse_settings(fields)
    if "covariance" in settings.model_fields_set:
        return settings
    kept = _has_covariance(settings.kind, settings.dim, _UNSTATED_COVARIANCE_DIM)
    return settings.model_copy(update={"covariance": kept})
