"""The tree is Algorithm F.4, however the batches are cut and grouped into steps."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from corestream.data.items import Items, joined
from corestream.methods.scheme import scheme_for
from corestream.settings import parse_settings
from corestream.trees.clock import Reading
from corestream.trees.codec import (
    checksum_of,
    decode_items,
    decode_node,
    decode_part,
    encode_items,
    encode_part,
)
from corestream.trees.head import Head
from corestream.trees.ingest import prepare
from corestream.trees.step import step

LEAF = 60


@dataclass(frozen=True)
class Growing:
    """A different size in each epoch, so that a node made for the wrong epoch shows."""

    served = 8
    leaf = bulk_leaf = LEAF

    def node(self, epoch):
        return 16 + 2 * epoch

    def regions(self, size):
        return 256


def small_scheme(method="uniform"):
    return replace(scheme_for(parse_settings({"dim": 2, "k": 2, "method": method})), schedule=Growing())


class Store:
    """Keeps nothing but bytes, and only those that a change tells it to."""

    def __init__(self, scheme):
        self.scheme, self.head, self.nodes, self.chunks, self.reads = scheme, Head(), {}, [], []

    def node(self, key):
        return decode_node(self.nodes[key])

    def parts(self, keys, cache=True):
        self.reads += keys
        return [decode_part(self.nodes[key]) for key in keys]

    @property
    def entries(self):
        return self.head.trees[0].entries

    def buffer(self):
        self.reads.append("buffer")
        return [decode_items(chunk) for chunk in self.chunks]

    def add(self, *batches, seen=None):
        prepared = [
            prepare(self.scheme, self.scheme.batch(*batch), seen or self.head, 0) for batch in batches
        ]
        change = step(self.scheme, self.head, self, prepared, Reading(0))
        self.head = change.head
        for key in change.dropped:
            del self.nodes[key]
        self.nodes |= {key: made.encoded.joined() for key, made in change.made.items()}
        if change.flushed:
            self.chunks = []
        if change.appended is not None:
            self.chunks.append(encode_items(change.appended))
        return change.receipts

    def state(self):
        return self.head, self.nodes, encode_items(joined(self.buffer())) if self.chunks else None

    def tree(self):
        return [(entry.epoch, entry.level, self.nodes[entry.key]) for entry in self.entries]


def algorithm_f4(scheme, leaves):
    """Yields (epoch, level, bytes) of every kept node after each leaf, by the paper's Figures 4 and 5."""
    leaves, roots, h = iter(leaves), [], 0
    while True:
        h += 1
        size, levels = scheme.schedule.node(h), {}
        for _ in range(2 ** (h - 1)):
            if (leaf := next(leaves, None)) is None:
                return
            node, i = scheme.leaf(leaf, size), 0
            while i in levels:
                node = scheme.merged([levels.pop(i), node], size)
                i += 1
            levels[i] = node
            yield roots + [(h, i, encode_part(levels[i])) for i in sorted(levels, reverse=True)]
        roots.append((h, h - 1, encode_part(levels[h - 1])))


def weighted_items(n):
    rng = np.random.default_rng(n)
    return Items(rng.normal(size=(n, 2)), rng.uniform(0.5, 2, n), np.arange(n))


def mixed_batches(seed):
    """Empty, small and large batches, some with ids and some with rows of weight 0."""
    rng = np.random.default_rng(seed)
    return [
        (rng.normal(size=(n, 2)), rng.integers(4, size=n), rng.integers(99, size=n) if n % 2 else None)
        for n in rng.choice([0, 1, 7, 30, LEAF - 1, LEAF, 2 * LEAF + 1, 9 * LEAF], 30)
    ]


