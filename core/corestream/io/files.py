"""Files and pipes as tables. Their first bytes tell their format, whatever they are called."""

import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from corestream.errors import InvalidInput
from corestream.io.arrays import Arrays, Document
from corestream.io.arrow.ipc_sizes import FILE_MAGIC
from corestream.io.compression import GZIP_MAGIC, Gunzipped
from corestream.io.options import TableOptions
from corestream.io.outputs import OUTPUTS
from corestream.io.readers import TABLES, table_of
from corestream.io.signatures import JSON_VALUES, START_BYTES, format_of
from corestream.io.tables.table import Table

_SUFFIXES = {name: name for name in OUTPUTS} | {"arrows": "arrow", "pq": "parquet"}


class _Counted(io.RawIOBase):
    """A file that tells how much of it has been read."""

    def __init__(self, file: Any) -> None:
        self._file, self.count = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return bool(self._file.seekable())

    def seek(self, offset: int, whence: int = 0) -> int:
        self.count = int(self._file.seek(offset, whence))
        return self.count

    def readinto(self, buffer: Any) -> int:
        """Fills the buffer, which a pipe alone may not."""
        view, done = memoryview(buffer), 0
        while done < len(view) and (piece := self._file.read(len(view) - done)):
            view[done : done + len(piece)] = piece
            done += len(piece)
        self.count += done
        return done


@dataclass(frozen=True)
class TableFile:
    items: Table | Arrays | Document
    """They can be read once."""
    position: Callable[[], int]
    """How far the file, as it is stored, has been read."""


@contextmanager
def open_table(
    source: str | os.PathLike[str] | IO[bytes], options: TableOptions | None = None
) -> Iterator[TableFile]:
    """CSV, NDJSON, Arrow, Parquet, npy, npz or a JSON batch, with or without gzip."""
    options = options or TableOptions(as_flags=True)
    with ExitStack() as stack:
        stored = stack.enter_context(open(source, "rb")) if isinstance(source, str | os.PathLike) else source
        counted = _Counted(stored)
        file: Any = io.BufferedReader(counted)
        if file.peek(START_BYTES).startswith(GZIP_MAGIC):
            file = io.BufferedReader(_Counted(Gunzipped(file)))
        start = file.peek(START_BYTES)[:START_BYTES]
        format = format_of(start)
        jumps = (
            format in ("parquet", "npz", *JSON_VALUES)
            or start.startswith(FILE_MAGIC)
            or (format == "npy" and b"True" in start)
        )
        if jumps and not file.seekable():
            file, piped = stack.enter_context(tempfile.TemporaryFile()), file
            shutil.copyfileobj(piped, file)
            file.seek(0)
        yield TableFile(_items(file, format, start, options, stack), lambda: counted.count)


def _items(
    file: Any, format: str, start: bytes, options: TableOptions, stack: ExitStack
) -> Table | Arrays | Document:
    if format in (*TABLES, "records"):
        return table_of(file, format, start, options)
    items = (
        Document(file, format == "rows") if format in JSON_VALUES else Arrays(file, format == "npz", stack)
    )
    if options != TableOptions(as_flags=options.as_flags):
        raise InvalidInput("this file has no named columns, so the options for tables do not apply")
    return items


def output_for(path: str | os.PathLike[str]) -> str:
    """The name of the format that a file's suffix stands for. A last .gz is passed over."""
    suffix = Path(Path(path).name.lower().removesuffix(".gz")).suffix[1:]
    if suffix not in _SUFFIXES:
        known = ", ".join(f".{name}" for name in OUTPUTS)
        raise InvalidInput(f"the name {os.fspath(path)} tells no format; end it with one of {known}")
    return _SUFFIXES[suffix]
