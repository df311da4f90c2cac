"""The last reduction, which makes the coreset that users get: a first choice, extended by later items.

For `cells`, the first choice fits a pool of queries and is balanced against it. Later items are costed under
that same pool, and get their share of the places from rows that are dropped. The picks and the drops are
balanced against the errors so far, and the weights are raked once, at the end.

Later items that the pool does not suit are reduced together with the chosen ones, under a new pool. Other
methods have no pool, and always reduce them together.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.data.items import Items, joined
from corestream.data.tags import group_labels
from corestream.methods.cells import Pool, stratify
from corestream.methods.protection import protection_for
from corestream.methods.scheme import Scheme
from corestream.numerics.balancing import (
    Measure,
    Measured,
    balanced_rows,
    fit_measure,
    raked_weights,
    raking_factor,
)
from corestream.numerics.discrepancy import Errors
from corestream.numerics.repeats import draw_copies, group_copies
from corestream.numerics.sampling import LEAST_SHARE, Sample, absolute_weights, inclusion_probabilities

# The first choice is made among about this many items: few enough to cost under every query of a pool.
# Later items are thinned at the same rate for their weight, but not below FEWEST_CANDIDATES.
CANDIDATES = 16384
FEWEST_CANDIDATES = 256
# Later items need a new pool if they claim more than this share of the places, as a piece of the base would.
MAX_CLAIM = 1 / 7
# Each leaf of the k-d order holds about this many sampled rows.
SAMPLES_PER_LEAF = 0.5


@dataclass(frozen=True, eq=False)
class Balance:
    """How a choice stands under its pool. Arrays have one entry for each chosen row."""

    pool: Pool
    measure: Measure
    factor: Floats
    """The preconditioner of the raking."""
    unit: float
    """The total weight of the first choice. Errors and importance are of weights in this unit."""
    picks: tuple[Measured, ...]
    """The rows that each step picked. Later choices share them."""
    places: Ints
    """Positions among all the picks."""
    density: Floats
    """Importance for each unit of weight."""
    inclusion: Floats
    errors: Errors

    def measured(self) -> Measured:
        tables = np.concatenate([each.table for each in self.picks])
        return Measured(tables, np.concatenate([each.embedding for each in self.picks])).take(self.places)

    @property
    def nbytes(self) -> int:
        """Without what it shares with the choice that it extends."""
        own = (
            self.picks[-1].table,
            self.picks[-1].embedding,
            self.places,
            self.density,
            self.inclusion,
            *self.errors,
        )
        fitted = (
            self.pool.nbytes + self.measure.discrepancy.nbytes + self.factor.nbytes
            if len(self.picks) == 1
            else 0
        )
        return fitted + sum(array.nbytes for array in own)


@dataclass(frozen=True, eq=False)
class Choice:
    items: Items
    """With weights that are not yet raked."""
    total: float
    """The weight that they stand for."""
    balance: Balance | None = None
    """None for methods other than `cells`, and while no distinct item has been left out."""


def first_choice(scheme: Scheme, items: Items, size: int) -> Choice:
    total = float(items.weights.sum())
    if scheme.settings.method != "cells":
        return Choice(scheme.reduced(items, size)[0], total)
    most = _most_candidates(size)
    items = scheme.reduced(items, most)[0] if len(items) > 1.25 * most else scheme.distinct(items)[0]
    if len(items) <= size:
        return Choice(items, total)

    job = scheme.job(items, size, served=True)
    strata = stratify(job)
    pool = strata.random_queries(job.rng)
    measure, measured, importance = fit_measure(
        pool.costs(job.values), job.weights, strata.sensitivity, size, job.rng
    )
    probabilities = job.protection.probabilities(importance, size)
    order = job.protection.stratified(strata.order(probabilities, SAMPLES_PER_LEAF))
    errors = measure.discrepancy.no_errors()
    protected = job.protection.strata_of(slice(None))
    rows, errors = balanced_rows(
        measure.discrepancy, measured, job.weights, probabilities, order, errors, job.rng, protected
    )
    density = (importance / job.weights)[rows]
    picks = (measured.take(rows),)
    # The preconditioner is for the sample as it will be when later items have taken a quarter of its places.
    expected = np.minimum(probabilities, inclusion_probabilities(importance, size - size // 4))
    factor = raking_factor(picks[0].table, (job.weights / expected)[rows], expected[rows])
    balance = Balance(
        pool, measure, factor, total, picks, np.arange(len(rows)), density, probabilities[rows], errors
    )
    return Choice(_sampled(items, rows, probabilities), total, balance)


def refitted_choice(scheme: Scheme, choice: Choice, later: Items, size: int) -> Choice:
    """A first choice among the chosen and the later items. The chosen are heavier, so most of them stay."""
    chosen = served_items(choice)
    if scheme.settings.method == "cells":
        chosen, fresh = _with_copies(scheme, chosen, later)
        later = later.take(fresh)
    return first_choice(scheme, joined([chosen, later]), size)


def extended_choice(scheme: Scheme, choice: Choice, later: Items, size: int) -> Choice | None:
    """The choice for its items and the later ones, or None if those need a new pool."""
    old = choice.balance
    if old is None:
        return refitted_choice(scheme, choice, later, size)
    weight = float(later.weights.sum())
    total = choice.total + weight
    most = max(FEWEST_CANDIDATES, int(_most_candidates(size) * weight / total))
    later, thinning, _ = scheme.reduced(later, most)
    chosen, fresh = _with_copies(scheme, choice.items, later)
    if not len(fresh):
        return Choice(chosen, total, replace(old, picks=(*old.picks, old.picks[0].take(fresh))))

    job = scheme.job(later.take(fresh), len(fresh))
    # Light pieces get too few places to repay strata.
    strata = stratify(job) if most > FEWEST_CANDIDATES and len(fresh) > 1 else None
    measured, pool_density = old.measure.apply(old.pool.costs(job.values))
    own_density = 1 if strata is None else strata.sensitivity / job.weights
    density = np.r_[old.density, own_density + pool_density]

    m = len(chosen)
    both = joined([chosen, later.take(fresh)])
    weights = np.maximum(both.weights / old.unit, LEAST_SHARE)
    importance = weights * density
    protection = protection_for(both.tags, weights, size, served=True, uncounted=scheme.uncounted)
    probabilities = protection.probabilities(importance, size)
    picking = probabilities[m:] = _with_sum(probabilities[m:], round(probabilities[m:].sum()))
    # A candidate stands for 1 / thinning items, each of which can claim one place.
    claims = np.minimum(importance[m:] * size / importance[:m].sum(), 1 / thinning[fresh])
    if max(claims.sum(), picking.sum()) > MAX_CLAIM * size:
        return None
    keeping = probabilities[:m] = _with_sum(probabilities[:m], size - round(picking.sum()))
    if not keeping.all():
        return None

    later_order = np.arange(len(fresh)) if strata is None else strata.order(picking, SAMPLES_PER_LEAF)
    order = protection.stratified(np.r_[np.arange(m), m + later_order])
    draw = partial(balanced_rows, old.measure.discrepancy, rng=job.rng)
    # Dropping is sampling too: a row is drawn with probability 1 - p, and then has the weight -w / p.
    draw_old = partial(draw, old.measured(), strata=protection.strata_of(slice(m)))
    dropped, errors = draw_old(weights[:m] * (1 - 1 / keeping), 1 - keeping, order[order < m], old.errors)
    draw_later = partial(draw, measured, strata=protection.strata_of(slice(m, None)))
    picked, errors = draw_later(weights[m:], picking, order[order >= m] - m, errors)
    kept = np.delete(np.arange(m), dropped)
    rows = np.r_[kept, m + picked]
    balance = replace(
        old,
        picks=(*old.picks, measured.take(picked)),
        places=np.r_[old.places[kept], sum(map(len, old.picks)) + np.arange(len(picked))],
        density=density[rows],
        inclusion=np.r_[old.inclusion[kept], np.ones(len(picked))] * probabilities[rows],
        errors=errors,
    )
    return Choice(_sampled(both, rows, probabilities), total, balance)


def served_items(choice: Choice) -> Items:
    """The chosen items with their final weights."""
    items = choice.items
    if (balance := choice.balance) is None:
        return items
    shares = np.maximum(items.weights / choice.total, LEAST_SHARE)
    errors = balance.errors.pool * (balance.unit / choice.total)
    raked = raked_weights(balance.measured().table, shares, balance.inclusion, errors, balance.factor)
    sample = Sample(np.arange(len(items)), raked, balance.inclusion)
    return replace(items, weights=absolute_weights(sample, items.weights, choice.total))


def _most_candidates(size: int) -> int:
    return max(CANDIDATES, 4 * size)


def _with_sum(probabilities: Floats, places: int) -> Floats:
    """The probabilities with those below 1 scaled, so that all sum to `places`."""
    scaled = probabilities.copy()
    if (uncertain := probabilities < 1).any():
        scaled[uncertain] = inclusion_probabilities(
            probabilities[uncertain], places - int((~uncertain).sum())
        )
    return scaled


def _sampled(items: Items, rows: Ints, probabilities: Floats) -> Items:
    return replace(items.take(rows), weights=items.weights[rows] / probabilities[rows])


def _with_copies(scheme: Scheme, chosen: Items, later: Items) -> tuple[Items, Ints]:
    """The chosen items, with the weight of their copies among the later ones; and the other later rows.

    A copy takes its item's place by its share of their weight, so that indices and ids stay a fair sample.
    """
    m = len(chosen)
    both = joined([chosen, later])
    firsts, groups = group_copies(
        np.column_stack([both.values.reshape(len(both), -1), *group_labels(both.tags)])
    )
    targets = firsts[groups[m:]].clip(max=m)
    fresh = np.flatnonzero(targets == m)
    if len(fresh) == len(later):
        return chosen, fresh
    rows = np.r_[np.arange(m), m + np.flatnonzero(targets < m)]
    places = np.r_[np.arange(m), targets[targets < m]]
    drawn, weights = draw_copies(places, both.weights[rows], scheme.rng(both))
    return replace(both.take(rows[drawn]), weights=weights), fresh
