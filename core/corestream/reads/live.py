"""The served coreset, as a chain of choices: one for the base, and one more for each later piece.

A choice is named by the checksums of its pieces, and is a function of them alone. So the cache changes no
result: it only lets a read start from the last choice that a write has left as it was.
"""

from collections.abc import Hashable, Mapping
from itertools import chain

import xxhash

from corestream.cache import Scope
from corestream.data.items import Items, joined
from corestream.methods.scheme import Scheme
from corestream.methods.served import Choice, extended_choice, first_choice, served_items
from corestream.numerics.blas import serial_blas
from corestream.reads.pieces import Piece, Pieces
from corestream.trees.parts import bytes_in_memory
from corestream.work import checkpoint


@serial_blas()
def live_coreset(scheme: Scheme, pieces: Pieces, size: int, cache: Scope, reader: Hashable) -> Items:
    """Reads with the same `reader` follow each other, so each one's chain replaces the last in the cache."""
    key = ("choices", size, _name(b"", pieces.base))
    if (last := cache.get(("last choices", size, reader))) not in (None, key):
        cache.pop(last)
    cache.put(("last choices", size, reader), key, 0)

    links = _Chain(scheme, size, cache.get(key) or {})
    try:
        for piece in (pieces.base, *pieces.steps):
            links.add(piece)
        # Newest items that are unlike the others are added piece by piece, so that their new pool lasts.
        if len(pieces.newest) < 2 or not links.add([*chain(*pieces.newest)], may_refit=False):
            for piece in pieces.newest:
                links.add(piece)
    finally:  # A read that is stopped leaves its work to the next.
        cache.put(key, links.choices, sum(map(_bytes_of, links.choices.values())))
    return served_items(links.choices[links.name])


class _Chain:
    def __init__(self, scheme: Scheme, size: int, known: Mapping[bytes, Choice]) -> None:
        self._scheme = scheme
        self._size = size
        self._known = known
        self._parts: list[Items] = []
        self.choices: dict[bytes, Choice] = {}
        self.name = b""
        """Of the last choice."""

    def add(self, piece: Piece, may_refit: bool = True) -> bool:
        """Returns whether it did. The first piece, and one that the pool does not suit, need a refit."""
        checkpoint()
        name = _name(self.name, piece)
        choice = self._known.get(name)
        if choice is None and self.choices:
            choice = extended_choice(self._scheme, self.choices[self.name], joined(piece), self._size)
        if choice is None:
            if not may_refit:
                return False
            choice = first_choice(self._scheme, joined([*self._parts, *piece]), self._size)
        self._parts += piece
        self.choices[name] = choice
        self.name = name
        return True


def _name(earlier: bytes, piece: Piece) -> bytes:
    return xxhash.xxh3_128_digest(b"".join([earlier, *(part.checksum for part in piece)]))


def _bytes_of(choice: Choice) -> int:
    return bytes_in_memory(choice.items) + (choice.balance.nbytes if choice.balance else 0)
