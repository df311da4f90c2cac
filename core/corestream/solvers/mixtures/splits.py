"""Ways in which the rows of one component might fall into two groups.

They are looked for in whitened coordinates, and every random choice is a choice of a row. So turning the
rows, or changing the units or the order of their columns, changes no proposal. The exceptions are
where the axes themselves say something: columns of few values, a column in which many rows have one value,
and wide rows.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from corestream.arrays import Floats, Ints, sums_by
from corestream.numerics.deferred import scipy
from corestream.numerics.sampling import draw_rows
from corestream.solvers.mixtures.evidence import Observations
from corestream.solvers.mixtures.widths import Widths, shared_part

Mask = NDArray[np.bool_]

_DIRECTIONS = 8
_PURSUIT_STEPS = 6
_POWER_STEPS = 4
# Cuts are tried between _CUT_BINS bins, which span _CUT_REACH deviations each way. Each side of a cut has at
# least _LEAST_SIDE of the weight.
_CUT_BINS = 64
_CUT_REACH = 4.0
_LEAST_SIDE = 1e-3
# Dense spots are looked for among _CROWD_ROWS rows, by the distance to the _CROWD_NEIGHBOUR-th nearest.
_CROWD_ROWS = 256
_CROWD_NEIGHBOUR = 3
# Tails are heavy if E[r⁴] / E[r²]² - 1 is this many times a Gaussian's.
_HEAVY_TAILS = 1.2
# With fewer items per squared column than this, whitening hides clusters among the sample's noise.
_ITEMS_PER_SQUARED_COLUMN = 4
# A split by one value of a column is tried if this share of a component's distinct rows have that value.
_TIED_SHARE = 0.1
# A column is coarse if its step's variance is above this share of its own: it has six values or fewer.
_COARSE = 0.025
# Neither side of a cut counts as narrower than this share of the component's variance.
_NARROWEST = 1e-12


def propose_splits(
    data: Observations, mean: Floats, covariance: Floats, widths: Widths, rng: np.random.Generator
) -> Iterator[Mask]:
    """One side of each split, for rows with this mean and covariance. A mask may be empty or full."""
    offsets = data.rows - mean
    whitener = widths.whiteners(covariance[None])[0]
    white = widths.whiten(offsets, whitener)
    squared = np.einsum("nd,nd->n", white, white)
    starts = draw_rows(data.weights, _DIRECTIONS, rng)
    variances = widths.diagonals(widths.blur(covariance[None]))[0]

    fine = np.flatnonzero(widths.step_variances <= _COARSE * variances)
    if 0 < len(fine) < len(mean):
        # Flags and small counts look less Gaussian than clusters do, so they would draw every direction.
        # Half of the directions are kept to the other columns.
        own = widths.select(fine)
        block = covariance[np.ix_(fine, fine)] if widths.matrices else covariance[:, fine]
        fine_whitener = own.whiteners(block[None])[0]
        fine_white = own.whiten(offsets[:, fine], fine_whitener)
        views = [(white, whitener, starts[::2], widths), (fine_white, fine_whitener, starts[1::2], own)]
    else:
        views = [(white, whitener, starts, widths)]
    along, blur = zip(*(_project(data.weights, *view) for view in views), strict=True)
    yield _best_cut(np.concatenate(along), data.weights, np.concatenate(blur))
    if widths.matrices and data.effective_items < _ITEMS_PER_SQUARED_COLUMN * len(mean) ** 2:
        yield offsets @ _widest(offsets, data.weights, offsets[starts[:1]])[0] > 0
    ball, gain = _best_ball(white, squared, data, widths.parameters, rng)
    if gain > 0:
        yield ball
    # A Gaussian has E[r⁴] = (1 + 2/d) E[r²]². Heavier tails suggest a core in a halo, or groups that cross.
    relative = squared / (squared.max() or 1)
    typical = data.weights @ relative
    if data.weights @ relative**2 > (1 + 2 * _HEAVY_TAILS / len(mean)) * typical**2:
        yield relative > typical
    yield from _ties(data, variances, widths)


def _project(
    weights: Floats, white: Floats, whitener: Floats, starts: Ints, widths: Widths
) -> tuple[Floats, Floats]:
    """The rows' places (q, n) along the directions that are reached from the rows `starts`, and the variance
    (q,) that the columns' steps add along each."""
    if widths.matrices:
        directions = _least_gaussian(white, weights, white[starts])
        blur = (directions @ whitener) ** 2 @ widths.row_variances
    else:
        directions = _widest(white, weights, white[starts])
        blur = (directions * whitener) ** 2 @ widths.row_variances
    return directions @ white.T, blur


