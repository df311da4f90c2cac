"""Deleting the items of a source's deletion log from a bucket that has expired there."""

import numpy as np
from msgspec.structs import replace

from corestream.arrays import Floats, Ints
from corestream.data.items import joined
from corestream.data.node import Node
from corestream.methods.removal import node_without
from corestream.methods.schedule import LONE_PER_NODE
from corestream.trees.deletion import Deletion, put_smaller_tree
from corestream.trees.deletion_log import indices_of, weights_of
from corestream.trees.head import LoggedDeletions, Tree
from corestream.trees.parts import fetch, reserve_for_rewrite
from corestream.trees.segments import append_segment
from corestream.trees.transaction import Transaction


def delete_logged(transaction: Transaction, entry: LoggedDeletions) -> int:
    """Returns how many items went. The stream must have been sent each item of the entry."""
    if not entry.indices:
        return 0
    indices = indices_of(entry)
    weights = weights_of(entry)
    main, from_buffer = ((entry.bucket, entry.origin, each) for each in (False, True))
    places = (main, from_buffer)
    retain = transaction.scheme.settings.retain
    count = sum(transaction.tree(place).count for place in places)
    if not retain:
        _unpack_nodes(transaction, transaction.tree(from_buffer))
    found = Deletion(indices).delete_from(transaction, [*map(transaction.tree, places)], indices)
    if not retain:
        weightless = int(np.count_nonzero(weights == 0))
        for place in places:
            weightless -= _uncount_weightless(transaction, transaction.tree(place), weightless)
        in_nodes = (weights > 0) & ~np.isin(indices, found)
        _delete_from_nodes(transaction, transaction.tree(main), indices[in_nodes], weights[in_nodes])
    return count - sum(transaction.tree(place).count for place in places)


def _nodes_of(transaction: Transaction, tree: Tree) -> list[Node]:
    reserve_for_rewrite(transaction.write_buffer.made_bytes + sum(entry.bytes for entry in tree.roots))
    return fetch(transaction.write_buffer, Node, [entry.key for entry in tree.roots], cache=False)


def _unpack_nodes(transaction: Transaction, tree: Tree) -> None:
    """Format version 1 stored a source's buffer as a node that was never reduced. It becomes a segment."""
    if nodes := _nodes_of(transaction, tree):
        bare = replace(tree, leaves=0, entries=())
        items = joined([node.items for node in nodes])
        transaction.put(append_segment(transaction.scheme, transaction.write_buffer, bare, items))


def _uncount_weightless(transaction: Transaction, tree: Tree, most: int) -> int:
    """Without `retain`, items of weight 0 are only counted. Returns how many of those the tree gave up."""
    if not most:
        return 0
    weightless = tree.count_in_nodes - sum(node.statistics.count for node in _nodes_of(transaction, tree))
    if lost := min(most, weightless):
        put_smaller_tree(transaction, tree, lost)
    return lost


def _delete_from_nodes(transaction: Transaction, tree: Tree, indices: Ints, weights: Floats) -> None:
    """Nothing tells which node stands for an item that was not sampled, so they become one node."""
    if not (len(indices) and tree.roots):
        return
    scheme = transaction.scheme
    nodes = _nodes_of(transaction, tree)
    whole = nodes[0] if len(nodes) == 1 else scheme.merged(nodes, sum(len(node.items) for node in nodes))
    node = node_without(scheme.kind, whole, indices, weights)
    size = LONE_PER_NODE * scheme.schedule.node(max(1, *(entry.epoch for entry in tree.roots)))
    if node is not None and len(nodes) > 1 and len(node.items) > size:
        node = scheme.merged([node], size)
    entries = () if node is None else (transaction.write_buffer.put_node(tree.origin, node, 0, 0),)
    lost = whole.statistics.count - sum(entry.count for entry in entries)
    put_smaller_tree(transaction, replace(tree, leaves=0, entries=entries), lost)
