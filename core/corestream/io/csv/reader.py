"""Tables as CSV.

pyarrow converts a block of plain numbers at once. A block that holds anything else is read as text, to
accept what has one meaning and to name the cell that has none.
"""

import codecs
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from corestream.arrays import Ints
from corestream.errors import InvalidInput, shown
from corestream.io.arrow.cells import make_block
from corestream.io.buffers import Readable, count_lines, limit_cells
from corestream.io.csv.header import Header, find_header
from corestream.io.csv.numbers import OTHER_MARK, Numbers
from corestream.io.csv.records import distinct_names, typed_cells
from corestream.io.csv.text import (
    FIRST_BYTES,
    TextError,
    cells_of,
    is_empty_row,
    is_single_spaced,
    length_of_rows,
    row_blocks,
    single_spaced,
    utf8_pieces,
    whole_rows,
    without_footer,
)
from corestream.io.csv.totals import Totals
from corestream.io.limits import check_row_length
from corestream.io.options import TableOptions
from corestream.io.tables.blocks import Block
from corestream.io.tables.columns import CellCounts, Columns, ColumnType
from corestream.io.tables.layout import Layout
from corestream.io.tables.reader import LookAhead, Omitted
from corestream.io.tables.records import Records

_MARK_NAMES = {".": "point", ",": "comma"}
_SHARE_BYTES = 2**19  # What one of pyarrow's threads parses at a time.
_NARROW = 16  # Up to this many columns, padding an empty line costs little.
_EMPTY_LINES = (b"\n\n", b"\n\r", b"\r\r")
_SAMPLE_ROWS = 1000
_SAMPLE_CELLS = 5000

Cells = dict[int, Any]
"""Arrow arrays, by the position of their column."""


