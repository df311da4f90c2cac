"""Rows that are rare only in a combination of columns.

Flags and counts sit at one value in many rows, so a fitted component can have no variance in them. A row that
leaves that value in two columns which seldom leave it together can then suit no component at all, and cost a
million times the usual, although its leverage is ordinary.
"""

import numpy as np

from corestream.arrays import Floats, Ints
from corestream.numerics.sampling import shares

# A value that this share of the probes has is one at which a whole component could sit.
USUAL = 0.1
# A pair that more of the weight has is well sampled anyway.
RARE = 0.002
MOST_EVENTS = 96
_PROBES = 256
_CHUNK = 2048


def rare_pair_shares(rows: Floats, weights: Floats, rng: np.random.Generator) -> Floats | None:
    """Shares that sum to 1, an equal part for each rare pair of departures; None if there is no such pair."""
    columns, values = _usual_values(rows.take(rng.integers(len(rows), size=_PROBES), 0))
    if len(columns) < 2:
        return None
    cuts = range(0, len(rows), _CHUNK)
    departures = [rows[cut : cut + _CHUNK].take(columns, 1) != values for cut in cuts]
    together = np.zeros((len(columns), len(columns)))
    for cut, departed in zip(cuts, departures, strict=True):
        rooted = departed * np.sqrt(weights[cut : cut + _CHUNK, None]).astype(np.float32)
        together += rooted.T @ rooted
    rare = (together > 1e-30) & (together < RARE)
    if not rare.any():
        return None
    rarity = (rare / np.where(rare, together, 1)).astype(np.float32)
    scores = [
        np.einsum("ie,ie->i", part @ rarity, part)
        for part in (each.astype(np.float32) for each in departures)
    ]
    return shares(weights * np.concatenate(scores))


def _usual_values(probes: Floats) -> tuple[Ints, Floats]:
    """Columns and values that many probes have, the most usual first."""
    ordered, span = np.sort(probes.T, 1), int(USUAL * len(probes))
    columns, places = np.nonzero(ordered[:, span:] == ordered[:, :-span])
    events, counts = np.unique(
        np.column_stack([columns, ordered[columns, places]]), axis=0, return_counts=True
    )
    events = events[np.argsort(-counts, kind="stable")[:MOST_EVENTS]]
    return events[:, 0].astype(np.int64), events[:, 1]
