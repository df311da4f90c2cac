"""The search for a Gaussian mixture, by splitting and merging components.

It starts from one component, and splits those that gain most until there are k. Each later round splits a
few more, merges as many of the pairs that are missed least, and is kept if the mixture gained. EM follows
every move. All of this runs on samples that favour light components and the rows that the mixture explains
worst, so that rare groups are in view.
"""

from dataclasses import dataclass, replace

import numpy as np

from corestream.arrays import Floats, Ints, sums_by
from corestream.geometry.gaussians import density_work
from corestream.numerics.distances import nearest_centers
from corestream.numerics.ordering import sort_by_label
from corestream.numerics.sampling import sample_along, shares
from corestream.solvers.kmeans import best_centers
from corestream.solvers.mixtures.em import EM, Components, Run
from corestream.solvers.mixtures.splits import propose_splits
from corestream.solvers.mixtures.widths import pooled
from corestream.work import report

# A sample has this many rows for each parameter, from _LEAST_ROWS to _AMPLE_ROWS, and at least
# _ROWS_PER_COMPONENT × k.
_ROWS_PER_PARAMETER = 6
_LEAST_ROWS = 4096
_AMPLE_ROWS = 8192
_ROWS_PER_COMPONENT = 384
# Steps of EM: on each proposed split, on the best of them, and on the whole mixture after a move.
_TRIAL_STEPS = 2
_SPLIT_STEPS = 4
_MOVE_STEPS = 8
_TOLERANCE = 1e-3
# The limit of work should last for this many moves.
_LEAST_MOVES = 32
# A split is tried in exchange for a merge if it gains at least this share of what the cheapest merge loses.
# EM recovers much of that loss where components overlap.
_PROMISING = 0.03
# A round succeeds if its gain is above max(_TOLERANCE, _NOISE × the mixture's optimism).
_NOISE = 0.1
_MOST_SUCCESSES = 12
# A mixture with more components than this starts from k-means, in the metric of half as many.
_MOST_GROWN = 32
# So does one with more components × columns than this, in the metric of _FEW_GROWN. Its local optima differ
# little, so its rounds fall in proportion.
_SMALL = 8192
_FEW_GROWN = 4
# The `power` of `Observations.evened` where items are scarce.
_EVENING_POWER = 0.75


@dataclass(frozen=True, eq=False)
class _Move:
    """Some components, and what would take their place."""

    replaced: Ints
    successors: Components
    gain: float
    """In nats per unit of the whole mixture's weight. A merge's is usually negative."""


def search(whole: EM, k: int, patience: int, rng: np.random.Generator) -> Components:
    """A start for EM on all the rows, with k components. It ends after `patience` rounds with no gain."""
    best = _split_and_merge(whole, k, patience, rng)
    if whole.widths.covariance_type != "tied" or len(best) == 1 or whole.work.spent > whole.work.limit / 8:
        return best
    # A tied covariance narrows only once most groups are apart, so a single split shows little of the gain.
    # Components with their own covariances gain from each split, and give a second start.
    full = replace(whole, widths=replace(whole.widths, covariance_type="full"))
    if whole.data.effective_items < k * full.widths.parameters:
        return best
    free = _split_and_merge(full, k, patience, rng)
    starts = (best, replace(free, covariances=pooled(free.weights, free.covariances)))
    return min((whole.run(start, _TRIAL_STEPS, _TOLERANCE) for start in starts), key=whole.score).components


def grown_components(k: int, columns: int) -> int:
    """How many components a search grows by splitting. If that is fewer than k, it goes on from k-means."""
    if k * columns > _SMALL:
        return min(k, _FEW_GROWN)
    return k if k <= _MOST_GROWN else _MOST_GROWN // 2


