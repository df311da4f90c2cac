"""Files and pipes as tables. Their first bytes tell their format, whatever they are called."""

import io
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from corestream import InvalidInput, Settings
from corestream.kinds import Kind, kind_for
from corestream.tables import Rows
from corestream.validation import checked_ids, checked_weights
from corestream_service.formats import OUTPUTS, numpy_files
from corestream_service.formats.arrow_sizes import FILE_MAGIC
from corestream_service.formats.arrow_tables import ArrowTable, ParquetTable
from corestream_service.formats.compression import GZIP_MAGIC, Gunzipped
from corestream_service.formats.csv_tables import CsvTable
from corestream_service.formats.json_batches import renumbered
from corestream_service.formats.ndjson_tables import NdjsonTable
from corestream_service.formats.numpy_files import ArrayReader
from corestream_service.formats.signatures import START_BYTES, format_of
from corestream_service.formats.source import Source
from corestream_service.formats.tables import Table, chunk_items
from corestream_service.table_options import TableOptions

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
        return int(self._file.seek(offset, whence))

    def readinto(self, buffer: Any) -> int:
        """Fills the buffer, which a pipe alone may not."""
        view, done = memoryview(buffer), 0
        while done < len(view) and (piece := self._file.read(len(view) - done)):
            view[done : done + len(piece)] = piece
            done += len(piece)
        self.count += done
        return done


class TableFile(Table):
    def __init__(self, source: Source, options: TableOptions, counted: _Counted) -> None:
        super().__init__(source, options)
        self._counted = counted

    @property
    def bytes_read(self) -> int:
        return self._counted.count


class ArrayFile:
    """An npy or npz file, which has the shapes of a batch and no names of columns."""

    skipped_rows = 0

    def __init__(self, arrays: dict[str, ArrayReader], counted: _Counted) -> None:
        self._arrays, self._counted = arrays, counted
        self.ignored_columns: list[str] = []

    @property
    def bytes_read(self) -> int:
        return self._counted.count

    def numeric_columns(self) -> list[str]:
        return [""] * self._arrays["items"].shape[-1]

    def shape_settings(self, kind: str = "points") -> dict[str, Any]:
        shape = self._arrays["items"].shape
        if len(shape) < 2:
            raise InvalidInput(f"the array has the shape {shape}; it must have one row per item")
        return {"dim": shape[-1]}

    def chunks(self, settings: Settings) -> Iterator[Rows]:
        kind, step, arrays = kind_for(settings), chunk_items(settings), dict(self._arrays)
        with numpy_files.refusing_damaged_zip():
            lengths = {name: array.shape[0] for name, array in arrays.items()}
            parts: dict[str, Iterator[Any]] = {name: array.slices(step) for name, array in arrays.items()}
            if "ids_json" in arrays:
                ids = numpy_files.json_ids(np.concatenate([np.empty(0, np.uint8), *parts.pop("ids_json")]))
                parts["ids"] = (ids[start : start + step] for start in range(0, len(ids), step))
                lengths["ids"] = len(ids)
            for name in parts:
                if lengths[name] != lengths["items"]:
                    raise InvalidInput(f"{name} has {lengths[name]} values, for {lengths['items']} items")
            for number, slices in enumerate(zip(*parts.values(), strict=True)):
                try:
                    yield _checked(dict(zip(parts, slices, strict=True)), kind)
                except InvalidInput as error:
                    raise type(error)(renumbered(str(error), number * step)) from None


def _checked(arrays: dict[str, Any], kind: Kind) -> Rows:
    values = kind.values(arrays["items"])
    weights = checked_weights(arrays["weights"], len(values)) if "weights" in arrays else None
    return Rows(values, weights, checked_ids(arrays.get("ids"), len(values)))


def _archived(file: IO[bytes], stack: ExitStack) -> dict[str, ArrayReader]:
    with numpy_files.refusing_damaged_zip():
        archive = stack.enter_context(zipfile.ZipFile(file))
        key = next((key for key in numpy_files.ITEM_KEYS if f"{key}.npy" in archive.namelist()), "points")
        members = numpy_files.members(archive, key).items()
        return {name: ArrayReader(stack.enter_context(archive.open(each)), name) for name, each in members}


@contextmanager
def open_table(
    source: str | os.PathLike[str] | IO[bytes], options: TableOptions | None = None
) -> Iterator[TableFile | ArrayFile]:
    """CSV, NDJSON, Arrow, Parquet, npy or npz, with or without gzip, to be read in bounded memory."""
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
            format in ("parquet", "npz")
            or start.startswith(FILE_MAGIC)
            or (format == "npy" and b"True" in start)
        )
        if jumps and not file.seekable():
            file, piped = stack.enter_context(tempfile.TemporaryFile()), file
            shutil.copyfileobj(piped, file)
            file.seek(0)
        if format in ("npy", "npz"):
            arrays = _archived(file, stack) if format == "npz" else {"items": ArrayReader(file)}
            if options != TableOptions(as_flags=options.as_flags):
                raise InvalidInput(
                    f"an {format} file has no named columns, so the options for tables do not apply"
                )
            yield ArrayFile(arrays, counted)
        elif format in ("arrow", "parquet"):
            yield TableFile(
                (ArrowTable if format == "arrow" else ParquetTable)(file, start), options, counted
            )
        else:
            yield TableFile(
                (NdjsonTable if format == "ndjson" else CsvTable)(file, options), options, counted
            )


def output_for(path: str | os.PathLike[str]) -> str:
    """The name of the format that a file's suffix stands for. A last .gz is passed over."""
    suffix = Path(Path(path).name.lower().removesuffix(".gz")).suffix[1:]
    if suffix not in _SUFFIXES:
        known = ", ".join(f".{name}" for name in OUTPUTS)
        raise InvalidInput(f"the name {os.fspath(path)} tells no format; end it with one of {known}")
    return _SUFFIXES[suffix]
