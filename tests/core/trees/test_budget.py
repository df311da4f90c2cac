"""What a plain stream retains follows k and weight, and stays within its capacity."""

from dataclasses import replace

import numpy as np
import pytest
from forests import QUICK, assert_holds, assert_tight, rows
from test_tree import Store, mixed_batches

from corestream import Stream
from corestream.limits import MAX_CORESET_NUMBERS, MAX_DIM, MAX_K, MAX_SET_SIZE
from corestream.methods.schedule import ROOT_NUMBERS, WeightedBudget, schedule_for
from corestream.methods.scheme import scheme_for
from corestream.settings import parse_settings
from corestream.trees.head import Head

TINY = WeightedBudget(
    served=8, leaf=60, bulk_leaf=120, root=300, capacity=600, oversampling=0.65, lightest=10, largest=1000
)


def tiny_store(**changes):
    return Store(replace(scheme_for(parse_settings(QUICK)), schedule=replace(TINY, **changes)))


def effective_size(stream):
    weights = stream.snapshot().items().weights
    return weights.sum() ** 2 / (weights @ weights)


@pytest.mark.parametrize("k", [3, 50])
def test_the_effective_sample_size_follows_k_at_every_moment(k):
    stream = Stream(**QUICK | {"k": k})
    root = max(256 * k, 5120)
    for seed in range(70):
        count = stream.add(rows(3000, seed)).count
        assert effective_size(stream) >= 0.9 * min(root, count)
        assert len(stream.snapshot().items()) < 2.5 * root


@pytest.mark.parametrize("dim", [2, 100, 384, 1536])
def test_the_default_keeps_enough_rows_for_a_hundred_centres(dim):
    assert schedule_for(parse_settings({"dim": dim}), dim).root >= 32_000


@pytest.mark.parametrize("dim", [1, 384, MAX_DIM])
def test_the_largest_k_stays_within_the_cap_and_each_part_within_one_redis_value(dim):
    budget = schedule_for(parse_settings({"dim": dim, "k": MAX_K}), dim)
    assert budget.root * dim <= ROOT_NUMBERS
    assert max(budget.size_for(1), 2 * budget.bulk_leaf, 2 * budget.leaf) * dim <= MAX_CORESET_NUMBERS


def test_the_largest_items_still_get_nodes_of_one_item():
    settings = parse_settings({"kind": "line_sets", "dim": MAX_DIM, "set_size": MAX_SET_SIZE, "size": 1})
    assert scheme_for(settings).schedule.node(1) == 1


def test_a_stream_within_its_capacity_keeps_every_row_and_reduces_none():
    stream = Stream(dim=2, k=1000)
    for batch in np.split(points := rows(100_000), 10):
        stream.add(batch)
    assert stream.snapshot().nodes == ()
    np.testing.assert_array_equal(stream.snapshot().items().values, points)


@pytest.mark.parametrize("growth", [1, 1.5, 1 / 1.5])
@pytest.mark.parametrize("largest", [1000, 120])
def test_a_tree_stays_within_its_capacity_however_the_weights_change(growth, largest):
    store = tiny_store(largest=largest)
    total = 0
    for turn in range(200):
        store.add((rows(70, turn), np.full(70, weight := growth**turn)))
        total += 70 * weight
        (tree,) = store.head.trees
        assert sum(part.items for part in tree.readable) < TINY.capacity + TINY.lightest * len(tree.roots)
        assert len(tree.readable) <= 32
        assert max(part.items for part in tree.readable) <= largest
        assert sum(part.weight for part in tree.readable) == pytest.approx(total, rel=1e-12)


def test_a_very_heavy_row_leaves_room_for_the_others():
    stream = Stream(dim=2, size=50, k=3)
    stream.add([[0, 0]], [1e30])
    for batch in np.split(points := rows(60_000), 6):
        stream.add(batch)
    assert stream.evaluate({"type": "kmeans", "centers": [[0, 0]]}).cost == pytest.approx(
        (points**2).sum(), 0.01
    )


def test_the_root_is_made_again_only_a_few_times_for_each_doubling():
    store = tiny_store()
    roots = set()
    for turn in range(512):
        store.add((rows(60, turn),))
        roots.update(entry.key for entry in store.entries if turn >= 128 and entry.epoch == 0)
    assert 2 <= len(roots) <= 9


def test_a_long_stream_thins_a_batch_on_arrival():
    stream = Stream(**QUICK)
    stream.add(first := rows(200_000))
    before = len(stream.snapshot().items())
    stream.add(second := rows(2000, 1))
    assert len(stream.snapshot().items()) - before <= 400
    assert_holds(stream, np.vstack([first, second]))
    assert_tight(stream)


@pytest.mark.parametrize("seed", range(3))
def test_the_tree_depends_on_the_batches_alone(seed):
    batches = mixed_batches(seed)
    singly, grouped, stale = tiny_store(), tiny_store(), tiny_store()
    for batch in batches:
        singly.add(batch)
        stale.add(batch, seen=Head())
    for start in range(0, len(batches), 7):
        grouped.add(*batches[start : start + 7])
    assert singly.entries
    assert singly.state() == grouped.state() == stale.state()


@pytest.mark.parametrize("batch", [2400, 20_000, 120_000])
def test_a_wide_stream_has_about_the_effective_size_of_its_root_and_seldom_rewrites_a_row(batch):
    stream = Stream(dim=130, size=50, k=40)
    budget = schedule_for(stream.settings, 130)
    points = np.random.default_rng(0).random((120_000, 130), np.float32)
    written = {}
    for start in range(0, len(points), batch):
        count = stream.add(points[start : start + batch]).count
        (tree,) = stream.snapshot().trees
        written |= {part.key: part.items for part in tree.readable}
        assert sum(part.weight for part in tree.readable) == pytest.approx(count, rel=1e-12)
        assert effective_size(stream) >= 0.8 * min(budget.root, count)
        assert sum(part.items for part in tree.readable if part.items > budget.lightest) < budget.capacity
    # Rewriting the whole tree at each capacity would take 3 roots for each factor e of growth.
    assert sum(written.values()) < budget.root * (1 + 2 * np.log(len(points) / budget.root))
