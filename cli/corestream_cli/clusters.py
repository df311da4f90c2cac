"""A fit's clusters as a table for people: the largest first, with round numbers in the columns' own units."""

import math
from collections.abc import Sequence
from statistics import median
from typing import TYPE_CHECKING

from corestream_cli.terminal import counted, print_table, say, tell

if TYPE_CHECKING:
    from corestream import Cluster

_COLUMNS_SHOWN = 24
_VALUES_SHOWN = 2
_LONGEST_TEXT = 24
_MOST_DECIMALS = 6


def print_clusters(clusters: Sequence["Cluster"], labels: Sequence[str]) -> None:
    """The table has a row for each cluster, or a column if that makes it narrower."""
    numbers = sorted(range(len(clusters)), key=lambda j: -clusters[j].share)
    ordered = [clusters[j] for j in numbers]
    described = [cluster for cluster in ordered if cluster.mean]
    shown = _telling_columns(described, len(labels)) if described else []
    fields = [
        ("cluster", list(map(str, numbers))),
        ("share", [_percent(cluster.share) for cluster in ordered]),
        *((labels[column], _spreads(ordered, column)) for column in shown),
        *((name, [_commonest(cluster.tags[name]) for cluster in ordered]) for name in ordered[0].tags),
        ("typical item", list(map(_typical, ordered))),
    ]
    if len(clusters) < len(fields) - 1:
        (title, heads), *rest = fields
        print_table([title, *heads], ([name, *cells] for name, cells in rest), right=range(1, len(heads) + 1))
    else:
        titles = [title for title, _ in fields]
        print_table(titles, zip(*(cells for _, cells in fields), strict=True), right=range(2 + len(shown)))
    if shown:
        say("Each column has its mean ± its standard deviation.")
    if 0 < len(shown) < len(labels):
        tell(f"Left out {counted(len(labels) - len(shown), 'column')} that differ less; --json has all.")


def _telling_columns(clusters: Sequence["Cluster"], count: int) -> list[int]:
    """Those that have the largest share of their variance between the clusters, in the stream's order."""
    if count <= _COLUMNS_SHOWN:
        return list(range(count))

    import numpy as np

    shares = np.array([cluster.share for cluster in clusters])
    means = np.array([cluster.mean for cluster in clusters], float)
    within = shares @ np.nan_to_num(np.array([cluster.std for cluster in clusters], float)) ** 2
    middle = shares @ np.nan_to_num(means) / np.maximum(shares @ ~np.isnan(means), 1e-300)
    between = shares @ np.nan_to_num(means - middle) ** 2
    return sorted(np.argsort(-between / np.maximum(between + within, 1e-300))[:_COLUMNS_SHOWN].tolist())


def _percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def _spreads(clusters: Sequence["Cluster"], column: int) -> list[str]:
    """Means and deviations, with as many decimals as give a usual deviation two digits."""
    pairs = [
        (cluster.mean[column], cluster.std[column] or 0.0) if cluster.mean and cluster.std else (None, 0.0)
        for cluster in clusters
    ]
    usual = median([deviation for _, deviation in pairs if deviation] or [0])
    decimals = max(1 - math.floor(math.log10(usual)), 0) if usual else math.inf

    def text(number: float) -> str:
        return (
            f"{number:z,.{decimals}f}"
            if decimals <= _MOST_DECIMALS and abs(number) < 1e15
            else f"{number:,.6g}"
        )

    return ["" if mean is None else f"{text(mean)} ± {text(deviation)}" for mean, deviation in pairs]


def _commonest(shares: dict[str, float]) -> str:
    values = list(shares.items())[:_VALUES_SHOWN]
    return ", ".join(f"{_short(value) or '(empty)'} {share:.0%}" for value, share in values)


def _typical(cluster: "Cluster") -> str:
    return (
        str(cluster.id)
        if cluster.id is not None
        else ""
        if cluster.index is None
        else f"index {cluster.index}"
    )


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 1]}…"
