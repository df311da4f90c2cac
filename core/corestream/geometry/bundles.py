"""Covers of sets, lines and incomplete rows, which bound the distance of every item from any centres.

A bundle has a few elements, each a flat through an anchor a, with a gap δ and a sine s. Every item that the
bundle stands for is within δ + s|q - a| of each point q of the element. With q the point that is nearest to
a centre c, the item is therefore within

    |c - q| + δ + s|q - a|,   and also within   |c - a| + δ,

of c. Each element gives a bound, and the least holds. Bundles are stored as (n, m, r·d + 2): flat, δ, s.
"""

import numpy as np
from numpy.typing import NDArray

from corestream.arrays import Floats, Ints
from corestream.geometry.balls import enclosing_balls, outermost
from corestream.geometry.flats import ANY_COLOR, Flats, Geometry, Sites
from corestream.geometry.lloyd import rough_centers
from corestream.limits import MAX_REACH
from corestream.numerics.compiled import vector_kernel

# Without colours any element gives a bound, and matching each against all takes time, so few are kept.
_ELEMENTS = 3
# More than rounding can add to a sine, or to a gap relative to the length along the line.
_ROUNDING = 1e-12


def bundled_items(flats: Flats, k: int, count: int) -> tuple[Ints, Floats]:
    """About `count` of the items, and a bundle for each. Bounds are tightest near k good centres."""
    return _bundled(flats, np.zeros((*flats.rows.shape[:2], 2)), flats.lengths, k, count)


def merged_bundles(
    geometry: Geometry, bundles: Floats, lengths: Ints, k: int, count: int
) -> tuple[Ints, Floats]:
    """About `count` of the bundles, widened to stand for all. `lengths` are those of their items."""
    return _bundled(*_unpacked(geometry, bundles), lengths, k, count)


def bundle_reach(geometry: Geometry, bundles: Floats, sites: Sites, factors: Floats) -> float:
    """No item of the bundles is farther than this from the nearest centre, with distances times `factors`."""
    flats, widths = _unpacked(geometry, bundles)
    return _reach(flats.rows, widths, sites.points, geometry.stand_ins(sites.points), sites.colors, factors)


def are_bundles(geometry: Geometry, bundles: Floats) -> bool:
    elements = geometry.set_size if geometry.colored else min(geometry.set_size, _ELEMENTS)
    if bundles.shape[1:] != (elements, (1 + geometry.lines) * geometry.dim + 2):
        return False
    flats, gaps, sines = bundles[:, :, :-2], bundles[:, :, -2], bundles[:, :, -1]
    # A colour that some member lacks has an infinite gap, but every set has the first.
    bounded = gaps[:, :1] if geometry.colored else gaps
    return bool(
        ((abs(flats) < MAX_REACH) | (np.isnan(flats) & geometry.holes)).all()
        and ((gaps >= 0) & (sines >= 0) & (sines <= 1)).all()
        and (bounded < MAX_REACH).all()
    )


def _unpacked(geometry: Geometry, bundles: Floats) -> tuple[Flats, Floats]:
    rows = np.ascontiguousarray(bundles[:, :, :-2]).reshape(*bundles.shape[:2], -1, geometry.dim)
    return Flats(geometry, rows), np.ascontiguousarray(bundles[:, :, -2:])


def _bundled(flats: Flats, widths: Floats, lengths: Ints, k: int, count: int) -> tuple[Ints, Floats]:
    geometry = flats.geometry
    if geometry.colored:  # A query may use any one colour, so members must be alike in all of them.
        features, lever = (
            np.where(np.isnan(flats.rows), flats.rows[:, :1], flats.rows).reshape(len(flats), -1),
            0.0,
        )
        owners, middles, _ = enclosing_balls(features, widths[:, 0, 0].copy(), count)
        picks, rows = outermost(features, owners, middles), middles.reshape(-1, *flats.rows.shape[1:])
        picks[owners[lengths.argmin()]] = lengths.argmin()  # It tells which queries serve every set.
    else:
        leading, anchors, lever = _anchored(flats, widths, k)
        features, radii = _features(flats.rows, widths, leading, anchors, lever)
        owners, middles, _ = enclosing_balls(features, radii, count)
        picks = outermost(features, owners, middles)
        rows = _elements(flats.take(picks), leading[picks], middles)
    if geometry.holes:  # A column that no member knows says nothing of where they are.
        rows[:, 0, 0][_unknown_to_all(flats.rows, owners, len(picks))] = np.nan
    stand_ins = geometry.stand_ins(rows[:, 0, 0].copy())
    spans = _widths(flats.rows, widths, owners, rows, stand_ins, geometry.colored, geometry.holes, lever)
    return picks, np.concatenate([rows.reshape(*rows.shape[:2], -1), spans], 2)


