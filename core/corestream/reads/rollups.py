"""Keeping reads over many trees quick: runs of trees are reduced to one roll-up, which is cached.

Each tree has a position: its bucket, or without a window, the rank of its origin. A roll-up covers an aligned
block of 8, 64, 512… positions. So any range needs a few dozen roll-ups, and a write or a moving range leaves
most of them valid. A read first makes a plan from the manifest alone, and then loads what is not cached.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import xxhash

from corestream.cache import Scope
from corestream.data.items import Items, joined
from corestream.data.node import Node
from corestream.methods.schedule import LONE_PER_NODE
from corestream.methods.scheme import Scheme
from corestream.trees.forest import Forest
from corestream.trees.head import OWN, Entry, Origin, Segment, Tree
from corestream.trees.parts import bytes_in_memory, fetch, fetch_readable
from corestream.trees.windows import Span
from corestream.work import checkpoint

_FAN_IN = 8
# Up to this many stored parts are read as they are.
_FEW_PARTS = 32
# Up to this many raw items stay raw, as a node of them would be mostly its cover and its covariance. More
# become a node, so that their statistics are computed once and not by every read.
_MOST_RAW_ITEMS = 1024
# A window's segments are read exactly while they have no more items than this many leaves.
_EXACT_LEAVES = 2


@dataclass(frozen=True, eq=False)
class _Input:
    """One input of a read: a stored node or segment, or the roll-up of several inputs."""

    name: str
    """Its key in the cache. The same name always stands for the same items."""
    epoch: int
    raw_items: int | None
    """The number of its items, if they are all in segments."""
    stored: Entry | Segment | None = None
    origin: Origin | None = None
    children: Sequence["_Input"] = ()
    as_node: bool = False
    """Whether the segment is read as a node that has all its items."""


@dataclass(frozen=True)
class Extent:
    """Upper bounds on what `load_trees` holds."""

    parts: int
    items: int
    """In the parts that it returns."""
    rolled_at_once: int
    """The items that go into its largest roll-up."""


def extent_of(forest: Forest, trees: Sequence[Tree], span: Span) -> Extent:
    rolled = [0]

    def items_in(each: _Input) -> int:
        if each.stored:
            return each.stored.items
        rolled.append(items := sum(map(items_in, each.children)))
        return min(items, LONE_PER_NODE * forest.scheme.schedule.node(each.epoch))

    sizes = list(map(items_in, _plan(forest, trees, span)))
    return Extent(len(sizes), sum(sizes), max(rolled))


def load_trees(forest: Forest, trees: Sequence[Tree], span: Span, cache: Scope) -> list[Node | Items]:
    """Nodes and raw items that together stand for the trees, with the indices that they have here."""
    inputs = [_as_read(forest, trees, each) for each in _plan(forest, trees, span)]
    # The stream's own nodes are fetched first, as a writer may replace them while roll-ups are made.
    own = {each: each.stored.key for each in inputs if isinstance(each.stored, Entry) and each.origin is None}
    loaded: dict[_Input, Node | Items] = dict(
        zip(own, fetch(forest.source, Node, [*own.values()]), strict=True)
    )
    others = [each for each in inputs if each not in loaded]
    loaded.update(zip(others, _load(forest, others, cache, depth=0), strict=True))
    return [loaded[each] for each in inputs]


def _as_read(forest: Forest, trees: Sequence[Tree], each: _Input) -> _Input:
    """A long segment becomes a node, with a name of its own: roll-ups must get it raw, whatever is cached.

    Without a window, a stream's own segments are soon reduced, and are read raw as its buffer is.
    """
    is_long = isinstance(each.stored, Segment) and each.stored.items > _MOST_RAW_ITEMS
    is_own = forest.scheme.settings.window is None and each.origin is None
    if not is_long or is_own or _is_one_tree(forest, trees):
        return each
    return replace(each, name=f"node of {each.name}", as_node=True)


def _is_one_tree(forest: Forest, trees: Sequence[Tree]) -> bool:
    """Such a stream is read as its origin is, so that a restored one gives the same coreset."""
    return forest.scheme.settings.window is None and len(trees) == 1


def _plan(forest: Forest, trees: Sequence[Tree], span: Span) -> list[_Input]:
    longest = _longest_raw_segment(forest.scheme, trees)

    def stored(some: Sequence[Tree]) -> list[_Input]:
        inputs = [_stored(each, forest.origins.get(tree.origin)) for tree in some for each in tree.readable]
        return [_reduction_of([each]) if (each.raw_items or 0) > longest else each for each in inputs]

    parts = sum(len(tree.entries) + len(tree.segments) for tree in trees)
    if parts <= _FEW_PARTS or _is_one_tree(forest, trees):
        return stored(trees)
    # Blocks end before `newest`, the position that the writes go to.
    if forest.scheme.settings.window is None:
        ranks = {identity: rank for rank, identity in enumerate([*forest.origins, OWN])}
        positions = [ranks[tree.origin] for tree in trees]
        first = 0
        newest = ranks[OWN]
    else:
        positions = [tree.bucket for tree in trees]
        first = span.first
        newest = trees[-1].bucket
    by_position: dict[int, list[_Input]] = {}
    for position, group in groupby(zip(positions, trees, strict=True), lambda pair: pair[0]):
        here = [tree for _, tree in group]
        merged_in = _limit_to_fan_in(stored([tree for tree in here if tree.origin != OWN]))
        by_position[position] = merged_in + stored([tree for tree in here if tree.origin == OWN])
    blocks = _aligned_blocks(max(first, min(by_position)), newest)
    older = [each for start, width in blocks for each in _block(by_position, start, width)]
    return older + by_position.get(newest, [])


def _longest_raw_segment(scheme: Scheme, trees: Sequence[Tree]) -> float:
    """A read reduces longer segments. With `retain` each bucket can have nearly a leaf in segments."""
    raw_items = sum(segment.items for tree in trees for segment in tree.segments)
    if scheme.settings.window is None or raw_items <= _EXACT_LEAVES * scheme.schedule.leaf:
        return math.inf
    return LONE_PER_NODE * scheme.schedule.node(1)


def _aligned_blocks(start: int, stop: int) -> Iterator[tuple[int, int]]:
    """(start, width) of the fewest aligned blocks that make up a range."""
    while start < stop:
        width = 1
        while start % (width * _FAN_IN) == 0 and start + width * _FAN_IN <= stop:
            width *= _FAN_IN
        yield start, width
        start += width


def _block(by_position: Mapping[int, list[_Input]], start: int, width: int) -> list[_Input]:
    """The inputs of one position, or the one roll-up of a wider block."""
    if width == 1:
        return by_position.get(start, [])
    step = width // _FAN_IN
    inputs = [
        each for first in range(start, start + width, step) for each in _block(by_position, first, step)
    ]
    return [_roll_up(_limit_to_fan_in(inputs))] if inputs else []


def _limit_to_fan_in(inputs: list[_Input]) -> list[_Input]:
    """At most _FAN_IN inputs for the same items."""
    while len(inputs) > _FAN_IN:
        inputs = [_roll_up(inputs[start : start + _FAN_IN]) for start in range(0, len(inputs), _FAN_IN)]
    return inputs


def _stored(stored: Entry | Segment, origin: Origin | None) -> _Input:
    # A merged part keeps its key when its items get other indices here, so its name includes one of those.
    name = f"{stored.key}@{stored.last if origin is None else origin.index_here(stored.last)}"
    if isinstance(stored, Segment):
        return _Input(name, 1, stored.items, stored, origin)
    return _Input(name, stored.epoch, None, stored, origin)


def _roll_up(inputs: Sequence[_Input]) -> _Input:
    return inputs[0] if len(inputs) == 1 else _reduction_of(inputs)


def _reduction_of(inputs: Sequence[_Input]) -> _Input:
    name = "roll-up " + xxhash.xxh3_128_hexdigest(" ".join(each.name for each in inputs).encode())
    counts = [each.raw_items for each in inputs if each.raw_items is not None]
    raw_items = sum(counts) if len(counts) == len(inputs) else None
    if raw_items is not None and raw_items <= _MOST_RAW_ITEMS:  # So that one round trip fetches them all.
        inputs = [segment for each in inputs for segment in each.children or [each]]
    return _Input(name, max(1, *(each.epoch for each in inputs)), raw_items, children=inputs)


def _load(forest: Forest, inputs: Sequence[_Input], cache: Scope, depth: int) -> list[Node | Items]:
    """Those at depth 0 are what the read uses. Deeper ones are the children of a roll-up."""
    scheme = forest.scheme
    loaded = {each: part for each in inputs if (part := cache.get(each.name)) is not None}
    missing = [each for each in inputs if each not in loaded]
    stored = iter(fetch_readable(forest.source, [each.stored for each in missing if each.stored]))
    for each in missing:
        if each.stored:
            part = with_indices_here(next(stored), each.origin)
        else:
            checkpoint()
            children = _load(forest, each.children, cache, depth + 1)
            raw = [child for child in children if isinstance(child, Items)]
            if len(raw) == len(children) and sum(map(len, raw)) <= _MOST_RAW_ITEMS:
                part = joined(raw)
            else:
                part = scheme.combined(children, LONE_PER_NODE * scheme.schedule.node(each.epoch))
        if each.as_node and isinstance(part, Items) and len(part):
            part = scheme.leaf(part, len(part))
        # Below the top, only roll-ups of roll-ups are cached. The others are cheap, and would fill the cache.
        if depth == 0 or (depth == 1 and any(child.children for child in each.children)):
            cache.put(each.name, part, bytes_in_memory(part))
        loaded[each] = part
    return [loaded[each] for each in inputs]


def with_indices_here(part: Node | Items, origin: Origin | None) -> Node | Items:
    if origin is None:
        return part

    def renumbered(items: Items) -> Items:
        return replace(items, indices=origin.indices_here(items.indices))

    if isinstance(part, Items):
        return renumbered(part)
    cover = replace(part.cover, items=renumbered(part.cover.items))
    return replace(part, items=renumbered(part.items), cover=cover)
