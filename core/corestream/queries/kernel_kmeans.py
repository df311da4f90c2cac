"""k-means in a kernel's feature space, with centres in the span of a few landmarks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from corestream.arrays import Floats, Ints, sums_by
from corestream.items import Items
from corestream.kinds import require_points
from corestream.numerics.flats import Geometry, sites_at
from corestream.numerics.gaussians import decay
from corestream.queries.base import Centers, Costs, SumQuery, center_array, check_query_size
from corestream.retained import Retained
from corestream.schema import Finite, Model

MAX_LANDMARKS = 4096

Gamma = Annotated[Finite, Field(gt=0)]

# Rows meet the landmarks this many pairs at a time, which bounds memory.
_PAIRS = 262_144
_FEWEST_ROWS = 128


@dataclass(frozen=True)
class Kernel:
    """exp(-gamma ‖x - y‖²), or with a degree, (gamma x·y + coef0)^degree."""

    gamma: float
    degree: int | None
    coef0: float

    @np.errstate(over="ignore", invalid="ignore")
    def table(self, landmarks: Floats, rows: Floats) -> Floats:
        """(m, n) values for every pair."""
        if self.degree is not None:
            return (self.gamma * (landmarks @ rows.T) + self.coef0) ** self.degree
        squared = Geometry(rows.shape[1]).flats(rows).squared(sites_at(landmarks))
        decay(squared.reshape(-1), self.gamma)
        return squared

    @np.errstate(over="ignore")
    def own(self, rows: Floats) -> Floats:
        """(n,) each row's value with itself."""
        if self.degree is None:
            return np.ones(len(rows))
        return np.asarray((self.gamma * np.einsum("nd,nd->n", rows, rows) + self.coef0) ** self.degree)

    def tables(self, landmarks: Floats, rows: Floats) -> Iterator[tuple[slice, Floats]]:
        """`table`, a stretch of rows at a time."""
        stride = max(_FEWEST_ROWS, _PAIRS // len(landmarks))
        for start in range(0, len(rows), stride):
            yield slice(start, start + stride), self.table(landmarks, rows[start : start + stride])


def nearest_in_features(
    coefficients: Floats, norms: Floats, table: Floats, own: Floats
) -> tuple[Ints, Floats]:
    """Each row's nearest centre and squared distance, with the part that is outside the landmarks' span.

    `norms` (k,) are the centres' squared lengths.
    """
    offers = norms[:, None] - 2 * (coefficients @ table)
    return offers.argmin(0), np.maximum(own + offers.min(0), 0)


class WithKernel(Model):
    kernel: Literal["rbf", "polynomial"] = "rbf"
    degree: int | None = Field(default=None, ge=1, le=10)
    """For `polynomial`. The default is 3."""
    coef0: Finite | None = Field(default=None, ge=0)
    """For `polynomial`. The default is 1."""

    @model_validator(mode="after")
    def _options_suit_kernel(self) -> Self:
        if self.kernel == "rbf" and (self.degree, self.coef0) != (None, None):
            raise ValueError("degree and coef0 are for the polynomial kernel, and kernel is 'rbf'")
        return self

    def function(self, gamma: float) -> Kernel:
        degree = None if self.kernel == "rbf" else self.degree or 3
        return Kernel(gamma, degree, 1.0 if self.coef0 is None else self.coef0)


class KernelKMeansQuery(WithKernel, SumQuery):
    """The weighted sum of squared distances, in feature space, from each row to its nearest centre."""

    type: Literal["kernel_kmeans"] = "kernel_kmeans"
    gamma: Gamma
    """As in scikit-learn: exp(-gamma ‖x - y‖²), or (gamma x·y + coef0)^degree."""
    landmarks: Centers = Field(max_length=MAX_LANDMARKS)
    coefficients: Centers
    """(k, m): each centre as a weighted sum of the landmarks' features."""

    @model_validator(mode="after")
    def _one_per_landmark(self) -> Self:
        for j, row in enumerate(self.coefficients):
            if len(row) != len(self.landmarks):
                raise ValueError(
                    f"coefficients[{j}] has {len(row)} values; there are {len(self.landmarks)} landmarks"
                )
        return self

    @np.errstate(over="ignore", invalid="ignore")
    def pricing(self, retained: Retained) -> Callable[[Items], Costs]:
        require_points(retained.scheme.settings, "kernel k-means")
        landmarks, coefficients = (
            center_array("landmarks", self.landmarks, retained),
            np.array(self.coefficients),
        )
        check_query_size("coefficients", coefficients.size)
        kernel, norms = self.function(self.gamma), np.zeros(len(coefficients))
        for rows, table in kernel.tables(landmarks, landmarks):
            norms += (coefficients @ table * coefficients[:, rows]).sum(1)

        @np.errstate(over="ignore", invalid="ignore")
        def price(items: Items) -> Costs:
            labels, each, own = np.empty(len(items), np.int64), np.empty(len(items)), kernel.own(items.values)
            for rows, table in kernel.tables(landmarks, items.values):
                labels[rows], each[rows] = nearest_in_features(coefficients, norms, table, own[rows])
            return Costs(each, sums_by(labels, items.weights, len(norms)), labels)

        return price
