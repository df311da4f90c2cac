"""Keeping reads over many trees quick: runs of them are reduced to one node, which is cached.

Trees stand at positions: buckets, or without a window, origins. A roll-up covers an aligned block of 8, 64,
512… positions, so any range needs a few dozen nodes, and a write or a moving range leaves most of them valid.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import xxhash

from corestream.cache import Scope
from corestream.data.items import Items
from corestream.data.node import Node
from corestream.methods.schedule import LONE_PER_NODE
from corestream.trees.forest import Forest
from corestream.trees.head import OWN, Entry, Origin, Tree
from corestream.trees.parts import fetched, node_bytes
from corestream.trees.windows import Span

_FAN = 8
# Up to this many nodes are read as they are.
_FEW_NODES = 32


@dataclass(frozen=True, eq=False)
class _Piece:
    """A node that a read needs: a stored one, or the roll-up of several pieces."""

    name: str
    """The same name always stands for the same node."""
    epoch: int
    key: str = ""
    origin: Origin | None = None
    children: Sequence["_Piece"] = ()


def nodes_of(forest: Forest, trees: Sequence[Tree], span: Span, cache: Scope) -> tuple[Node, ...]:
    """Nodes that together stand for the trees, with the indices that their items have in this stream."""
    pieces = _plan(forest, trees, span)
    # Stored nodes come first, as a writer may replace them while roll-ups are made.
    own = [piece for piece in pieces if piece.key and piece.origin is None]
    nodes = dict(zip(own, fetched(forest.source, Node, [piece.key for piece in own]), strict=True))
    others = [piece for piece in pieces if piece not in nodes]
    nodes.update(zip(others, _made(forest, others, cache, 0), strict=True))
    return tuple(nodes[piece] for piece in pieces)


def _plan(forest: Forest, trees: Sequence[Tree], span: Span) -> list[_Piece]:
    def stored(some: Sequence[Tree]) -> list[_Piece]:
        return [_stored(entry, forest.origins.get(tree.origin)) for tree in some for entry in tree.roots]

    if sum(len(tree.entries) for tree in trees) <= _FEW_NODES:
        return stored(trees)
    if forest.scheme.settings.window is None:
        ranks = {identity: rank for rank, identity in enumerate([*forest.origins, OWN])}
        positions, first, stop = [ranks[tree.origin] for tree in trees], 0, ranks[OWN]
    else:  # Blocks end before the newest bucket, where the writes go.
        positions, first, stop = [tree.bucket for tree in trees], span.first, trees[-1].bucket
    at: dict[int, list[_Piece]] = {}
    for position, group in groupby(zip(positions, trees, strict=True), lambda pair: pair[0]):
        here = [tree for _, tree in group]
        others = _bundled(stored([tree for tree in here if tree.origin != OWN]))
        at[position] = others + stored([tree for tree in here if tree.origin == OWN])
    blocks = [_block(at, start, width) for start, width in _aligned(max(first, min(at)), stop)]
    return [piece for block in blocks for piece in block] + at.get(stop, [])


def _aligned(start: int, stop: int) -> Iterator[tuple[int, int]]:
    """(start, width) of the fewest aligned blocks that make up a range."""
    while start < stop:
        width = 1
        while start % (width * _FAN) == 0 and start + width * _FAN <= stop:
            width *= _FAN
        yield start, width
        start += width


def _block(at: Mapping[int, list[_Piece]], start: int, width: int) -> list[_Piece]:
    if width == 1:
        return at.get(start, [])
    step = width // _FAN
    pieces = [piece for first in range(start, start + width, step) for piece in _block(at, first, step)]
    return [_rolled(_bundled(pieces))] if pieces else []


def _bundled(pieces: list[_Piece]) -> list[_Piece]:
    """At most 8 pieces for the same items."""
    while len(pieces) > _FAN:
        pieces = [_rolled(pieces[start : start + _FAN]) for start in range(0, len(pieces), _FAN)]
    return pieces


def _stored(entry: Entry, origin: Origin | None) -> _Piece:
    last = entry.last if origin is None else origin.index_here(entry.last)
    return _Piece(f"{entry.key}@{last}", entry.epoch, entry.key, origin)


def _rolled(pieces: Sequence[_Piece]) -> _Piece:
    if len(pieces) == 1:
        return pieces[0]
    name = xxhash.xxh3_128_hexdigest(" ".join(piece.name for piece in pieces).encode())
    return _Piece(f"roll-up {name}", max(1, *(piece.epoch for piece in pieces)), children=pieces)


def _made(forest: Forest, pieces: Sequence[_Piece], cache: Scope, depth: int) -> list[Node]:
    nodes = {piece: node for piece in pieces if (node := cache.get(piece.name)) is not None}
    lacking = [piece for piece in pieces if piece not in nodes]
    stored = iter(fetched(forest.source, Node, [piece.key for piece in lacking if piece.key], keep=False))
    for piece in lacking:
        if piece.key:
            nodes[piece] = _renumbered(next(stored), piece.origin)
        else:
            children = _made(forest, piece.children, cache, depth + 1)
            nodes[piece] = forest.scheme.merged(
                children, LONE_PER_NODE * forest.scheme.schedule.node(piece.epoch)
            )
        # Below the top, only those that are dear to make again are kept, or they would fill the cache.
        if depth == 0 or (depth == 1 and any(child.children for child in piece.children)):
            cache.put(piece.name, nodes[piece], node_bytes(nodes[piece]))
    return [nodes[piece] for piece in pieces]


def _renumbered(node: Node, origin: Origin | None) -> Node:
    if origin is None:
        return node

    def here(items: Items) -> Items:
        return replace(items, indices=origin.indices_here(items.indices))

    return replace(node, items=here(node.items), cover=replace(node.cover, items=here(node.cover.items)))
