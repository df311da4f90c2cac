"""Covers of sets, lines and incomplete rows, which bound the distance of every item from any centres.

A bundle does for these kinds what a ball does for points: it stands for many items, its members. It has a few
elements. Each is a flat through an anchor a, with two widths: a gap δ and a sine s. Every member is within
δ + s‖q - a‖ of each point q of the element. With q the point that is nearest to a centre c, the member is
therefore within

    ‖c - q‖ + δ + s‖q - a‖,   and also within   ‖c - a‖ + δ,

of c. Each element gives a bound, and the least holds. Bundles are stored as (n, m, r·d + 2): flat, δ, s.

To group items, each is seen as the point (a, lever × direction). The lever is the usual distance from an
anchor to a centre, so it turns a sine into a length.
"""

import numpy as np
from numpy.typing import NDArray

from corestream.arrays import Floats, Ints
from corestream.geometry.balls import enclosing_balls, outermost_rows
from corestream.geometry.flats import ANY_COLOR, Flats, Geometry, Sites
from corestream.geometry.lloyd import pilot_centers
from corestream.limits import MAX_REACH
from corestream.numerics.allocation import empty, zeros
from corestream.numerics.compiled import vector_kernel
from corestream.numerics.distances import nearest_centers

# Without colours any one element gives a bound, and matching each against all takes time, so few are kept.
_MAX_ELEMENTS = 3
# Added to each sine, and × the distance along the line to each gap, so that rounding cannot break a bound.
ROUNDING = 1e-12


def bundle_items(flats: Flats, k: int, count: int) -> tuple[Ints, Floats]:
    """One member of each of about `count` bundles, and the bundles. They are tightest near k good centres."""
    return _bundle(flats, np.zeros((*flats.rows.shape[:2], 2)), flats.lengths, k, count)


def merge_bundles(
    geometry: Geometry, bundles: Floats, lengths: Ints, k: int, count: int
) -> tuple[Ints, Floats]:
    """The same, with bundles as the members. `lengths` are those of the items that are kept with them."""
    return _bundle(*_flats_and_widths(geometry, bundles), lengths, k, count)


def bundles_of_balls(geometry: Geometry, balls: Floats) -> Floats:
    """For balls (radius, *centre) that each hold a point of every member, in a geometry without colours."""
    d = geometry.dim
    bundles = np.zeros((len(balls), min(geometry.set_size, _MAX_ELEMENTS), (1 + geometry.lines) * d + 2))
    bundles[:, :, :d] = balls[:, None, 1:]
    bundles[:, :, -2] = balls[:, :1]
    if geometry.lines:  # Any direction will do, as a sine of 1 says nothing of the members' own.
        bundles[:, :, d] = bundles[:, :, -1] = 1
    return bundles


def recenter_bundles(bundles: Floats, flats: Flats) -> tuple[Ints, Floats]:
    """For each bundle: an item near it, and a bundle that has its members and that item's elements."""
    geometry = flats.geometry
    old, widths = _flats_and_widths(geometry, bundles)
    points = flats.rows[:, 0, 0]
    means = np.nansum(points, 0) / np.maximum((~np.isnan(points)).sum(0), 1)

    def filled(values: Floats) -> Floats:
        return np.where(np.isnan(values), means, values)

    kept = nearest_centers(filled(old.rows[:, 0, 0]), filled(points))[0]
    elements = np.arange(bundles.shape[1]) % flats.take(kept).lengths[:, None]
    rows = filled(flats.rows[kept[:, None], elements])
    if geometry.incomplete:  # As in `_bundle`, only a column that no member has may be left open.
        rows[np.isnan(old.rows)] = np.nan
    imputed = geometry.imputed_values(rows[:, 0, 0].copy())
    labels = np.arange(len(rows))
    new_widths = _widths(old.rows, widths, labels, rows, imputed, geometry.colored, geometry.incomplete, 0.0)
    return kept, np.concatenate([rows.reshape(*rows.shape[:2], -1), new_widths], 2)


def bundle_radius_bound(geometry: Geometry, bundles: Floats, sites: Sites, factors: Floats) -> float:
    """No member is farther than this from the nearest centre. Distances to centre j are × factors[j]."""
    flats, widths = _flats_and_widths(geometry, bundles)
    imputed = geometry.imputed_values(sites.points)
    return _radius_bound(flats.rows, widths, sites.points, imputed, sites.colors, factors)


