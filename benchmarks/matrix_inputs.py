"""Items of any kind and width for the matrix, and the forms in which users hold them."""

import io
from dataclasses import dataclass
from functools import lru_cache

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa
from serving import npy

from corestream.io.tables.layout import coordinate_names
from corestream.methods.scheme import scheme_for
from corestream.settings import parse_settings

SET_SIZE, SET_COLUMN = 2, "set"
KINDS = {
    "points": {},
    "incomplete_points": {},
    "point_sets": {"set_size": SET_SIZE},
    "line_sets": {"set_size": SET_SIZE},
}
TABLE_FORMATS = ("arrow", "parquet", "csv", "ndjson")
FORMATS = ("npy", "npz", *TABLE_FORMATS, "json")
_GROUPS, _FACTORS = 30, 4


@dataclass(frozen=True)
class Case:
    kind: str = "points"
    method: str = "cells"
    dim: int = 10
    size: int | None = None

    @property
    def settings(self):
        """The method `grid` stands for `projective` with k = 1, at which it uses that routine."""
        method = {"method": "projective", "k": 1} if self.method == "grid" else {"method": self.method}
        size = {"size": self.size} if self.size else {}
        return {"kind": self.kind, "dim": self.dim, **KINDS[self.kind], **method, **size}

    @property
    def scheme(self):
        return scheme_for(parse_settings(self.settings))

    @property
    def numbers(self):
        return int(np.prod(self.scheme.kind.item_shape))

    @property
    def set_column(self):
        return SET_COLUMN if KINDS[self.kind] else None

    def items(self, count, seed):
        return _items(self.kind, self.scheme.kind.item_shape, count, seed)

    def frame(self, items):
        """A Polars table. A set has one row for each element."""
        names = coordinate_names(self.scheme.settings)
        frame = pl.DataFrame(items.reshape(-1, len(names)), names, orient="row", nan_to_null=True)
        sets = pl.Series(SET_COLUMN, np.arange(len(frame)) // SET_SIZE)
        return frame.with_columns(sets) if self.set_column else frame

    def encoded(self, format, items):
        file, kind = io.BytesIO(), self.scheme.kind
        if format == "npy":
            return npy(items)
        if format == "json":
            return msgspec.json.encode({kind.key: kind.plain(items)})
        if format == "npz":
            np.savez(file, **{kind.key: items})
        elif format == "arrow":
            table = self.frame(items).to_arrow()
            with pa.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table, 2**16)
        else:
            getattr(self.frame(items), f"write_{format}")(file)
        return file.getvalue()


@lru_cache(1)
def _items(kind, shape, count, seed):
    """Groups of unequal size and spread with a few common factors, in unequal units, to six decimals."""
    rng, dim = np.random.default_rng(seed), shape[-1]
    items = np.empty((count, *shape))
    centers, factors = rng.laplace(0, 4, (_GROUPS, dim)), rng.normal(size=(_FACTORS, dim))
    shares, spreads = rng.dirichlet(np.full(_GROUPS, 0.5)), rng.lognormal(0, 0.5, (_GROUPS, 1))
    units, rows = rng.lognormal(0, 1, dim), items.reshape(-1, dim)
    for part in np.array_split(rows, rows.size // 2**18 + 1):
        group = rng.choice(_GROUPS, len(part), p=shares)
        noise = rng.random(part.shape) + rng.standard_t(4, (len(part), _FACTORS)) @ factors / 2
        np.round((centers[group] + spreads[group] * noise) * units, 6, out=part)
        if kind == "incomplete_points":
            part[rng.random(part.shape) < 0.2] = np.nan
            part[np.isnan(part).all(1), 0] = 0
    if kind == "line_sets":  # From the second point towards the first.
        items[:, :, 1] -= items[:, :, 0]
    return items
