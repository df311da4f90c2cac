"""How to read a table. Each option is a query parameter, a flag and a keyword of `add`."""

import csv
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import Field, dataclass, field, fields
from typing import Any, Literal

from corestream.errors import InvalidInput

Interface = Literal["http", "cli", "python"]

_DELIMITER_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " ", "pipe": "|"}
_DECIMAL_NAMES = {"point": ".", "comma": ","}
_MOST_ROWS_AROUND = 1000
# The options that give a column a role, and the arguments of `add` that stand for them.
_ROLES = {"weight_column": "weights", "id_column": "ids", "set_column": "sets", "time_column": "time"}


def parse_names(text: str) -> tuple[str, ...]:
    try:
        return tuple(name.strip() for name in next(csv.reader([text], skipinitialspace=True, strict=True)))
    except (csv.Error, StopIteration):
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


def _share(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise ValueError("a number from 0 to 1")


def _switch(text: str) -> bool:
    if text.lower() not in ("", "true", "1", "false", "0"):
        raise ValueError("true or false")
    return text.lower() in ("", "true", "1")


def _keep_or_skip(text: str) -> str:
    if text.lower() not in ("keep", "skip"):
        raise ValueError("keep or skip")
    return text.lower()


def _option(parse: Callable[[str], Any], value: str, help: str, default: Any = None) -> Any:
    return field(default=default, metadata={"parse": parse, "value": value, "help": help})


@dataclass(frozen=True)
class TableOptions:
    columns: tuple[str, ...] | None = _option(
        parse_names, "A,B", "The table's columns that give the coordinates, in the stream's order."
    )
    weight_column: str | None = _option(str, "NAME", "The column of weights.")
    id_column: str | None = _option(str, "NAME", "The column of ids.")
    set_column: str | None = _option(
        str, "NAME", "Rows with the same value here are the elements of one set."
    )
    time_column: str | None = _option(str, "NAME", "The column of times, for a stream with a window.")
    missing: tuple[str, ...] = _option(parse_names, "A,B", "More marks of a missing value, such as -200.", ())
    skip_bad_rows: bool = _option(
        _switch, "", "Leave out, and count, rows that lack a needed value or cannot be read.", False
    )
    max_skipped: float = _option(
        _share, "SHARE", "The share of the rows that may be skipped as bad. The default is 0.5.", 0.5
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
        _keep_or_skip, "keep|skip", "CSV of incomplete points: whether a row of empty cells is a point."
    )
    total_rows: str | None = _option(
        _keep_or_skip, "keep|skip", "CSV: whether rows that are labelled as totals or subtotals are items."
    )
    interface: Interface = "http"
    """Where the options came from, so that messages spell them in the same way."""
    reads_tags: bool = True
    """False for items that are only scored. Their table may have the stream's tags, and need not."""

    def spell(self, option: str, value: str = "") -> str:
        """An option and its value, as the user would give them."""
        if self.interface == "cli":
            return f"--{option.replace('_', '-')}" + (f"={value}" if value else "")
        if self.interface == "http":
            return f"{option}={value or 'true'}"
        if option in ("columns", "missing"):
            return f"{option}=[…]"
        return f"{_ROLES.get(option, option)}={value if value.isdecimal() else repr(value or True)}"

    def roles(self) -> dict[str, str]:
        """The names of the columns that are given as weights, ids, sets or times, by option."""
        return {option: name for option in _ROLES if (name := getattr(self, option)) is not None}


OPTIONS: dict[str, Field[Any]] = {each.name: each for each in fields(TableOptions) if each.metadata}


def parse_table_options(given: Iterable[tuple[str, str]], interface: Interface = "http") -> TableOptions:
    """Options from their names and texts."""
    values: dict[str, Any] = {}
    for name, text in given:
        label = f"--{name.replace('_', '-')}" if interface == "cli" else name
        if name in values:
            raise InvalidInput(f"{label} is given twice")
        try:
            values[name] = OPTIONS[name].metadata["parse"](text)
        except ValueError as expected:
            raise InvalidInput(f"{label} is {text[:40]!r}; it must be {expected}") from None
    return TableOptions(**values, interface=interface)


def keyword_options(keywords: Mapping[str, Any]) -> TableOptions:
    """Options from Python's keyword arguments, in which a list stands for names with commas between."""
    texts = []
    for name, value in keywords.items():
        if name not in OPTIONS:
            raise TypeError(f"unexpected keyword argument {name!r}; the options are {', '.join(OPTIONS)}")
        if isinstance(value, Iterable) and not isinstance(value, str):
            value = ",".join('"' + str(each).replace('"', '""') + '"' for each in value) or None
        if value is not None:
            texts.append((name, str(value)))
    return parse_table_options(texts, "python")
