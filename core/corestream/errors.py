"""The errors that corestream raises. Their parts are fields, from which the message is composed."""

import copy
import copyreg
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

FIELDS = ("reason", "source", "path", "row", "column", "remedy", "code", "allowed")

_SHOWN_CHARACTERS = 40


class StructuredError(Exception):
    """An error whose message is "source: place reason; remedy". The fields survive pickling and HTTP.

    reason: What is wrong. It continues the place if there is one, as in "is nan".
    source: The file, partition or stream that was being read.
    path: The place in an argument or a JSON body. `("points", 17, 2)` is shown as "points[17][2]".
    row, column: The place in a table, which is shown in place of the path. A column is a name, or a
        number from 1 if it has none.
    remedy: What the user can do about it.
    code: A fixed word for causes that programs tell apart, such as "missing_value".
    allowed: The range `(low, high)` in which a refused value had to lie: low <= value < high.
    """

    def __init__(
        self,
        reason: str = "",
        *,
        source: str | None = None,
        path: Sequence[Any] = (),
        row: int | None = None,
        column: str | int | None = None,
        remedy: str | None = None,
        code: str | None = None,
        allowed: Sequence[float] = (),
    ) -> None:
        self.reason = reason
        self.source = source
        self.path = tuple(step if isinstance(step, str) else int(step) for step in path)
        self.row = None if row is None else int(row)
        self.column = column
        self.remedy = remedy
        self.code = code
        self.allowed = tuple(allowed)
        super().__init__(self._message())

    @property
    def item(self) -> int | None:
        """The position in the batch, from 0, of the item that is at fault."""
        steps = self.path[self._item_step :]
        return steps[0] if steps and isinstance(steps[0], int) else None

    @property
    def _item_step(self) -> int:
        """Where a path has the item: after the argument's name, and in `tags`, after the tag's."""
        return 2 if self.path[:1] == ("tags",) else 1

    def fields(self) -> dict[str, Any]:
        """The fields that are set, as arguments of the constructor."""
        return {name: value for name in FIELDS if (value := getattr(self, name)) not in (None, ())}

    def replace(self, **changes: Any) -> Self:
        """A copy in which these fields have other values."""
        error = copy.copy(self)
        StructuredError.__init__(error, **self.fields() | changes)
        return error

    def shifted(self, start: int) -> Self:
        """This error about a slice of a batch, as one about the batch. The slice begins at item `start`."""
        if self.item is None:
            return self
        step = self._item_step
        return self.replace(path=(*self.path[:step], self.item + start, *self.path[step + 1 :]))

    def __reduce__(self) -> tuple[Any, ...]:
        # Bypasses __init__, whose arguments differ in subclasses.
        return copyreg.__newobj__, (type(self), *self.args), vars(self)  # type: ignore[attr-defined]

    def _message(self) -> str:
        place = self._place()
        text = f"{place} {self.reason}" if place else self.reason
        text = f"{self.source}: {text}" if self.source else text
        return f"{text}; {self.remedy}" if self.remedy else text

    def _place(self) -> str:
        if self.row is None and self.column is None:
            return path_text(self.path)
        if self.column is None:
            part = self.path[-1] if len(self.path) > 1 else None
            return f"the {part} in row {self.row}" if isinstance(part, str) else f"row {self.row}"
        column = f"column {shown(self.column)}"
        return column if self.row is None else f"row {self.row}, {column}"


class CorestreamError(StructuredError):
    """The base of every error below."""


class InvalidInput(CorestreamError, ValueError):
    """Settings, a batch or a query that cannot be used. Nothing was stored."""


class TooLarge(InvalidInput):
    """Input that is past one of the stated limits."""


class Incompatible(InvalidInput):
    """A merge or a deletion that the stream's settings, or its identity, rule out."""


class DamagedData(CorestreamError):
    """Stored bytes that fail their checksum or do not have the expected form."""


class NewerFormat(DamagedData):
    """Stored bytes that a later release wrote."""


class EmptyStream(CorestreamError):
    """A request that needs items, made of a stream that has none of positive weight."""


class NotSaved(CorestreamError, LookupError):
    """The name of a model or a monitor that the stream does not have."""


class Stopped(CorestreamError):
    """A fit that was asked to stop before it had finished."""


def path_text(path: Sequence[Any]) -> str:
    """Such as "line_sets[17][2].point"."""
    return "".join(f".{step}" if isinstance(step, str) else f"[{step}]" for step in path).removeprefix(".")


def shown(value: object) -> str:
    """A user's value, short enough for a message."""
    text = repr(value)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"


@contextmanager
def items_from(start: int) -> Iterator[None]:
    """For work on a slice of a batch: errors get the item's position in the whole batch."""
    try:
        yield
    except InvalidInput as error:
        raise error.shifted(start) from None


@contextmanager
def reading(source: str) -> Iterator[None]:
    """Refusals of input get this source, unless they have one."""
    try:
        yield
    except InvalidInput as error:
        raise error.replace(source=error.source or source) from None
