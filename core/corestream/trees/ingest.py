"""Adding a batch. A batch smaller than a leaf joins the buffer, and any other goes straight to the trees."""

from collections.abc import Callable, Sequence
from functools import partial

import msgspec
from msgspec.structs import replace

from corestream.data.items import Batch, Items, by_bucket
from corestream.data.tag_input import check_tag_names
from corestream.methods.schedule import WeightedBudget
from corestream.methods.scheme import Scheme
from corestream.numerics.threads import together
from corestream.results import Receipt
from corestream.trees.budget import leaf_size
from corestream.trees.head import OWN, Head, Tree
from corestream.trees.transaction import Transaction
from corestream.trees.tree import Leaf, epoch_of, split_into_leaves
from corestream.trees.windows import assign_buckets


class _Share(msgspec.Struct, frozen=True):
    """What a batch adds to the tree of one bucket."""

    bucket: int
    count: int
    weight: float = 0.0
    buffered: int = 0
    leaves: tuple[Leaf, ...] = ()
    unreduced: Items | None = None
    """In place of leaves, if a large batch has few items in this bucket."""


class Prepared(msgspec.Struct, frozen=True):
    """A batch, with the work done that does not depend on its place in the stream. Indices count from 0."""

    count: int
    shares: tuple[_Share, ...]
    to_buffer: Items | None

    def apply(self, transaction: Transaction) -> Receipt:
        scheme = transaction.scheme
        head = transaction.head
        for share in self.shares:
            _add_share(transaction, share, head.next_index)
        few = {s.bucket: s.unreduced.shifted(head.next_index) for s in self.shares if s.unreduced is not None}
        if few:
            transaction.add_to_own_trees(few, scheme.fewest_to_reduce)
        if self.to_buffer is not None:
            transaction.append_to_buffer(self.to_buffer.shifted(head.next_index))
            if transaction.head.buffered >= scheme.schedule.leaf:
                transaction.flush_buffer(scheme.fewest_to_reduce)
        transaction.update(
            count=head.count + self.count,
            total_weight=head.total_weight + sum(share.weight for share in self.shares),
            next_index=head.next_index + self.count,
        )
        transaction.advance_stamp()
        return transaction.receipt(self.count)


def _add_share(transaction: Transaction, share: _Share, first_index: int) -> None:
    tree = _counting(transaction.tree((share.bucket, OWN, False)), share)
    transaction.put(tree)
    transaction.push_leaves(tree, share.leaves, first_index)


def _counting(tree: Tree, share: _Share) -> Tree:
    """The tree with the share in its totals."""
    return replace(
        tree,
        count=tree.count + share.count,
        weight=tree.weight + share.weight,
        buffered=tree.buffered + share.buffered,
    )


def _leaf_sizes(scheme: Scheme, tree: Tree, leaves: Sequence[Leaf]) -> list[int | None]:
    """The sizes that the tree's next leaves will be reduced to."""
    if isinstance(scheme.schedule, WeightedBudget):
        return [leaf_size(scheme.schedule, tree, leaf) for leaf in leaves]
    return [scheme.schedule.node(epoch_of(tree.leaves + i)) for i in range(len(leaves))]


def prepare(scheme: Scheme, batch: Batch, head: Head, now: float) -> Prepared:
    """Reduces a large batch's leaves. `head` may be stale: that can cost time, but changes no result."""
    if batch.count:
        check_tag_names(batch.items.tags, scheme.settings.tags)
    items, counts = assign_buckets(scheme.settings.window, batch, now)
    is_small = len(items) < scheme.schedule.leaf
    shares = {bucket: _Share(bucket, count) for bucket, count in counts.items()}
    reductions: list[Callable[[], object]] = []
    for bucket, own in by_bucket(items):
        share = _Share(bucket, counts[bucket], float(own.weights.sum()))
        if is_small:
            shares[bucket] = replace(share, buffered=len(own))
        elif len(own) < scheme.fewest_to_reduce:
            shares[bucket] = replace(share, unreduced=own)
        else:
            leaves = split_into_leaves(scheme, own)
            place = (bucket, OWN, False)
            tree = next((tree for tree in head.trees if tree.place == place), Tree())
            sizes = _leaf_sizes(scheme, _counting(tree, share), leaves)
            reductions += [
                partial(leaf.node, scheme, size) for leaf, size in zip(leaves, sizes, strict=True) if size
            ]
            shares[bucket] = replace(share, leaves=tuple(leaves))
    together(reductions)
    return Prepared(batch.count, tuple(shares.values()), items if len(items) and is_small else None)
