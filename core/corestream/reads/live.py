"""The served coreset, as a chain of choices: one for the base, and one more for each later piece.

A choice is named by the checksums of its pieces, and is a function of them alone. So the cache changes no
result: it only lets a read start from the last choice that a write has left as it was.
"""

from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import xxhash

from corestream.cache import Scope
from corestream.data.items import Items, joined
from corestream.methods.scheme import Scheme
from corestream.methods.served import Choice, extended_choice, first_choice, refitted_choice, served_items
from corestream.numerics.blas import serial_blas
from corestream.reads.pieces import Piece, cut_into_pieces, weight_of
from corestream.trees.parts import bytes_in_memory
from corestream.trees.retained import Retained
from corestream.work import checkpoint

# A piece that needs a new pool gets a choice from all items afresh if it adds this share of weight. That is
# up to three times as accurate as keeping the chosen rows, which lighter pieces do since they come often.
AFRESH_SHARE = 1 / 32


@serial_blas()
def live_coreset(retained: Retained, size: int, cache: Scope, reader: Hashable) -> Items:
    """Of more than `size` items. Each read's chain replaces that of the last one with the same `reader`."""
    scheme = retained.scheme
    if names := scheme.settings.tags:
        scheme = replace(scheme, uncounted=frozenset(names).difference(retained.tallies))
    selection = retained.selection
    if selection is None:
        return _follow_chain(scheme, retained.parts, size, cache, reader)
    # Every write changes the post-stratified weights, so the choices are made under the stored ones.
    stored = [part.take(np.flatnonzero(selection.where.matches(part))) for part in selection.whole.parts]
    kept = _follow_chain(scheme, stored, size, cache, (reader, selection.where))
    indices = np.concatenate([part.indices for part in stored])
    before, after = (np.concatenate([part.weights for part in parts]) for parts in (stored, retained.parts))
    order = np.argsort(indices, kind="stable")
    weights = kept.weights * (after / before)[order[np.searchsorted(indices, kept.indices, sorter=order)]]
    return replace(kept, weights=weights * (after.sum() / weights.sum()))


def _follow_chain(scheme: Scheme, parts: Sequence[Items], size: int, cache: Scope, reader: Hashable) -> Items:
    """`parts` are the items of each node, and then the raw ones."""
    pieces = cut_into_pieces(parts[:-1], parts[-1], sliding=scheme.settings.window is not None)
    name = _name(repr(sorted(scheme.uncounted)).encode(), pieces.base)
    key = ("choices", size, name)
    if (last := cache.get(("last choices", size, reader))) not in (None, key):
        cache.pop(last)
    cache.put(("last choices", size, reader), key, 0)

    known: Mapping[bytes, Choice] = cache.get(key) or {}
    choices = {name: known.get(name) or first_choice(scheme, joined(pieces.base), size)}
    parts_so_far = [*pieces.base]
    groups = deque([*([piece] for piece in pieces.steps), pieces.newest])
    try:
        while groups and (group := groups.popleft()):
            checkpoint()
            piece = [*chain(*group)]
            earlier = choices[name]
            next_name = _name(name, piece)
            choice = known.get(next_name) or extended_choice(scheme, earlier, joined(piece), size)
            if choice is None and len(group) > 1:
                # Piece by piece, so that a new pool outlasts the next write.
                groups.extend([each] for each in group)
                continue
            name = next_name
            parts_so_far += piece
            if choice is None and weight_of(piece) > AFRESH_SHARE * earlier.total:
                choice = first_choice(scheme, joined(parts_so_far), size)
            choices[name] = choice or refitted_choice(scheme, earlier, joined(piece), size)
    finally:  # A read that is stopped leaves its work to the next.
        cache.put(key, choices, sum(map(_bytes_of, choices.values())))
    return served_items(choices[name])


def _name(earlier: bytes, piece: Piece) -> bytes:
    return xxhash.xxh3_128_digest(b"".join([earlier, *(part.checksum for part in piece)]))


def _bytes_of(choice: Choice) -> int:
    return bytes_in_memory(choice.items) + (choice.balance.nbytes if choice.balance else 0)
