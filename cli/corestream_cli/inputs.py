"""The files that `push` and `reduce` read."""

import argparse
import errno
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias

from corestream.errors import InvalidInput
from corestream.io.options import OPTIONS, TableOptions, parse_table_options
from corestream_cli.exits import UsageError
from corestream_cli.terminal import counted, listed, progress, tell

if TYPE_CHECKING:
    from corestream import Settings
    from corestream.io.files import TableFile
    from corestream.io.rows import Rows

File: TypeAlias = "TableFile"

STANDARD = "-"


@dataclass
class Report:
    """What became of one file."""

    file: str
    items: int = 0
    ignored_columns: list[str] = field(default_factory=list)
    skipped_rows: int = 0


def add_files(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        metavar="FILE",
        help="CSV, NDJSON, JSON, Arrow, Parquet, npy or npz, also gzipped; none, or -, is standard input",
    )


def add_table_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading tables")
    for name, option in OPTIONS.items():
        value = option.metadata["value"]
        takes: dict[str, Any] = {"metavar": value} if value else {"action": "store_const", "const": "true"}
        help = option.metadata["help"].replace("%", "%%")
        group.add_argument(f"--{name.replace('_', '-')}", help=help, **takes)


def table_options_from(arguments: argparse.Namespace) -> TableOptions:
    given = [(name, text) for name in OPTIONS if (text := getattr(arguments, name)) is not None]
    return parse_table_options(given, "cli")


def checked_paths(paths: list[str]) -> list[str]:
    """A misspelt last file is refused before the first is read."""
    if not paths and sys.stdin.isatty():
        raise UsageError("name a file, or pipe one in")
    for path in paths:
        if path != STANDARD and (os.path.isdir(path) or not os.path.exists(path)):
            code = errno.EISDIR if os.path.isdir(path) else errno.ENOENT
            raise OSError(code, os.strerror(code), path)
    return paths or [STANDARD]


def label_of(path: str) -> str:
    return "standard input" if path == STANDARD else path


def is_stored(path: str) -> bool:
    """Whether this is a file that stays, and not a pipe."""
    return path != STANDARD and os.path.isfile(path)


@contextmanager
def blamed(path: str) -> Iterator[None]:
    """Makes the file the source of any refusal."""
    try:
        yield
    except InvalidInput as error:
        if error.code == "missing_value" and error.path[:1] == ("points",):  # From an array, not a table.
            error = error.replace(remedy="only a stream with --kind=incomplete_points takes missing values")
        raise error.replace(source=label_of(path)) from None


def read_bytes(path: str) -> bytes:
    return sys.stdin.buffer.read() if path == STANDARD else Path(path).read_bytes()


@contextmanager
def opened(path: str, options: TableOptions, part: IO[bytes] | None = None) -> Iterator[File]:
    """`part` is what to read of the file, if not all of it."""
    from corestream.io.files import open_table

    source = part or (sys.stdin.buffer if path == STANDARD else path)
    with blamed(path), open_table(source, options) as file:
        yield file


def settings_for(file: File, chosen: dict[str, Any]) -> "Settings":
    """The settings of a new stream for this file."""
    from corestream.methods.scheme import scheme_for
    from corestream.settings import parse_settings

    return scheme_for(
        parse_settings(
            file.items.shape_settings(chosen.get("kind", "points"), chosen.get("tags", ())) | chosen
        )
    ).settings


def columns_of(settings: "Settings") -> str:
    return f"the columns {listed(settings.columns)}" if settings.columns else counted(settings.dim, "column")


def consume(path: str, file: File, chunks: "Iterable[Rows]", take: "Callable[[Rows], object]") -> Report:
    """Gives each chunk to `take`, in order, while the next is being read."""
    report = Report(path)
    started = time.monotonic()
    taking: Future[object] = Future()
    taking.set_result(None)
    with progress(label_of(path), os.path.getsize(path) if is_stored(path) else None) as show:
        try:
            for rows in chunks:
                taking.result()
                rate = report.items / (time.monotonic() - started)
                show(file.position(), f"{counted(report.items, 'item')}, {rate:,.0f}/s")
                taking = _in_background(take, rows)
                report.items += len(rows)
        except Exception:
            taking.result()  # An earlier chunk's error comes first, and its success must be counted.
            raise
        taking.result()
    report.ignored_columns = list(file.items.ignored_columns)
    report.skipped_rows = file.items.skipped_rows
    if ignored := report.ignored_columns:
        tell(f"{label_of(path)}: ignored {counted(len(ignored), 'column')}: {listed(ignored)}")
    if report.skipped_rows:
        tell(f"{label_of(path)}: skipped {counted(report.skipped_rows, 'bad row')}")
    return report


def _in_background(take: "Callable[[Rows], object]", rows: "Rows") -> Future[object]:
    """Unlike a pool's thread, this one does not hold the process after Ctrl-C."""
    outcome: Future[object] = Future()

    def run() -> None:
        try:
            outcome.set_result(take(rows))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome
