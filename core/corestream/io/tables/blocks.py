"""From a table's cells to checked items."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from corestream.arrays import Floats, Ints, Reals
from corestream.data.tags import Tags, joined_tags, take_tags
from corestream.errors import InvalidInput, TooLarge, shown
from corestream.io.rows import Keys, Rows, check_rows, concatenated
from corestream.io.tables.layout import Layout
from corestream.kinds import kind_for
from corestream.limits import MAX_PADDED_NUMBERS


@dataclass(frozen=True, eq=False)
class Block:
    """The cells that a layout uses, for some rows. NaN and None mark those without a value."""

    numbers: Ints
    """(n,) the number by which the user knows each row."""
    coordinates: Reals
    weights: Floats | None = None
    ids: Keys | None = None
    sets: Keys | None = None
    times: Keys | None = None
    """Unix seconds, or objects that are yet to be checked."""
    tags: Tags = field(default_factory=dict, kw_only=True)

    def __len__(self) -> int:
        return len(self.numbers)

    def _parts(self) -> list[Any]:
        return [getattr(self, each.name) for each in fields(self) if not each.kw_only]

    def take(self, rows: NDArray[Any] | slice) -> Self:
        parts: list[Any] = [None if part is None else part[rows] for part in self._parts()]
        return type(self)(*parts, tags=take_tags(self.tags, rows))

    @classmethod
    def joined(cls, blocks: Sequence[Self]) -> Self:
        if len(blocks) == 1:
            return blocks[0]
        columns = zip(*(block._parts() for block in blocks), strict=True)
        parts: list[Any] = list(map(concatenated, columns))
        return cls(*parts, tags=joined_tags([block.tags for block in blocks]))


def missing_cells(block: Block, layout: Layout) -> dict[str | int, NDArray[np.bool_]]:
    """By column label, the rows that lack a value which the stream needs. Complete columns are left out."""
    found = {}
    if layout.settings.kind != "incomplete_points" and np.isnan(block.coordinates.min(initial=0)):
        labels = (layout.label(*each) for each in layout.coordinates)
        found = dict(zip(labels, np.isnan(block.coordinates).T, strict=True))
    others = (layout.weight, None if layout.ids_optional else layout.id, layout.set, layout.time)
    for column, cells in zip(others, (block.weights, block.ids, block.sets, block.times), strict=True):
        if column is not None and cells is not None:
            absent = np.equal(cells, np.array(None)) if cells.dtype == object else np.isnan(cells)
            found[layout.label(column)] = absent
    return {label: rows for label, rows in found.items() if rows.any()}


def block_items(block: Block, layout: Layout) -> Rows:
    """The items of a block that has no missing cells. Sets are in the order of their first rows."""
    kind = kind_for(layout.settings)
    values = block.coordinates
    numbers = block.numbers[:, None]
    first_rows = block
    if layout.settings.set_size is not None:
        values, numbers, first_rows = _group_sets(block, layout)
        values = values.reshape(len(values), *kind.item_shape)
    try:
        return check_rows(
            kind,
            values,
            first_rows.weights,
            first_rows.ids,
            first_rows.times,
            layout.ids_optional,
            first_rows.tags,
        )
    except InvalidInput as error:
        raise _in_table(error, numbers, layout) from None


def set_labels(keys: Keys) -> tuple[Ints, Ints]:
    """Each row's set, counted in the order of first rows, and each set's first row."""
    starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]])[: len(keys)])
    seen: dict[object, int] = {}
    runs = np.array([seen.setdefault(key, len(seen)) for key in keys[starts].tolist()], np.int64)
    return np.repeat(runs, np.diff(starts, append=len(keys))), starts[np.unique(runs, return_index=True)[1]]


def _group_sets(block: Block, layout: Layout) -> tuple[Reals, Ints, Block]:
    """The padded elements (sets, set_size, width), their row numbers, and each set's first row."""
    if block.sets is None:
        return block.coordinates, block.numbers[:, None], block
    size = layout.settings.set_size or 1
    width = len(layout.coordinates)
    labels, firsts = set_labels(block.sets)
    if len(firsts) * size * width > MAX_PADDED_NUMBERS:
        most = MAX_PADDED_NUMBERS // (size * width)
        raise TooLarge(f"the table has {len(firsts)} sets", remedy=f"send at most {most} in one batch")
    lengths = np.bincount(labels)
    starts = np.repeat(lengths.cumsum() - lengths, lengths)
    elements = np.empty_like(labels)  # Each row's position within its set.
    elements[np.argsort(labels, kind="stable")] = np.arange(len(labels)) - starts
    if (elements >= size).any():
        row = (elements >= size).argmax()
        raise InvalidInput(
            f"is element {size + 1} of the set {_key(block.sets, row)}; the stream's set_size is {size}",
            row=block.numbers[row],
        )
    shared = [(layout.weight, block.weights), (layout.id, block.ids), (layout.time, block.times)]
    shared += [(layout.tags[name], tag.grouped.codes) for name, tag in block.tags.items()]
    for column, cells in shared:
        if column is not None and cells is not None and (differs := cells != cells[firsts[labels]]).any():
            row = differs.argmax()
            raise layout.error(
                block.numbers[row],
                column,
                f"differs from row {block.numbers[firsts[labels[row]]]}; it must be the same in every row "
                f"of the set {_key(block.sets, row)}",
            )
    values = np.full((len(firsts), size, width), np.nan, block.coordinates.dtype)
    values[labels, elements] = block.coordinates
    numbers = np.zeros((len(firsts), size), np.int64)
    numbers[labels, elements] = block.numbers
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
    label = None if column is None else layout.label(column)
    if steps:
        label = layout.label(
            *layout.coordinates[steps[0] + layout.settings.dim * ("direction" in error.path)]
        )
    return error.replace(row=numbers[error.item, element], column=label)