def are_valid_bundles(geometry: Geometry, bundles: Floats) -> bool:
    """Whether bundles from outside have the shape and the range that the kernels rely on."""
    elements = geometry.set_size if geometry.colored else min(geometry.set_size, _MAX_ELEMENTS)
    if bundles.shape[1:] != (elements, (1 + geometry.lines) * geometry.dim + 2):
        return False
    flats = bundles[:, :, :-2]
    gaps, sines = bundles[:, :, -2], bundles[:, :, -1]
    # A colour that some member lacks has an infinite gap, but every set has the first colour.
    finite_gaps = gaps[:, :1] if geometry.colored else gaps
    return bool(
        ((abs(flats) < MAX_REACH) | (np.isnan(flats) & geometry.incomplete)).all()
        and ((gaps >= 0) & (sines >= 0) & (sines <= 1)).all()
        and (finite_gaps < MAX_REACH).all()
    )


def _flats_and_widths(geometry: Geometry, bundles: Floats) -> tuple[Flats, Floats]:
    rows = np.ascontiguousarray(bundles[:, :, :-2]).reshape(*bundles.shape[:2], -1, geometry.dim)
    return Flats(geometry, rows), np.ascontiguousarray(bundles[:, :, -2:])


def _bundle(flats: Flats, widths: Floats, lengths: Ints, k: int, count: int) -> tuple[Ints, Floats]:
    """Groups the members by a cover with balls, puts flats through each group, and widens them to fit."""
    geometry = flats.geometry
    if geometry.colored:  # A query may use any one colour, so members must be alike in all of them.
        lever = 0.0
        features = np.where(np.isnan(flats.rows), flats.rows[:, :1], flats.rows).reshape(len(flats), -1)
        labels, centers, _ = enclosing_balls(features, widths[:, 0, 0].copy(), count)
        kept = outermost_rows(features, labels, centers)
        kept[labels[lengths.argmin()]] = lengths.argmin()  # The shortest set tells which queries serve all.
        rows = centers.reshape(-1, *flats.rows.shape[1:])
    else:
        leading, anchors, lever = _choose_anchors(flats, widths, k)
        features, radii = _as_balls(flats.rows, widths, leading, anchors, lever)
        labels, centers, _ = enclosing_balls(features, radii, count)
        kept = outermost_rows(features, labels, centers)
        rows = _bundle_elements(flats.take(kept), leading[kept], centers)
    if geometry.incomplete:  # A column that no member has says nothing of where they are.
        rows[:, 0, 0][~_known_columns(flats.rows, labels, len(kept))] = np.nan
    imputed = geometry.imputed_values(rows[:, 0, 0].copy())
    new_widths = _widths(
        flats.rows, widths, labels, rows, imputed, geometry.colored, geometry.incomplete, lever
    )
    return kept, np.concatenate([rows.reshape(*rows.shape[:2], -1), new_widths], 2)


