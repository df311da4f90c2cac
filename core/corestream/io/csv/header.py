"""Where a CSV file's table starts, and how its cells are separated, as its first rows show."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest

from corestream.errors import InvalidInput
from corestream.io.csv.numbers import Numbers
from corestream.io.csv.text import FIRST_BYTES, cells_of, is_empty_row, single_spaced
from corestream.io.limits import MAX_COLUMNS, check_width
from corestream.io.options import TableOptions
from corestream.io.tables.layout import folded, listed, split_element

# On a tie the first wins: a comma may be a decimal mark, and the others are never part of a number.
_DELIMITERS = "\t;|,"
_SAMPLE_ROWS = 100
_MOST_COMMENTS = 1000

Row = list[str]


@dataclass(frozen=True)
class Header:
    delimiter: str
    rows: int
    """How many rows come before the data."""
    names: list[str]
    aligned: bool = False
    """Whether any run of spaces separates two cells."""


def find_header(start: bytes, expected: Sequence[str], options: TableOptions) -> Header:
    """The header of the file that begins with these whole lines."""
    numbers = Numbers(options)
    wanted = {folded(split_element(name)[0]) for name in expected}
    given = options.header_row
    samples: dict[str, list[Row]] = {}
    aligned = False
    for mark in options.delimiter or _DELIMITERS + " ":
        if samples and mark.encode() not in start:
            continue
        aligned = mark == " " and _is_aligned(start)
        rows = samples[mark] = []
        for row in _sample(single_spaced(start) if aligned else start, mark, given or 0):
            rows.append(row)
            by_name = wanted and (mark != " " or options.delimiter)  # Names and titles have spaces.
            if by_name and given in (None, len(rows)) and len(row) >= len(wanted):
                names = _names(row)
                if wanted <= {folded(split_element(name)[0]) for name in names}:
                    if given is None:
                        _check_titles(
                            _without_comments(rows[:-1], len(row), numbers), len(row), numbers, options
                        )
                    return Header(mark, len(rows), names, aligned)
    delimiter = options.delimiter or _delimiter(samples, given or 1, numbers)
    aligned &= delimiter == " "
    rows = samples[delimiter]
    if not any(map(_filled, rows)):
        raise InvalidInput("the table is empty; it needs a header or a row of numbers")
    width = _usual([len(row) for row in rows if _filled(row) and not _is_comment(row)])
    if given is None:
        rows = _without_comments(rows, width, numbers)
        given = _header_row(rows, bool(wanted), numbers, options)
    if given > len(rows):
        raise InvalidInput(f"{options.spell('header_row', str(given))} is past the last row, {len(rows)}")
    if given:
        return Header(delimiter, given, _names(rows[given - 1]), aligned)
    above = next((at for at, row in enumerate(_without_comments(rows, width, numbers, False)) if row), 0)
    return Header(delimiter, above, [""] * max(width, 1), aligned)


def _sample(text: bytes, delimiter: str, above: int = 0) -> Iterator[Row]:
    """The first rows. Comments do not count towards their number."""
    left = above + _SAMPLE_ROWS
    for row in islice(cells_of(text, delimiter), above + _SAMPLE_ROWS + _MOST_COMMENTS):
        del row[MAX_COLUMNS + 1 :]
        if delimiter == " " and row[:1] == ["#"] and len(row) > 1:  # "# x y" has two cells, as "# x,y" has.
            row[:2] = [f"# {row[1]}"]
        yield row
        if not (left := left - (not _is_comment(row))):
            return


def _is_aligned(start: bytes) -> bool:
    """True unless the rows are more regular when two spaces enclose an empty cell."""

    def widths(text: bytes) -> int:
        return len({len(row) for row in _sample(text, " ") if not (is_empty_row(row) or _is_comment(row))})

    start = start[:FIRST_BYTES]
    return (single := single_spaced(start)) != start and widths(single) <= widths(start)


def _is_comment(row: Row) -> bool:
    return bool(row) and row[0].startswith(("#", "sep="))


def _without_comments(rows: list[Row], width: int, numbers: Numbers, keep_header: bool = True) -> list[Row]:
    """The rows, with empty ones in place of the comments at their start.

    The last comment stays if it is as wide as the table and has no number, as the header that NumPy writes.
    """

    def may_be_data(row: Row) -> bool:  # As "#N/A,1,2" is.
        return len(row) == width and not row[0].startswith("# ") and any(map(numbers.is_number, row))

    count = 0
    while count < len(rows) and (
        not rows[count] or (_is_comment(rows[count]) and not may_be_data(rows[count]))
    ):
        count += 1
    last = next((at for at in reversed(range(count)) if rows[at]), None)
    if keep_header and last is not None and count < len(rows) and any(map(numbers.is_number, rows[count])):
        names = _names(rows[last])
        if len(names) == width and not names[0].startswith("sep=") and not any(map(numbers.is_number, names)):
            count = last
    return [[] for _ in range(count)] + rows[count:]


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
        """Of the rows that the mark splits into cells with a number among them."""
        rows = [row for row in samples.get(mark, [])[first - 1 :] if not is_empty_row(row)]
        rows = [row for row in rows if not _is_comment(row)] or rows
        split = [row for row in rows if len(row) > 1 and any(map(numbers.has_numbers, row))]
        # Words have spaces too, so spaces count only between numbers, or in a table of one width.
        if mark == " " and len(set(map(len, rows))) > 1 and not all(map(numbers.is_number, chain(*split))):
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
                f"holds numbers, but the header is row {len(rows) + 1}",
                row=number,
                remedy=f"to leave out the rows above it, give "
                f"{options.spell('header_row', str(len(rows) + 1))}",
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
            below is not None and len(below) > len(filled) and not any(map(numbers.has_numbers, below))
        )
        return (
            above_names or (len(filled) == 1 < usual and filled[0] == rows[at][0]) or 2 * len(filled) < usual
        )

    at = next((at for at in range(len(rows)) if not is_title(at)), 0)
    first = _names(rows[at])
    columns = zip_longest(*rows[at + 1 :], fillvalue="")
    cells = [cell for cell in first if not numbers.is_missing(cell)]
    numeric = (cell for cell, below in zip(first, columns, strict=False) if numbers.is_numeric(below))
    only_words = len(cells) == len(first) and not any(map(numbers.has_numbers, cells))
    # The row is a header if it has words where the rows below have numbers.
    over_numbers = [] if only_words else list(numeric)
    telling = [cell for cell in over_numbers or cells if not numbers.is_missing(cell)]
    if telling and not any(map(numbers.has_numbers, telling)):
        _check_titles(rows[:at], len(first), numbers, options)
        return at + 1
    counting = len(cells) > 1 and cells == [str(position) for position in range(len(cells))]
    if all(map(numbers.is_number, cells)) and not (counting or named or any(map(_filled, rows[:at]))):
        return 0
    if named and not all(map(numbers.is_number, cells)):
        return at + 1
    raise InvalidInput(
        f"({listed(first)}) may be the header or data",
        row=at + 1,
        remedy=f"give {options.spell('header_row', str(at + 1))} if it has the names, or "
        f"{options.spell('header_row', '0')} to take the columns in order",
    )
