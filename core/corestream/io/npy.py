"""Batches as .npy or .npz, and coresets as .npz. Neither ever holds a pickle."""

import io
import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, Any

import msgspec
import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from corestream.data.items import Batch
from corestream.errors import InvalidInput
from corestream.io.json.batches import one_time
from corestream.io.limits import check_batch_size, check_numbers, check_unpacked
from corestream.io.tables.layout import listed
from corestream.kinds import Kind
from corestream.methods.scheme import Scheme
from corestream.results import Coreset
from corestream.settings import Settings
from corestream.validation.checks import shown
from corestream.validation.times import rfc3339

_PIECE_BYTES = 2**18  # Stays in the processor's cache while it is checked and copied.
_HEADER_BYTES = 16_384  # NumPy itself refuses a header of more than 10,000.
# Version 3 differs from 2 only in the encoding of field names, which arrays of numbers do not have.
_HEADER_READERS = {1: npy.read_array_header_1_0, 2: npy.read_array_header_2_0, 3: npy.read_array_header_2_0}

ITEM_KEYS = ("points", "point_sets", "line_sets")
BESIDE_ITEMS = ("weights", "ids", "ids_json", "time", "times")
_OF_A_CORESET = ("version", "count", "total_weight", "exact", "indices", "since", "until")
_TYPES = {"ids": ("iuU", "strings or integers"), "time": ("fiuMU", "times"), "times": ("fiuMU", "times")}

_Header = tuple[tuple[int, ...], bool, np.dtype[Any], int]  # Shape, Fortran order, type, length.


def read_batch(body: bytearray, scheme: Scheme, time: Any = None) -> Batch:
    """The batch shares the body's memory where the layout allows."""
    return scheme.batch(_items(_array(body), scheme.kind), time=time)


def read_archive(body: bytearray, scheme: Scheme, time: Any, most_bytes: int) -> Batch:
    """A batch from an npz, which may be a coreset as we write it."""
    with refusing_damaged_zip(), zipfile.ZipFile(io.BytesIO(body)) as archive:
        found = members(arrays_in(archive), scheme.kind.key)
        check_unpacked((member.file_size for member in found.values()), most_bytes)
        arrays = {}
        for name, member in found.items():
            with archive.open(member) as file:
                data = bytearray()
                while piece := file.read(_PIECE_BYTES):
                    data += piece
            arrays[name] = _array(data, name)
    ids = json_ids(arrays["ids_json"]) if "ids_json" in arrays else arrays.get("ids")
    time = one_time(arrays.get("time", arrays.get("times")), time)
    return scheme.batch(_items(arrays["items"], scheme.kind), arrays.get("weights"), ids, time)


@contextmanager
def refusing_damaged_zip() -> Iterator[None]:
    try:
        yield
    except InvalidInput:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OverflowError) as error:
        raise InvalidInput(f"the npz is not a zip archive, or is cut off or damaged: {error}") from None


