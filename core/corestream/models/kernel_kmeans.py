"""k-means in a kernel's feature space, with centres in the span of a few landmarks."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from corestream.arrays import Floats, Ints, sums_by
from corestream.data.items import Items
from corestream.errors import InvalidInput
from corestream.geometry.features import Kernel, nearest_in_features, pair_work
from corestream.kinds import require_points
from corestream.limits import MAX_MAGNITUDE, MAX_QUERY_NUMBERS
from corestream.methods.scheme import Scheme
from corestream.numerics.repeats import distinct_rows
from corestream.queries import FITS, QUERIES
from corestream.queries.base import (
    Centers,
    Column,
    CostFunction,
    Costs,
    SumQuery,
    center_array,
    check_query_size,
    nearest_costs,
    rescaled_rows,
)
from corestream.queries.fit import Fit, SearchResult
from corestream.queries.notes import too_few_items
from corestream.solvers.job import Job, relative, typical_ceiling
from corestream.solvers.kernel_kmeans import best_in_span, close_distance
from corestream.solvers.nystrom import rough_count
from corestream.validation.schema import Finite, Model

MAX_LANDMARKS = 4096

# Passes over all rows, those that evaluate the model included, and the part of the work that they may take.
_PASSES = 6
_PASS_SHARE = 0.6
# Sums keep some digits of typical features beside one that is this many times longer.
_LONGEST_FEATURE = 1e14

Gamma = Annotated[Finite, Field(gt=0)]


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


@QUERIES.register
class KernelKMeansQuery(WithKernel, SumQuery):
    """The weighted sum of squared distances, in feature space, from each row to its nearest centre."""

    example: ClassVar[dict[str, Any]] = {
        "gamma": 0.1,
        "landmarks": [[0.5, 0.5], [9.5, 9]],
        "coefficients": [[1, 0], [0, 1]],
    }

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

    @property
    def vectors(self) -> list[list[float]]:
        return self.landmarks

    def work(self, items: int, numbers: int) -> float:
        count = len(self.landmarks)
        return (items + count) * count * pair_work(numbers, len(self.coefficients))

    def rescaled(self, factors: Floats) -> Self:
        return self.model_copy(update={"landmarks": rescaled_rows("landmarks", self.landmarks, factors)})

    def table(self, labels: list[str]) -> list[Column]:
        return []

    @np.errstate(over="ignore", invalid="ignore")
    def cost_function(self, scheme: Scheme) -> CostFunction:
        require_points(scheme.settings, "kernel k-means")
        landmarks = center_array("landmarks", self.landmarks, scheme)
        coefficients = np.array(self.coefficients)
        check_query_size("coefficients", coefficients.size)
        kernel = self.function(self.gamma)
        norms = np.zeros(len(coefficients))
        for rows, table in kernel.tables(landmarks, landmarks):
            norms += (coefficients @ table * coefficients[:, rows]).sum(1)

        @np.errstate(over="ignore", invalid="ignore")
        def costs_of(items: Items) -> Costs:
            labels = np.empty(len(items), np.int64)
            each = np.empty(len(items))
            own = kernel.own(items.values64)
            for rows, table in kernel.tables(landmarks, items.values64):
                labels[rows], each[rows] = nearest_in_features(coefficients, norms, table, own[rows])
            return nearest_costs(labels, each, items, len(norms))

        return costs_of


@FITS.register
class KernelKMeansFit(WithKernel, Fit):
    """k-means in a kernel's feature space, which can follow curved clusters."""

    type: Literal["kernel_kmeans"] = "kernel_kmeans"
    gamma: Gamma | None = None
    """Chosen from the data unless given."""
    n_landmarks: int | None = Field(default=None, ge=1, le=MAX_LANDMARKS)
    """The default is the square root of the stream's count. No more than the distinct retained rows."""

    def search(self, job: Job) -> SearchResult:
        require_points(job.retained.scheme.settings, "kernel k-means")
        firsts, groups = distinct_rows(job.items.values)
        rows = job.items.take(firsts).values64
        weights = relative(sums_by(groups, job.items.weights))
        kernel = self.function(self.gamma or self._gamma(rows, weights, job))
        count, notes = self._landmark_count(job, *rows.shape)
        _check_lengths(kernel.own(rows), job.items.indices[firsts])
        landmarks, centers, converged = best_in_span(kernel, rows, weights, count, self.n_init, job)
        model = KernelKMeansQuery(
            kernel=self.kernel,
            gamma=kernel.gamma,
            degree=kernel.degree,
            coef0=None if kernel.degree is None else kernel.coef0,
            landmarks=landmarks.tolist(),
            coefficients=centers.tolist(),
        )
        return SearchResult(model, converged, notes + too_few_items(job.k, len(centers)))

    def refit_request(self, model: KernelKMeansQuery) -> Self:
        count = min(len(model.landmarks), rough_count(len(model.coefficients)))
        return super().refit_request(model).model_copy(update={"gamma": model.gamma, "n_landmarks": count})

    def _gamma(self, rows: Floats, weights: Floats, job: Job) -> float:
        """One over a typical squared length, or for RBF over a typical squared distance within a cluster."""
        if self.kernel == "polynomial":
            lengths = np.einsum("nd,nd->n", rows, rows)
            squared = np.average(np.minimum(lengths, typical_ceiling(lengths)), weights=weights)
        else:
            squared = close_distance(rows, weights, job)
        return 1 / max(float(squared), 1e-300) if squared else 1.0

    def _landmark_count(self, job: Job, n: int, d: int) -> tuple[int, tuple[str, ...]]:
        k = min(job.k, n)
        each = _PASSES * n * pair_work(d, k) / _PASS_SHARE
        wanted = self.n_landmarks or max(math.isqrt(job.retained.head.count - 1) + 1, 2 * k)
        count = min(wanted, n)
        notes = tuple[str, ...]()
        if self.n_landmarks is None:
            most = max(k, min(MAX_LANDMARKS, MAX_QUERY_NUMBERS // max(d, k), int(job.work.limit / each)))
            if count > most:
                count, notes = most, (f"the limits of work and size allow {most} landmarks, not {count}",)
        elif count < wanted:
            notes = (f"n_landmarks is {wanted}, but only {n} distinct rows are retained",)
        check_query_size("the model", count * max(d, k))
        job.work.require(count * each, "lower n_landmarks or k")
        return count, notes


def _check_lengths(squared: Floats, indices: Ints) -> None:
    """Refuses rows whose features, of these squared lengths, are too long to compute with."""
    if not squared.max() < MAX_MAGNITUDE:
        raise InvalidInput(
            f"the polynomial kernel overflows on the row at index {indices[squared.argmax()]}; "
            "lower gamma, coef0 or degree"
        )
    if squared.max() > _LONGEST_FEATURE**2 * typical_ceiling(squared):
        raise InvalidInput(
            f"the row at index {indices[squared.argmax()]} is so far out that a polynomial kernel would lose "
            "the digits of all the others; use the rbf kernel, or a lower degree"
        )