def _anchored(flats: Flats, widths: Floats, k: int) -> tuple[Ints, Floats, float]:
    """The element that each item is grouped by, and its anchor: where it is nearest to k good centres.

    Also the lever: how far from an anchor centres tend to be, which turns a sine into a length.
    """
    guides = rough_centers(flats, np.ones(len(flats)), k, np.random.default_rng(0))
    nearest = flats.nearest(guides)
    anchors = flats.feet(nearest.elements, guides.points.take(nearest.labels, 0))
    lever = (
        float(np.linalg.norm(anchors[:: 1 + len(flats) // 256].std(0)) + np.sqrt(nearest.squared.mean())) / 2
    )
    if not widths.any():
        return nearest.elements, anchors, lever
    # A bundle's other elements are wider than its first, and moving its anchor along a line would widen it.
    first = np.zeros(len(flats), np.int64)
    return first, anchors if flats.geometry.holes else flats.rows[:, 0, 0].copy(), lever


@vector_kernel
def _features(
    rows: Floats, widths: Floats, leading: Ints, anchors: Floats, lever: float
) -> tuple[Floats, Floats]:
    """Each leading element as a ball, about its anchor and, for a line, `lever` times its direction."""
    n, _, r, d = rows.shape
    features, radii = np.empty((n, r * d)), np.empty(n)
    for i in range(n):
        e, cosine = leading[i], 0.0
        radii[i] = widths[i, e, 0] + lever * widths[i, e, 1]
        for c in range(d):
            features[i, c] = anchors[i, c]
        for c in range(d * (r - 1)):
            cosine += rows[i, e, 1, c] * rows[0, leading[0], 1, c]
        for c in range(d * (r - 1)):
            features[i, d + c] = np.copysign(lever, cosine) * rows[i, e, 1, c]
    return features, radii


def _elements(kept: Flats, leading: Ints, middles: Floats) -> Floats:
    """For each bundle: a flat through the middle of its members, and other elements of its kept item."""
    geometry, (n, m) = kept.geometry, kept.rows.shape[:2]
    anchors, turns = middles[:, : geometry.dim], np.arange(min(m, _ELEMENTS))
    rows = np.empty((n, len(turns), *kept.rows.shape[2:]))
    for turn in turns:
        elements = (leading + turn) % kept.lengths
        rows[:, turn] = kept.rows[np.arange(n), elements]
        rows[:, turn, 0] = kept.feet(elements, anchors) if turn else anchors
    if geometry.lines:
        lengths = np.linalg.norm(middles[:, geometry.dim :], axis=1, keepdims=True)
        np.divide(middles[:, geometry.dim :], lengths, out=rows[:, 0, 1], where=lengths > 1e-140)
    return rows


@vector_kernel
def _unknown_to_all(rows: Floats, owners: Ints, count: int) -> NDArray[np.bool_]:
    unknown = np.ones((count, rows.shape[3]), np.bool_)
    for i in range(len(rows)):
        for c in range(rows.shape[3]):
            unknown[owners[i], c] &= np.isnan(rows[i, 0, 0, c])
    return unknown


@vector_kernel
def _widths(
    rows: Floats,
    widths: Floats,
    owners: Ints,
    kept: Floats,
    stand_ins: Floats,
    colored: bool,
    holes: bool,
    lever: float,
) -> Floats:
    """The gap and the sine of each element of `kept`, such that it stands for all that it owns."""
    n, m, r, d = rows.shape
    spans = np.zeros((len(kept), kept.shape[1], 2))
    for i in range(n):
        g = owners[i]
        for j in range(kept.shape[1]):
            best_gap, best_sine = np.inf, 0.0
            for e in range(j if colored else 0, j + 1 if colored else m):
                along = cosine = squared = sine = 0.0
                for c in range(d * (r - 1)):
                    along += (kept[g, j, 0, c] - rows[i, e, 0, c]) * rows[i, e, 1, c]
                    cosine += kept[g, j, 1, c] * rows[i, e, 1, c]
                for c in range(d * (r - 1)):
                    squared += (kept[g, j, 0, c] - rows[i, e, 0, c] - along * rows[i, e, 1, c]) ** 2
                    sine += (kept[g, j, 1, c] - cosine * rows[i, e, 1, c]) ** 2
                for c in range(d * (2 - r)):
                    value = rows[i, e, 0, c]
                    offset = kept[g, j, 0, c] - (stand_ins[g, c] if holes and value != value else value)
                    squared += 0.0 if holes and offset != offset else offset**2
                gap = np.sqrt(squared) + widths[i, e, 0] + (widths[i, e, 1] + _ROUNDING) * abs(along)
                sine = min(np.sqrt(sine) + widths[i, e, 1] + _ROUNDING * (r - 1), 1.0)
                if gap + lever * sine < best_gap + lever * best_sine:
                    best_gap, best_sine = gap, sine
            spans[g, j, 0], spans[g, j, 1] = max(spans[g, j, 0], best_gap), max(spans[g, j, 1], best_sine)
    return spans


@vector_kernel
def _reach(
    rows: Floats, widths: Floats, centers: Floats, stand_ins: Floats, colors: Ints, factors: Floats
) -> float:
    n, m, r, d = rows.shape
    reach = 0.0
    for i in range(n):
        least = np.inf
        for j in range(len(centers)):
            for e in range(max(colors[j], 0), m if colors[j] == ANY_COLOR else colors[j] + 1):
                along = direct = across = 0.0
                for c in range(d * (r - 1)):
                    along += (centers[j, c] - rows[i, e, 0, c]) * rows[i, e, 1, c]
                for c in range(d):
                    value = rows[i, e, 0, c]
                    offset = centers[j, c] - (value if value == value else stand_ins[j, c])
                    direct += offset**2
                    across += (offset - along * rows[i, e, 1, c] if r == 2 else offset) ** 2
                spread = min(np.sqrt(direct), np.sqrt(across) + widths[i, e, 1] * abs(along))
                if factors[j] * (widths[i, e, 0] + spread) < least:
                    least = factors[j] * (widths[i, e, 0] + spread)
        reach = max(reach, least)
    return reach
