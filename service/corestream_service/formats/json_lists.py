"""Cutting a long JSON list between its items, without parsing it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

_BLOCK_BYTES = 65_536


@dataclass(frozen=True)
class Piece:
    text: memoryview
    """Whole items, with the commas between them."""
    items: int
    marks: int
    """Its brackets, braces and commas, which bound the objects that parsing makes."""


def pieces(text: memoryview) -> Iterator[Piece]:
    """Each has about one block and one item. Text within quotes is taken for structure."""
    inner, start, depth, carried = text[1:-1], 0, 0, 0
    for at in range(0, len(inner), _BLOCK_BYTES):
        codes = np.frombuffer(inner[at : at + _BLOCK_BYTES], np.uint8)
        folded = codes | 0x20  # Brackets become braces.
        places = np.flatnonzero((folded == ord("{")) | (folded == ord("}")) | (codes == ord(",")))
        found = folded[places]
        steps = (found == ord("{")).view(np.int8) - (found == ord("}")).view(np.int8)
        gaps = np.flatnonzero((steps.cumsum() == -depth) & (steps == 0))
        depth += int(steps.sum())
        if len(gaps):
            end = at + int(places[gaps[-1]])
            yield Piece(inner[start:end], len(gaps), carried + int(gaps[-1]))
            start, carried = end + 1, -int(gaps[-1])
        carried += len(places)
    yield Piece(inner[start:], 1, carried)


def most_marks(numbers: int) -> int:
    """More than a piece has if no item has more than these numbers."""
    return 2 * _BLOCK_BYTES + 8 * numbers
