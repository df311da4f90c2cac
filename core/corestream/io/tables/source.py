"""What the readers of tables have in common."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from corestream.errors import TooLarge
from corestream.io.json.documents import occurrences
from corestream.io.tables.layout import Layout
from corestream.io.tables.rows import Block

BLOCK_BYTES = 2**20
MAX_ROW_BYTES = 2**24
MAX_COLUMNS = 20_000
_MOST_CELLS = 2**22


class Readable(Protocol):
    def read(self, size: int, /) -> bytes:
        """Fewer bytes than asked for only at the end."""


@dataclass(frozen=True)
class Columns:
    names: Sequence[str]
    """Empty for a column without a name."""
    numeric: Callable[[], Sequence[bool]]
    """Tells which columns hold numbers."""

    def __post_init__(self) -> None:
        check_width(len(self.names))


class Source(Protocol):
    """A table in some format, which is read once."""

    skipped: int
    """Rows that could not be read, and were left out as the user asked."""

    @property
    def late_columns(self) -> Sequence[str]:
        """Ignored columns that first appeared after the start."""

    def columns(self, expected: Sequence[str]) -> Columns:
        """The columns. Names that the table is expected to have help to find its header."""

    def blocks(self, layout: Layout) -> Iterator[Block]:
        """The rows, for a layout of the last answer of `columns`."""


def most_rows(text: bytes) -> int:
    return max(occurrences(text, b"\n"), occurrences(text, b"\r") if b"\r" in text else 0)


def divided(texts: Iterable[bytes], width: int, whole_rows: Callable[[bytes], int]) -> Iterator[bytes]:
    """The texts in smaller parts, where short rows of a wide table would stand for very many cells."""
    for text in texts:
        start = 0
        if len(text) * width > _MOST_CELLS and most_rows(text) * width > _MOST_CELLS:
            size = step = _MOST_CELLS // width
            while start + size < len(text):
                end = whole_rows(text[start : start + size])
                if end:
                    yield text[start : start + end]
                start, size = start + end, step if end else 2 * size
        yield text[start:]


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise TooLarge(f"the table has {columns} columns; the limit is {MAX_COLUMNS}")


def check_row_length(size: int, row: int) -> None:
    if size > MAX_ROW_BYTES:
        raise TooLarge(f"row {row} is longer than the limit of {MAX_ROW_BYTES >> 20} MB")
