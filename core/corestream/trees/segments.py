"""Adding any number of items to the trees of any number of buckets, in a commit of bounded size.

A node carries a cover and a covariance beside its sample, so a node of few items is far larger than they
are. Few items are therefore stored as they were sent, as a segment of their tree. As in a log-structured
merge tree, a new segment is joined with the newest ones of about its size, which keeps their number
small. Once a join has enough items to gain from reduction, it becomes a leaf.
"""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from corestream.data.items import Items, joined
from corestream.methods.scheme import Scheme
from corestream.trees.head import Segment, Tree
from corestream.trees.id_pages import put_id_pages
from corestream.trees.parts import WriteBuffer, fetch, reserve_for_rewrite
from corestream.trees.tree import push_leaf, split_into_leaves, stored_leaves

# A stored segment is joined with new items if it has at most this many times as many,
_JOIN_RATIO = 2
# or if it is so small that its key and its framing weigh on it.
_SMALL_SEGMENT_BYTES = 4096
# Joins rewrite at most max(this many leaves, the new items) of stored items. The rest wait for later writes.
_REWRITTEN_LEAVES = 2


def add_to_trees(
    scheme: Scheme, write_buffer: WriteBuffer, additions: Sequence[tuple[Tree, Items]], fewest_to_reduce: int
) -> Iterator[Tree]:
    """Each tree with its new items, in a segment or in leaves. The trees' totals are not changed."""
    plan = _plan_joins(scheme, additions)
    rewritten = [segment for tree, _, kept in plan for segment in tree.segments[kept:]]
    new_bytes = scheme.item_bytes * sum(len(items) for _, items in additions)
    reserve_for_rewrite(new_bytes + sum(segment.bytes for segment in rewritten))
    keys = [segment.key for segment in rewritten]
    stored = dict(zip(keys, fetch(write_buffer, Items, keys, cache=False), strict=True))
    for tree, new, kept in plan:
        items = joined([*(stored.pop(segment.key) for segment in tree.segments[kept:]), new])
        tree = replace(tree, segments=tree.segments[:kept])
        if len(items) < fewest_to_reduce:
            tree = append_segment(scheme, write_buffer, tree, items)
        else:
            for leaf in split_into_leaves(scheme, items):
                tree = push_leaf(scheme, write_buffer, tree, leaf)
        yield tree


def _plan_joins(scheme: Scheme, additions: Sequence[tuple[Tree, Items]]) -> list[tuple[Tree, Items, int]]:
    """Each addition, with how many of its tree's segments stay as they are. The others join the new items."""
    budget = max(_REWRITTEN_LEAVES * scheme.schedule.leaf, sum(len(items) for _, items in additions))
    small = _SMALL_SEGMENT_BYTES // scheme.item_bytes
    plan = []
    # Trees with the most segments come first, so that none is passed over for long.
    for tree, items in sorted(additions, key=lambda addition: -len(addition[0].segments)):
        count = len(items)
        kept = len(tree.segments)
        while kept and count < scheme.schedule.leaf:
            size = tree.segments[kept - 1].items
            if size > max(_JOIN_RATIO * count, small) or size > budget:
                break
            count += size
            budget -= size
            kept -= 1
        plan.append((tree, items, kept))
    return plan


def put_segment(scheme: Scheme, write_buffer: WriteBuffer, origin: str, items: Items) -> Segment:
    """`items` must not be empty. They are copied, as they may be a view of a large batch or of a user's."""
    key = write_buffer.put(origin, items.copied())
    return Segment(
        key,
        bytes=write_buffer.made[key].encoded.size,
        items=len(items),
        weight=float(items.weights.sum()),
        first=int(items.indices.min()),
        last=int(items.indices.max()),
        pages=put_id_pages(write_buffer, origin, key, items) if scheme.settings.retain else (),
    )


def append_segment(scheme: Scheme, write_buffer: WriteBuffer, tree: Tree, items: Items) -> Tree:
    """The tree with these items as its newest segment, if there are any."""
    if not len(items):
        return tree
    return replace(tree, segments=(*tree.segments, put_segment(scheme, write_buffer, tree.origin, items)))


def unpack_leaves(scheme: Scheme, write_buffer: WriteBuffer, tree: Tree) -> Tree:
    """A tree of a stream with `retain`, without its nodes, and with the items of its leaves in a segment."""
    keys = [leaf.key for leaf in stored_leaves(write_buffer, tree) if leaf.key]
    bare = replace(tree, leaves=0, entries=(), leaf_index="")
    if not keys:
        return bare
    return append_segment(scheme, write_buffer, bare, joined(fetch(write_buffer, Items, keys, cache=False)))
