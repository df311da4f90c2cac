"""The served coreset, as a chain of choices: one for the base, and one more for each later piece.

A choice is named by the checksums of its pieces, and is a function of them alone. So the cache changes no
result: it only lets a read start from the last choice that a write has left as it was.
"""

from collections import deque
from collections.abc import Hashable, Mapping
from itertools import chain

import xxhash

from corestream.cache import Scope
from corestream.data.items import Items, joined
from corestream.methods.scheme import Scheme
from corestream.methods.served import Choice, extended_choice, first_choice, refitted_choice, served_items
from corestream.numerics.blas import serial_blas
from corestream.reads.pieces import Piece, Pieces
from corestream.trees.parts import bytes_in_memory
from corestream.work import checkpoint


@serial_blas()
def live_coreset(scheme: Scheme, pieces: Pieces, size: int, cache: Scope, reader: Hashable) -> Items:
    """Reads with the same `reader` follow each other, so each one's chain replaces the last in the cache."""
    name = _name(b"", pieces.base)
    key = ("choices", size, name)
    if (last := cache.get(("last choices", size, reader))) not in (None, key):
        cache.pop(last)
    cache.put(("last choices", size, reader), key, 0)

    known: Mapping[bytes, Choice] = cache.get(key) or {}
    choices = {name: known.get(name) or first_choice(scheme, joined(pieces.base), size)}
    waiting = deque([*([piece] for piece in pieces.steps), pieces.newest])
    try:
        while waiting and (group := waiting.popleft()):
            checkpoint()
            parts = [*chain(*group)]
            earlier = choices[name]
            next_name = _name(name, parts)
            choice = known.get(next_name) or extended_choice(scheme, earlier, joined(parts), size)
            if (
                choice is None and len(group) > 1
            ):  # Piece by piece, so that a new pool outlasts the next write.
                waiting.extend([piece] for piece in group)
                continue
            name = next_name
            choices[name] = choice or refitted_choice(scheme, earlier, joined(parts), size)
    finally:  # A read that is stopped leaves its work to the next.
        cache.put(key, choices, sum(map(_bytes_of, choices.values())))
    return served_items(choices[name])


def _name(earlier: bytes, piece: Piece) -> bytes:
    return xxhash.xxh3_128_digest(b"".join([earlier, *(part.checksum for part in piece)]))


def _bytes_of(choice: Choice) -> int:
    return bytes_in_memory(choice.items) + (choice.balance.nbytes if choice.balance else 0)
