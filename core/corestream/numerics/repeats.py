"""Rows that occur more than once, which one row can stand for with no error at all."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from corestream.arrays import Floats, Ints, Labels, Reals, sums_by
from corestream.numerics.allocation import empty
from corestream.numerics.compiled import kernel

_SUBSAMPLE = 1024
# With fewer repeats in the subsample, a search of all rows would not repay its time.
_WORTHWHILE = 8


def without_repeats(
    values: Floats, weights: Floats, rng: np.random.Generator, labels: Iterable[Labels] = ()
) -> tuple[Ints, Floats] | None:
    """One row for each distinct item and the weight of all its copies, or None if repeats are rare.

    The row is drawn from the copies by weight, so that its index and id are a fair sample of theirs.
    Items that differ in any of `labels` are distinct.
    """
    bits = values.reshape(len(values), -1).view(np.uint64)
    subsample = bits.take(rng.choice(len(bits), min(len(bits), _SUBSAMPLE), replace=False, shuffle=False), 0)
    if len(subsample) - len(_grouped(subsample)[0]) < min(_WORTHWHILE, len(subsample) / 64):
        return None
    groups = _grouped(bits)[1]
    if columns := list(labels):
        groups = _grouped(np.column_stack([groups, *columns]).view(np.uint64))[1]
    return draw_copies(groups, weights, rng)


def draw_copies(groups: Ints, weights: Floats, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """A row of each group, drawn by weight, and each group's weight. No group's number is unused."""
    totals = sums_by(groups, weights)
    rows = np.empty(len(totals), np.int64)
    return _drawn_copies(rows, groups, weights, totals * rng.random(len(totals))), totals


def group_copies(rows: Reals) -> tuple[Ints, Ints]:
    """The first place of each distinct row, in order of arrival, and each row's number among those."""
    return _grouped(_bits(rows))


def distinct_rows(rows: Reals) -> tuple[Ints, Ints]:
    """`group_copies` in the order of a hash: as good as random, however the rows were ordered."""
    firsts, groups = group_copies(rows)
    order = np.argsort(_hashes(_bits(rows[firsts])))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    return firsts[order], ranks[groups]


def _bits(rows: Reals) -> NDArray[np.uint64]:
    """The same for equal rows, of either width. The sum turns -0 into 0."""
    return np.add(rows, 0.0, dtype=np.float64).view(np.uint64)


@kernel
def _drawn_copies(rows: Ints, groups: Ints, weights: Floats, targets: Floats) -> Ints:
    """In each group, the row at which the running sum of its weights passes its target. Overwrites both
    `rows` and `targets`."""
    for i in range(len(groups)):
        if targets[groups[i]] >= 0:
            rows[groups[i]] = i
            targets[groups[i]] -= weights[i]
    return rows


@kernel
def _hashes(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    hashes = empty(len(bits), np.uint64)
    for i in range(len(bits)):
        state = np.uint64(0)
        for word in bits[i]:  # SplitMix64's step, fed with each word.
            state = (state ^ word) + np.uint64(0x9E3779B97F4A7C15)
            state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            state ^= state >> np.uint64(31)
        hashes[i] = state
    return hashes


@kernel
def _grouped(bits: NDArray[np.uint64]) -> tuple[Ints, Ints]:
    """The first of each distinct row, in order of arrival, and each row's number among those."""
    n, d = bits.shape
    slots = 2
    while slots < 2 * n:
        slots *= 2
    # An open-addressed hash table of the groups' numbers, with -1 in its free slots.
    table = empty(slots, np.int32)
    for position in range(slots):
        table[position] = -1
    found = 0
    firsts = empty(n, np.int64)
    groups = empty(n, np.int64)
    for i in range(n):
        code = np.uint64(0)  # Quicker than `_hashes`, and mixed enough to pick a slot.
        for c in range(d):
            code = (code ^ bits[i, c] ^ (bits[i, c] >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        slot = np.int64(code >> np.uint64(33)) & (slots - 1)
        while table[slot] >= 0:
            differences = 0
            other = firsts[table[slot]]
            for c in range(d):
                differences += bits[i, c] != bits[other, c]
            if not differences:
                break
            slot = (slot + 1) & (slots - 1)
        if table[slot] < 0:
            table[slot] = found
            firsts[found] = i
            found += 1
        groups[i] = table[slot]
    return firsts[:found], groups
