"""Rows that are rare only in a combination of two columns.

Flags and counts have one common value in many rows, so a fitted component can have no variance in them. A row
departs from such a value if it has another. If two departures seldom occur together, a row that has both may
suit no component at all, and cost a million times the usual, although its leverage is ordinary.
"""

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.numerics.sampling import shares

# A value is common if more than this share of the subsample has it: a whole component could sit there.
COMMON_SHARE = 0.1
MAX_COMMON_VALUES = 96
# A pair of departures is rare if less than this share of the weight has it. Others are well sampled anyway.
RARE_SHARE = 0.002
_SUBSAMPLE = 256
_CHUNK = 2048


def rare_pair_shares(rows: Floats, weights: Floats, rng: np.random.Generator) -> Floats | None:
    """(n,) shares that sum to 1, with an equal part for each rare pair. None if no pair is rare."""
    columns, values = _common_values(rows.take(rng.integers(len(rows), size=_SUBSAMPLE), 0))
    if len(columns) < 2:
        return None
    starts = range(0, len(rows), _CHUNK)
    departures = [rows[start : start + _CHUNK].take(columns, 1) != values for start in starts]
    pair_weights = np.zeros((len(columns), len(columns)))
    for start, chunk in zip(starts, departures, strict=True):
        scaled = chunk * np.sqrt(weights[start : start + _CHUNK, None]).astype(np.float32)
        pair_weights += scaled.T @ scaled
    rare = (pair_weights > 1e-30) & (pair_weights < RARE_SHARE)
    if not rare.any():
        return None
    # A row scores Σ 1 / pair weight over the rare pairs that it has.
    rarity = (rare / np.where(rare, pair_weights, 1)).astype(np.float32)
    flags = (chunk.astype(np.float32) for chunk in departures)
    scores = [np.einsum("ie,ie->i", chunk @ rarity, chunk) for chunk in flags]
    return shares(weights * np.concatenate(scores))


def _common_values(subsample: Floats) -> tuple[Ints, Floats]:
    """The column and the value of each common value, the most frequent first."""
    ordered = np.sort(subsample.T, 1)
    span = int(COMMON_SHARE * len(subsample))
    common = ordered[:, span:] == ordered[:, :-span]
    common[:, 1:] &= ordered[:, 1:-span] != ordered[:, : -span - 1]  # Only where its run starts.
    columns, positions = np.nonzero(common)
    values = ordered[columns, positions]
    first = np.argsort((ordered[columns] != values[:, None]).sum(1), kind="stable")[:MAX_COMMON_VALUES]
    return columns[first], values[first]
