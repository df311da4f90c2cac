"""From a table's cells to checked items."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from corestream.arrays import Floats, Ints
from corestream.errors import InvalidInput, TooLarge
from corestream.io.tables.layout import Layout
from corestream.kinds import kind_for
from corestream.limits import MAX_PADDED_NUMBERS
from corestream.validation.checks import checked_ids, checked_weights, shown
from corestream.validation.times import checked_times

Keys = NDArray[Any]
"""Integers, or objects that are strings, integers or None."""


@dataclass(frozen=True, eq=False)
class Block:
    """The cells that a layout uses, for some rows. NaN and None mark those without a value."""

    numbers: Ints
    """(n,) the number by which the user knows each row."""
    coordinates: Floats
    weights: Floats | None = None
    ids: Keys | None = None
    sets: Keys | None = None
    times: Keys | None = None
    """Unix seconds, or objects that are yet to be checked."""

    def __len__(self) -> int:
        return len(self.numbers)

    def _parts(self) -> list[Any]:
        return [getattr(self, each.name) for each in fields(self)]

    def take(self, rows: NDArray[Any] | slice) -> Self:
        parts: list[Any] = [None if part is None else part[rows] for part in self._parts()]
        return type(self)(*parts)

    @classmethod
    def joined(cls, blocks: Sequence[Self]) -> Self:
        if len(blocks) == 1:
            return blocks[0]
        columns = zip(*(block._parts() for block in blocks), strict=True)
        parts: list[Any] = [None if column[0] is None else np.concatenate(column) for column in columns]
        return cls(*parts)


@dataclass(frozen=True, eq=False)
class Rows:
    """Checked items, in the form that `Stream.add` takes."""

    values: Floats
    weights: Floats | None = None
    ids: Keys | None = None
    times: Floats | None = None
    """Unix seconds."""
    ignored_columns: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.values)


def gaps(block: Block, layout: Layout) -> dict[int, NDArray[np.bool_]]:
    """By column, the rows that lack a value that the stream needs. Columns with none are left out."""
    found = {}
    if layout.settings.kind != "incomplete_points" and np.isnan(block.coordinates.min(initial=0)):
        found = dict(zip(layout.coordinates, np.isnan(block.coordinates).T, strict=True))
    others = (layout.weight, layout.id, layout.set, layout.time)
    for column, cells in zip(others, (block.weights, block.ids, block.sets, block.times), strict=True):
        if column is not None and cells is not None:
            found[column] = np.equal(cells, np.array(None)) if cells.dtype == object else np.isnan(cells)
    return {column: rows for column, rows in found.items() if rows.any()}


def refuse_gaps(
    block: Block,
    layout: Layout,
    remedy: str = "",
    kinds: str = "only a stream of incomplete_points takes missing values",
) -> None:
    if found := gaps(block, layout):
        row, column = min((int(rows.argmax()), column) for column, rows in found.items())
        raise InvalidInput(
            "has no value",
            row=block.numbers[row],
            column=layout.names[column] or column + 1,
            remedy="; ".join(filter(None, [kinds * (column in layout.coordinates), remedy])),
        )


def rows_of(block: Block, layout: Layout) -> Rows:
    """The block's items. Sets are in the order of their first rows."""
    refuse_gaps(block, layout)
    kind, values, heads = kind_for(layout.settings), block.coordinates, block
    numbers = block.numbers[:, None]
    if layout.settings.set_size is not None:
        values, numbers, heads = _sets(block, layout)
        values = values.reshape(len(values), *kind.item_shape)
    try:
        kind.values(values)
        if heads.weights is not None:
            checked_weights(heads.weights, len(heads))
        if heads.ids is not None and heads.ids.dtype == object:
            checked_ids(heads.ids, len(heads))
        times = checked_times(heads.times, len(heads))
    except InvalidInput as error:
        raise _in_table(error, numbers, layout) from None
    return Rows(values, heads.weights, heads.ids, times, layout.ignored)


def set_labels(keys: Keys) -> tuple[Ints, Ints]:
    """Each row's set, counted in the order of first rows, and each set's first row."""
    starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]])[: len(keys)])
    seen: dict[object, int] = {}
    runs = np.array([seen.setdefault(key, len(seen)) for key in keys[starts].tolist()], np.int64)
    return np.repeat(runs, np.diff(starts, append=len(keys))), starts[np.unique(runs, return_index=True)[1]]


def _sets(block: Block, layout: Layout) -> tuple[Floats, Ints, Block]:
    """The padded elements (sets, set_size, width), their row numbers, and each set's first row."""
    size, width = layout.settings.set_size or 1, len(layout.coordinates)
    if block.sets is None:
        return block.coordinates, block.numbers[:, None], block
    labels, firsts = set_labels(block.sets)
    if len(firsts) * size * width > MAX_PADDED_NUMBERS:
        most = MAX_PADDED_NUMBERS // (size * width)
        raise TooLarge(f"the table has {len(firsts)} sets; send at most {most} in one batch")
    lengths, places = np.bincount(labels), np.empty_like(labels)
    starts = np.repeat(lengths.cumsum() - lengths, lengths)
    places[np.argsort(labels, kind="stable")] = np.arange(len(labels)) - starts
    if (places >= size).any():
        row = (places >= size).argmax()
        raise InvalidInput(
            f"row {block.numbers[row]} is element {size + 1} of the set {_key(block.sets, row)}; "
            f"the stream's set_size is {size}"
        )
    for column, cells in ((layout.weight, block.weights), (layout.id, block.ids), (layout.time, block.times)):
        if column is not None and cells is not None and (strays := cells != cells[firsts[labels]]).any():
            row = strays.argmax()
            raise InvalidInput(
                f"{layout.place(block.numbers[row], column)} differs from row "
                f"{block.numbers[firsts[labels[row]]]}; it must be the same in every row of the set "
                f"{_key(block.sets, row)}"
            )
    values, numbers = np.full((len(firsts), size, width), np.nan), np.zeros((len(firsts), size), np.int64)
    values[labels, places], numbers[labels, places] = block.coordinates, block.numbers
    return values, numbers, block.take(firsts)


def _key(keys: Keys, row: Any) -> str:
    return shown(keys.item(row))


def _in_table(error: InvalidInput, numbers: Ints, layout: Layout) -> InvalidInput:
    """The error with the row and the column of the item that it is about."""
    if error.item is None:
        return error
    steps = [step for step in error.path[2:] if isinstance(step, int)]
    element = steps.pop(0) if steps and layout.settings.set_size else 0
    column = {"weights": layout.weight, "ids": layout.id, "time": layout.time}.get(str(error.path[0]))
    if steps:
        column = layout.coordinates[steps[0] + layout.settings.dim * ("direction" in error.path)]
    name = None if column is None else layout.names[column] or column + 1
    return error.replace(row=numbers[error.item, element], column=name)
