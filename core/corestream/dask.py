"""The coreset of data that Dask holds: partitions are reduced where they lie, and then merge as a tree.

Needs the extra `corestream[dask]`, also on the workers.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import dask.array
import numpy as np

from corestream.data.items import Batch
from corestream.data.node import Node
from corestream.errors import InvalidInput, reading
from corestream.io.inputs import open_frame
from corestream.io.options import TableOptions, keyword_options
from corestream.methods.schedule import LONE_PER_NODE, WeightedBudget
from corestream.methods.scheme import Scheme, scheme_for
from corestream.results import Receipt
from corestream.settings import Settings, parse_settings
from corestream.stream import Stream
from corestream.trees.budget import plan_root, share_in
from corestream.trees.head import OWN, Tree
from corestream.trees.transaction import Transaction
from corestream.trees.tree import epoch_of, split_into_leaves

Reader = Callable[[Scheme], Iterable[Batch]]

_FAN_IN = 4
# A partial result is reduced once it has over _MOST_NODES nodes, or as many items as a tree may hold,
# which with `epsilon` is _NODES_WORTH × node size. Not sooner, because each reduction adds error.
_NODES_WORTH = 4
_MOST_NODES = 16


def reduce(
    data: Any,
    weights: Any = None,
    ids: Any = None,
    time: Any = None,
    *,
    tags: Sequence[str] | Mapping[str, Any] | None = None,
    sets: str | None = None,
    client: Any = None,
    **settings: Any,
) -> Stream:
    """A stream of the items of a Dask array or frame, in their order.

    For an array, `weights`, `ids` and `time` are arrays with one value per item, and `tags` maps each name to
    such an array. For a frame, they and `sets` name columns, and a set must lie within one partition. By
    default, `dim` is the array's, and `columns` are the frame's list column, or else its columns of
    numbers and booleans that have no other role.
    """
    has_shape = bool(settings.keys() & {"dim", "columns"})
    if isinstance(data, dask.array.Array):
        if sets is not None:
            raise InvalidInput("sets names a column of a frame; an array has an axis for each set's elements")
        if tags is not None and not isinstance(tags, Mapping):
            raise InvalidInput("for an array, tags must map each name to an array with one value per item")
        parts = _array_parts(data, {"weights": weights, "ids": ids, "time": time}, tags or {})
        shape: dict[str, Any] = {"dim": data.shape[-1] if data.ndim > 1 else None}
    elif dask.is_dask_collection(data) and hasattr(data, "columns"):
        if not all(role is None or isinstance(role, str) for role in (weights, ids, time, sets)):
            raise InvalidInput("for a frame, weights, ids, time and sets must be names of its columns")
        if isinstance(tags, Mapping | str):
            raise InvalidInput("for a frame, tags must be a list of names of its columns")
        frames = data.to_delayed()
        parts = [
            {"items": frame, "weights": weights, "ids": ids, "time": time, "sets": sets} for frame in frames
        ]
        roles = {"weight_column": weights, "id_column": ids, "time_column": time, "set_column": sets}
        shape = (
            {}
            if has_shape
            else _frame_shape(
                frames, keyword_options(roles), settings.get("kind", "points"), list(tags or ()), client
            )
        )
    else:
        raise InvalidInput(
            f"data is of type {type(data).__name__}", remedy="give a Dask array or frame, or use Stream"
        )
    checked = parse_settings((settings if has_shape else settings | shape) | {"tags": list(tags or ())})
    filled = [dask.delayed(_from_data)(checked, number, **part) for number, part in enumerate(parts)]
    return _gather(filled, checked, client)


def reduce_parts(readers: Sequence[Reader], settings: Settings, client: Any = None) -> Stream:
    """A stream of the batches that the readers give, in order. Each is called on a worker."""
    return _gather([dask.delayed(_from_reader)(settings, reader) for reader in readers], settings, client)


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


def _frame_shape(
    frames: Sequence[Any], options: TableOptions, kind: str, tags: list[str], client: Any
) -> dict[str, Any]:
    """The setting `columns`, from the first partition that has rows."""
    for frame in frames:
        shape = dask.delayed(_partition_shape)(frame, options, kind, tags, frame is frames[-1])
        if found := shape.compute(scheduler=client):
            return dict(found)
    return {}


def _partition_shape(
    frame: Any, options: TableOptions, kind: str, tags: list[str], is_last: bool
) -> dict[str, Any]:
    return (
        open_frame(frame, options).shape_settings(kind, tags, booleans=True) if len(frame) or is_last else {}
    )


def _array_parts(data: Any, columns: Mapping[str, Any], tags: Mapping[str, Any]) -> list[dict[str, Any]]:
    """For each block of whole items, the arguments of `add`: its values, and its part of each column."""
    data = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
    parts = [{"items": block, "tags": {}} for block in data.to_delayed().ravel()]

    def blocks_of(name: str, column: Any) -> list[Any]:
        if column is None or (
            name == "time" and getattr(column, "ndim", isinstance(column, list | tuple)) == 0
        ):
            return [column] * len(parts)
        if (column := dask.array.asarray(column, chunks=-1)).shape != data.shape[:1]:
            raise InvalidInput(f"{name} has shape {column.shape}; the data has {data.shape[0]} items")
        return list(column.rechunk(data.chunks[:1]).to_delayed())

    for name, column in columns.items():
        for part, block in zip(parts, blocks_of(name, column), strict=True):
            part[name] = block
    for name, column in tags.items():
        # As an array of objects, a list keeps its integers beside its texts.
        values = np.array(column, object) if isinstance(column, list | tuple) else column
        for part, block in zip(parts, blocks_of(f"tags.{name}", values), strict=True):
            part["tags"][name] = block
    return parts


def _empty(settings: Settings) -> Stream:
    return Stream(**settings.model_dump(exclude_none=True))


def _needs_whole_trees(settings: Settings) -> bool:
    """Buckets and raw leaves cannot be reduced together, so each partition is merged as a source instead."""
    return settings.window is not None or settings.retain


def _from_data(settings: Settings, number: int, **batch: Any) -> _Partial | bytes:
    stream = _empty(settings)
    with reading(f"in partition {number}"):
        stream.add(**batch)
    return _result(stream)


def _from_reader(settings: Settings, reader: Reader) -> _Partial | bytes:
    stream = _empty(settings)
    scheme = scheme_for(settings)
    for batch in reader(scheme):
        stream._add_batch(batch)
    return _result(stream)


def _result(stream: Stream) -> _Partial | bytes:
    if _needs_whole_trees(stream.settings):
        return stream.export()
    held = stream.snapshot()
    leaves = split_into_leaves(held.scheme, held.unreduced) if len(held.unreduced) else []
    buffered = [held.scheme.leaf(leaf.items, len(leaf.items)) for leaf in leaves]
    return _combine(stream.settings, _Partial(held.head.count, [*held.nodes, *buffered]))


def _combine(settings: Settings, *partials: _Partial) -> _Partial:
    scheme = scheme_for(settings)
    count = 0
    nodes: list[Node] = []
    for partial in partials:
        nodes += [node.shifted(count) for node in partial.nodes]
        count += partial.count
    return _Partial(count, _reduced_if_large(scheme, nodes, count))


def _reduced_if_large(scheme: Scheme, nodes: list[Node], count: int) -> list[Node]:
    budget = scheme.schedule
    items = sum(len(node.items) for node in nodes)
    if not isinstance(budget, WeightedBudget):
        size = budget.node(epoch_of(count // budget.leaf))
        is_large = len(nodes) > _MOST_NODES or items > _NODES_WORTH * size
        return [scheme.merged(nodes, LONE_PER_NODE * size)] if is_large else nodes
    if len(nodes) <= _MOST_NODES + budget.root_nodes and items < budget.capacity:
        return nodes
    whole = Tree(count=count, weight=math.fsum(node.statistics.weight for node in nodes))
    shares = [share_in(whole, node.statistics.weight, node.statistics.count) for node in nodes]
    return [scheme.merged(nodes[run], size) for run, size in plan_root(budget, shares)]


def _gather(results: list[Any], settings: Settings, client: Any) -> Stream:
    stream = _empty(settings)
    if _needs_whole_trees(settings):
        stream.merge(*dask.compute(*results, scheduler=client))
        return stream
    while len(results) > 1:
        groups = [results[start : start + _FAN_IN] for start in range(0, len(results), _FAN_IN)]
        results = [dask.delayed(_combine)(settings, *group) for group in groups]
    stream.apply(*dask.compute(*results, scheduler=client))
    return stream
