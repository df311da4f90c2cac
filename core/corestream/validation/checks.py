"""Checks on the arrays that users send. Past this module, arrays are trusted."""

from collections.abc import Mapping, Sequence, Set, Sized
from decimal import Decimal
from numbers import Real
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from corestream.arrays import Floats, Objects, Reals, widened
from corestream.errors import InvalidInput, path_text
from corestream.errors import shown as shown
from corestream.limits import MAX_ID_LENGTH, MAX_MAGNITUDE, MAX_WEIGHT

Name = str | tuple[str | int, ...]
"""An argument's name, or the path of a part of one."""


def place(name: str, index: Sequence[Any]) -> str:
    """Such as "points[17][2]"."""
    return path_text((name, *index))


def is_sparse(data: object) -> bool:
    """Whether this is one of SciPy's sparse matrices, without loading SciPy."""
    return hasattr(type(data), "tocsr")


def real_array(name: Name, data: Any) -> Floats:
    """`data` as a C-ordered float64 array, which the kernels are compiled for. It may share memory."""
    return widened(item_array(name, data))


def item_array(name: Name, data: Any) -> Reals:
    """As `real_array`, but floats of up to 32 bits become float32, which holds them in half the bytes."""
    path = (name,) if isinstance(name, str) else name
    if np.ma.is_masked(data):
        index = np.argwhere(np.ma.getmaskarray(data))[0]
        raise InvalidInput("is masked; it must be a number", path=(*path, *index))
    try:
        array = np.asarray(data.toarray() if is_sparse(data) else data)
    except ValueError:
        raise InvalidInput("must be a rectangular array of numbers", path=path) from None
    if array.dtype.kind in "OU":
        if not array.ndim:
            raise InvalidInput(f"is {shown(data)}; it must be a list or an array of numbers", path=path)
        cells = np.asarray(data, object)
        if isinstance(data, np.ndarray) and data.ndim == 2:  # As from a frame with columns of booleans.
            cells = np.where([set(map(type, column)) <= {bool, np.bool_} for column in cells.T], 0, cells)
        _check_numbers(path, cells)
    elif array.dtype.kind not in "fiub":
        raise InvalidInput(f"has the type {array.dtype}; it must hold real numbers", path=path)
    elif isinstance(data, list | tuple) and (suspects := (array == 0) | (array == 1)).any():
        # NumPy reads a boolean among numbers as 0 or 1.
        _check_numbers(path, np.where(suspects, np.asarray(data, object), 0))
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.require(array, stored_type(array.dtype), ["C", "ALIGNED", "WRITEABLE"])
    except OverflowError:
        raise InvalidInput(f"holds an integer beyond the limit of ±{MAX_MAGNITUDE:g}", path=path) from None


def stored_type(sent: np.dtype[Any]) -> type[np.floating[Any]]:
    """The type in which coordinates of this type are kept."""
    return np.float32 if sent.kind == "f" and sent.itemsize <= 4 else np.float64


def _check_numbers(path: tuple[str | int, ...], cells: Objects) -> None:
    types = set(map(type, cells.flat))
    if bool not in types and all(issubclass(each, Real | Decimal) for each in types):
        return
    for index, cell in np.ndenumerate(cells):
        value = cell[()] if isinstance(cell, np.ndarray) else cell
        if not isinstance(value, Real | Decimal) or isinstance(value, bool):
            raise InvalidInput(f"is {shown(value)}; it must be a number", path=(*path, *index))


def check_range(name: Name, array: Reals, low: float = -MAX_MAGNITUDE, high: float = MAX_MAGNITUDE) -> None:
    """Refuses the first value that is NaN or outside [low, high]."""
    # Beside float32, NumPy would round the limits to infinity.
    if array.size and not (low <= float(array.min()) and float(array.max()) <= high):
        array = widened(array)
        index = np.unravel_index(np.argmin((low <= array) & (array <= high)), array.shape)
        raise InvalidInput(
            f"is {array[index]:g}; it must be a number from {low:g} to {high:g}",
            path=(name, *index) if isinstance(name, str) else (*name, *index),
            code="missing_value" if np.isnan(array[index]) else None,
        )


def is_surely_in_range(array: Reals) -> bool:
    """Whether the array, as one vector, is so short that `check_range` would pass. It takes half as long."""
    flat = array.reshape(-1)
    with np.errstate(all="ignore"):
        return float(np.einsum("n,n", flat, flat)) < MAX_MAGNITUDE


def checked_weights(data: Any, count: int) -> Floats:
    if data is None:
        return np.ones(count)
    weights = real_array("weights", data)
    if weights.ndim != 1:
        raise InvalidInput(f"weights has shape {weights.shape}; it must be a flat list, one number per item")
    if len(weights) != count:
        raise InvalidInput(f"weights has {len(weights)} values; the batch has {count} items")
    check_range("weights", weights, 0, MAX_WEIGHT)
    return weights


def checked_ids(data: Any, count: int) -> Objects | None:
    ids = compact_ids(data, count)
    return None if ids is None else ids.astype(object, copy=False)


def compact_ids(data: Any, count: int, optional: bool = False) -> NDArray[Any] | None:
    """Checked ids. An array of integers stays one, and may share memory with `data`.

    With `optional`, None stands for an item without an id, as in a coreset.
    """
    if data is None:
        return None
    ordered = isinstance(data, Sized) and not isinstance(data, str | bytes | Mapping | Set)
    if not ordered or getattr(data, "ndim", 1) != 1:
        raise InvalidInput("ids must be a flat list, one string or integer per item")
    if len(data) != count:
        raise InvalidInput(f"ids has {len(data)} values; the batch has {count} items")
    dtype = getattr(data, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "iu" and not np.ma.is_masked(data):
        return np.asarray(data)
    plain = data.tolist() if hasattr(data, "tolist") else data
    types = set(map(type, plain))
    short_text = types == {str} and max(map(len, plain)) <= MAX_ID_LENGTH and "".join(plain).isascii()
    if short_text or (types == {int} and min(plain) >= -(2**63) and max(plain) < 2**64):
        return np.fromiter(plain, object, count)
    ids = (None if optional and value is None else checked_id(i, value) for i, value in enumerate(data))
    return np.fromiter(ids, object, count)


def checked_id(index: int, value: object) -> str | int:
    """A UUID is its text. A Decimal is the integer that it equals, or its text if that needs over 64 bits."""
    path = ("ids", index)
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, Decimal) and value.is_finite() and value == value.to_integral_value():
        value = int(value) if -(2**63) <= value < 2**64 else f"{value.to_integral_value():f}"
    if isinstance(value, str):
        if len(value) > MAX_ID_LENGTH:
            raise InvalidInput(f"has {len(value)} characters; the limit is {MAX_ID_LENGTH}", path=path)
        try:
            value.encode()
        except UnicodeEncodeError:
            raise InvalidInput("is not valid Unicode", path=path) from None
        return str(value)
    if not isinstance(value, int | np.integer) or isinstance(value, bool):
        raise InvalidInput(f"is {shown(value)}; it must be a string or an integer", path=path)
    if not -(2**63) <= int(value) < 2**64:
        raise InvalidInput("does not fit 64 bits", path=path, remedy="send it as a string")
    return int(value)