def _choose_anchors(flats: Flats, widths: Floats, k: int) -> tuple[Ints, Floats, float]:
    """Each item's leading element, by which it is grouped; the anchor on that element; and the lever.

    The anchor is the item's point that is nearest to k pilot centres.
    """
    centers = pilot_centers(flats, np.ones(len(flats)), k, np.random.default_rng(0))
    nearest = flats.nearest(centers)
    anchors = flats.closest_points(nearest.elements, centers.points.take(nearest.labels, 0))
    spread = np.linalg.norm(anchors[:: 1 + len(flats) // 256].std(0))
    lever = float(spread + np.sqrt(nearest.squared.mean())) / 2
    if not widths.any():
        return nearest.elements, anchors, lever
    # A bundle's other elements are wider than its first, and moving its anchor along a line would widen it.
    first = np.zeros(len(flats), np.int64)
    return first, anchors if flats.geometry.incomplete else flats.rows[:, 0, 0].copy(), lever


@vector_kernel
def _as_balls(
    rows: Floats, widths: Floats, leading: Ints, anchors: Floats, lever: float
) -> tuple[Floats, Floats]:
    """Each leading element as a ball about (anchor, lever × direction), of radius gap + lever × sine.

    A direction and its opposite are one line, so each takes the sign that agrees with the first item's.
    """
    n, _, r, d = rows.shape
    features = empty((n, r * d))
    radii = empty(n)
    for i in range(n):
        e = leading[i]
        radii[i] = widths[i, e, 0] + lever * widths[i, e, 1]
        for c in range(d):
            features[i, c] = anchors[i, c]
        cosine = 0.0
        for c in range(d * (r - 1)):
            cosine += rows[i, e, 1, c] * rows[0, leading[0], 1, c]
        for c in range(d * (r - 1)):
            features[i, d + c] = np.copysign(lever, cosine) * rows[i, e, 1, c]
    return features, radii


def _bundle_elements(kept: Flats, leading: Ints, centers: Floats) -> Floats:
    """For each bundle: the flat at the centre of its ball, and then other elements of its kept member."""
    geometry = kept.geometry
    n, m = kept.rows.shape[:2]
    anchors, directions = centers[:, : geometry.dim], centers[:, geometry.dim :]
    rows = np.empty((n, min(m, _MAX_ELEMENTS), *kept.rows.shape[2:]))
    for position in range(rows.shape[1]):
        elements = (leading + position) % kept.lengths
        rows[:, position] = kept.rows[np.arange(n), elements]
        rows[:, position, 0] = kept.closest_points(elements, anchors) if position else anchors
    if geometry.lines:
        norms = np.linalg.norm(directions, axis=1, keepdims=True)
        np.divide(directions, norms, out=rows[:, 0, 1], where=norms > 1e-140)
    return rows


@vector_kernel
def _known_columns(rows: Floats, labels: Ints, count: int) -> NDArray[np.bool_]:
    """(count, d) whether any member of each bundle has a value in each column."""
    known = zeros((count, rows.shape[3]), np.bool_)
    for i in range(len(rows)):
        for c in range(rows.shape[3]):
            known[labels[i], c] |= not np.isnan(rows[i, 0, 0, c])
    return known


@vector_kernel
def _widths(
    rows: Floats,
    widths: Floats,
    labels: Ints,
    bundles: Floats,
    imputed: Floats,
    colored: bool,
    incomplete: bool,
    lever: float,
) -> Floats:
    """The gap and the sine at which each element j of each bundle g covers all of its members.

    A member is covered through its element e with the least gap + lever × sine.
    """
    n, m, r, d = rows.shape
    result = zeros((len(bundles), bundles.shape[1], 2))
    for i in range(n):
        g = labels[i]
        for j in range(bundles.shape[1]):
            best_gap = np.inf
            best_sine = 0.0
            for e in range(j if colored else 0, j + 1 if colored else m):
                along = cosine = squared = squared_sine = 0.0
                for c in range(d * (r - 1)):  # Lines only.
                    along += (bundles[g, j, 0, c] - rows[i, e, 0, c]) * rows[i, e, 1, c]
                    cosine += bundles[g, j, 1, c] * rows[i, e, 1, c]
                for c in range(d * (r - 1)):
                    squared += (bundles[g, j, 0, c] - rows[i, e, 0, c] - along * rows[i, e, 1, c]) ** 2
                    squared_sine += (bundles[g, j, 1, c] - cosine * rows[i, e, 1, c]) ** 2
                for c in range(d * (2 - r)):  # Points only.
                    value = rows[i, e, 0, c]
                    offset = bundles[g, j, 0, c] - (imputed[g, c] if incomplete and value != value else value)
                    squared += 0.0 if incomplete and offset != offset else offset**2
                gap = np.sqrt(squared) + widths[i, e, 0] + (widths[i, e, 1] + ROUNDING) * abs(along)
                sine = min(np.sqrt(squared_sine) + widths[i, e, 1] + ROUNDING * (r - 1), 1.0)
                if gap + lever * sine < best_gap + lever * best_sine:
                    best_gap, best_sine = gap, sine
            result[g, j, 0] = max(result[g, j, 0], best_gap)
            result[g, j, 1] = max(result[g, j, 1], best_sine)
    return result


@vector_kernel
def _radius_bound(
    rows: Floats, widths: Floats, centers: Floats, imputed: Floats, colors: Ints, factors: Floats
) -> float:
    """The largest, over the bundles, of the least bound that the formulas above give."""
    n, m, r, d = rows.shape
    largest = 0.0
    for i in range(n):
        least = np.inf
        for j in range(len(centers)):
            for e in range(max(colors[j], 0), m if colors[j] == ANY_COLOR else colors[j] + 1):
                along = to_anchor = to_flat = 0.0
                for c in range(d * (r - 1)):
                    along += (centers[j, c] - rows[i, e, 0, c]) * rows[i, e, 1, c]
                for c in range(d):
                    value = rows[i, e, 0, c]
                    offset = centers[j, c] - (value if value == value else imputed[j, c])
                    to_anchor += offset**2
                    to_flat += (offset - along * rows[i, e, 1, c] if r == 2 else offset) ** 2
                distance = min(np.sqrt(to_anchor), np.sqrt(to_flat) + widths[i, e, 1] * abs(along))
                if factors[j] * (widths[i, e, 0] + distance) < least:
                    least = factors[j] * (widths[i, e, 0] + distance)
        largest = max(largest, least)
    return largest
