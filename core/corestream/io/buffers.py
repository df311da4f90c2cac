"""Helpers for bytes that several formats share."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import numpy as np

Bytes = bytes | bytearray | memoryview

_SHORT_BYTES = 8192  # Below this, bytes.count is faster than NumPy.
_COUNTING_BYTES = 2**18
_MOST_CELLS = 2**22


class Readable(Protocol):
    def read(self, size: int, /) -> Any:
        """Gives fewer bytes than asked for only at the end."""


class Seekable(Readable, Protocol):
    def seek(self, offset: int, whence: int = 0, /) -> int: ...


class BufferFile:
    """A request's body as a file whose reads are views of it. BytesIO would copy the body."""

    def __init__(self, body: Bytes) -> None:
        self._view = memoryview(body)
        self._position = 0

    def read(self, size: int) -> memoryview:
        part = self._view[self._position : self._position + size]
        self._position += len(part)
        return part

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, len(self._view))[whence]
        return self._position


def occurrences(text: Bytes, character: bytes) -> int:
    """As `text.count`, but several times faster, and without holding the GIL."""
    if len(text) <= _SHORT_BYTES:
        return bytes(text).count(character)
    codes = np.frombuffer(text, np.uint8)
    parts = (codes[start : start + _COUNTING_BYTES] for start in range(0, len(text), _COUNTING_BYTES))
    return sum(int(np.count_nonzero(part == ord(character))) for part in parts)


def count_lines(text: bytes) -> int:
    return max(occurrences(text, b"\n"), occurrences(text, b"\r") if b"\r" in text else 0)


def limit_cells(texts: Iterable[bytes], width: int, whole_rows: Callable[[bytes], int]) -> Iterator[bytes]:
    """Splits texts so that rows × width stays bounded: a wide table's short rows are padded when parsed.

    `whole_rows` gives the length of the complete rows at the start of a text.
    """
    for text in texts:
        start = 0
        if len(text) * width > _MOST_CELLS and count_lines(text) * width > _MOST_CELLS:
            size = step = _MOST_CELLS // width
            while start + size < len(text):
                if end := whole_rows(text[start : start + size]):
                    yield text[start : start + end]
                start += end
                size = step if end else 2 * size
        yield text[start:]