def _unit(directions: Floats) -> Floats:
    """Each row scaled to length 1, or left at 0."""
    return np.asarray(
        directions / np.maximum(np.hypot.reduce(directions, 1, keepdims=True, initial=0), 1e-300)
    )


def _widest(rows: Floats, weights: Floats, starts: Floats) -> Floats:
    """Directions (q, d) of large variance, by power iteration from `starts`."""
    directions = _unit(starts)
    for _ in range(_POWER_STEPS):
        directions = _unit(directions @ rows.T * weights @ rows)
    return directions


def _least_gaussian(white: Floats, weights: Floats, starts: Floats) -> Floats:
    """Directions (q, d) in which whitened rows look least like one Gaussian, by FastICA's iteration.

    The step is u ← E[z g(u·z)] - E[g'(u·z)] u. Half of the directions use g = tanh, which finds groups of
    like size. The others use g(y) = y², which finds skew, and so a small group beside a large one.
    """
    directions = _unit(starts)
    half = len(starts) // 2
    weighted = white * weights[:, None]
    for _ in range(_PURSUIT_STEPS):
        contrasts = directions @ white.T
        np.tanh(contrasts[:half], out=contrasts[:half])
        contrasts[half:] **= 2
        moved = contrasts @ weighted
        moved[:half] -= (1 - contrasts[:half] ** 2 @ weights)[:, None] * directions[:half]
        directions = _unit(moved)
    return directions


def _best_cut(along: Floats, weights: Floats, blur: Floats) -> Mask:
    """The threshold on one row of `along` (q, n) whose two sides are most unlike those of a Gaussian.

    A cut's gain is the log-likelihood of its sides as two Gaussians, Σ mass × ln(mass / deviation), less that
    of the whole. Cutting a true Gaussian loses by this measure, so that loss is added back. Otherwise groups
    that overlap would never be cut apart. `blur` (q,) is added to every variance.
    """
    q = len(along)
    along = along / np.sqrt(along**2 @ weights + blur + _NARROWEST)[:, None]
    bins = ((along + _CUT_REACH) * (_CUT_BINS / 2 / _CUT_REACH)).clip(0, _CUT_BINS - 1).astype(np.int64)
    places = (bins + _CUT_BINS * np.arange(q)[:, None]).ravel()
    moments = weights * along
    terms = (np.tile(weights, q), moments.ravel(), (moments * along).ravel())
    below = np.array([sums_by(places, term, q * _CUT_BINS) for term in terms]).reshape(3, q, -1).cumsum(2)
    whole = below[:, :, -1:]
    floor = np.maximum(1 - whole[2], 0) + _NARROWEST
    # The same sums for a standard Gaussian that is cut at the same quantiles.
    mass = below[0].clip(_LEAST_SIDE, 1 - _LEAST_SIDE)
    thresholds = scipy.special.ndtri(mass)
    heights = np.exp(-(thresholds**2) / 2) / np.sqrt(2 * np.pi)
    normal = np.array([mass, -heights, mass - thresholds * heights])
    gains = (
        _log_likelihood(below, floor) + _log_likelihood(whole - below, floor) - _log_likelihood(whole, floor)
    )
    gains -= _log_likelihood(normal, floor) + _log_likelihood(
        np.array([1, 0, 1])[:, None, None] - normal, floor
    )
    direction, last = np.unravel_index(np.where(mass == below[0], gains, -np.inf).argmax(), gains.shape)
    return np.asarray(bins[direction] <= last)


