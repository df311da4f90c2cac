"""Where `get`, `reduce`, `fit` and `export` put their results."""

import argparse
import csv
import errno
import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from corestream_cli.exits import UsageError
from corestream_cli.inputs import STANDARD
from corestream_cli.options import Arguments
from corestream_cli.terminal import counted, print_json, print_table, say, text_of

if TYPE_CHECKING:
    import pyarrow as pa

    from corestream import Coreset, Settings

FORMATS = ("csv", "json", "npz", "arrow", "parquet")
EXPORT = "corestream"
"""The suffix, and the name of the format, of a stream's whole state."""

_TEXT_FORMATS = ("csv", "json")
_ROWS_SHOWN = 20


def add_output_flags(parser: argparse.ArgumentParser, formats: tuple[str, ...] = FORMATS) -> None:
    parser.add_argument(
        "-o", "--output", default=STANDARD, metavar="FILE", help="its suffix gives the format; .gz compresses"
    )
    parser.add_argument(
        "--format", choices=formats, help="in place of the suffix; a pipe gets CSV by default"
    )


def chosen_format(arguments: Arguments) -> str | None:
    """The output's format, or None for a preview on a terminal. Checks that it can be written."""
    from corestream.io.outputs import output_for

    path = arguments.output
    format = arguments.format
    if path != STANDARD:
        format = format or (EXPORT if path.lower().endswith(f".{EXPORT}") else output_for(path))
    elif arguments.json and format not in (None, "json"):
        raise UsageError(f"--json and --format {format} both want standard output; add -o FILE")
    else:
        format = "json" if arguments.json else format or (None if sys.stdout.isatty() else "csv")
    check_output(path, binary=format is not None and format not in _TEXT_FORMATS)
    return None if format is None else str(format)


def check_output(path: str, binary: bool = False) -> None:
    if path == STANDARD:
        if binary and sys.stdout.isatty():
            raise UsageError("this format is not text; add -o FILE, or pipe it")
        return
    folder = Path(path).parent
    for code, fault in (
        (errno.ENOENT, not folder.is_dir()),
        (errno.EISDIR, os.path.isdir(path)),
        (errno.EACCES, not os.access(path if os.path.exists(path) else folder, os.W_OK)),
    ):
        if fault:
            raise OSError(code, os.strerror(code), path)


def write(path: str, data: bytes) -> None:
    if path == STANDARD:
        sys.stdout.buffer.write(data)
    elif path.lower().endswith(".gz"):
        from corestream.io.compression import gzipped

        Path(path).write_bytes(gzipped(data))
    else:
        Path(path).write_bytes(data)


@contextmanager
def table_output(path: str, schema: "pa.Schema", format: str) -> "Iterator[Callable[[pa.Table], object]]":
    """A function that appends rows. A file is replaced only once the last of them is written."""
    from isal import igzip

    from corestream.io.arrow.table_writer import table_writer
    from corestream.io.outputs import is_arrow_file
    from corestream_client.exports import whole_or_not_at_all

    with ExitStack() as stack:
        file: Any = sys.stdout.buffer if path == STANDARD else stack.enter_context(whole_or_not_at_all(path))
        if path.lower().endswith(".gz"):
            file = stack.enter_context(igzip.open(file, "wb", 1))  # type: ignore[no-untyped-call]
        yield stack.enter_context(
            table_writer(file, schema, format, path != STANDARD and is_arrow_file(path))
        )


def deliver(
    coreset: "Coreset", settings: "Settings", format: str | None, arguments: Arguments, **more: object
) -> None:
    """Writes the coreset where the arguments say, and describes it if that leaves standard output free."""
    from corestream.io.outputs import write_coreset

    path = None if arguments.output == STANDARD else arguments.output
    data = write_coreset(coreset, settings, format or "csv", path)
    about = "about " * bool(coreset.estimates)
    described = (
        f"all {counted(len(coreset), 'item')}"
        if coreset.exact
        else f"{len(coreset):,} weighted items that stand for {about}{coreset.count:,}"
    )
    if coreset.scores is not None:
        searched = "" if coreset.exact else "that are retained "
        described = f"the worst {counted(len(coreset), 'item')} {searched}of {about}{coreset.count:,}"
    if coreset.since is not None:
        described += f", from {text_of(coreset.since)} to {text_of(coreset.until)}"
    if format is None:
        _preview(data, ["id", *(settings.tags or ())])
        say(f"{'The coreset' if coreset.scores is None else 'The list'} has {described}. -o FILE saves it.")
        return
    write(arguments.output, data)
    if arguments.output != STANDARD and arguments.json:
        names = ("version", "count", "total_weight", "exact", "estimates", "since", "until")
        totals = {name: value for name in names if (value := getattr(coreset, name)) is not None}
        print_json({"output": arguments.output, "items": len(coreset), **totals, **more})
    elif arguments.output != STANDARD:
        say(f"Wrote {arguments.output}: {described}.")


def _preview(data: bytes, labels: list[str]) -> None:
    """Prints the first rows of a CSV coreset, which has every kind of item as a flat table."""
    names, *rows = islice(csv.reader(io.StringIO(data.decode("utf-8-sig"))), 2 + _ROWS_SHOWN)
    cells = [
        [text if name in labels else _number(text) for name, text in zip(names, row, strict=True)]
        for row in rows[:_ROWS_SHOWN]
    ]
    print_table(names, cells + [["…"] * len(names)] * (len(rows) > _ROWS_SHOWN))


def _number(text: str) -> object:
    with suppress(ValueError):
        return float(text)
    return text
