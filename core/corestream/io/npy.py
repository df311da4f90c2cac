"""Batches as .npy or .npz, and coresets as .npz. Neither ever holds a pickle."""

import io
import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from corestream.data.tags import Tag, Tags
from corestream.errors import InvalidInput
from corestream.io.buffers import BufferFile, Bytes, Readable
from corestream.io.json.structs import OPTIONAL_IDS
from corestream.io.json.tags import read_tags
from corestream.io.limits import check_batch_size, check_numbers, check_unpacked
from corestream.io.rows import Rows, check_rows
from corestream.io.tables.layout import listed
from corestream.kinds import kind_for
from corestream.results import Coreset
from corestream.settings import Settings
from corestream.validation.checks import shown
from corestream.validation.times import rfc3339

_PIECE_BYTES = 2**18
_HEADER_BYTES = 16_384  # NumPy itself refuses a header of more than 10,000.
# Version 3 differs from 2 only in the encoding of field names, which arrays of numbers do not have.
_HEADER_READERS = {1: npy.read_array_header_1_0, 2: npy.read_array_header_2_0, 3: npy.read_array_header_2_0}

ITEM_KEYS = ("points", "point_sets", "line_sets")
BESIDE_ITEMS = ("weights", "ids", "ids_json", "time", "times", "tags_json", "tag_codes")
_OF_A_CORESET = (
    "version",
    "count",
    "total_weight",
    "exact",
    "indices",
    "since",
    "until",
    "estimates",
    "scores",
)
_TYPES = {"ids": ("iuU", "strings or integers"), "time": ("fiuMU", "times"), "tag_codes": ("iu", "integers")}
_TAG_TYPE = ("fiubU", "text, integers or booleans")
# An array that is named as one of the stream's tags is known by this and the name.
TAG_PREFIX = "tags."

_Header = tuple[tuple[int, ...], bool, np.dtype[Any], int]  # Shape, Fortran order, type, length.


def read_array(body: bytearray, settings: Settings) -> Rows:
    """A batch from an npy body. It shares the body's memory where the type and the order allow."""
    return _batch({"items": ArrayReader(BufferFile(body))}, settings)


def read_archive(body: bytearray, settings: Settings, most_bytes: int) -> Rows:
    """A batch from an npz body, which may be a coreset as we write it."""
    with refusing_damaged_zip(), zipfile.ZipFile(io.BytesIO(body)) as archive, ExitStack() as stack:
        found = batch_members(arrays_in(archive), kind_for(settings).key, settings.tags or ())
        check_unpacked((member.file_size for member in found.values()), most_bytes)
        return _batch(open_members(archive, found, stack), settings)


def _batch(arrays: dict[str, "ArrayReader"], settings: Settings) -> Rows:
    kind = kind_for(settings)
    read = {name: array.whole() for name, array in arrays.items()}
    check_batch_size(arrays["items"].length, kind.item_shape)
    ids = json_ids(read["ids_json"]) if "ids_json" in read else read.get("ids")
    tags = {**json_tags(read, settings, arrays["items"].length), **named_tags(read)}
    return check_rows(kind, read["items"], read.get("weights"), ids, read.get("time"), True, tags)


def named_tags(arrays: dict[str, Any]) -> dict[str, Any]:
    return {
        name.removeprefix(TAG_PREFIX): each for name, each in arrays.items() if name.startswith(TAG_PREFIX)
    }


def json_tags(arrays: dict[str, Any], settings: Settings, count: int) -> Tags:
    """`tags_json` has each item's values; or with `tag_codes` (tags, items), the values that those index."""
    if "tags_json" not in arrays:
        if "tag_codes" in arrays:
            raise InvalidInput("the npz has tag_codes, which needs tags_json")
        return {}
    codes = arrays.get("tag_codes")
    tags = read_tags(arrays["tags_json"].tobytes(), settings, count, exactly=codes is None)
    if codes is None:
        return tags
    if codes.shape != (len(tags), count):
        raise InvalidInput(f"tag_codes has the shape {codes.shape}; it must be ({len(tags)}, {count})")
    for (name, tag), own in zip(tags.items(), codes, strict=True):
        if count and not 0 <= own.min() <= own.max() < len(tag):
            raise InvalidInput(f"tag_codes has a code for {shown(name)} that is not from 0 to {len(tag) - 1}")
    return {
        name: Tag(tag.codes.take(own), tag.values)
        for (name, tag), own in zip(tags.items(), codes, strict=True)
    }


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


def batch_members(
    found: dict[str, zipfile.ZipInfo], key: str, tags: Sequence[str] = ()
) -> dict[str, zipfile.ZipInfo]:
    """The arrays that make a batch, with the items as `items`. An array that is alone may have any name."""
    if len(found) == 1 and not found.keys() & set(ITEM_KEYS):
        return {"items": found.popitem()[1]}
    if key not in found or found.keys() - {key, *BESIDE_ITEMS, *_OF_A_CORESET, *tags}:
        raise InvalidInput(
            f"the npz has the arrays {listed(list(found))}; a batch has {key} and, optionally, "
            "weights, ids, time and an array for each of the stream's tags"
        )
    named = [name for name in tags if name in found and name != key and "tags_json" not in found]
    beside = {name: found[name] for name in BESIDE_ITEMS if name in found and name not in named}
    return {"items": found[key]} | beside | {TAG_PREFIX + name: found[name] for name in named}


