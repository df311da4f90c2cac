"""Arrays as they stand in the records of codec.py. Each takes the narrowest type that loses nothing."""

import math
import struct
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from corestream.arrays import Floats, Ints
from corestream.data.rounding import INCLUSION_LEVELS, inclusion_codes
from corestream.errors import DamagedData

# The types that a field may have. They differ in width, so the number of bytes tells which one it has.
FLOAT64 = ("<f8",)
FLOATS = ("<f8", "<f4")
INTEGERS = ("<i8", "<u4", "<u2", "<u1")
_INCLUSION = ("<f8", "<u1")

# MessagePack's header for 2^16 bytes or more: a marker and the length. That for no bytes has two bytes.
_LONG_BYTES = struct.Struct(">BI")
_LONG_BYTES_MARKER = 0xC6


class Array(msgspec.Struct, array_like=True):
    shape: Annotated[tuple[int, ...], msgspec.Meta(max_length=8)]
    data: memoryview


def array_record(array: NDArray[Any], dtype: str = "<f8") -> Array:
    return Array(array.shape, np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8).data)


def decode_array(record: Array, dtypes: tuple[str, ...] = FLOAT64) -> NDArray[Any]:
    count = math.prod(record.shape)
    dtype = next((each for each in dtypes if count * np.dtype(each).itemsize == len(record.data)), dtypes[0])
    try:
        # The copy is aligned and writable, which is the one layout that the kernels are compiled for.
        return np.frombuffer(record.data, dtype).reshape(record.shape).astype(dtype[1:])
    except (ValueError, OverflowError):
        raise DamagedData(f"an array of shape {record.shape} has {len(record.data)} bytes") from None


def packed_around(record: msgspec.Struct, first: Array) -> list[bytes | memoryview]:
    """Pieces that join to the record's MessagePack, made without a copy of its `first` array's data."""
    data = first.data
    if len(data) < 2**16:
        return [msgspec.msgpack.encode(record)]
    first.data = data[:0]
    packed = msgspec.msgpack.encode(record)
    emptied = msgspec.msgpack.encode(first)
    first.data = data
    end = packed.index(emptied) + len(emptied)
    return [packed[: end - 2], _LONG_BYTES.pack(_LONG_BYTES_MARKER, len(data)), data, packed[end:]]


def integers_record(integers: Ints) -> Array:
    largest = integers.max(initial=0)
    fits = integers.min(initial=0) >= 0 and largest < 2**32
    return array_record(integers, np.min_scalar_type(largest).newbyteorder("<").str if fits else "<i8")


def decode_integers(record: Array) -> Ints:
    return decode_array(record, INTEGERS).astype(np.int64, copy=False)


def inclusion_record(inclusion: Floats) -> Array:
    codes = inclusion_codes(inclusion)
    return (
        array_record(codes, "<u1")
        if (INCLUSION_LEVELS[codes] == inclusion).all()
        else array_record(inclusion)
    )


def decode_inclusion(record: Array) -> Floats:
    stored = decode_array(record, _INCLUSION)
    return INCLUSION_LEVELS[stored] if stored.dtype == np.uint8 else stored


def weight_records(weights: Floats) -> tuple[Array, Array | None]:
    """The weights as float32, with NaN for those that do not fit; and those, in order. Or all as float64."""
    with np.errstate(over="ignore"):
        narrow = weights.astype(np.float32)
    unfit = np.flatnonzero(narrow != weights)
    if 2 * len(unfit) >= len(weights):
        return array_record(weights), None
    narrow[unfit] = np.nan
    return array_record(narrow, "<f4"), array_record(weights[unfit]) if len(unfit) else None


def decode_weights(record: Array, unfit: Array | None) -> Floats:
    with np.errstate(invalid="ignore"):
        weights = decode_array(record, FLOATS).astype(np.float64, copy=False)
    if unfit is not None:
        missing = np.isnan(weights)
        if unfit.shape != (missing.sum(),):
            raise DamagedData("the weights of a record disagree in length")
        weights[missing] = decode_array(unfit)
    return weights
