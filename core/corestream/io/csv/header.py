"""Where a CSV file's table starts, and how its cells are separated, as its first rows show."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest

from corestream.errors import InvalidInput
from corestream.io.csv.numbers import Numbers
from corestream.io.csv.text import cells_of
from corestream.io.options import TableOptions
from corestream.io.tables.layout import folded, listed
from corestream.io.tables.source import MAX_COLUMNS, check_width

# On a tie the first wins: a comma may be a decimal mark, and the others are never part of a number.
_DELIMITERS = "\t;|,"
_SAMPLE_ROWS = 100

Row = list[str]


@dataclass(frozen=True)
class Header:
    delimiter: str
    rows: int
    """How many rows come before the data."""
    names: list[str]


def header_of(start: bytes, expected: Sequence[str], options: TableOptions) -> Header:
    """The header of the file that begins with these whole lines."""
    numbers, wanted, given = Numbers(options), set(map(folded, expected)), options.header_row
    samples: dict[str, list[Row]] = {}
    for mark in options.delimiter or _DELIMITERS + " ":
        if samples and mark.encode() not in start:
            continue
        rows = samples[mark] = []
        for row in islice(cells_of(start, mark), (given or 0) + _SAMPLE_ROWS):
            del row[MAX_COLUMNS + 1 :]
            del row[: mark == " " and row[:1] == ["#"]]  # Before the header that NumPy writes.
            rows.append(row)
            by_name = wanted and (mark != " " or options.delimiter)  # Names and titles have spaces.
            if by_name and given in (None, len(rows)) and len(row) >= len(wanted):
                names = _names(row)
                if wanted <= set(map(folded, names)):
                    if given is None:
                        _check_titles(rows[:-1], len(row), numbers, options)
                    return Header(mark, len(rows), names)
    delimiter = options.delimiter or _delimiter(samples, given or 1, numbers)
    rows = samples[delimiter]
    if not any(map(_filled, rows)):
        raise InvalidInput("the table is empty; it needs a header or a row of numbers")
    if given is None:
        given = _header_row(rows, bool(wanted), numbers, options)
    if given > len(rows):
        raise InvalidInput(f"{options.spell('header_row', str(given))} is past the last row, {len(rows)}")
    if given:
        return Header(delimiter, given, _names(rows[given - 1]))
    return Header(delimiter, 0, [""] * _usual([len(row) for row in rows if _filled(row)]))


def _names(row: Row) -> list[str]:
    """NumPy writes "# " before its header."""
    check_width(len(row))
    return [name.strip() for name in (row[0].removeprefix("# "), *row[1:])] if row else [""]


def _filled(row: Row) -> Row:
    return list(filter(str.strip, row))


def _usual(counts: list[int]) -> int:
    tally = Counter(counts)
    return max(tally, key=lambda count: (tally[count], count), default=0)


def _delimiter(samples: dict[str, list[Row]], first: int, numbers: Numbers) -> str:
    def share(mark: str) -> float:
        rows = [row for row in samples.get(mark, [])[first - 1 :] if any(map(str.strip, row))]
        split = [row for row in rows if len(row) > 1 and any(map(numbers.is_number, row))]
        if mark == " " and not all(numbers.is_number(cell) for row in split for cell in row):
            return 0
        return len(split) / max(len(rows), 1)

    best = max(_DELIMITERS, key=share)
    if share(best):
        # A semicolon in every row is the delimiter, although commas may split a title as well.
        return next(mark for mark in _DELIMITERS if share(mark) >= 0.8 * share(best))
    if share(" "):
        return " "
    return max(
        (mark for mark in _DELIMITERS if mark in samples), key=lambda m: max(map(len, samples[m]), default=0)
    )


def _check_titles(rows: list[Row], width: int, numbers: Numbers, options: TableOptions) -> None:
    """Rows above the header are passed over only if they cannot be data."""
    for number, row in enumerate(rows, 1):
        count = sum(map(numbers.is_number, row))
        if count and (count == len(_filled(row)) > 1 or len(_filled(row)) >= width):
            raise InvalidInput(
                f"row {number} holds numbers, but the header is row {len(rows) + 1}; to leave out the rows "
                f"above it, give {options.spell('header_row', str(len(rows) + 1))}"
            )


def _header_row(rows: list[Row], named: bool, numbers: Numbers, options: TableOptions) -> int:
    """The header's number, or 0 if there is none, where no expected name shows it."""
    usual = _usual([len(cells) for cells in map(_filled, rows) if cells])

    def is_title(at: int) -> bool:
        filled = _filled(rows[at])
        if not filled or all(map(numbers.is_number, filled)):
            return not filled
        below = next((cells for row in rows[at + 1 :] if (cells := _filled(row))), None)
        above_names = (
            below is not None and len(below) > len(filled) and not any(map(numbers.is_number, below))
        )
        return (
            above_names or (len(filled) == 1 < usual and filled[0] == rows[at][0]) or 2 * len(filled) < usual
        )

    at = next((at for at in range(len(rows)) if not is_title(at)), 0)
    first, columns = _names(rows[at]), zip_longest(*rows[at + 1 :], fillvalue="")
    cells = [cell for cell in first if not numbers.is_missing(cell)]
    numeric = (cell for cell, below in zip(first, columns, strict=False) if numbers.is_numeric(below))
    only_words = len(cells) == len(first) and not any(map(numbers.is_number, cells))
    over_numbers = list(islice(numeric, 0 if only_words else None))  # Any of these words would tell.
    telling = [cell for cell in over_numbers or cells if not numbers.is_missing(cell)]
    if telling and not any(map(numbers.is_number, telling)):
        _check_titles(rows[:at], len(first), numbers, options)
        return at + 1
    counting = len(cells) > 1 and cells == [str(position) for position in range(len(cells))]
    if all(map(numbers.is_number, cells)) and not (counting or named or any(map(_filled, rows[:at]))):
        return 0
    if named and not all(map(numbers.is_number, cells)):
        return at + 1
    raise InvalidInput(
        f"row {at + 1} ({listed(first)}) may be the header or data; give "
        f"{options.spell('header_row', str(at + 1))} if it has the names, or "
        f"{options.spell('header_row', '0')} to take the columns in order"
    )