@pytest.mark.parametrize(("method", "batch"), [("uniform", 1), ("sensitivity", 20), ("cells", LEAF)])
def test_the_tree_is_algorithm_f4_after_every_leaf(method, batch):
    scheme, items = small_scheme(method), weighted_items(33 * LEAF)
    store, starts = Store(scheme), range(0, len(items), LEAF)
    expected = algorithm_f4(scheme, [items.take(slice(start, start + LEAF)) for start in starts])
    for start, tree in zip(starts, expected, strict=True):
        for row in range(start, start + LEAF, batch):
            store.add((items.values[row : row + batch], items.weights[row : row + batch]))
        assert store.tree() == tree
        kept = sum(decode_node(data).items.weights.sum() for *_, data in tree)
        assert kept == pytest.approx(items.weights[: start + LEAF].sum(), rel=1e-12)
    assert [place[:2] for place in tree] == [(1, 0), (2, 1), (3, 2), (4, 3), (5, 4), (6, 1)]


def test_a_large_batch_gives_the_tree_of_its_leaves():
    scheme, items = small_scheme(), weighted_items(21 * LEAF)
    store = Store(scheme)
    store.add((items.values, items.weights))
    *_, tree = algorithm_f4(scheme, [items.take(rows) for rows in np.split(items.indices, 21)])
    assert store.tree() == tree


@pytest.mark.parametrize("n", [LEAF, 2 * LEAF - 1, 2 * LEAF, 7 * LEAF + 13])
def test_a_large_batch_goes_whole_into_leaves_and_leaves_the_buffer_alone(n):
    store, items = Store(small_scheme()), weighted_items(5 + n)
    store.add((items.values[:5],))
    store.add((items.values[5:],))
    nodes = [decode_node(data) for data in store.nodes.values()]
    assert (store.head.buffered, store.head.trees[0].leaves, store.reads) == (5, n // LEAF, [])
    assert sum(node.statistics.count for node in nodes) == n
    for kept in [node.items for node in nodes] + [node.cover.items for node in nodes]:
        np.testing.assert_array_equal(kept.values, items.values[kept.indices])


@pytest.mark.parametrize("seed", range(3))
def test_batches_give_the_same_state_however_they_are_grouped_into_steps(seed):
    batches, singly = mixed_batches(seed), Store(small_scheme())
    receipts = [singly.add(batch)[0] for batch in batches]
    for group in (4, len(batches)):
        store = Store(small_scheme())
        grouped = [store.add(*batches[start : start + group]) for start in range(0, len(batches), group)]
        assert store.state() == singly.state()
        assert [receipt for some in grouped for receipt in some] == receipts


def test_preparing_against_a_stale_head_changes_no_result():
    fresh, stale = Store(small_scheme()), Store(small_scheme())
    for batch in mixed_batches(3):
        fresh.add(batch)
        stale.add(batch, seen=Head())
    assert stale.state() == fresh.state()


def test_a_store_that_follows_the_changes_holds_just_what_the_head_lists():
    store, sent = Store(small_scheme()), 0
    for batch in mixed_batches(4):
        store.add(batch)
        sent += np.count_nonzero(batch[1])
        listed = {entry.key: entry.bytes for tree in store.head.trees for entry in tree.entries}
        assert {checksum_of(data): len(data) for data in store.nodes.values()} == listed
        assert sum(map(len, store.buffer())) == store.head.buffered < LEAF
        assert sum(store.node(key).statistics.count for key in listed) + store.head.buffered == sent


def test_a_step_reads_only_what_it_merges():
    store, rows = Store(small_scheme()), weighted_items(9 * LEAF).values
    store.add((rows[: 8 * LEAF],))
    store.add((rows[-LEAF:-1],))
    assert store.reads == []
    newest = store.entries[-1].key
    store.add((rows[-1:],))
    assert store.reads == ["buffer", newest]


def test_inclusion_is_multiplied_over_every_reduction():
    store = Store(small_scheme())
    store.add((weighted_items(7 * LEAF).values,))
    root = store.node(store.entries[-1].key)
    np.testing.assert_allclose(root.inclusion, len(root.items) / (4 * LEAF), rtol=0.1)
