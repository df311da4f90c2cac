"""What a kind of item supplies to `cells`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from corestream.arrays import Floats, Floats32, Ints, Labels
from corestream.geometry.flats import Geometry
from corestream.methods.base import Reduction

# Queries of more centres than this make no better sample.
MAX_POOL_K = 48


class Pool(Protocol):
    """Random queries like those that users ask. It holds no items, and never changes."""

    @property
    def nbytes(self) -> int: ...

    def costs(self, values: Floats) -> Floats32:
        """(queries, n) the costs of any items, as sent. Each query has a unit of its own."""


@dataclass(frozen=True, eq=False)
class Coordinates:
    """Items as rows × scale, in which a query's cost is nearly quadratic within each cell."""

    rows: Floats
    scale: Floats
    to_raw: Floats
    """(d,) coordinates × this are in the units of a k-means cost, up to one common factor."""


@dataclass(frozen=True, eq=False)
class Embedding:
    coordinates: Coordinates
    strata: Labels
    """(n,) `parts` × the cell, which is the nearest centre of a pilot k-means, + the part of that cell."""
    scores: Floats
    """(n,) the terms of the sensitivity that only this kind has."""
    random_queries: Callable[[np.random.Generator], Pool]
    landmarks: Floats32 | None = None
    """(n, l) what to order the items by, if their coordinates do not say which are alike."""
    pilot_costs: Floats32 | None = None
    """(queries, n) costs with a weighted mean of 1 to rake to, if the cells' moments explain too little."""
    parts: int = 1
    extremes: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """The costliest items of a few queries, if a node is to keep its extreme items."""


class Embedder(Protocol):
    def embed(self, job: Reduction) -> Embedding: ...

    def coordinates(
        self, geometry: Geometry, values: Floats, weights: Floats, cells: Labels, rng: np.random.Generator
    ) -> Coordinates:
        """Those of a node's items, which a reduction put in these cells."""
