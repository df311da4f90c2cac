"""When the tree of a bucket expires or is compacted, and to what size. maintenance.py does both."""

from corestream.methods.schedule import LONE_PER_NODE
from corestream.methods.scheme import Scheme
from corestream.settings import Window
from corestream.trees.clock import Reading, trusted_time
from corestream.trees.head import AT_ONCE, NEVER, Entry, Head, Tree
from corestream.trees.windows import bucket_at, span_of

# Ages, in buckets before the current one. Younger than RECENT_AGE, a tree stays whole. From then it is one
# node, as accurate alone as a plain stream. From OLD_AGE it is a smaller node, as old ones take most memory.
_RECENT_AGE = 3
_OLD_AGE = 121
# A tree is compacted only if it has this many times the new size, so that late rows seldom resample it.
_WORTH_COMPACTING = 1.5


def expiry_bucket(window: Window, tree: Tree) -> int:
    """The first bucket during which the tree is outside the window."""
    return tree.bucket + window.keep_buckets


def compaction_bucket(scheme: Scheme, tree: Tree) -> int:
    """The first bucket during which the tree would be smaller for being compacted."""
    if not (tree.entries or tree.segments):
        return NEVER
    if has_needless_nodes(scheme, tree):
        return AT_ONCE
    if scheme.settings.retain:
        return NEVER
    stored = sum(each.items for each in tree.readable)
    for age in (_RECENT_AGE, _OLD_AGE):
        size = compacted_size(scheme, tree, age)
        if stored >= _WORTH_COMPACTING * size and tree.count - tree.buffered >= scheme.break_even(size):
            return tree.bucket + age
    return NEVER


def compacted_size(scheme: Scheme, tree: Tree, age: int) -> int:
    """The size of the one node that a tree of this age is compacted to."""
    node = scheme.schedule.node(max([1, *(entry.epoch for entry in tree.entries)]))
    if age < _OLD_AGE:
        return LONE_PER_NODE * node
    return max(node // 2, min(node, 2 * scheme.schedule.served))


def has_needless_nodes(scheme: Scheme, tree: Tree) -> bool:
    """Whether the tree may have nodes of so few items that segments would be smaller.

    Format version 1 made a node of any number of items. With `retain`, deletions leave such nodes too.
    """
    if scheme.settings.retain:
        return bool(tree.leaf_index) and are_few_for_leaves(scheme, tree.count_in_nodes)
    return any(may_be_unreduced(scheme, entry) for entry in tree.roots)


def are_few_for_leaves(scheme: Scheme, count: int) -> bool:
    """With `retain`: whether leaves of this many items in all are better stored as a segment."""
    return count < scheme.fewest_to_reduce / 2  # Well below a new leaf, so that a few deletions undo nothing.


def may_be_unreduced(scheme: Scheme, entry: Entry) -> bool:
    """Whether this is a small node of format version 1, which does not record if it was reduced."""
    return not entry.count and entry.items < scheme.fewest_to_reduce


def is_maintenance_due(window: Window | None, head: Head, reading: Reading) -> bool:
    """Whether a tree is to be expired or compacted. It reads nothing but the head."""
    if window is None or not (head.trees or head.manifest):
        return False
    return head.due <= bucket_at(window, trusted_time(head, reading))


def has_current_totals(window: Window | None, head: Head, now: float) -> bool:
    """Whether the head's totals are sure to be those of the window at this time.

    They also count trees that have expired but are still stored, and any written while the clock was ahead.
    """
    if window is None or not (head.trees or head.manifest):
        return True
    current = bucket_at(window, now)
    newest = max((tree.bucket for tree in head.trees), default=current)
    return head.due > current and (newest <= current or newest in span_of(window, now))