def _split_and_merge(whole: EM, k: int, patience: int, rng: np.random.Generator) -> Components:
    best = whole.fit_groups(np.ones((1, len(whole.data))))
    k = min(k, len(whole.data))
    if k == 1:
        return best
    # Half of the work is left for the steps on all the rows.
    em = replace(whole, work=replace(whole.work, limit=whole.work.limit / 2))
    if em.widths.matrices and em.data.effective_items < k * em.widths.parameters:
        # With fewer items than parameters, a row that stands for many bends its component to itself, and then
        # never leaves it. Evener weights bring more rows to bear.
        em = replace(em, data=em.data.evened(_EVENING_POWER))
    columns = len(em.widths.floor)
    grown = grown_components(k, columns)
    patience = int(patience * min(_SMALL / (k * columns), 1))
    best = _grow(_sample(em, best, grown, rng), best, grown, rng)
    if grown < k:
        best = _kmeans_start(_sample(em, best, k, rng), best, k, rng)
    failures = 0
    for number in range(_MOST_SUCCESSES + patience):
        if failures >= patience or len(best) == 1 or em.work.exhausted:
            break
        report("rounds of splits and merges", number)
        sample = _sample(em, best, k, rng)
        incumbent = _settle(sample, _grow(sample, best, k, rng))
        challenger = _exchange(sample, incumbent.components, rng)
        if challenger is None:
            best = incumbent.components
            failures += 2  # Nothing was even worth a try.
            continue
        gain = sample.score(incumbent) - sample.score(challenger)
        best = (challenger if gain > 0 else incumbent).components
        failures += gain < max(_TOLERANCE, _NOISE * (sample.score(incumbent) - incumbent.cost))
    whole.work.spend(em.work.spent - whole.work.spent)
    if em.data is not whole.data:
        best = replace(em, work=whole.work).run(best, _MOVE_STEPS, _TOLERANCE).components
    return best


