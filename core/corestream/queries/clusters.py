"""What each cluster of a fit holds: its share, its columns, a typical item and its commonest tags."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from corestream.arrays import Floats, Floats32, Ints, Reals, in_either_precision, sums_by
from corestream.data.items import Items
from corestream.data.tags import Tag, text_of
from corestream.numerics.allocation import zeros
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.threads import together
from corestream.results import Reply

MAX_DESCRIBED_NUMBERS = 2_000_000
"""Past this many clusters × columns, a reply has no `mean` and `std`, which would triple its size."""
COMMONEST_VALUES = 5

# Threads take the clusters in this many parts.
_PARTS = 8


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


def profile_clusters(rows: Reals, weights: Floats, members: Sequence[Ints]) -> Profiles:
    """For rows (n, d), which may have NaN for missing values."""
    k = len(members)
    d = rows.shape[1]
    totals = np.array([weights[own].sum() for own in members])
    result = Profiles(totals, np.full((k, d), np.nan), np.full((k, d), np.nan), np.full(k, -1))
    either = in_either_precision(np.ascontiguousarray(rows))

    def profile(clusters: Ints) -> None:
        for j in clusters[totals[clusters] > 0]:
            own = members[j]
            result.typical[j] = _profile(
                *either, own, weights[own] / totals[j], result.means[j], result.variances[j]
            )

    together([partial(profile, part) for part in np.array_split(np.arange(k), min(k, _PARTS))])
    return result


@vector_kernel
def _profile(
    rows64: Floats, rows32: Floats32, own: Ints, shares: Floats, mean: Floats, variance: Floats
) -> int:
    """Fills the `mean`, which starts as NaN, and the `variance` of the known values of the rows `own`.

    Returns the typical row: of those with the fewest missing values, the nearest to the mean in standard
    deviations. Sums are about the heaviest row's values, or the first known ones, so that none cancels.
    """
    d = len(mean)
    known, sums, squares, offsets = zeros(d), zeros(d), zeros(d), zeros(d)
    heaviest = 0
    for m in range(len(own)):
        heaviest = m if shares[m] > shares[heaviest] else heaviest
    unknown = d
    for m in range(-1, len(own)):
        i = own[heaviest if m < 0 else m]
        for c in range(d if unknown else 0):
            if mean[c] != mean[c]:
                mean[c] = rows64[i, c] if len(rows64) else rows32[i, c]
                unknown -= mean[c] == mean[c]
    for m in range(len(own)):
        i = np.uint64(own[m])
        share = shares[m]
        for c in range(d):
            offsets[c] = (rows64[i, c] if len(rows64) else rows32[i, c]) - mean[c]
        for c in range(d):
            offset = offsets[c] if offsets[c] == offsets[c] else 0.0
            known[c] += share if offsets[c] == offsets[c] else 0.0
            sums[c] += share * offset
            squares[c] += share * offset * offset
    precisions = zeros(d)
    for c in range(d):
        shift = sums[c] / known[c] if known[c] else np.nan
        spread = squares[c] / known[c] - shift * shift if known[c] else np.nan
        mean[c] += shift
        variance[c] = 0.0 if spread < 0 else spread
        precisions[c] = 1 / spread if spread > 1e-300 else 1.0
    typical = own[0]
    fewest = d + 1
    least = np.inf
    for m in range(len(own)):
        i = np.uint64(own[m])
        for c in range(d):
            offsets[c] = (rows64[i, c] if len(rows64) else rows32[i, c]) - mean[c]
        missing = 0
        distance = 0.0
        for c in range(d):
            term = offsets[c] * offsets[c] * precisions[c]
            missing += term != term
            distance += term if term == term else 0.0
        if missing < fewest or (missing == fewest and distance < least):
            typical = own[m]
            fewest = missing
            least = distance
    return int(typical)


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
