"""Cutting what a read retains into pieces that later writes seldom change, from the state alone.

The pieces fall in weight as the digits of a binary counter do. So a piece lasts for about as long as the
stream takes to grow by its weight, and an item is in a new piece a logarithmic number of times.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from corestream.data.items import Items

# A piece's share is its weight over that of all pieces up to it. The base ends with the last piece whose
# share is at least BASE_SHARE, and the steps with the last one whose share is at least STEP_SHARE.
BASE_SHARE = 1 / 8
STEP_SHARE = 1 / 128
# A piece joins the one before it unless that is this many times as heavy. It lies between the ratios of 1
# and 2 that equal leaves give, so that rounding decides nothing.
_FALL = 1.45

Piece = Sequence[Items]


@dataclass(frozen=True)
class Pieces:
    base: Piece
    steps: Sequence[Piece]
    newest: Sequence[Piece]
    """Too light to be worth a step each."""


def cut_into_pieces(nodes: Sequence[Items], raw: Items, sliding: bool) -> Pieces:
    """`nodes` and `raw` are oldest first, and not all empty. If `sliding`, the oldest items leave in time."""
    nodes = [node for node in nodes if len(node)]
    leaving: list[Items] = []
    if sliding:
        nodes, raw, leaving = _without_oldest(nodes, raw)
    pieces = [*_carried(nodes), *_binary_runs(raw)]
    weights = np.array([weight_of(piece) for piece in pieces])
    shares = weights / weights.cumsum()
    base, steps = (int(np.flatnonzero(shares >= least)[-1]) + 1 for least in (BASE_SHARE, STEP_SHARE))
    if leaving:
        pieces.insert(base + int((weights[base:steps] > weight_of(leaving)).sum()), leaving)
        steps += 1
    return Pieces([*chain(*pieces[:base])], pieces[base:steps], pieces[steps:])


def _carried(nodes: Sequence[Items]) -> list[Piece]:
    """Runs of nodes, each of which is at least _FALL times as heavy as the next."""
    runs: list[tuple[float, Piece]] = []
    for node in nodes:
        weight = weight_of([node])
        run = [node]
        while runs and runs[-1][0] < _FALL * weight:
            earlier_weight, earlier = runs.pop()
            weight += earlier_weight
            run = [*earlier, *run]
        runs.append((weight, run))
    return [run for _, run in runs]


def _binary_runs(raw: Items) -> list[Piece]:
    """A run of rows for each binary digit of their number."""
    count = len(raw)
    cuts = sorted({count >> digits << digits for digits in range(count.bit_length() + 1)})
    return [[raw.take(slice(start, end))] for start, end in pairwise(cuts)]


def _without_oldest(nodes: list[Items], raw: Items) -> tuple[list[Items], Items, list[Items]]:
    """Sets apart the items before a round index, so that the base stays until a window has slid past that.

    The index is a multiple of a power of two that is at most BASE_SHARE of the range of indices.
    """
    parts = [part for part in (*nodes, raw) if len(part)]
    first = min(int(part.indices.min()) for part in parts)
    last = max(int(part.indices.max()) for part in parts)
    grid = 1 << max(int((last - first) * BASE_SHARE).bit_length() - 1, 0)
    edge = -(-first // grid) * grid
    is_old = raw.indices < edge
    leaving = [node for node in nodes if node.indices.max() < edge]
    staying = [node for node in nodes if node not in leaving]
    if is_old.any():
        leaving.append(raw.take(np.flatnonzero(is_old)))
        raw = raw.take(np.flatnonzero(~is_old))
    return staying, raw, leaving


def weight_of(piece: Piece) -> float:
    return sum(float(part.weights.sum()) for part in piece)
