"""Tables as CSV.

pyarrow converts a block of plain numbers at once. A block that holds anything else is read as text, to
accept what has one meaning and to name the cell that has none.
"""

import codecs
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from corestream.arrays import Ints
from corestream.errors import InvalidInput
from corestream.io.arrow.cells import block_of
from corestream.io.csv.header import Header, header_of
from corestream.io.csv.numbers import OTHER_MARK, Numbers
from corestream.io.csv.text import (
    FIRST_BYTES,
    Fault,
    cells_of,
    length_of_rows,
    row_blocks,
    utf8_pieces,
    whole_rows,
    without_footer,
)
from corestream.io.csv.totals import Totals
from corestream.io.options import TableOptions
from corestream.io.tables.layout import Layout
from corestream.io.tables.rows import Block
from corestream.io.tables.source import Columns, Readable, check_row_length, divided, most_rows
from corestream.validation.checks import shown

_MARK_NAMES = {".": "point", ",": "comma"}
_SHARE_BYTES = 2**19  # What one of pyarrow's threads parses at a time.
_NARROW = 16
_EMPTY_LINES = (b"\n\n", b"\n\r", b"\r\r")
_SAMPLE_ROWS = 1000
_SAMPLE_CELLS = 20_000

Cells = dict[int, Any]
"""Arrow arrays, by the position of their column."""