class CsvReader:
    def __init__(self, file: Readable, options: TableOptions) -> None:
        self._options = options
        self._numbers = Numbers(options)
        self._decimal = options.decimal
        self._header = Header(",", 0, [])
        self._counts: dict[int, CellCounts] = {}
        self._first_rows: list[list[str]] | None = None
        self._surveyed = False
        pieces = utf8_pieces(file, options)
        start = b""
        self._ended = False
        while not self._ended and not _is_sample(start, (options.header_row or 1) + 2):
            check_row_length(len(start), 1)
            piece = next(pieces, None)
            start += piece or b""
            self._ended = piece is None
        self._start = start.removeprefix(codecs.BOM_UTF8)
        self._pieces = LookAhead(pieces, len)

    def columns(self, expected: Sequence[str]) -> Columns:
        footer = (self._options.footer_rows or 0) * self._ended
        # Until the delimiter is known, only blank lines are known to be empty rows.
        header = find_header(self._start[: without_footer(self._start, footer, " ")], expected, self._options)
        if header != self._header:
            self._header = header
            self._counts = {}
            self._first_rows = None
            self._surveyed = False
        return self._columns()

    def blocks(self, layout: Layout, omitted: Omitted) -> Iterator[Block]:
        header = self._header
        has_totals = any(header.names) and self._options.total_rows != "keep"
        totals = Totals(self._options) if has_totals else None
        others = sorted(set(range(len(layout.names))) - set(layout.numeric))
        row = 1
        try:
            texts = self._row_texts(iter(self._pieces))
            row += header.rows
            for text in texts:
                block, count = self._plain(text, row, layout, omitted) or self._as_text(
                    text, row, layout, omitted
                )
                if totals:
                    items = totals.items(
                        block, text, partial(self._labels, text, row, others) if others else None
                    )
                    omitted.total_rows += len(block) - len(items)
                    block = items
                row += count
                yield block
        except TextError as error:
            raise error.at(row) from None
        if totals and self._options.footer_rows is None:
            totals.check_last(header.delimiter)

    def records(self) -> Iterator[Records]:
        names = distinct_names(self._header.names)
        convert = partial(typed_cells, self._numbers, self._header.delimiter, self._options.decimal)
        yield Records(np.arange(0), names, [pa.array([], pa.string())] * len(names), convert)
        row = 1 + self._header.rows
        try:
            for text in self._row_texts(iter(self._pieces)):
                cells, numbers = self._labels(text, row, list(range(len(names))))
                yield Records(numbers, names, cells, convert)
                row += len(numbers)
        except TextError as error:
            raise error.at(row) from None

    def _row_texts(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        """The text between the header and the footer, in parts of whole rows."""
        delimiter = self._header.delimiter
        width = len(self._header.names)
        above = length_of_rows(self._start, delimiter, self._header.rows)
        texts = row_blocks(self._start[above:], pieces, delimiter, self._options.footer_rows or 0)
        if delimiter == " ":
            aligned = self._header.aligned
            texts = (
                text if not aligned and self._keeps_spaces(text) else single_spaced(text) for text in texts
            )
        return limit_cells(texts, width, lambda part: whole_rows(part, delimiter))

    def _keeps_spaces(self, text: bytes) -> bool:
        """Whether two spaces enclose an empty cell. Aligned text may show its padding only further down."""
        return is_single_spaced(text, len(self._header.names)) or self._options.pad_short_rows

    def _columns(self) -> Columns:
        return Columns([(name,) for name in self._header.names], self._type_of, self._survey)

    def _type_of(self, position: int) -> ColumnType:
        if position not in self._counts:
            if self._first_rows is None:
                most = max(3, min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(self._header.names)))
                text = single_spaced(self._start) if self._header.aligned else self._start
                rows = cells_of(text, self._header.delimiter)
                self._first_rows = list(islice(rows, self._header.rows, self._header.rows + most))
            cells = (row[position] for row in self._first_rows if position < len(row))
            self._counts[position] = self._numbers.count_cells(CellCounts(), cells)
        return self._counts[position].type

    def _survey(self) -> Columns:
        if not self._surveyed:
            width = len(self._header.names)
            counts = {position: CellCounts() for position in range(width)}
            unsettled = list(counts)
            with suppress(TextError):  # It is reported when the rows are read.
                for text in self._row_texts(self._pieces.preview()):
                    self._count(text, {position: counts[position] for position in unsettled})
                    if not (unsettled := [at for at in unsettled if not counts[at].is_settled(width)]):
                        break
            self._counts = counts
            self._surveyed = True
        return self._columns()

    def _count(self, text: bytes, counts: dict[int, CellCounts]) -> None:
        """Columns that began with numbers are first tried as plain numbers, which is many times faster."""
        plain = [position for position in counts if self._type_of(position).holds == "numbers"]
        try:
            cells = self._parse(text, dict.fromkeys(counts, pa.string()) | dict.fromkeys(plain, pa.float64()))
            for position in plain:
                counts[position].numbers += len(cells[position]) - cells.pop(position).null_count
        except pa.ArrowInvalid:
            cells = dict(zip(counts, self._labels(text, 0, list(counts))[0], strict=True))
        if cells and len(next(iter(cells.values()))):
            self._numbers.count_columns([counts[position] for position in cells], list(cells.values()))

    def _labels(self, text: bytes, row: int, columns: list[int]) -> tuple[list[pa.Array], Ints]:
        """The cells of these columns as text, and the numbers of their rows."""
        try:
            cells = list(self._parse(text, dict.fromkeys(columns, pa.string())).values())
        except pa.ArrowInvalid:
            cells = _columns_of(list(cells_of(text, self._header.delimiter)), columns)
        return cells, row + np.arange(len(cells[0]))

    def _parse(self, text: bytes, types: dict[int, Any]) -> Cells:
        """Raises ArrowInvalid if a row has another number of cells, or a cell is not of its type."""
        names = [str(position) for position in range(len(self._header.names))]
        if len(names) > _NARROW and count_lines(text) * len(names) > _NARROW * len(text):
            raise pa.ArrowInvalid("mostly empty lines, each of which would be filled with cells")
        table = csv.read_csv(
            pa.BufferReader(text),
            csv.ReadOptions(
                use_threads=len(text) > _SHARE_BYTES, block_size=_SHARE_BYTES, column_names=names
            ),
            csv.ParseOptions(
                delimiter=self._header.delimiter, newlines_in_values=b'"' in text, ignore_empty_lines=False
            ),
            csv.ConvertOptions(
                check_utf8=False,
                column_types={names[position]: kind for position, kind in types.items()},
                include_columns=[names[position] for position in types],
                null_values=self._numbers.missing,
                decimal_point=self._decimal or ".",
            ),
        )
        return {
            position: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            for position, column in zip(types, table.columns, strict=True)
        }

    def _plain(self, text: bytes, row: int, layout: Layout, omitted: Omitted) -> tuple[Block, int] | None:
        """The block and the count of its rows, or None unless pyarrow can convert all its numbers."""
        numeric = layout.numeric
        undecided = self._decimal is None and self._header.delimiter != "," and b"." in text
        if not text or undecided or layout.lengths or set(numeric) & set(layout.keys):
            return None
        try:
            cells = self._parse(
                text, dict.fromkeys(numeric, pa.float64()) | dict.fromkeys(layout.keys, pa.string())
            )
        except pa.ArrowInvalid:
            return None
        count = len(cells[numeric[0]])
        keys = {each: _keys(cells[each]) for each in layout.keys}
        block = make_block(cells, row + np.arange(count), layout, omitted, keys)
        if all(cells[each].null_count for each in numeric) and np.isnan(block.coordinates).all(axis=1).any():
            kept = self._options.empty_rows == "keep" and self._may_keep_empty(layout)
            if not kept or text[:1] in b"\r\n" or any(each in text for each in _EMPTY_LINES):
                return None
        return block, count

    def _as_text(self, text: bytes, row: int, layout: Layout, omitted: Omitted) -> tuple[Block, int]:
        cells, numbers, count = self._texts(text, row, layout, omitted)
        scalars = [position for position in layout.numeric if position not in layout.lengths]
        decimal = self._decimal_mark([cells[each] for each in scalars], numbers, scalars, layout)
        parsed: dict[int, tuple[Any, Any]] = {
            each: self._numbers.parse_lists(cells[each]) for each in layout.lengths
        }
        for position in scalars:
            values, bad_cells = self._numbers.parse(cells[position], decimal)
            if bad_cells.any() and self._type_of(position).holds == "booleans":
                values, bad_cells = self._numbers.parse_booleans(cells[position])
            parsed[position] = pa.array(values), bad_cells
        bad = np.any([bad_cells for _, bad_cells in parsed.values()], axis=0)
        if bad.any():
            at = int(bad.argmax())
            column = next(each for each in layout.numeric if parsed[each][1][at])
            cell = cells[column][at].as_py()
            cause, remedy = self._diagnose(cell, decimal, layout, column)
            omitted.skip(
                layout.error(numbers[at], column, f"is {shown(cell)}, {cause}", remedy), int(bad.sum())
            )
        kept = pa.array(~bad)
        columns = {position: array.filter(kept) for position, (array, _) in parsed.items()}
        keys = {each: _keys(cells[each].filter(kept)) for each in layout.keys}
        return make_block(columns, numbers[~bad], layout, omitted, keys), count

    def _texts(self, text: bytes, row: int, layout: Layout, omitted: Omitted) -> tuple[Cells, Ints, int]:
        """The cells and the numbers of the rows that are not empty, and the count of all rows."""
        try:
            cells = self._parse(text, dict.fromkeys(range(len(layout.names)), pa.string()))
        except pa.ArrowInvalid:
            return self._ragged(text, row, layout, omitted)
        count = len(cells[0])
        filled = np.zeros(count, bool)
        for column in cells.values():
            if not filled.all():
                filled |= pc.binary_length(pc.utf8_trim_whitespace(column)).to_numpy() > 0
        if not filled.all() and self._may_keep_empty(layout):
            return self._ragged(
                text, row, layout, omitted
            )  # pyarrow does not tell empty cells from an empty line.
        kept = pa.array(filled)
        return {each: cells[each].filter(kept) for each in layout.used}, row + np.flatnonzero(filled), count

    def _ragged(self, text: bytes, row: int, layout: Layout, omitted: Omitted) -> tuple[Cells, Ints, int]:
        """As `_texts`, for rows of several lengths, which pyarrow does not read."""
        options = self._options
        width = len(layout.names)
        least = max((at + 1 for at, name in enumerate(layout.names) if name), default=width)
        rows = []
        numbers = []
        number = row - 1
        for number, cells in enumerate(cells_of(text, self._header.delimiter), row):
            if is_empty_row(cells):
                if max(len(cells), 1) < least or not self._may_keep_empty(layout):
                    continue
                if options.empty_rows is None:
                    raise InvalidInput(
                        "has only empty cells",
                        row=number,
                        remedy=f"give {options.spell('empty_rows', 'keep')} if it is a point with no known "
                        f"value, or else {options.spell('empty_rows', 'skip')}",
                    )
                cells = [""] * width
            if (len(cells) >= least or options.pad_short_rows) and is_empty_row(cells[width:]):
                rows.append(cells)
                numbers.append(number)
            else:
                omitted.skip(self._wrong_length(number, cells, width))
        columns = dict(zip(layout.used, _columns_of(rows, layout.used), strict=True))
        return columns, np.array(numbers, np.int64), number - row + 1

    def _may_keep_empty(self, layout: Layout) -> bool:
        """Whether a row of empty cells could be an item: it is not, if it would lack a label or a weight."""
        bare = not layout.ignored and set(layout.used) == {each.column for each in layout.coordinates}
        return bare and layout.settings.kind == "incomplete_points" and self._options.empty_rows != "skip"

    def _wrong_length(self, number: int, cells: list[str], width: int) -> InvalidInput:
        spell = self._options.spell
        if len(cells) > width:
            remedy = f"put quotes around a cell that holds {self._header.delimiter!r}, or give the right "
            remedy += f"{spell('delimiter', 'MARK')} or {spell('header_row', 'N')}"
        else:
            remedy = f"give {spell('pad_short_rows')} if it lacks only its last cells, or "
            remedy += f"{spell('footer_rows', 'N')} if it is a note below the table"
        return InvalidInput(
            f"({shown(self._header.delimiter.join(cells))}) has {len(cells)} cell{'s' * (len(cells) > 1)}, "
            f"and the table has {width} column{'s' * (width > 1)}",
            row=number,
            remedy=remedy,
        )

    def _decimal_mark(self, texts: list[Any], numbers: Ints, columns: list[int], layout: Layout) -> str:
        """The first cells that show the mark settle it for the file."""
        if self._decimal is not None or not len(numbers) or not columns:
            return self._decimal or "."
        self._decimal, ambiguous = self._numbers.decimal_of(texts, self._header.delimiter)
        if ambiguous.any():
            at, column = np.argwhere(ambiguous.T)[0]
            raise layout.error(
                numbers[at],
                columns[column],
                f"is {shown(texts[column][at].as_py())}, whose mark may be a decimal mark or group thousands",
                "give " + " or ".join(self._options.spell("decimal", name) for name in _MARK_NAMES.values()),
            )
        return self._decimal or "."

    def _diagnose(self, cell: str, decimal: str, layout: Layout, column: int) -> tuple[str, str | None]:
        """Why a cell is not a number, and the option that would read it."""
        spell = self._options.spell
        bare = cell.strip()
        signs = "".join(dict.fromkeys(each for each in bare if each not in "0123456789+-., "))
        if bare.casefold() == layout.names[column].casefold():
            return "which repeats the header", None
        if column in layout.lengths:
            shortened = "its middle was left out when it was saved; use Parquet" if "..." in bare else None
            return "which is not a list of numbers", shortened
        if self._numbers.is_number(bare) and OTHER_MARK[decimal] in bare:
            other = spell("decimal", _MARK_NAMES[OTHER_MARK[decimal]])
            return (
                f"but the table's decimal mark is a {_MARK_NAMES[decimal]}",
                f"correct the cell, or give {other}",
            )
        if self._numbers.is_debit(bare):
            return "which is not a plain number", f"to read it as negative, give {spell('accounting')}"
        if (
            0 < len(signs) <= 3
            and "(" not in signs
            and self._numbers.is_number(bare.lstrip("+-").strip(signs))
        ):
            return "which is not a plain number", f"to read it without {signs}, give {spell('strip', signs)}"
        return "which is not a number", f"{spell('missing', 'TEXT')} names a mark of missing values"


def _is_sample(text: bytes, lines: int) -> bool:
    return len(text) > FIRST_BYTES and count_lines(text) >= lines


def _columns_of(rows: list[list[str]], positions: list[int]) -> list[pa.Array]:
    return [pa.array([row[at] if at < len(row) else "" for row in rows], pa.string()) for at in positions]


def _keys(texts: pa.Array) -> pa.Array:
    texts = pc.ascii_trim(texts, " \t")
    empty = pc.equal(texts, "")
    return pc.if_else(empty, None, texts) if empty.true_count else texts
