"""Batches as .npy, and coresets as .npz. Neither ever holds a pickle."""

import io
import math
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from corestream import Coreset, InvalidInput
from corestream.items import Batch
from corestream.kinds import Kind
from corestream.scheme import Scheme
from corestream.validation import shown
from corestream_service.formats.limits import check_batch_size, check_numbers

_HEADER_BYTES = 16_384  # NumPy itself refuses a header of more than 10,000.
# Version 3 differs from 2 only in the encoding of field names, which arrays of numbers do not have.
_HEADER_READERS = {1: npy.read_array_header_1_0, 2: npy.read_array_header_2_0, 3: npy.read_array_header_2_0}

_Header = tuple[tuple[int, ...], bool, np.dtype[Any], int]  # Shape, Fortran order, type, length.


def read_batch(body: bytearray, scheme: Scheme) -> Batch:
    """The batch shares the body's memory where the layout allows."""
    shape, fortran, dtype, start = _header(body)
    if dtype.kind not in "fiu":
        raise InvalidInput(f"the npy array has the type {shown(dtype)}; it must hold real numbers")
    needed, present = math.prod(shape) * dtype.itemsize, len(body) - start
    if needed != present:
        raise InvalidInput(
            f"the npy body {'is cut off' if present < needed else 'goes on after its array'}: the shape "
            f"{shown(shape)} of {dtype} takes {shown(needed)} bytes, and {present} follow the header"
        )
    try:
        array = np.frombuffer(body, dtype, offset=start).reshape(shape, order="F" if fortran else "C")
    except (ValueError, TypeError):
        raise InvalidInput(f"the npy header has the impossible shape {shown(shape)}") from None
    check_batch_size(shape[0] if shape else 0, scheme.kind)
    check_numbers(array.size)
    return scheme.batch(array)


def _header(body: bytearray) -> _Header:
    if not body.startswith(npy.MAGIC_PREFIX):
        found = "is a zip archive, such as an .npz" if body.startswith(b"PK") else "has no npy header"
        raise InvalidInput(f"the body {found}; send the bytes of one array as numpy.save writes them")
    start = 10 if body[6:7] == b"\x01" else 12  # Of the text, after the version and the text's length.
    return _parsed_header(bytes(body[: min(start + int.from_bytes(body[8:start], "little"), _HEADER_BYTES)]))


@lru_cache(128)  # A producer repeats its header, and parsing one costs more than a small batch does.
def _parsed_header(header: bytes) -> _Header:
    file = io.BytesIO(header)
    try:
        shape, fortran, dtype = _HEADER_READERS[npy.read_magic(file)[0]](file)
    except Exception:  # NumPy evaluates the header as a Python literal, which can fail in many ways.
        raise InvalidInput("the npy header is cut off or damaged") from None
    if any(not 0 <= length < 2**63 for length in shape) or len(shape) > 64:
        raise InvalidInput("the npy header has an impossible shape")
    return shape, fortran, dtype, file.tell()


def write_coreset(coreset: Coreset, kind: Kind) -> bytes:
    names = ("version", "count", "total_weight", "exact", "weights", "indices")
    arrays: dict[str, Any] = {coreset.key: coreset.values} | {name: getattr(coreset, name) for name in names}
    if coreset.ids is not None:
        arrays["ids"] = _id_array(coreset.ids)
        if arrays["ids"].tolist() != coreset.ids:
            arrays["ids_json"] = np.frombuffer(msgspec.json.encode(coreset.ids), np.uint8)
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def _id_array(ids: list[str | int | None]) -> NDArray[Any]:
    if all(isinstance(each, int) and each < 2**63 for each in ids):
        return np.array(ids, np.int64)
    return np.array(["" if each is None else str(each) for each in ids], np.str_)
