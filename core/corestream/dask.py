"""The coreset of data that Dask holds: partitions are reduced where they lie, and then merge as a tree.

Needs the extra `corestream[dask]`, also on the workers.
"""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import dask.array

from corestream.data.items import Batch
from corestream.data.node import Node
from corestream.errors import InvalidInput, reading
from corestream.methods.schedule import LONE_PER_NODE
from corestream.methods.scheme import Scheme, scheme_for
from corestream.results import Receipt
from corestream.settings import Settings, parse_settings
from corestream.stream import Stream
from corestream.trees.head import OWN, Head, Tree
from corestream.trees.ingest import prepare
from corestream.trees.transaction import Transaction
from corestream.trees.tree import epoch_of

Reader = Callable[[Scheme], Iterable[Batch]]

_FAN_IN = 4
# A partial result is reduced only past this many nodes' worth of items, as each reduction adds error.
_NODES_WORTH = 4
_MOST_NODES = 16


def reduce(
    data: Any,
    weights: Any = None,
    ids: Any = None,
    time: Any = None,
    *,
    sets: str | None = None,
    client: Any = None,
    **settings: Any,
) -> Stream:
    """A stream of the items of a Dask array or frame, in their order.

    For an array, `weights`, `ids` and `time` are arrays with one value per item. For a frame, they and `sets`
    name columns, and a set must lie within one partition. `dim` or `columns` follow from the data by default.
    """
    if isinstance(data, dask.array.Array):
        parts, shape = (
            _array_parts(data, weights, ids, time),
            {"dim": data.shape[-1] if data.ndim > 1 else None},
        )
        if sets is not None:
            raise InvalidInput("sets names a column of a frame; an array has an axis for each set's elements")
    elif dask.is_dask_collection(data) and hasattr(data, "columns"):
        roles = [weights, ids, time, sets]
        if not all(role is None or isinstance(role, str) for role in roles):
            raise InvalidInput("for a frame, weights, ids, time and sets must be names of its columns")
        parts = [(part, weights, ids, time) for part in data.to_delayed()]
        shape = {"columns": [str(name) for name in data.columns if name not in roles]}
    else:
        raise InvalidInput(
            f"data is of type {type(data).__name__}; give a Dask array or frame, or use Stream"
        )
    checked = parse_settings(settings if settings.keys() & {"dim", "columns"} else settings | shape)
    named = {} if sets is None else {"sets": sets}
    filled = [dask.delayed(_from_data)(checked, number, *part, **named) for number, part in enumerate(parts)]
    return _gathered(filled, checked, client)


def reduce_parts(readers: Sequence[Reader], settings: Settings, client: Any = None) -> Stream:
    """A stream of the batches that the readers give, in order. Each is called on a worker."""
    return _gathered([dask.delayed(_from_reader)(settings, reader) for reader in readers], settings, client)


@dataclass(frozen=True, eq=False)
class _Partial:
    """Nodes that stand for a run of items, indexed from its start. As a write, it fills an empty stream."""

    count: int
    nodes: Sequence[Node]

    def apply(self, transaction: Transaction) -> Receipt:
        entries = tuple(transaction.write_buffer.put_node(OWN, node, 0, 0) for node in self.nodes)
        transaction.put(
            Tree(count=self.count, weight=math.fsum(entry.weight for entry in entries), entries=entries)
        )
        transaction.update(next_index=self.count)
        transaction.advance_stamp()
        transaction.recount()
        return transaction.receipt(self.count)


def _array_parts(data: Any, *columns: Any) -> list[tuple[Any, ...]]:
    """For each block of whole items: its values, and its part of each column."""
    data = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
    blocks = [data.to_delayed().ravel().tolist()]
    for name, column in zip(("weights", "ids", "time"), columns, strict=True):
        if column is None or (
            name == "time" and getattr(column, "ndim", isinstance(column, list | tuple)) == 0
        ):
            blocks.append([column] * len(blocks[0]))
            continue
        if (column := dask.array.asarray(column, chunks=-1)).shape != data.shape[:1]:
            raise InvalidInput(f"{name} has shape {column.shape}; the data has {data.shape[0]} items")
        blocks.append(column.rechunk(data.chunks[:1]).to_delayed().tolist())
    return list(zip(*blocks, strict=True))


def _empty(settings: Settings) -> Stream:
    return Stream(**settings.model_dump(exclude_none=True))


def _needs_whole_trees(settings: Settings) -> bool:
    """Buckets and raw leaves cannot be reduced together, so each partition is merged as a source instead."""
    return settings.window is not None or settings.retain


def _from_data(settings: Settings, number: int, *batch: Any, **named: Any) -> _Partial | bytes:
    stream = _empty(settings)
    with reading(f"in partition {number}"):
        stream.add(*batch, **named)
    return _result(stream)


def _from_reader(settings: Settings, reader: Reader) -> _Partial | bytes:
    stream, scheme = _empty(settings), scheme_for(settings)
    for batch in reader(scheme):
        stream.apply(prepare(scheme, batch, Head(), time.time()))
    return _result(stream)


def _result(stream: Stream) -> _Partial | bytes:
    if _needs_whole_trees(stream.settings):
        return stream.export()
    held = stream.snapshot()
    buffered = [held.scheme.leaf(held.unreduced, len(held.unreduced))] if len(held.unreduced) else []
    return _combined(stream.settings, _Partial(held.head.count, [*held.nodes, *buffered]))


def _combined(settings: Settings, *partials: _Partial) -> _Partial:
    scheme, count, nodes = scheme_for(settings), 0, list[Node]()
    for partial in partials:
        nodes += [node.shifted(count) for node in partial.nodes]
        count += partial.count
    size = scheme.schedule.node(epoch_of(count // scheme.schedule.leaf))
    if len(nodes) > _MOST_NODES or sum(len(node.items) for node in nodes) > _NODES_WORTH * size:
        nodes = [scheme.merged(nodes, LONE_PER_NODE * size)]
    return _Partial(count, nodes)


def _gathered(results: list[Any], settings: Settings, client: Any) -> Stream:
    stream = _empty(settings)
    if _needs_whole_trees(settings):
        stream.merge(*dask.compute(*results, scheduler=client))
        return stream
    while len(results) > 1:
        groups = [results[start : start + _FAN_IN] for start in range(0, len(results), _FAN_IN)]
        results = [dask.delayed(_combined)(settings, *group) for group in groups]
    stream.apply(*dask.compute(*results, scheduler=client))
    return stream
