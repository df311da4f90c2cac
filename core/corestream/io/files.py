"""Files and pipes as datasets. Their first bytes tell their format, whatever they are called."""

import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any

from corestream.errors import InvalidInput
from corestream.io.arrays import JsonBatchFile, NumpyFile
from corestream.io.compression import GZIP_MAGIC, Gunzipped
from corestream.io.formats import ARROW_FILE_MAGIC, JSON_VALUES, START_BYTES, TABLES, format_of, has_lines
from corestream.io.limits import MAX_ROW_BYTES
from corestream.io.options import TableOptions
from corestream.io.rows import Dataset
from corestream.io.tables.table import Table

_FIRST_LINE_BYTES = 2**16


@dataclass(frozen=True)
class TableFile:
    items: Dataset
    position: Callable[[], int]
    """How far the file, as it is stored, has been read."""


@contextmanager
def open_table(
    source: str | os.PathLike[str] | IO[bytes], options: TableOptions | None = None
) -> Iterator[TableFile]:
    """CSV, NDJSON, JSON, Arrow, Parquet, npy or npz, with or without gzip."""
    options = options or TableOptions(interface="cli")
    with ExitStack() as stack:
        stored = stack.enter_context(open(source, "rb")) if isinstance(source, str | os.PathLike) else source
        counted = _RawFile(stored)
        file = io.BufferedReader(counted)
        if file.peek(START_BYTES).startswith(GZIP_MAGIC):
            file = io.BufferedReader(_RawFile(Gunzipped(file)))
        dataset = _open_dataset(file, options, stack)
        if not isinstance(dataset, Table):
            refuse_table_options(options, "this file")
        yield TableFile(dataset, lambda: counted.position)


def refuse_table_options(options: TableOptions, what: str) -> None:
    if options != TableOptions(interface=options.interface, reads_tags=options.reads_tags):
        raise InvalidInput(f"{what} has no named columns, so the options for tables do not apply")


def _open_dataset(file: Any, options: TableOptions, stack: ExitStack) -> Dataset:
    start = file.peek(START_BYTES)[:START_BYTES]
    format = format_of(start)
    if (
        format == "csv"
        and options.encoding
        and format_of(start.decode(options.encoding, "ignore").encode()) != "csv"
    ):
        raise InvalidInput(f"this is JSON in {options.encoding}, and JSON must be UTF-8", remedy="save it so")
    if format in ("json", "ndjson"):
        format, file = _object_or_lines(file, format)
    fortran_order = format == "npy" and b"True" in start
    seeks = (
        format in ("parquet", "npz", "object", *JSON_VALUES)
        or fortran_order
        or (format == "arrow" and start.startswith(ARROW_FILE_MAGIC))
    )
    if seeks and not file.seekable():
        file = stack.enter_context(_copy_on_disk(file))
    if format in ("npy", "npz"):
        return NumpyFile(file, format == "npz", stack)
    if format in ("json", "rows"):
        return JsonBatchFile(file, bare=format == "rows")

    from corestream.io.json.records import JsonObjectReader, read_list
    from corestream.io.readers import table_reader

    if format in TABLES:
        return Table(table_reader(file, format, start, options), options)
    if format == "records":
        return Table(read_list(file), options)
    reader = JsonObjectReader(file)
    return JsonBatchFile(file, bare=False) if reader.is_batch() else Table(reader, options)


@contextmanager
def _copy_on_disk(file: IO[bytes]) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        copy.seek(0)
        yield copy


def _object_or_lines(file: Any, format: str) -> tuple[str, Any]:
    """Tells ndjson from one object, which stays json if it began as a batch. Returns the file rewound."""
    most = _FIRST_LINE_BYTES if format == "json" else MAX_ROW_BYTES
    start = file.read(_FIRST_LINE_BYTES)
    while (lines := has_lines(start)) is None and len(start) < most and (more := file.read(len(start))):
        start += more
    if file.seekable():
        file.seek(0)
    else:
        file = io.BufferedReader(_RawFile(file, start))
    return "ndjson" if lines else "json" if format == "json" else "object", file


class _RawFile(io.RawIOBase):
    """Any readable object as a file that knows its position. `unread` are bytes to give back first."""

    def __init__(self, file: Any, unread: bytes = b"") -> None:
        self._file = file
        self._unread = io.BytesIO(unread)
        self.position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return bool(self._file.seekable())

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = int(self._file.seek(offset, whence))
        return self.position

    def readinto(self, buffer: Any) -> int:
        """Fills the buffer, which one read of a pipe may not."""
        view = memoryview(buffer)
        done = self._unread.readinto(view)
        while done < len(view) and (piece := self._file.read(len(view) - done)):
            view[done : done + len(piece)] = piece
            done += len(piece)
        self.position += done
        return done
