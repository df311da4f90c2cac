"""Adding a batch."""

from collections.abc import Callable
from functools import partial

import msgspec
from msgspec.structs import replace

from corestream.data.items import Batch, Items, by_bucket
from corestream.methods.scheme import Scheme
from corestream.numerics.threads import together
from corestream.results import Receipt
from corestream.trees.forest import Draft
from corestream.trees.head import OWN, Head
from corestream.trees.tree import Leaf, epoch_of, leaves_of, pushed
from corestream.trees.windows import bucketed


class _Share(msgspec.Struct, frozen=True):
    """A batch's items of one bucket."""

    bucket: int
    count: int
    weight: float = 0.0
    waiting: int = 0
    leaves: tuple[Leaf, ...] = ()


class Prepared(msgspec.Struct, frozen=True):
    """A batch, with the work done that does not depend on its place in the stream."""

    count: int
    shares: tuple[_Share, ...]
    small: Items | None
    """A large batch goes whole into leaves. A small one joins the pending items."""

    def apply(self, draft: Draft) -> Receipt:
        head = draft.head
        for share in self.shares:
            tree = draft.tree((share.bucket, OWN, False))
            count, weight = tree.count + share.count, tree.weight + share.weight
            draft.put(tree := replace(tree, count=count, weight=weight, waiting=tree.waiting + share.waiting))
            for leaf in share.leaves:
                draft.put(tree := pushed(draft.scheme, draft.shop, tree, leaf, head.next_index))
        if self.small is not None:
            draft.hold(self.small.shifted(head.next_index))
            if draft.head.pending >= draft.scheme.schedule.leaf:
                draft.flush()
        draft.update(
            count=head.count + self.count,
            total_weight=head.total_weight + sum(share.weight for share in self.shares),
            next_index=head.next_index + self.count,
        )
        draft.stamp()
        return draft.receipt(self.count)


def prepare(scheme: Scheme, batch: Batch, head: Head, now: float) -> Prepared:
    """Reduces a large batch's leaves. `head` may be stale: that can cost time, but changes no result."""
    items, counts = bucketed(scheme.settings.window, batch, now)
    large = len(items) >= scheme.schedule.leaf
    shares = {bucket: _Share(bucket, count) for bucket, count in counts.items()}
    reductions: list[Callable[[], object]] = []
    for bucket, own in by_bucket(items):
        leaves = leaves_of(scheme, own) if large else []
        if leaves:
            earlier = sum(tree.leaves for tree in head.trees if tree.place == (bucket, OWN, False))
            reductions += [partial(leaf.node, scheme, epoch_of(i)) for i, leaf in enumerate(leaves, earlier)]
        weight, waiting = float(own.weights.sum()), 0 if large else len(own)
        shares[bucket] = _Share(bucket, counts[bucket], weight, waiting, tuple(leaves))
    together(reductions)
    return Prepared(batch.count, tuple(shares.values()), items if len(items) and not large else None)
