"""Columns of Python objects, which JSON lines and pandas have where Arrow finds no common type."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from corestream.arrays import Ints
from corestream.errors import shown
from corestream.io.arrow.cells import make_block
from corestream.io.tables.blocks import Block
from corestream.io.tables.columns import is_list, is_number
from corestream.io.tables.layout import Layout
from corestream.io.tables.reader import Omitted

_LARGEST = 2**1023  # A larger integer overflows a float.


def object_block(
    cells: Mapping[int, Any],
    numbers: Ints,
    layout: Layout,
    omitted: Omitted,
    booleans: Collection[int] = (),
    show: Callable[[Any], str] = shown,
) -> Block:
    """As `make_block`, where some columns are NumPy arrays of objects, with None for an empty cell.

    The columns `booleans` may hold true and false. `show` writes a cell as the user's format does.
    """
    objects = [position for position in layout.numeric if isinstance(cells[position], np.ndarray)]
    bad = np.zeros(len(numbers), bool)
    for position in objects:
        column = cells[position]
        as_list = position in layout.lengths
        sound = _is_vector if as_list else _is_flag if position in booleans else _is_scalar
        if (wrong := ~np.fromiter(map(sound, column), bool, len(column)) & ~bad).any():
            row = wrong.argmax()
            reason = f"is {show(column[row])}, not {'a list of numbers' if as_list else 'a number'}"
            omitted.skip(layout.error(numbers[row], position, reason), int(wrong.sum()))
            bad |= wrong
    kept = {
        at: each[~bad] if isinstance(each, np.ndarray) else each.filter(pa.array(~bad))
        for at, each in cells.items()
    }
    arrays = {at: _lists(kept[at]) if at in layout.lengths else pa.array(_floats(kept[at])) for at in objects}
    return make_block(kept | arrays, numbers[~bad], layout, omitted, kept)


def _is_scalar(value: Any) -> bool:
    return value is None or (is_number(value) and (type(value) is not int or abs(value) < _LARGEST))


def _is_flag(value: Any) -> bool:
    return value is None or isinstance(value, bool)


def _is_vector(value: Any) -> bool:
    if not is_list(value):
        return value is None
    return set(map(type, value)) == {float} or all(map(_is_scalar, value))


def _floats(values: Any) -> Any:
    return np.array(values, np.float64)  # None becomes NaN.


def _lists(column: Any) -> pa.Array:
    return pa.array([None if each is None else _floats(each) for each in column], pa.large_list(pa.float64()))
