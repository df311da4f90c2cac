"""A CSV file as pieces of UTF-8 that each end with a whole row."""

import codecs
import csv
import io
import re
from collections import deque
from collections.abc import Iterator
from functools import cache
from itertools import islice

from corestream import InvalidInput
from corestream_service.formats.source import BLOCK_BYTES, MAX_ROW_BYTES, Readable
from corestream_service.table_options import TableOptions

csv.field_size_limit(2 * MAX_ROW_BYTES)


class Fault(Exception):
    """What is wrong after the text `before`, which the caller can turn into a row's number."""

    def __init__(self, before: bytes, text: str) -> None:
        self.before, self.text = before, text

    def at(self, first_row: int) -> InvalidInput:
        return InvalidInput(f"row {first_row + len((self.before + b'.').splitlines()) - 1} {self.text}")


def utf8_pieces(file: Readable, options: TableOptions) -> Iterator[bytes]:
    encoding = options.encoding or "utf-8"
    decoder, plain = codecs.getincrementaldecoder(encoding)(), codecs.lookup(encoding).name == "utf-8"
    while True:
        piece = file.read(BLOCK_BYTES)
        try:
            skip = plain and piece.isascii() and not decoder.getstate()[0]
            text = piece if skip else decoder.decode(piece, not piece).encode()
        except UnicodeError as error:
            before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            raise Fault(
                before,
                f"is not {encoding} text; name the file's encoding, such as "
                f"{options.spell('encoding', 'cp1252')} or {options.spell('encoding', 'utf-16')}",
            ) from None
        if not piece:
            return
        yield text


def cells_of(text: bytes, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(_lines(text), delimiter=delimiter)


def length_of_rows(text: bytes, delimiter: str, rows: int) -> int:
    """The bytes that the first rows take."""
    reader = csv.reader(_lines(text), delimiter=delimiter)
    deque(islice(reader, rows), 0)
    return len("".join(islice(_lines(text), reader.line_num)).encode())


def _lines(text: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(text), "utf-8", newline="")


@cache
def _rows_pattern(delimiter: str) -> re.Pattern[bytes]:
    """Any number of whole rows. A quote inside a plain cell is text."""
    mark = re.escape(delimiter).encode()
    quoted = rb'"[^"]*+(?:""[^"]*+)*+"'
    cell = rb"(?<![^%s\r\n])%s *+(?=[%s\r\n])" % (mark, quoted, mark)
    row = rb'[^"\r\n]*+(?:(?:%s|(?<=[^%s\r\n])")[^"\r\n]*+)*+[\r\n]' % (cell, mark)
    return re.compile(rb"(?:%s)*+" % row)


def whole_rows(text: bytes, delimiter: str) -> int:
    """The length of the whole rows at the start. The parser would let a stray quote swallow rows."""
    limit = len(text) - text.endswith(b"\r")  # Its \n may be in the next piece.
    last_quote = text.rfind(b'"')
    if last_quote >= 0:
        after = re.compile(rb"[\r\n]").search(text, last_quote, limit)
        stop = after.end() if after else limit
        rows = _rows_pattern(delimiter).match(text, 0, stop)
        assert rows is not None
        if rows.end() < stop:
            return rows.end()
    return max(text.rfind(b"\n", 0, limit), text.rfind(b"\r", 0, limit)) + 1


def without_footer(text: bytes, lines: int) -> int:
    """The length of the text before its last lines, of which empty ones do not count."""
    end = len(text)
    for line in reversed(text.splitlines(keepends=True)) if lines else ():
        end -= len(line)
        lines -= bool(line.strip(b',;|" \t\r\n'))
        if not lines:
            break
    return end


def row_blocks(start: bytes, pieces: Iterator[bytes], delimiter: str, footer: int) -> Iterator[bytes]:
    text = start
    for piece in _or_fault(pieces):
        if isinstance(piece, Fault):
            raise Fault(text + piece.before, piece.text)
        end = whole_rows(text[: without_footer(text, footer + 1)] if footer else text, delimiter)
        if end:
            yield text[:end]
        text = text[end:] + piece
        if len(text) > MAX_ROW_BYTES + BLOCK_BYTES:
            raise Fault(b"", _UNCLOSED if b'"' in text else f"is longer than {MAX_ROW_BYTES >> 20} MB")
    text = text[: without_footer(text, footer)].removesuffix(b"\x1a")
    text += b"" if text.endswith(b"\n") else b"\n"
    if (end := whole_rows(text, delimiter)) < len(text):
        raise Fault(text[:end], _UNCLOSED)
    yield text


_UNCLOSED = 'has a quote that is not closed where its cell ends; within quotes, write a quote as ""'


def _or_fault(pieces: Iterator[bytes]) -> Iterator[bytes | Fault]:
    try:
        yield from pieces
    except Fault as fault:
        yield fault
