"""What commands print. Results go to standard output, and everything else to standard error."""

import json
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

_NAMES_SHOWN = 12
_UNBOUNDED_WIDTH = 10**6


def printable(text: str) -> str:
    """Names and ids come from files, and must not be able to steer the terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def tell(*lines: str) -> None:
    for line in lines:
        print(printable(line), file=sys.stderr)


def say(line: str) -> None:
    print(printable(line))


def print_json(value: Any, exclude_none: bool = True) -> None:
    """A model of pydantic's, or plain values."""
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(value, exclude_none=exclude_none)))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    shown = (f'"{name}"' if "," in name or not name else name for name in names[:_NAMES_SHOWN])
    return ", ".join(shown) + f" and {more:,} more" * (more > 0)


def text_of(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int) or (isinstance(value, float) and 1e5 <= abs(value) < 1e15):
        return f"{value:,.0f}" if isinstance(value, float) else f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.6g}"
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    return "" if value is None else printable(str(value))


def print_fields(fields: Mapping[str, object]) -> None:
    """A name and a value on each line. None is left out."""
    shown = {name.replace("_", " "): value for name, value in fields.items() if value is not None}
    width = max(map(len, shown))
    for name, value in shown.items():
        print(f"{name:{width}}  {text_of(value)}")


def print_table(names: Sequence[str], rows: Iterable[Sequence[object]], right: Container[int] = ()) -> None:
    """Numbers are never cut: columns that do not fit a terminal are left out, and counted.

    Columns of numbers are aligned to the right, and so are those at the positions `right`.
    """
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    columns = list(zip(names, *rows, strict=True))
    texts = [list(map(text_of, column)) for column in columns]
    console = Console(width=None if sys.stdout.isatty() else _UNBOUNDED_WIDTH)
    table = Table(box=None, pad_edge=False)
    room = console.width + 2
    for values, cells in zip(columns, texts, strict=True):
        if (room := room - max(map(cell_len, cells)) - 2) < 0 and table.columns:
            break
        numeric = len(table.columns) in right or any(type(value) in (int, float) for value in values)
        table.add_column(Text(cells[0]), justify="right" if numeric else "left", overflow="fold")
    for row in list(zip(*texts[: len(table.columns)], strict=True))[1:]:
        table.add_row(*map(Text, row))
    with console.capture() as captured:  # Rich itself would exit on a broken pipe.
        console.print(table)
    print(captured.get(), end="")
    if hidden := len(columns) - len(table.columns):
        tell(f"The terminal is too narrow for {counted(hidden, 'more column')}.")


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int, str], None]]:
    """Shows on a terminal, while the work lasts, how much of `total` is done, and a text."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(20),
        TaskProgressColumn(),
        TextColumn("{task.fields[text]}"),
        TimeElapsedColumn(),
    )
    quiet = not sys.stderr.isatty()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, disable=quiet, redirect_stdout=False
    ) as bar:
        task = bar.add_task(printable(label), total=total, text="")
        # Until the end there is work left, also when the whole file has been read.
        yield lambda done, text: bar.update(task, completed=min(done, 0.99 * (total or 0)), text=text)
