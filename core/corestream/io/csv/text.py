"""A CSV file as pieces of UTF-8 that each end with a whole row."""

import codecs
import csv
import io
import re
from collections import deque
from collections.abc import Iterator
from functools import cache
from itertools import chain, islice, repeat, takewhile

from corestream.errors import InvalidInput
from corestream.io.options import TableOptions
from corestream.io.tables.source import MAX_ROW_BYTES, Readable, most_rows

# The first pieces are small, since they are read with more care, to learn the file's habits.
FIRST_BYTES = 2**16
_PIECE_BYTES = 2**22
_UNCLOSED = 'has a quote that is not closed where its cell ends; within quotes, write a quote as ""'

csv.field_size_limit(2 * MAX_ROW_BYTES)


class Fault(Exception):
    """What is wrong after the text `before`, which the caller can turn into a row's number."""

    def __init__(self, before: bytes, text: str) -> None:
        self.before, self.text = before, text

    def at(self, first_row: int) -> InvalidInput:
        return InvalidInput(f"row {first_row + most_rows(self.before)} {self.text}")


def utf8_pieces(file: Readable, options: TableOptions) -> Iterator[bytes]:
    encoding, row = options.encoding or "utf-8", 1
    pieces = takewhile(bool, map(file.read, chain([FIRST_BYTES] * 2, repeat(_PIECE_BYTES))))
    try:
        for text in map(str.encode, codecs.iterdecode(pieces, encoding)):
            row += most_rows(text)
            yield text
    except UnicodeError as error:
        row += most_rows(error.object[: error.start]) if isinstance(error, UnicodeDecodeError) else 0
        raise InvalidInput(
            f"row {row} is not {encoding} text; name the file's encoding, such as "
            f"{options.spell('encoding', 'cp1252')} or {options.spell('encoding', 'utf-16')}"
        ) from None


def cells_of(text: bytes, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(_lines(text), delimiter=delimiter)


def length_of_rows(text: bytes, delimiter: str, rows: int) -> int:
    """The bytes that the first rows take."""
    reader = csv.reader(_lines(text), delimiter=delimiter)
    deque(islice(reader, rows), 0)
    above = "".join(islice(_lines(text), reader.line_num)).encode()
    if reader.line_num > rows or not text[len(above) :].strip():
        _check_quotes(above + b"\n", delimiter)
    return len(above)


def _lines(text: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(text), "utf-8", newline="")


@cache
def _patterns(delimiter: str) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
    """Text whose quotes are all sound; and any number of whole rows, which is slower to match."""
    ends = re.escape(delimiter).encode() + rb"\r\n"
    quoted = rb'(?<![^%s])"[^"]*+%s" *+(?=[%s])' % (ends, _repeated(rb'""[^"]*+'), ends)
    quote = rb'(?:%s|(?<=[^%s])")' % (quoted, ends)  # One inside a plain cell is text.
    return (
        re.compile(rb'[^"]*+' + _repeated(quote + rb'[^"]*+')),
        re.compile(_repeated(rb'[^"\r\n]*+%s[\r\n]' % _repeated(quote + rb'[^"\r\n]*+'))),
    )


def _repeated(pattern: bytes) -> bytes:
    """With no way back. Without the branch, a failed repeat keeps its text in Python before 3.11.5."""
    return rb"(?:%s|(?!))*+" % pattern


def whole_rows(text: bytes, delimiter: str) -> int:
    """The length of the whole rows at the start. The parser would let a stray quote swallow rows."""
    limit = len(text) - text.endswith(b"\r")  # Its \n may be in the next piece.
    end = text.rfind(b"\n", 0, limit) + 1
    end = max(end, text.rfind(b"\r", end, limit) + 1)
    sound, rows = _patterns(delimiter)
    if b'"' not in text or sound.fullmatch(text, 0, end):
        return end
    found = rows.match(text, 0, end)
    return found.end() if found else 0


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
    for piece in pieces:
        end = whole_rows(text[: without_footer(text, footer + 1)] if footer else text, delimiter)
        if end:
            yield text[:end]
        text = text[end:] + piece
        if len(text) > MAX_ROW_BYTES + 2 * _PIECE_BYTES:
            raise Fault(b"", _UNCLOSED if b'"' in text else f"is longer than {MAX_ROW_BYTES >> 20} MB")
    text = text[: without_footer(text, footer)].removesuffix(b"\x1a")
    text += b"" if text.endswith(b"\n") else b"\n"
    _check_quotes(text, delimiter)
    yield text


def _check_quotes(text: bytes, delimiter: str) -> None:
    if (end := whole_rows(text, delimiter)) < len(text):
        raise Fault(text[:end], _UNCLOSED)
