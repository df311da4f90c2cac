"""Notes on fits that did what was asked, but probably not what was meant."""

from collections.abc import Sequence

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.errors import shown
from corestream.numerics.sampling import shares
from corestream.queries.clusters import Profiles
from corestream.trees.retained import Retained

# One column decides a fit if it has this share of the variance between the clusters. Its unit is to blame if
# it also spreads this many times as far as the median of the other columns.
_DECIDING_SHARE = 2 / 3
_WIDER = 4
# With n sampled items for each centre, k-means in many columns costs about 1.5 / n more than with all items.
_ITEMS_PER_CENTER = 100
# A centre is on a camera if the nearest tenth of its lines began within this many times the distance at which
# the nearest quarter pass it. The note is for such centres that together serve this share of the weight.
_RANGE_PER_MISS = 5
_CAMERAS_SHARE = 0.1
_ROUNDING = 1e-9


def too_few_items(asked: int, found: int) -> tuple[str, ...]:
    """The note for a model that has fewer centres than were asked for, if it has."""
    if found >= asked:
        return ()
    return (f"k is {asked}, but {found} already serve every retained item, so the model has {found}",)


def thin_sample(k: int, retained: Retained, weights: Floats) -> tuple[str, ...]:
    """The note for a sample that is too small for k centres, if it is. `weights` are the retained items'."""
    # Kish's effective sample size, to which an item that was kept for certain adds no error.
    error = float(shares(weights) ** 2 @ (1 - retained.inclusion))
    if error * _ITEMS_PER_CENTER * k <= 1:
        return ()
    setting = retained.scheme.settings.k
    remedy = (
        f"the stream's setting k is {setting:,}, and a stream that is made with k = {k:,} retains more"
        if setting < k
        else f"the stream's setting k is already {setting:,}, and it retains no more of these items"
    )
    return (
        f"the retained sample is worth {1 / error / k:.3g} items for each of {k:,} centres, where "
        f"{_ITEMS_PER_CENTER} or more serve well; {remedy}",
    )


def deciding_column(profiles: Profiles, positions: Sequence[int], labels: Sequence[str]) -> tuple[str, ...]:
    """The note for clusters that follow the one of these columns that has the largest numbers, if they do."""
    means = profiles.means[:, positions]
    weights = np.where(np.isnan(means), 0, profiles.weights[:, None] / profiles.weights.sum())

    def average(table: Floats) -> Floats:
        totals = weights.sum(0)
        return np.asarray((weights * np.nan_to_num(table)).sum(0) / np.where(totals > 0, totals, 1))

    means = (
        means - means[weights.argmax(0), np.arange(len(positions))]
    )  # A constant column is then exactly 0.
    between = average((means - average(means)) ** 2)
    deviations = np.sqrt(between + average(profiles.variances[:, positions]))
    column = int(between.argmax())
    others = np.delete(deviations, column)
    if not (others.any() and between[column] > _DECIDING_SHARE * between.sum()):
        return ()
    ratio = deviations[column] / np.median(others[others > 0])
    if ratio < _WIDER:
        return ()
    return (
        f"column {shown(labels[positions[column]])} decides {between[column] / between.sum():.0%} "
        f"of this fit, as it spreads {float(f'{ratio:.2g}'):,.8g} times as far as a typical other column; "
        "standardize gives each column an equal say, and columns can leave it out",
    )


def centers_on_cameras(
    centers: Floats, starts: Floats, closest: Floats, weights: Floats, members: Sequence[Ints]
) -> tuple[str, ...]:
    """The note for centres that sit where their lines were sent from, if some do.

    For each item, the arrays (n, d) have its centre, and its line's given point and closest point to that.
    """
    ranges = np.hypot.reduce(centers - starts, 1)
    misses = np.maximum(np.hypot.reduce(centers - closest, 1), _ROUNDING * np.abs(centers).max())
    near = [
        rows
        for rows in members
        if len(rows) > 1
        and np.quantile(ranges[rows], 0.1) <= _RANGE_PER_MISS * np.quantile(misses[rows], 0.25)
    ]
    if sum(weights[rows].sum() for rows in near) < _CAMERAS_SHARE * weights.sum():
        return ()
    return (
        f"{len(near)} of the {len(members)} centres sit where the lines were sent from; "
        'to find targets, fit kmeans with the loss "tukey", the scale "auto" and a range for k',
    )
