"""How to read a table. Each field is a query parameter and a flag. `--help` loads this, so it stays light."""

import csv
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable
from dataclasses import Field, dataclass, field, fields
from typing import Any

_DELIMITER_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " ", "pipe": "|"}
_DECIMAL_NAMES = {"point": ".", "comma": ","}
_MOST_ROWS_AROUND = 1000


def _names(text: str) -> tuple[str, ...]:
    try:
        return tuple(name.strip() for name in next(csv.reader([text], skipinitialspace=True, strict=True)))
    except csv.Error:
        raise ValueError('a list with commas between, such as a,b,"c, d"') from None


def _delimiter(text: str) -> str:
    mark = _DELIMITER_NAMES.get(text.lower(), text)
    if len(mark) != 1 or not (mark == "\t" or " " <= mark <= "~") or mark.isalnum() or mark in '"+-.':
        raise ValueError("comma, semicolon, tab, space, pipe or another punctuation mark")
    return mark


def _decimal(text: str) -> str:
    mark = _DECIMAL_NAMES.get(text.lower(), text)
    if mark not in _DECIMAL_NAMES.values():
        raise ValueError("point or comma")
    return mark


def _encoding(text: str) -> str:
    try:
        if "a.\n".encode(text).decode(text) == "a.\n" and text.lower() not in ("idna", "punycode"):
            return text
    except (LookupError, ValueError):
        pass
    raise ValueError("the name of a text encoding, such as cp1252 or utf-16")


def _count(text: str) -> int:
    if not (text.isdecimal() and len(text) < 10 and int(text) <= _MOST_ROWS_AROUND):
        raise ValueError(f"a whole number from 0 to {_MOST_ROWS_AROUND}")
    return int(text)


def _switch(text: str) -> bool:
    if text.lower() not in ("", "true", "1", "false", "0"):
        raise ValueError("true or false")
    return text.lower() in ("", "true", "1")


def _fate(text: str) -> str:
    if text.lower() not in ("keep", "skip"):
        raise ValueError("keep or skip")
    return text.lower()


def _option(parse: Callable[[str], Any], value: str, help: str, default: Any = None) -> Any:
    return field(default=default, metadata={"parse": parse, "value": value, "help": help})


@dataclass(frozen=True)
class TableOptions:
    columns: tuple[str, ...] | None = _option(
        _names, "A,B", "The table's columns that give the coordinates, in the stream's order."
    )
    weight_column: str | None = _option(str, "NAME", "The column of weights.")
    id_column: str | None = _option(str, "NAME", "The column of ids.")
    set_column: str | None = _option(
        str, "NAME", "Rows with the same value here are the elements of one set."
    )
    time_column: str | None = _option(str, "NAME", "The column of times, for a stream with a window.")
    missing: tuple[str, ...] = _option(_names, "A,B", "More marks of a missing value, such as -200.", ())
    skip_bad_rows: bool = _option(
        _switch, "", "Leave out, and count, rows that lack a needed value or cannot be read.", False
    )
    delimiter: str | None = _option(_delimiter, "MARK", "CSV: comma, semicolon, tab, space or pipe.")
    decimal: str | None = _option(_decimal, "MARK", "CSV: point or comma. The other may group thousands.")
    encoding: str | None = _option(_encoding, "NAME", "CSV: such as cp1252 or utf-16. The default is UTF-8.")
    header_row: int | None = _option(_count, "N", "CSV: the row that has the names, from 1; 0 if none has.")
    footer_rows: int | None = _option(_count, "N", "CSV: lines to leave out at the end, empty ones aside.")
    strip: str = _option(
        str, "CHARS", "CSV: characters to take off both ends of numbers, such as $ or %.", ""
    )
    accounting: bool = _option(_switch, "", "CSV: (5) and 5- are negative numbers.", False)
    pad_short_rows: bool = _option(_switch, "", "CSV: the cells that a short row lacks are its last.", False)
    empty_rows: str | None = _option(
        _fate, "keep|skip", "CSV of incomplete points: whether a row of empty cells is a point."
    )
    total_rows: str | None = _option(
        _fate, "keep|skip", "CSV: whether rows that are labelled as totals or subtotals are items."
    )
    as_flags: bool = False
    """Whether messages spell options for the command line."""

    def spell(self, option: str, value: str = "") -> str:
        if self.as_flags:
            return f"--{option.replace('_', '-')}" + (f"={value}" if value else "")
        return f"{option}={value or 'true'}"


OPTIONS: dict[str, Field[Any]] = {each.name: each for each in fields(TableOptions) if each.metadata}


def parse_table_options(given: Iterable[tuple[str, str]], as_flags: bool = False) -> TableOptions:
    """From names and texts, or a ValueError that says what is wrong."""
    values: dict[str, Any] = {}
    for name, text in given:
        label = f"--{name.replace('_', '-')}" if as_flags else name
        if name in values:
            raise ValueError(f"{label} is given twice")
        try:
            values[name] = OPTIONS[name].metadata["parse"](text)
        except ValueError as error:
            raise ValueError(f"{label} is {text[:40]!r}; it must be {error}") from None
    return TableOptions(**values, as_flags=as_flags)


def add_table_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("reading tables")
    for name, option in OPTIONS.items():
        value = option.metadata["value"]
        takes: dict[str, Any] = {"metavar": value} if value else {"action": "store_const", "const": "true"}
        help = option.metadata["help"].replace("%", "%%")
        group.add_argument(f"--{name.replace('_', '-')}", help=help, **takes)


def table_options_from(arguments: Namespace) -> TableOptions:
    """The options of `add_table_flags`, or an InvalidInput."""
    from corestream.errors import InvalidInput

    given = [(name, text) for name in OPTIONS if (text := getattr(arguments, name)) is not None]
    try:
        return parse_table_options(given, as_flags=True)
    except ValueError as error:
        raise InvalidInput(str(error)) from None