def json_ids(text: NDArray[Any]) -> list[Any]:
    check_numbers(int(np.count_nonzero(text.view(np.uint8) == ord(","))))
    try:
        return msgspec.json.decode(text.tobytes(), type=OPTIONAL_IDS)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidInput(f"ids_json must be a JSON list of strings and integers: {error}") from None


def open_members(
    archive: zipfile.ZipFile, members: dict[str, zipfile.ZipInfo], stack: ExitStack
) -> dict[str, "ArrayReader"]:
    names = {name: "time" if name == "times" else name for name in members}
    return {
        names[name]: ArrayReader(stack.enter_context(archive.open(each)), names[name])
        for name, each in members.items()
    }


class ArrayReader:
    """One npy array in a body, a file or an archive. For slices, one in Fortran order must be seekable."""

    def __init__(self, file: Any, name: str = "items") -> None:
        self.shape, self._fortran, self._dtype, self._start = read_header(file)
        self._file = file
        self._name = name
        self._label = "the npy array" if name == "items" else name
        kinds, needs = (
            _TAG_TYPE if name.startswith(TAG_PREFIX) else _TYPES.get(name, ("fiub", "real numbers"))
        )
        if self._dtype.kind not in kinds or not self._dtype.itemsize:
            raise InvalidInput(f"{self._label} has the type {shown(self._dtype)}; it must hold {needs}")

    @property
    def length(self) -> int:
        if not self.shape:
            raise InvalidInput(f"{self._label} has the shape (); it must have one row per item")
        return self.shape[0]

    def whole(self) -> NDArray[Any]:
        array = self._shaped(self._read(math.prod(self.shape)), self.shape)
        self._check_end()
        return array

    def slices(self, step: int) -> Iterator[NDArray[Any]]:
        rest = self.shape[1:]
        for first in range(0, self.length, step):
            rows = min(step, self.length - first)
            check_numbers(rows * math.prod(rest))
            if not self._fortran:
                yield self._shaped(self._read(rows * math.prod(rest)), (rows, *rest))
                continue
            columns = []
            for column in range(math.prod(rest)):
                self._file.seek(self._start + (column * self.length + first) * self._dtype.itemsize)
                columns.append(self._read(rows))
            yield self._shaped(np.array(columns).ravel(), (rows, *rest))
        self._check_end()

    def _read(self, count: int) -> NDArray[Any]:
        size = count * self._dtype.itemsize
        if isinstance(self._file, BufferFile):
            data: Bytes = self._file.read(size)
        else:  # In pieces, so that a false header allocates nothing.
            data = bytearray()
            while piece := self._file.read(min(_PIECE_BYTES, size - len(data))):
                data += piece
        if len(data) < size:
            raise InvalidInput(
                f"{self._label} is cut off: it ends before its shape {shown(self.shape)} is filled"
            )
        if self._name not in ("ids_json", "tags_json", "tag_codes"):
            check_numbers(count)
        return np.frombuffer(data, self._dtype)

    def _shaped(self, values: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        try:
            return values.reshape(shape, order="F" if self._fortran else "C")
        except (ValueError, TypeError):
            raise InvalidInput(f"the npy header has the impossible shape {shown(shape)}") from None

    def _check_end(self) -> None:
        if self._file.read(1):
            raise InvalidInput("the npy data goes on after its array", remedy="save each array by itself")


def read_header(file: Readable) -> _Header:
    start = bytes(file.read(12))
    if not start.startswith(npy.MAGIC_PREFIX):
        found = "is a zip archive, such as an .npz" if start.startswith(b"PK") else "has no npy header"
        raise InvalidInput(
            f"the data {found}", remedy="send the bytes of one array as numpy.save writes them"
        )
    # The magic and the version take 8 bytes. The header's length takes 2 more in version 1, and later 4.
    text_start = 10 if start[6:7] == b"\x01" else 12
    length = min(text_start + int.from_bytes(start[8:text_start], "little"), _HEADER_BYTES)
    return _parse_header(start + bytes(file.read(max(0, length - 12))))


@lru_cache(128)  # A producer repeats its header, and parsing one costs more than a small batch does.
def _parse_header(header: bytes) -> _Header:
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
    arrays |= time_range(coreset)
    if coreset.scores is not None:
        arrays["scores"] = coreset.scores
    if coreset.ids is not None:
        arrays["ids"] = _id_array(coreset.ids)
        if arrays["ids"].tolist() != coreset.ids:
            arrays["ids_json"] = np.frombuffer(msgspec.json.encode(coreset.ids), np.uint8)
    if coreset.tags is not None:
        arrays["tags_json"] = np.frombuffer(msgspec.json.encode(coreset.tags), np.uint8)
    if coreset.estimates is not None:
        arrays["estimates"] = np.array(coreset.estimates, np.str_)
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def time_range(coreset: Coreset) -> dict[str, str]:
    """The range of time, for a stream with a window."""
    ends = {"since": coreset.since, "until": coreset.until}
    return {name: rfc3339(time) for name, time in ends.items() if time is not None}


def _id_array(ids: list[str | int | None]) -> NDArray[Any]:
    if all(isinstance(each, int) and each < 2**63 for each in ids):
        return np.array(ids, np.int64)
    return np.array(["" if each is None else str(each) for each in ids], np.str_)
