"""What the reader of each table format provides, and the parts that readers share."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, Protocol, TypeVar, runtime_checkable

from corestream.errors import InvalidInput
from corestream.io.options import TableOptions
from corestream.io.tables.blocks import Block
from corestream.io.tables.columns import Columns
from corestream.io.tables.layout import Layout
from corestream.io.tables.records import Records

T = TypeVar("T")

_LOOK_AHEAD_BYTES = 2**26


class Omitted:
    """What is left out of a table. A bad row is refused, unless the user has asked to skip such rows."""

    def __init__(self, options: TableOptions) -> None:
        self._options = options
        self._first_error: InvalidInput | None = None
        self.bad_rows = 0
        self.total_rows = 0
        self.late_columns: list[str] = []
        """Ignored columns that first appeared after the layout was made."""

    def skip(self, error: InvalidInput, count: int = 1) -> None:
        """Counts bad rows, or raises `error`, which is about the first of them."""
        if not self._options.skip_bad_rows:
            skip = f"{self._options.spell('skip_bad_rows')} leaves such rows out"
            raise error.replace(remedy=f"{error.remedy}; {skip}" if error.remedy else skip) from None
        self._first_error = self._first_error or error
        self.bad_rows += count

    def check_share(self, kept: int) -> None:
        """When most rows are bad, the table is being read in the wrong way."""
        rows = kept + self.bad_rows
        if self._first_error and self.bad_rows > self._options.max_skipped * rows:
            error = self._first_error
            allow = f"if that is meant, give {self._options.spell('max_skipped', '1')}"
            remedy = f"{self.bad_rows:,} of the {rows:,} rows are bad, which is too many to skip; {allow}"
            raise error.replace(remedy=f"{error.remedy}; {remedy}" if error.remedy else remedy)


class TableReader(Protocol):
    """A table in some format, which is read once."""

    def columns(self, expected: Sequence[str]) -> Columns:
        """The columns. Names that the table is expected to have help to find its header."""

    def blocks(self, layout: Layout, omitted: Omitted) -> Iterator[Block]:
        """The rows, for a layout of the last answer of `columns`."""


@runtime_checkable
class FileReader(TableReader, Protocol):
    """The reader of a file, whose rows can be written out again."""

    def records(self) -> Iterator[Records]:
        """In place of `blocks`: the same rows and any that it would skip, with all their columns."""


class LookAhead(Generic[T]):
    """An iterator whose first 64 MB can be previewed any number of times before it is consumed."""

    def __init__(self, parts: Iterator[T], size: Callable[[T], int]) -> None:
        self._parts = parts
        self._size = size
        self._held: deque[T] = deque()
        self._error: InvalidInput | None = None

    def preview(self) -> Iterator[T]:
        """Ends early at a fault, which is raised when consumption gets there."""
        yield from list(self._held)
        total = sum(map(self._size, self._held))
        try:
            while total < _LOOK_AHEAD_BYTES and (part := next(self._parts, None)) is not None:
                self._held.append(part)
                total += self._size(part)
                yield part
        except InvalidInput as error:
            self._error = error

    def __iter__(self) -> Iterator[T]:
        while self._held:
            yield self._held.popleft()
        self.raise_fault()
        yield from self._parts

    def raise_fault(self) -> None:
        """Raises the fault at which a preview ended, if any did."""
        if self._error:
            raise self._error
