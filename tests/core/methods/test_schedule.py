"""Streams that are sized by epsilon and delta."""

import re
from dataclasses import replace

import numpy as np
import pytest

from corestream import InvalidInput, Stream
from corestream.limits import MAX_ID_LENGTH
from corestream.methods import METHODS
from corestream.methods.schedule import schedule_for
from corestream.settings import parse_settings

REDIS_VALUE_BYTES = 512 * 2**20


def schedule(numbers=10, **settings):
    return schedule_for(parse_settings({"dim": numbers, **settings}), numbers)


def test_the_size_grows_as_one_over_epsilon_squared_and_with_log_one_over_delta():
    assert schedule(epsilon=0.02).served == pytest.approx(4 * schedule(epsilon=0.04).served, rel=0.01)
    sizes = [schedule(epsilon=0.03, delta=delta).served for delta in (1e-1, 1e-2, 1e-3)]
    assert sizes[2] - sizes[1] == pytest.approx(sizes[1] - sizes[0], abs=2)
    assert sizes[2] > sizes[1]


@pytest.mark.parametrize("h", [3, 4, 5])
def test_a_node_has_the_size_for_epsilon_over_h_and_delta_over_four_to_the_h(h):
    assert schedule(epsilon=0.1, delta=0.05).node(h) == schedule(epsilon=0.1 / h, delta=0.05 / 4**h).served


def test_node_sizes_are_a_halving_function():
    sizes = schedule(epsilon=0.3)
    sizes = replace(sizes, largest=10**12)
    for h in range(1, 30):
        assert sizes.served <= sizes.node(h) <= sizes.node(h + 1)
        assert sizes.node(2 * h) <= 2**3 * sizes.node(h)


@pytest.mark.parametrize("numbers", [1, 10, 100, 4096])
def test_a_node_of_any_epoch_fits_one_redis_value(numbers):
    item_bytes = 8 * (numbers + 3) + 4 * MAX_ID_LENGTH + 8
    assert schedule(numbers, epsilon=0.1).node(1000) * item_bytes < REDIS_VALUE_BYTES


@pytest.mark.parametrize("epsilon", [1e-3, 1e-300])
@pytest.mark.parametrize("numbers", [2, 4096])
def test_an_unaffordable_pair_is_refused_with_the_least_epsilon_that_works(epsilon, numbers):
    with pytest.raises(InvalidInput, match=r"need a coreset of .* the limit for this stream is") as refusal:
        Stream(dim=numbers, epsilon=epsilon)
    least = float(re.search(r"as low as ([\d.]+)", str(refusal.value))[1])
    Stream(dim=numbers, epsilon=least)
    with pytest.raises(InvalidInput):
        Stream(dim=numbers, epsilon=least * 0.98)


@pytest.mark.parametrize(("kind", "method"), [(kind, method) for kind in METHODS for method in METHODS[kind]])
def test_every_method_and_kind_takes_epsilon(kind, method):
    shape = {"line_sets": (2, 2, 2), "point_sets": (2, 2)}.get(kind, (2,))
    settings = {"kind": kind, "dim": 2, "set_size": 2 if len(shape) > 1 else None}
    values = np.random.default_rng(0).normal(size=(6000, *shape))
    stream = Stream(**settings, method=method, epsilon=0.3, k=2)
    stream.add(values)
    coreset, kept = stream.coreset(), Stream(**settings, size=6000)
    kept.add(coreset.values, coreset.weights)
    query = {"type": "kmeans", "centers": [[0, 0], [1, 1]]}
    assert not coreset.exact
    assert kept.evaluate(query).cost == pytest.approx(stream.evaluate(query).cost, rel=0.3)


def test_the_trees_nodes_grow_with_the_epoch():
    settings = {"epsilon": 0.2, "k": 5}
    sizes, stream = schedule(1, **settings), Stream(dim=1, **settings)
    stream.add(np.random.default_rng(0).normal(size=(31 * sizes.leaf, 1)))
    nodes = stream.summary().nodes
    assert [node.items for node in nodes] == [
        min(sizes.node(h), 2 ** (h - 1) * sizes.leaf) for h in range(1, 6)
    ]
    assert nodes[-1].items > 2 * nodes[0].items