def arrays_in(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    found = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    if any(not member.filename.endswith(".npy") for member in found.values()):
        raise InvalidInput("this is a zip archive, such as a workbook; unpack it, or save the sheet as CSV")
    if any(
        member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in found.values()
    ):
        raise InvalidInput("the npz has another compression than that of numpy.savez_compressed")
    return found


def members(found: dict[str, zipfile.ZipInfo], key: str) -> dict[str, zipfile.ZipInfo]:
    """The arrays that make a batch, with the items as `items`. An array that is alone may have any name."""
    if len(found) == 1 and not found.keys() & set(ITEM_KEYS):
        return {"items": found.popitem()[1]}
    if key not in found or found.keys() - {key, *BESIDE_ITEMS, *_OF_A_CORESET}:
        raise InvalidInput(
            f"the npz has the arrays {listed(list(found))}; a batch has {key} and, optionally, "
            "weights, ids and time"
        )
    return {"items": found[key]} | {name: found[name] for name in BESIDE_ITEMS if name in found}


def json_ids(text: NDArray[Any]) -> list[Any]:
    check_numbers(int(np.count_nonzero(text.view(np.uint8) == ord(","))))
    try:
        return msgspec.json.decode(text.tobytes(), type=list[str | int | None])
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidInput(f"ids_json must be a JSON list of strings and integers: {error}") from None


class ArrayReader:
    """An npy file, read a slice at a time. One in Fortran order must be seekable."""

    def __init__(self, file: IO[bytes], name: str = "items") -> None:
        self.shape, self._fortran, self._dtype, self._start = _header(_header_bytes(file), name)
        self._file = file
        self._name = name

    @property
    def length(self) -> int:
        if not self.shape:
            raise InvalidInput(f"{self._name} is a single value; it must have one row per item")
        return self.shape[0]

    def single(self) -> NDArray[Any]:
        """The value of an array with no axes."""
        return self._read(1).reshape(())

    def slices(self, step: int) -> Iterator[NDArray[Any]]:
        count, rest = self.length, self.shape[1:]
        for first in range(0, count, step):
            rows = min(step, count - first)
            check_numbers(rows * math.prod(rest))
            if not self._fortran:
                yield self._read(rows * math.prod(rest)).reshape(rows, *rest)
                continue
            runs = []
            for run in range(math.prod(rest)):
                self._file.seek(self._start + (run * count + first) * self._dtype.itemsize)
                runs.append(self._read(rows))
            yield np.array(runs).T.reshape((rows, *rest), order="F")
        if self._file.read(1):
            raise InvalidInput("the npy file goes on after its array; save each array to a file of its own")

    def _read(self, count: int) -> NDArray[Any]:
        data = self._file.read(count * self._dtype.itemsize)
        if len(data) < count * self._dtype.itemsize:
            raise InvalidInput(f"the npy file is cut off: it ends before its shape {self.shape} is filled")
        return np.frombuffer(data, self._dtype)


def _items(array: NDArray[Any], kind: Kind) -> NDArray[Any]:
    check_batch_size(len(array) if array.ndim else 0, kind)
    return array


def _array(body: bytearray, name: str = "items") -> NDArray[Any]:
    shape, fortran, dtype, start = _header(body, name)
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
    if name != "ids_json":
        check_numbers(array.size)
    return array


def _header(body: bytes | bytearray, name: str) -> _Header:
    if not body.startswith(npy.MAGIC_PREFIX):
        found = "is a zip archive, such as an .npz" if body.startswith(b"PK") else "has no npy header"
        raise InvalidInput(f"the body {found}; send the bytes of one array as numpy.save writes them")
    header = _parsed_header(bytes(body[: _header_length(body)]))
    kinds, needs = _TYPES.get(name, ("fiu", "real numbers"))
    if header[2].kind not in kinds or not header[2].itemsize:
        which = "the npy array" if name == "items" else name
        raise InvalidInput(f"{which} has the type {shown(header[2])}; it must hold {needs}")
    return header


def shape_of(file: IO[bytes]) -> tuple[int, ...]:
    """Of an npy file of any type."""
    return _parsed_header(_header_bytes(file))[0]


def _header_bytes(file: IO[bytes]) -> bytes:
    start = file.read(12)
    return start + file.read(max(0, _header_length(start) - 12))


def _header_length(body: bytes | bytearray) -> int:
    start = 10 if body[6:7] == b"\x01" else 12  # Of the text, after the version and the text's length.
    return min(start + int.from_bytes(body[8:start], "little"), _HEADER_BYTES)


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


def write_coreset(coreset: Coreset, settings: Settings) -> bytes:
    names = ("version", "count", "total_weight", "exact", "weights", "indices")
    arrays: dict[str, Any] = {coreset.key: coreset.values} | {name: getattr(coreset, name) for name in names}
    arrays |= covered(coreset)
    if coreset.ids is not None:
        arrays["ids"] = _id_array(coreset.ids)
        if arrays["ids"].tolist() != coreset.ids:
            arrays["ids_json"] = np.frombuffer(msgspec.json.encode(coreset.ids), np.uint8)
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def covered(coreset: Coreset) -> dict[str, str]:
    """The range of time, for a stream with a window."""
    ends = {"since": coreset.since, "until": coreset.until}
    return {name: rfc3339(time) for name, time in ends.items() if time is not None}


def _id_array(ids: list[str | int | None]) -> NDArray[Any]:
    if all(isinstance(each, int) and each < 2**63 for each in ids):
        return np.array(ids, np.int64)
    return np.array(["" if each is None else str(each) for each in ids], np.str_)