def _log_likelihood(sums: Floats, floor: Floats) -> Floats:
    """Of one Gaussian, up to a constant: mass × ln(mass / deviation), from the sums of 1, y and y²."""
    mass = np.maximum(sums[0], _LEAST_SIDE)
    variances = np.maximum(sums[2] / mass - (sums[1] / mass) ** 2, 0) + floor
    return np.asarray(mass * np.log(mass / np.sqrt(variances)))


def _best_ball(
    white: Floats, squared: Floats, data: Observations, parameters: int, rng: np.random.Generator
) -> tuple[Mask, float]:
    """The ball of rows that holds the most weight beyond what the component expects there, and its gain.

    That is a rare group far out, a dense one inside, or a block of repeated readings.
    """
    weights = data.weights
    d = white.shape[1]
    outlying = draw_rows(weights * (squared / max(squared.max(), 1)) ** 2, 2, rng)
    repeated = (weights / data.item_weights).round(3).argmax()
    centers = np.r_[squared.argmax(), outlying, repeated, _crowded(white, squared, weights, rng)]
    distances = _distances(white, squared, centers, slice(None))
    order = np.argsort(distances, 1)[:, :-1]
    inside = weights[order]
    mass = inside.cumsum(1)
    items = mass**2 / np.maximum((inside * data.item_weights[order]).cumsum(1), 1e-300)
    variances = (inside * np.take_along_axis(distances, order, 1)).cumsum(1) / mass / d
    variances += shared_part(items) + _NARROWEST
    # The log-likelihood of the ball's rows under a round Gaussian of their own, less that under this one.
    gains = (
        mass * (np.log(mass) - d / 2 * np.log(variances) - d / 2) + (inside * squared[order]).cumsum(1) / 2
    )
    # The other rows lose the ball's share of the weight, and a new component must pay for its parameters.
    rest = np.maximum(1 - mass, 1e-300)
    gains += rest * np.log(rest) - parameters / 2 * mass / np.maximum(items, 1)
    center, last = np.unravel_index(gains.argmax(), gains.shape)
    mask = np.zeros(len(white), bool)
    mask[order[center, : last + 1]] = True
    return mask, float(gains[center, last])


def _crowded(white: Floats, squared: Floats, weights: Floats, rng: np.random.Generator) -> Ints:
    """Of some rows drawn by weight, the two whose neighbours are closest for the Gaussian's density there."""
    some = np.unique(draw_rows(weights, min(len(weights) // 4, _CROWD_ROWS) + 1, rng))
    rank = min(_CROWD_NEIGHBOUR, len(some) - 1)
    reach = np.partition(_distances(white, squared, some, some), rank, 1)[:, rank]
    return some[np.argsort(white.shape[1] * np.log(reach + _NARROWEST) - squared[some])[:2]]


def _distances(white: Floats, squared: Floats, these: Ints, those: Ints | slice) -> Floats:
    return np.maximum(squared[these, None] + squared[those] - 2 * white[these] @ white[those].T, 0)


def _ties(data: Observations, variances: Floats, widths: Widths) -> Iterator[Mask]:
    """The rows that share one value of a column, such as 0, where that would narrow the column most."""
    columns = np.sort(data.rows, 0)
    reach = max(2, int(_TIED_SHARE * len(data)))
    runs = columns[reach:] == columns[:-reach]
    tied = np.flatnonzero(runs.any(0))
    if len(tied):
        # The longest run of equal values is the one with the most matches `reach` places on.
        modes = [_mode(columns[reach:, c][runs[:, c]]) for c in tied]
        masks = data.rows[:, tied] == modes
        mass = data.weights @ masks
        gains = mass * (np.log(variances[tied]) - np.log(widths.row_variances[tied]))
        yield masks[:, np.where(masks.all(0), -np.inf, gains).argmax()]


def _mode(values: Floats) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])
