"""What each cluster of a fit holds: its share, its columns, a typical item and its commonest tags."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from corestream.arrays import Floats, Ints, Reals, sums_by
from corestream.data.items import Items
from corestream.data.tags import Tag, text_of
from corestream.numerics.threads import together
from corestream.results import Reply

MAX_DESCRIBED_NUMBERS = 2_000_000
"""Past this many clusters × columns, a reply has no `mean` and `std`, which would triple its size."""
COMMONEST_VALUES = 5

# Rows are summed in blocks of this many numbers, which fit a core's cache, and in this many parts.
_BLOCK_NUMBERS = 2**16
_PARTS = 8
# Typical items are chosen among the least costly members that have this many numbers in all.
_CANDIDATE_NUMBERS = 2**21


class Cluster(Reply):
    """The items that `predict` gives one label. On a reduced stream, the figures are estimates."""

    share: float
    """Their part of the weight."""
    mean: list[float | None] | None = None
    """Of every column of the stream, in its own units. Null in a column that none of the items has."""
    std: list[float | None] | None = None
    index: int | None = None
    """The arrival position of a typical real item. Null if the cluster has no item."""
    id: str | int | None = None
    """That item's id, if it has one."""
    tags: dict[str, dict[str, float]] = {}  # noqa: RUF012
    """For each tag, its commonest values as text, each with its share of the cluster, largest first."""


@dataclass(frozen=True, eq=False)
class Profiles:
    """The columns of k clusters. NaN stands where a cluster has no value."""

    weights: Floats
    """(k,)."""
    means: Floats
    """(k, d)."""
    variances: Floats
    """(k, d)."""
    typical: Ints
    """(k,) the row of each cluster's typical item, or -1."""


def cluster_members(labels: Ints, k: int) -> list[Ints]:
    """The rows of each label from 0 to k - 1."""
    order = np.argsort(labels.astype(np.uint16), kind="stable")  # Sixteen bits get a radix sort.
    return np.split(order, np.cumsum(np.bincount(labels, minlength=k))[:-1])


def profile_clusters(
    rows: Reals, weights: Floats, costs: Floats, members: Sequence[Ints], gaps: bool
) -> Profiles:
    """For rows (n, d), which with `gaps` may have NaN for missing values."""
    k = len(members)
    d = rows.shape[1]
    totals = np.array([weights[own].sum() for own in members])
    result = Profiles(totals, np.full((k, d), np.nan), np.full((k, d), np.nan), np.full(k, -1))
    candidates = math.ceil(_CANDIDATE_NUMBERS / (k * d))

    def profile(clusters: Ints) -> None:
        for j in clusters[totals[clusters] > 0]:
            own = members[j]
            result.means[j], result.variances[j] = _moments(rows, own, weights[own] / totals[j], gaps)
            if len(own) > candidates:
                # A row with few known values costs little, and is no more typical for that.
                order = np.lexsort((costs[own], np.isnan(rows[own]).sum(1)) if gaps else (costs[own],))
                own = own[order[:candidates]]
            result.typical[j] = own[_most_typical(rows[own], result.means[j], result.variances[j])]

    together([partial(profile, part) for part in np.array_split(np.arange(k), min(k, _PARTS))])
    return result


def _moments(rows: Reals, own: Ints, shares: Floats, gaps: bool) -> tuple[Floats, Floats]:
    """The mean and variance of the known values of `rows[own]`. Sums are about a row, so none cancels."""
    d = rows.shape[1]
    origin = rows[own[shares.argmax()]].astype(np.float64)
    known = np.full(d, 0.0 if gaps else 1.0)
    sums = np.zeros(d)
    squares = np.zeros(d)
    step = math.ceil(_BLOCK_NUMBERS / d)
    for start in range(0, len(own), step):
        block = rows.take(own[start : start + step], 0).astype(np.float64, copy=False)
        part = shares[start : start + step]
        if gaps:
            origin = np.where(np.isnan(origin), np.fmin.reduce(block), origin)
            known += part @ ~np.isnan(block)
        block -= origin
        if gaps:
            np.nan_to_num(block, copy=False)
        sums += part @ block
        squares += part @ np.square(block, out=block)
    known[known == 0] = np.nan
    offset = sums / known
    return origin + offset, np.maximum(squares / known - offset**2, 0)


@np.errstate(over="ignore")
def _most_typical(rows: Reals, mean: Floats, variance: Floats) -> int:
    """Of the rows with the fewest missing values, the nearest to the mean, in standard deviations."""
    squares = (rows - mean) ** 2 / np.where(variance > 0, variance, 1)
    missing = np.isnan(squares)
    return int(np.lexsort((np.where(missing, 0, squares).sum(1), missing.sum(1)))[0])


def describe_clusters(items: Items, labels: Ints, profiles: Profiles, with_columns: bool) -> list[Cluster]:
    """The reply's clusters. They are built without validation, which would visit every number."""
    k = len(profiles.weights)
    shares = (profiles.weights / profiles.weights.sum()).tolist()
    means = _with_nulls(profiles.means) if with_columns else [None] * k
    deviations = _with_nulls(np.sqrt(profiles.variances)) if with_columns else [None] * k
    shares_within = items.weights / profiles.weights[labels]
    tags = {name: _commonest_values(tag, labels, shares_within, k) for name, tag in items.tags.items()}
    return [
        Cluster.model_construct(
            share=shares[j],
            mean=means[j] if row >= 0 else None,
            std=deviations[j] if row >= 0 else None,
            index=items.indices.item(row) if row >= 0 else None,
            id=items.ids.item(row) if row >= 0 and items.ids is not None else None,
            tags={name: values[j] for name, values in tags.items()},
        )
        for j, row in enumerate(profiles.typical.tolist())
    ]


def _with_nulls(table: Floats) -> list[list[float | None] | None]:
    missing = np.isnan(table)
    return list((np.where(missing, None, table) if missing.any() else table).tolist())  # type: ignore[call-overload]


def _commonest_values(tag: Tag, labels: Ints, shares: Floats, k: int) -> list[dict[str, float]]:
    """For each cluster. Only the pairs of a cluster and a value that occur are counted."""
    values = tag.grouped.values
    pairs, groups = np.unique(labels * len(values) + tag.grouped.codes, return_inverse=True)
    totals = np.minimum(sums_by(groups, shares), 1)
    clusters, codes = np.divmod(pairs, len(values))
    order = np.lexsort((-totals, clusters))
    ranks = np.arange(len(order)) - clusters.searchsorted(clusters)
    result: list[dict[str, float]] = [{} for _ in range(k)]
    for pair in order[ranks < COMMONEST_VALUES].tolist():
        result[clusters[pair]][text_of(values[codes[pair]])] = totals.item(pair)
    return result