def _grow(em: EM, components: Components, k: int, rng: np.random.Generator) -> Components:
    """Splits until there are k components, or none has two rows."""
    newest = len(components)
    while (count := len(components)) < k:
        report("components", count, k)
        # Each round adds at least a sixth, which keeps the number of rounds logarithmic in k.
        least = min(max(1, count // 6), k - count)
        # The newest components come last. The others had no split that gained, so they are tried second.
        moves = _splits(em, components, rng, first=count - newest)
        if newest < count and _gaining(moves) < least:
            moves = _splits(em, components, rng)
        if not moves:
            break
        moves = moves[: min(max(_gaining(moves), least), k - count)]
        components = _settle(em, _apply(components, moves)).components
        newest = 2 * len(moves)
    return components


def _kmeans_start(em: EM, coarse: Components, k: int, rng: np.random.Generator) -> Components:
    """k components on k-means centres, found in the metric that the `coarse` components share.

    Very many small groups look smooth from afar, so splitting would peel them off one at a time.
    """
    widths = em.widths
    shared = (
        coarse.covariances
        if len(coarse.covariances) == 1
        else widths.shared(coarse.covariances, coarse.items)
    )
    whitener = widths.whiteners(shared)[0]
    white = widths.whiten(em.data.rows - coarse.means[coarse.weights.argmax()], whitener)
    work = replace(em.work, limit=em.work.limit / 2)
    labels, _ = nearest_centers(white, best_centers(white, em.data.weights, k, 1, rng, work))
    em.work.spend(work.spent - em.work.spent)
    clusters = [rows for rows in _group(labels, k) if len(rows)]
    parts = [replace(em, data=em.data.subset(rows)).fit_groups(np.ones((1, len(rows)))) for rows in clusters]
    weights = np.array([em.data.weights[rows].sum() for rows in clusters])
    scatters = np.concatenate([part.covariances for part in parts])
    items = np.concatenate([part.items for part in parts])
    tied = widths.covariance_type == "tied"
    covariances = pooled(weights, scatters) if tied else widths.regularize(scatters, items, items)
    means = np.concatenate([part.means for part in parts])
    return _settle(em, Components(weights, means, covariances, items)).components


def _gaining(moves: list[_Move]) -> int:
    return sum(move.gain > 0 for move in moves)


def _exchange(em: EM, components: Components, rng: np.random.Generator) -> Run | None:
    """Makes the best few splits and then as many merges. None if no split is promising."""
    k = len(components)
    loss = -_merges(em, components, rng)[0].gain
    most = 1 + k // 5
    splits = [move for move in _splits(em, components, rng)[:most] if move.gain > _PROMISING * loss]
    if not splits:
        return None
    run = _settle(em, _apply(components, splits))
    if len(splits) < most:
        # Cutting a row of four groups in two gains little, until each half is cut again.
        further = _splits(em, run.components, rng, first=k - len(splits))[:most]
        if further := [move for move in further if move.gain > max(splits[0].gain, 0)]:
            run = _settle(em, _apply(run.components, further))
            splits = further
    while len(run.components) > k:
        cheapest, *others = _merges(em, run.components, rng)[: len(run.components) - k]
        # A costly merge waits, since a cheaper one may involve a component that is being merged now.
        merges = [cheapest, *(move for move in others if -move.gain < splits[0].gain)]
        run = _settle(em, _apply(run.components, merges))
    return run


def _settle(em: EM, components: Components) -> Run:
    """The steps of EM after a move. Large mixtures get fewer, so that the work lasts for all their moves."""
    k, d = components.means.shape
    step = density_work(len(em.data), k, d, em.widths.covariance_type)
    return em.run(components, min(_MOVE_STEPS, int(em.work.limit / _LEAST_MOVES / step)), _TOLERANCE)


def _sample(em: EM, components: Components, k: int, rng: np.random.Generator) -> EM:
    """EM on fewer rows: a third drawn by weight, a third evenly by component, and a third by misfit."""
    widths = em.widths
    size = min(_ROWS_PER_PARAMETER * k * widths.parameters, _AMPLE_ROWS)
    size = max(size, _LEAST_ROWS, k * max(_ROWS_PER_COMPONENT, 4 * widths.least_items))
    if len(em.data) <= size:
        return em
    labels, misfits = _assign(em, components, rng)
    weights = em.data.weights
    importance = weights + shares(weights / sums_by(labels, weights)[labels])
    importance += shares(weights * (misfits / max(misfits.max(), 1)) ** 2)
    order, _ = sort_by_label(labels, len(components))
    sample = sample_along(order, importance, weights, size, rng)
    return replace(em, data=em.data.subset(sample.rows, sample.probabilities))


def _assign(em: EM, components: Components, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """Draws each row's component by its responsibilities. Also gives how far its log-density is below that
    component's peak. The likeliest component would do worse: it cuts off the tails where components overlap.
    """
    density = em.density(components)
    draws = rng.random(len(em.data)) * em.data.weights
    labels = np.empty(len(draws), np.int64)
    log_densities = np.empty(len(draws))

    def draw(_: int, stretch: slice) -> None:
        log_densities[stretch], weighted = em.e_step(density, stretch)
        labels[stretch] = (weighted[:-1].cumsum(0) < draws[stretch]).sum(0)

    em.visit_rows(len(components), draw)
    return labels, np.nan_to_num(density.log_peaks[labels] - log_densities).clip(0)


def _members(em: EM, components: Components, rng: np.random.Generator) -> list[Ints]:
    return _group(_assign(em, components, rng)[0], len(components))


def _group(labels: Ints, k: int) -> list[Ints]:
    """The rows under each of k labels."""
    order, starts = sort_by_label(labels, k)
    return np.split(order, starts[1:-1])


def _local(em: EM, components: Components, rows: Ints) -> tuple[EM, Run, float]:
    """EM on these rows alone, their fit by one component, and their share of the weight."""
    share = float(em.data.weights[rows].sum())
    local = replace(em, data=em.data.subset(rows), outside=(max(1 - share, 0), components.covariances))
    return local, local.run(local.fit_groups(np.ones((1, len(rows)))), 1, 0), share


def _splits(em: EM, components: Components, rng: np.random.Generator, first: int = 0) -> list[_Move]:
    """The best split of each component from number `first` on, in order of gain. One row has no split."""
    moves = []
    for j, rows in enumerate(_members(em, components, rng)):
        if j < first or len(rows) < 2:
            continue
        local, single, share = _local(em, components, rows)
        parent = single.components
        trials = []
        for mask in propose_splits(local.data, parent.means[0], parent.covariances[0], em.widths, rng):
            if mask.any() and not mask.all():
                # The first row's side comes first, so that rounding cannot swap the two.
                sides = np.array([mask == mask[0], mask != mask[0]])
                trials.append(local.run(local.fit_groups(sides), _TRIAL_STEPS, _TOLERANCE))
                if em.work.exhausted:
                    break
        if not trials:  # Any split will do: the rows differ by less than their columns' steps.
            lone = np.arange(len(rows)) == 0
            trials.append(local.run(local.fit_groups(np.array([lone, ~lone])), 1, 0))
        pair = min(trials, key=local.score)
        if not pair.converged:
            pair = local.run(pair.components, _SPLIT_STEPS, _TOLERANCE)
        moves.append(_Move(np.array([j]), pair.components, share * (local.score(single) - local.score(pair))))
    return sorted(moves, key=lambda move: -move.gain)


def _merges(em: EM, components: Components, rng: np.random.Generator) -> list[_Move]:
    """Merges of components with their neighbours, from the least loss up. No two share a component."""
    members = _members(em, components, rng)
    moves = []
    for pair in _neighbours(em, components):
        rows = np.concatenate([members[j] for j in pair])
        apart = components.take(pair)
        if not len(rows):
            moves.append(_Move(pair, apart.take(apart.weights.argmax(0, keepdims=True)), np.inf))
            continue
        local, single, share = _local(em, components, rows)
        gain = local.score(local.run(apart, 1, 0)) - local.score(single)
        moves.append(_Move(pair, single.components, share * gain))
    taken = np.zeros(len(components), bool)
    chosen = []
    for move in sorted(moves, key=lambda move: -move.gain):
        if not taken[move.replaced].any():
            taken[move.replaced] = True
            chosen.append(move)
    return chosen


def _neighbours(em: EM, components: Components) -> Ints:
    """Pairs (p, 2): each component with the other one that is densest at its mean."""
    density = em.density(components)
    k, d = components.means.shape
    em.work.spend(density_work(k, k, d, em.widths.covariance_type))
    table = np.empty((k, k))
    for j in range(k):
        whitener = density.whiteners[j % len(density.whiteners)]
        offsets = components.means - components.means[j]
        with np.errstate(over="ignore", invalid="ignore"):
            white = em.widths.whiten(offsets, whitener)
            table[j] = np.fmax(density.log_peaks[j] - np.einsum("kd,kd->k", white, white) / 2, -1e300)
    np.fill_diagonal(table, -np.inf)
    return np.unique(np.sort(np.c_[np.arange(k), table.argmax(0)], 1), axis=0)


def _apply(components: Components, moves: list[_Move]) -> Components:
    kept = np.delete(np.arange(len(components)), np.concatenate([move.replaced for move in moves]))
    masses = np.array([components.weights[move.replaced].sum() for move in moves])
    new = [move.successors for move in moves]
    if len(components.covariances) == 1 and all(len(part.covariances) == 1 for part in new):
        # A tied covariance takes the change that each move made to it.
        covariances = np.mean([part.covariances for part in new], 0)
    else:
        covariances = np.concatenate([components.covariances[kept], *(part.covariances for part in new)])
    return Components(
        np.concatenate(
            [components.weights[kept], *(m * part.weights for m, part in zip(masses, new, strict=True))]
        ),
        np.concatenate([components.means[kept], *(part.means for part in new)]),
        covariances,
        np.concatenate([components.items[kept], *(part.items for part in new)]),
    )
