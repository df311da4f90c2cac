"""Items from CSV or NDJSON that arrives a piece at a time.

Each piece is read as a table of its own, behind a copy of the text's first lines. Those carry the header, and
whatever else a reader learns from the start of a file, so every piece is read as the whole would be.
"""

import codecs
import io
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from corestream import InvalidInput, Settings
from corestream.io.buffers import count_lines
from corestream.io.compression import GZIP_MAGIC
from corestream.io.csv.header import find_header
from corestream.io.csv.text import FIRST_BYTES, TextError, length_of_rows, whole_rows
from corestream.io.files import TableFile, open_table
from corestream.io.formats import START_BYTES, format_of
from corestream.io.limits import check_row_length
from corestream.io.options import TableOptions
from corestream.io.rows import Rows
from corestream_client.bodies import select_rows

# The first lines are at least this many, and have an item.
_FIRST_LINES = 16
# The share of bad rows counts from this many rows on.
_LEAST_ROWS_JUDGED = 100


@dataclass(frozen=True)
class _Read:
    chunks: tuple[Rows, ...] = ()
    skipped: int = 0

    @property
    def items(self) -> int:
        return sum(map(len, self.chunks))


class PieceReader:
    """`settings_for` gives the stream's settings, or those of a new stream for a file."""

    def __init__(self, options: TableOptions, settings_for: Callable[[TableFile], Settings]) -> None:
        self._max_skipped = options.max_skipped
        # A piece is too short to show a footer, or a share of bad rows.
        self._options = replace(options, encoding=None, footer_rows=0, max_skipped=1)
        self._decoder = codecs.getincrementaldecoder(options.encoding)() if options.encoding else None
        self._settings_for = settings_for
        self._begun = False
        self._delimiter: str | None = None
        self._first = _Read()
        self._lines = 0
        self._items = 0
        self.settings: Settings | None = None
        self.first_lines = b""
        self.has_first_lines = False
        self.unread = b""
        """An unfinished line, and the lines of a set that may go on."""
        self.ignored_columns: list[str] = []
        self.skipped_rows = 0

    def feed(self, data: bytes, ended: bool = False) -> Iterator[Rows]:
        """The items that these bytes complete. Those before a bad row come before its error."""
        try:
            self.unread += self._decoder.decode(data, ended).encode() if self._decoder else data
        except UnicodeError as error:
            raise InvalidInput(f"the text is not in the encoding that was named: {error}") from None
        if ended and self.unread and not self.unread.endswith(b"\n"):
            self.unread += b"\n"
        self._begun = self._begun or self._begin(ended)
        end = 0 if not self._begun else len(self.unread) if ended else self._whole_rows(self.unread)
        check_row_length(len(self.unread) - end, self._lines + 1)
        try:
            yield from self._take(end, ended)
        except InvalidInput as error:
            if error.row is None:
                raise
            line = error.row - count_lines(self.first_lines)
            error = error.replace(row=self._lines + line)
            with suppress(InvalidInput):
                yield from self._take(self._row_ends(self.unread)[max(line - 1, 0)], ended=False)
            raise error from None

    def _begin(self, ended: bool) -> bool:
        """Whether a row has come after any header. If so, the format is known."""
        text = self.unread.removeprefix(codecs.BOM_UTF8)
        format = "gzip" if text.startswith(GZIP_MAGIC) else format_of(text[:START_BYTES])
        if format not in ("csv", "ndjson"):
            raise InvalidInput(
                "--follow reads CSV, or NDJSON with one flat object on each line, uncompressed"
            )
        lines = text[: whole_rows(text[:FIRST_BYTES].replace(b'"', b" "), ",") or text.rfind(b"\n") + 1]
        if not any(line.strip() and not line.startswith(b"#") for line in lines.splitlines()):
            return ended and bool(lines.strip())
        if format == "ndjson":
            return True
        self._delimiter = self._options.delimiter or ","
        if count_lines(lines) <= (self._options.header_row or 0):
            return ended
        try:
            header = find_header(lines, (), self._options)
            self._delimiter = header.delimiter
            return ended or bool(
                text[length_of_rows(lines, header.delimiter, header.rows) : text.rfind(b"\n")].strip()
            )
        except (InvalidInput, TextError, UnicodeError):  # The reader names the fault, if it is one.
            return ended or count_lines(lines) > 1

    def _whole_rows(self, text: bytes) -> int:
        return text.rfind(b"\n") + 1 if self._delimiter is None else whole_rows(text, self._delimiter)

    @staticmethod
    def _row_ends(text: bytes) -> list[int]:
        """0, and where each line ends."""
        return [0, *np.cumsum([len(line) for line in text.splitlines(keepends=True)]).tolist()]

    def _take(self, end: int, ended: bool) -> Iterator[Rows]:
        """The items in the first `end` unread bytes."""
        if self._options.set_column is not None and not ended:
            end = self._start_of_last_set(self.unread[:end])
        piece = self.unread[:end]
        if not piece.strip():
            return
        read = self._read(self.first_lines + piece)
        known = self._first.items
        self._check_first_items(read)
        self.skipped_rows += read.skipped - self._first.skipped
        self._items += read.items - known
        self._check_skipped()
        self.unread = self.unread[end:]
        self._lines += count_lines(piece)
        if not self.has_first_lines:
            self._keep_first_lines(self.first_lines + piece)
        for rows in read.chunks:
            if len(rows) > known:
                yield select_rows(rows, slice(known, None))
            known = max(known - len(rows), 0)

    def _read(self, text: bytes) -> _Read:
        # A table is told from one JSON object by its second line.
        single = self._delimiter is None and count_lines(text.strip() + b"\n") == 1
        with open_table(io.BytesIO(b"[%s]" % text if single else text), self._options) as file:
            settings = self.settings or self._settings_for(file)
            read = _Read(tuple(file.items.chunks(settings)), file.items.skipped_rows)
            self.settings = settings
            self.ignored_columns = list(file.items.ignored_columns)
        return read

    def _start_of_last_set(self, piece: bytes) -> int:
        """The length of the lines before it. Steps back from the end double, and then halve."""

        def items_in(end: int) -> int:
            return self._read(self.first_lines + piece[: self._whole_rows(piece[:end])]).items

        if not piece.strip() or (items := items_in(len(piece))) <= self._first.items + 1:
            return 0
        ends = self._row_ends(piece)
        last = len(ends) - 1
        back = 1
        while last > 2 * back and items_in(ends[last - back]) == items:
            back *= 2
        least = last - back if last > 2 * back else 1
        return self._whole_rows(piece[: ends[bisect_left(ends, items, least, last, key=items_in) - 1]])

    def _keep_first_lines(self, text: bytes) -> None:
        ends = self._row_ends(text)
        lines = _FIRST_LINES + (self._options.header_row or 0)
        while True:
            self.first_lines = (
                text[: self._whole_rows(text[: ends[lines]])] if lines < len(ends) - 1 else text
            )
            try:
                self._first = self._read(self.first_lines)
            except InvalidInput:  # Comments or titles fill these lines. The whole text has been read.
                self._first = _Read()
            if self._first.items or self.first_lines == text:
                self.has_first_lines = bool(self._first.items) and lines < len(ends)
                return
            lines *= 2

    def _check_first_items(self, read: _Read) -> None:
        if self._first.items and not np.array_equal(
            first := self._first.chunks[0].values, read.chunks[0].values[: len(first)], equal_nan=True
        ):
            raise InvalidInput(
                f"the rows after row {self._lines} change how the first ones are read",
                remedy="give --delimiter, --decimal and --header-row, and each set a key of its own",
            )

    def _check_skipped(self) -> None:
        rows = self._items + self.skipped_rows
        if rows >= _LEAST_ROWS_JUDGED and self.skipped_rows > self._max_skipped * rows:
            raise InvalidInput(
                f"{self.skipped_rows:,} of the {rows:,} rows are bad, which is too many to skip",
                remedy="without --skip-bad-rows, the first is named; if they are meant, give --max-skipped=1",
            )