class CsvTable:
    late_columns: Sequence[str] = ()

    def __init__(self, file: Readable, options: TableOptions) -> None:
        self.skipped, self._options, self._numbers = 0, options, Numbers(options)
        self._pieces, self._decimal = utf8_pieces(file, options), options.decimal
        self._header = Header(",", 0, [])
        self._start, ended = b"", False
        while not ended and not _is_sample(self._start, (options.header_row or 1) + 2):
            check_row_length(len(self._start), 1)
            piece = next(self._pieces, None)
            self._start, ended = self._start + (piece or b""), piece is None
        self._start = self._start.removeprefix(codecs.BOM_UTF8)
        self._sample = self._start[: without_footer(self._start, (options.footer_rows or 0) * ended)]

    def columns(self, expected: Sequence[str]) -> Columns:
        header = self._header = header_of(self._sample, expected, self._options)
        width = len(header.names)

        def numeric() -> list[bool]:
            most = max(3, min(_SAMPLE_ROWS, _SAMPLE_CELLS // width))
            rows = islice(cells_of(self._sample, header.delimiter), header.rows, header.rows + most)
            found = list(map(self._numbers.is_numeric, islice(zip_longest(*rows, fillvalue=""), width)))
            return found + [False] * (width - len(found))

        return Columns(header.names, numeric)

    def blocks(self, layout: Layout) -> Iterator[Block]:
        header, footer, row = self._header, self._options.footer_rows, 1
        totals = Totals(self._options) if header.rows and self._options.total_rows != "keep" else None
        others = sorted(set(range(len(layout.names))) - set(_numeric_and_textual(layout)[0]))
        try:
            above = length_of_rows(self._sample, header.delimiter, header.rows)
            row += header.rows
            texts = row_blocks(self._start[above:], self._pieces, header.delimiter, footer or 0)
            for text in divided(texts, len(layout.names), lambda part: whole_rows(part, header.delimiter)):
                block, count = self._plain(text, row, layout) or self._as_text(text, row, layout)
                if totals:
                    labels = partial(self._labels, text, row, others) if others else None
                    items = totals.items(block, text, labels)
                    block, self.skipped = items, self.skipped + len(block) - len(items)
                row += count
                yield block
        except Fault as fault:
            raise fault.at(row) from None
        if totals and footer is None:
            totals.check_last(header.delimiter)

    def _labels(self, text: bytes, row: int, columns: list[int]) -> tuple[list[pa.Array], Ints]:
        try:
            cells = list(self._parsed(text, dict.fromkeys(columns, pa.string())).values())
        except pa.ArrowInvalid:
            cells = _columns_of(list(cells_of(text, self._header.delimiter)), columns)
        return cells, row + np.arange(len(cells[0]))

    def _parsed(self, text: bytes, types: dict[int, Any]) -> Cells:
        """Raises ArrowInvalid if a row has another number of cells, or a cell is not of its type."""
        names = [str(position) for position in range(len(self._header.names))]
        if len(names) > _NARROW and most_rows(text) * len(names) > _NARROW * len(text):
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

    def _plain(self, text: bytes, row: int, layout: Layout) -> tuple[Block, int] | None:
        numeric, textual = _numeric_and_textual(layout)
        undecided = self._decimal is None and self._header.delimiter != "," and b"." in text
        if not text or undecided or set(numeric) & set(textual):
            return None
        try:
            cells = self._parsed(
                text, dict.fromkeys(numeric, pa.float64()) | dict.fromkeys(textual, pa.string())
            )
        except pa.ArrowInvalid:
            return None
        count = len(cells[numeric[0]])
        block = block_of(
            cells | {each: _keys(cells[each]) for each in textual}, row + np.arange(count), layout
        )
        if all(cells[each].null_count for each in numeric) and np.isnan(block.coordinates).all(axis=1).any():
            kept = self._options.empty_rows == "keep" and self._may_keep_empty(layout)
            if not kept or text[:1] in b"\r\n" or any(each in text for each in _EMPTY_LINES):
                return None
        return block, count

    def _as_text(self, text: bytes, row: int, layout: Layout) -> tuple[Block, int]:
        cells, numbers, count = self._texts(text, row, layout)
        numeric, textual = _numeric_and_textual(layout)
        decimal = self._decided([cells[each] for each in numeric], numbers, numeric, layout)
        parsed = {each: self._numbers.parsed(cells[each], decimal) for each in numeric}
        faults = np.array([parsed[each][1] for each in numeric])
        bad = faults.any(axis=0)
        if bad.any() and not self._options.skip_bad_rows:
            at = int(bad.argmax())
            column = numeric[faults[:, at].argmax()]
            cell, place = cells[column][at].as_py(), layout.place(numbers[at], column)
            raise InvalidInput(f"{place} is {shown(cell)}, {self._advice(cell, decimal, layout, column)}")
        self.skipped += int(bad.sum())
        kept = pa.array(~bad)
        values = {each: pa.array(parsed[each][0][~bad]) for each in numeric}
        keys = {each: _keys(cells[each].filter(kept)) for each in textual}
        return block_of(values, numbers[~bad], layout, keys), count

    def _texts(self, text: bytes, row: int, layout: Layout) -> tuple[Cells, Ints, int]:
        """The cells and the numbers of the rows that are not empty, and the count of all rows."""
        try:
            cells = self._parsed(text, dict.fromkeys(range(len(layout.names)), pa.string()))
        except pa.ArrowInvalid:
            return self._ragged(text, row, layout)
        count = len(cells[0])
        filled = np.zeros(count, bool)
        for column in cells.values():
            if not filled.all():
                filled |= pc.binary_length(pc.utf8_trim_whitespace(column)).to_numpy() > 0
        if not filled.all() and self._may_keep_empty(layout):
            return self._ragged(text, row, layout)  # pyarrow does not tell empty cells from an empty line.
        kept = pa.array(filled)
        return {each: cells[each].filter(kept) for each in layout.used}, row + np.flatnonzero(filled), count

    def _ragged(self, text: bytes, row: int, layout: Layout) -> tuple[Cells, Ints, int]:
        """As `_texts`, for rows of several lengths, which pyarrow does not read."""
        options, width, used = self._options, len(layout.names), layout.used
        least = max((at + 1 for at, name in enumerate(layout.names) if name), default=width)
        rows, numbers, number = [], [], row - 1
        for number, cells in enumerate(cells_of(text, self._header.delimiter), row):
            if not "".join(cells).strip():
                if max(len(cells), 1) < least or not self._may_keep_empty(layout):
                    continue
                if options.empty_rows is None:
                    raise InvalidInput(
                        f"row {number} has only empty cells; give {options.spell('empty_rows', 'keep')} "
                        f"if it is a point with no known value, or else {options.spell('empty_rows', 'skip')}"
                    )
                cells = [""] * width
            if (len(cells) >= least or options.pad_short_rows) and not "".join(cells[width:]).strip():
                rows.append(cells)
                numbers.append(number)
            elif options.skip_bad_rows:
                self.skipped += 1
            else:
                raise InvalidInput(self._misfit(number, cells, width))
        columns = dict(zip(used, _columns_of(rows, used), strict=True))
        return columns, np.array(numbers, np.int64), number - row + 1

    def _may_keep_empty(self, layout: Layout) -> bool:
        """Whether a row of empty cells could be an item: it is not, if it would lack a label or a weight."""
        bare = not layout.ignored and set(layout.used) == set(layout.coordinates)
        return bare and layout.settings.kind == "incomplete_points" and self._options.empty_rows != "skip"

    def _misfit(self, number: int, cells: list[str], width: int) -> str:
        spell, line = self._options.spell, shown(self._header.delimiter.join(cells))
        if len(cells) > width:
            remedy = f"put quotes around a cell that holds {self._header.delimiter!r}, or give the right "
            remedy += f"{spell('delimiter', 'MARK')} or {spell('header_row', 'N')}"
        else:
            remedy = f"give {spell('pad_short_rows')} if it lacks only its last cells, or "
            remedy += f"{spell('footer_rows', 'N')} if it is a note below the table"
        return (
            f"row {number} ({line}) has {len(cells)} cell{'s' * (len(cells) > 1)}, and the table has {width} "
            f"column{'s' * (width > 1)}; {remedy}; {spell('skip_bad_rows')} leaves such rows out"
        )

    def _decided(self, texts: list[Any], numbers: Ints, columns: list[int], layout: Layout) -> str:
        """The decimal mark. The first cells that show it settle it for the file."""
        if self._decimal is not None or not len(numbers):
            return self._decimal or "."
        self._decimal, doubts = self._numbers.decimal_of(texts, self._header.delimiter)
        if doubts.any():
            (at, column), spell = np.argwhere(doubts.T)[0], self._options.spell
            raise InvalidInput(
                f"{layout.place(numbers[at], columns[column])} is {shown(texts[column][at].as_py())}, "
                f"whose mark may be a decimal mark or group thousands; give "
                f"{spell('decimal', 'point')} or {spell('decimal', 'comma')}"
            )
        return self._decimal or "."

    def _advice(self, cell: str, decimal: str, layout: Layout, column: int) -> str:
        spell, bare = self._options.spell, cell.strip()
        skip = f"{spell('skip_bad_rows')} leaves such rows out"
        signs = "".join(dict.fromkeys(each for each in bare if each not in "0123456789+-., "))
        if self._numbers.is_number(bare) and OTHER_MARK[decimal] in bare:
            return (
                f"but the table's decimal mark is a {_MARK_NAMES[decimal]}; correct the cell, or give "
                f"{spell('decimal', _MARK_NAMES[OTHER_MARK[decimal]])}"
            )
        if self._numbers.is_debit(bare):
            return f"which is not a plain number; to read it as negative, give {spell('accounting')}"
        if bare.casefold() == layout.names[column].casefold():
            return f"which repeats the header; {skip}"
        if (
            0 < len(signs) <= 3
            and "(" not in signs
            and self._numbers.is_number(bare.lstrip("+-").strip(signs))
        ):
            return f"which is not a plain number; to read it without {signs}, give {spell('strip', signs)}"
        return f"which is not a number; {spell('missing', 'TEXT')} names a mark of missing values, and {skip}"


def _is_sample(text: bytes, lines: int) -> bool:
    return len(text) > FIRST_BYTES and most_rows(text) >= lines


def _columns_of(rows: list[list[str]], positions: list[int]) -> list[pa.Array]:
    return [pa.array([row[at] if at < len(row) else "" for row in rows], pa.string()) for at in positions]


def _numeric_and_textual(layout: Layout) -> tuple[list[int], list[int]]:
    numeric = dict.fromkeys([*layout.coordinates, layout.weight])
    textual = dict.fromkeys([layout.id, layout.set, layout.time])
    return [each for each in numeric if each is not None], [each for each in textual if each is not None]


def _keys(texts: pa.Array) -> pa.Array:
    texts = pc.ascii_trim(texts, " \t")
    empty = pc.equal(texts, "")
    return pc.if_else(empty, None, texts) if empty.true_count else texts
