"""Removing the trees that have left the window, and compacting old ones. aging.py says which and when."""

from msgspec.structs import replace

from corestream.data.items import joined
from corestream.data.node import Node
from corestream.methods.scheme import Scheme
from corestream.settings import Window
from corestream.trees.aging import (
    compacted_size,
    compaction_bucket,
    expiry_bucket,
    has_needless_nodes,
    may_be_unreduced,
)
from corestream.trees.head import NEVER, Tree
from corestream.trees.parts import WriteBuffer, fetch, fetch_readable, reserve_for_rewrite
from corestream.trees.segments import append_segment, unpack_leaves
from corestream.trees.transaction import Transaction

# One commit does at most this much. The stream then stays due, and the next commit goes on.
_MOST_EXPIRED_TREES = 2048
_MOST_COMPACTED_TREES = 32
_MOST_COMPACTED_BYTES = 32 * 2**20


def expire_and_compact(transaction: Transaction) -> None:
    """Does what is due by the trusted time, and records when more will be."""
    scheme = transaction.scheme
    window = scheme.settings.window
    if window is None or transaction.head.due > transaction.trusted_bucket:
        return
    _expire(transaction, window)
    _compact(transaction, window)
    transaction.recount()
    dues = (min(expiry_bucket(window, tree), compaction_bucket(scheme, tree)) for tree in transaction.trees())
    transaction.update(due=min(dues, default=NEVER))


def _expire(transaction: Transaction, window: Window) -> None:
    trees = transaction.trees()[:_MOST_EXPIRED_TREES]
    expired = [tree for tree in trees if expiry_bucket(window, tree) <= transaction.trusted_bucket]
    if any(tree.buffered for tree in expired):
        # In segments, the other buckets' items can later expire without a rewrite of the buffer. They are
        # reduced no sooner than in the buffer.
        transaction.flush_buffer(fewest_to_reduce=transaction.scheme.schedule.leaf)
    for tree in expired:
        transaction.remove(tree)
    for identity in transaction.origins.keys() - {tree.origin for tree in transaction.trees()}:
        del transaction.origins[identity]


def _compact(transaction: Transaction, window: Window) -> None:
    scheme = transaction.scheme
    current = transaction.trusted_bucket
    due = [
        t for t in transaction.trees() if compaction_bucket(scheme, t) <= current < expiry_bucket(window, t)
    ]
    bytes_read = 0
    for tree in due[:_MOST_COMPACTED_TREES]:
        if bytes_read >= _MOST_COMPACTED_BYTES:
            return
        bytes_read += sum(each.bytes for each in tree.readable)
        reserve_for_rewrite(bytes_read)
        if not has_needless_nodes(scheme, tree):
            transaction.put(
                _reduce_to_one_node(scheme, transaction.write_buffer, tree, current - tree.bucket)
            )
        elif scheme.settings.retain:
            transaction.put(unpack_leaves(scheme, transaction.write_buffer, tree))
        else:
            transaction.put(_unpack_unreduced_nodes(scheme, transaction.write_buffer, tree))


def _reduce_to_one_node(scheme: Scheme, write_buffer: WriteBuffer, tree: Tree, age: int) -> Tree:
    node = scheme.combined(fetch_readable(write_buffer, tree.readable), compacted_size(scheme, tree, age))
    return replace(tree, leaves=0, entries=(write_buffer.put_node(tree.origin, node, 0, 0),), segments=())


def _unpack_unreduced_nodes(scheme: Scheme, write_buffer: WriteBuffer, tree: Tree) -> Tree:
    """Moves the items of unreduced nodes to a segment. The others get a count, so none is read twice."""
    keys = [entry.key for entry in tree.roots if may_be_unreduced(scheme, entry)]
    nodes = dict(zip(keys, fetch(write_buffer, Node, keys, cache=False), strict=True))
    unreduced = {key: node.items for key, node in nodes.items() if node.exact}
    entries = tuple(
        replace(entry, count=nodes[entry.key].statistics.count) if entry.key in nodes else entry
        for entry in tree.entries
        if entry.key not in unreduced
    )
    tree = replace(tree, leaves=tree.leaves if entries else 0, entries=entries)
    return append_segment(scheme, write_buffer, tree, joined([*unreduced.values()])) if unreduced else tree
