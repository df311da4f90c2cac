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
from corestream.io.buffers import Readable, count_lines, occurrences
from corestream.io.limits import MAX_ROW_BYTES
from corestream.io.options import TableOptions

# The first pieces are small, because they are the sample for the header and the decimal mark.
FIRST_BYTES = 2**16
_PIECE_BYTES = 2**22
_END_OF_FILE = b"\x1a"  # As DOS programs write it.
_UNCLOSED = 'has a quote that is not closed where its cell ends; within quotes, write a quote as ""'

csv.field_size_limit(2 * MAX_ROW_BYTES)


class TextError(Exception):
    """An error in the row that follows the text `before`. Only the caller knows where that text begins."""

    def __init__(self, before: bytes, reason: str) -> None:
        self.before = before
        self.reason = reason

    def at(self, first_row: int) -> InvalidInput:
        return InvalidInput(self.reason, row=first_row + count_lines(self.before))


def utf8_pieces(file: Readable, options: TableOptions) -> Iterator[bytes]:
    encoding = options.encoding or "utf-8"
    row = 1
    pieces = takewhile(bool, map(file.read, chain([FIRST_BYTES] * 2, repeat(_PIECE_BYTES))))
    try:
        for text in map(str.encode, codecs.iterdecode(pieces, encoding)):
            row += count_lines(text)
            yield text
    except UnicodeError as error:
        row += count_lines(error.object[: error.start]) if isinstance(error, UnicodeDecodeError) else 0
        raise InvalidInput(
            f"is not {encoding} text",
            row=row,
            remedy=f"name the file's encoding, such as "
            f"{options.spell('encoding', 'cp1252')} or {options.spell('encoding', 'utf-16')}",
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
    """A pattern for text whose quotes are all closed, and a slower one for any number of whole rows."""
    ends = re.escape(delimiter).encode() + rb"\r\n"
    padding = b"" if delimiter == " " else b" *+"
    quoted = rb'(?<![^%s])"[^"]*+%s"%s(?=[%s])' % (ends, _repeated(rb'""[^"]*+'), padding, ends)
    quote = rb'(?:%s|(?<=[^%s])")' % (quoted, ends)  # One inside a plain cell is text.
    return (
        re.compile(rb'[^"]*+' + _repeated(quote + rb'[^"]*+')),
        re.compile(_repeated(rb'[^"\r\n]*+%s[\r\n]' % _repeated(quote + rb'[^"\r\n]*+'))),
    )


def _repeated(pattern: bytes) -> bytes:
    """A possessive repeat. The branch (?!) works around a bug in those before Python 3.11.5."""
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


def is_empty_row(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def without_footer(text: bytes, lines: int, delimiter: str) -> int:
    """The length of the text before its last lines, of which empty rows do not count."""
    end = len(text)
    for line in reversed(text.splitlines(keepends=True)) if lines else ():
        end -= len(line)
        lines -= not is_empty_row(next(cells_of(line.rstrip(_END_OF_FILE), delimiter), []))
        if not lines:
            break
    return end


def single_spaced(text: bytes) -> bytes:
    """Aligned text with one space between cells, and none at the ends of lines. Quoted cells are kept."""
    parts = text.split(b'"')
    for at in range(0, len(parts), 2):
        part = parts[at].replace(b"\t", b" ")
        while b"  " in part:
            part = part.replace(b"  ", b" ")
        for end in (b"\n", b"\r"):
            part = part.replace(b" " + end, end).replace(end + b" ", end)
        parts[at] = part
    return b'"'.join(parts).strip(b" ")


def is_single_spaced(text: bytes, width: int) -> bool:
    """Whether the rows have `width` cells as they stand, so that two spaces enclose an empty cell."""
    return occurrences(text, b" ") == count_lines(text) * (width - 1) and b"\t" not in text


def row_blocks(start: bytes, pieces: Iterator[bytes], delimiter: str, footer: int) -> Iterator[bytes]:
    text = start
    for piece in pieces:
        end = whole_rows(text[: without_footer(text, footer + 1, delimiter)] if footer else text, delimiter)
        if end:
            yield text[:end]
        text = text[end:] + piece
        if len(text) > MAX_ROW_BYTES + 2 * _PIECE_BYTES:
            raise TextError(b"", _UNCLOSED if b'"' in text else f"is longer than {MAX_ROW_BYTES >> 20} MB")
    text = text[: without_footer(text, footer, delimiter)].removesuffix(_END_OF_FILE)
    text += b"" if text.endswith(b"\n") else b"\n"
    _check_quotes(text, delimiter)
    yield text


def _check_quotes(text: bytes, delimiter: str) -> None:
    if (end := whole_rows(text, delimiter)) < len(text):
        raise TextError(text[:end], _UNCLOSED)
