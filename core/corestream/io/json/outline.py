"""Where a long JSON text has its lists, and where those can be cut between items.

Each piece is then parsed by itself. That bounds the memory of its Python objects, and lets other threads
have the GIL in between.
"""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO

import numpy as np
from numpy.typing import NDArray

from corestream.arrays import Ints
from corestream.io.json.documents import occurrences
from corestream.numerics.compiled import kernel

PIECE_BYTES = 2**16
_READ_BYTES = 2**20
_MOST_LISTS = 32  # More than a batch has fields.

_QUOTE, _COMMA, _BACKSLASH, _OPEN_LIST, _CLOSE_LIST, _OPEN_OBJECT, _CLOSE_OBJECT = b'",\\[]{}'
_DEPTH, _QUOTED, _IN_LIST, _COMMAS, _MARKS = range(5)


@dataclass(frozen=True)
class Piece:
    """Whole items, with the commas between them."""

    start: int
    end: int
    items: int
    marks: int
    """Its opening brackets and commas, which bound the objects that parsing makes."""


@dataclass
class Outline:
    file: IO[bytes]
    text: bytearray = field(default_factory=bytearray)
    """The file, with its number in `lists` in place of the items of each list."""
    lists: list[list[Piece]] = field(default_factory=list)
    size: int = 0
    _starts: list[tuple[int, int]] = field(default_factory=list)
    """Where each stretch of `text` begins, there and in the file."""

    def keep(self, start: int, end: int) -> None:
        self._starts.append((len(self.text), start))
        self.text += self.read(start, end)

    def read(self, start: int, end: int) -> bytes:
        self.file.seek(start)
        return self.file.read(end - start)

    def listed(self, piece: Piece) -> bytes:
        return b"[%s]" % self.read(piece.start, piece.end)

    def position(self, at: int) -> int:
        """Where this byte of `text` is in the file."""
        here, there = max(pair for pair in self._starts if pair[0] <= at)
        return there + at - here

    def line_and_column(self, position: int) -> tuple[int, int]:
        line, last = 1, -1
        for start in range(0, position, _READ_BYTES):
            if breaks := occurrences(text := self.read(start, min(position, start + _READ_BYTES)), b"\n"):
                line, last = line + breaks, start + text.rfind(b"\n")
        return line, position - last


def outline_of(file: IO[bytes], depth: int = 1, opening: bytes = b"") -> Outline:
    """Of the lists at this depth, which is 1 for the fields of an object. It checks no syntax."""
    outline = Outline(file, bytearray(opening), size=file.seek(0, 2))
    start = len(codecs.BOM_UTF8) * (outline.read(0, 3) == codecs.BOM_UTF8)
    pieces: list[Piece] | None = None
    for at, code, commas, marks in _stops(outline, depth):
        if pieces is not None:
            pieces.append(Piece(start, at, commas + 1, marks))
            if code != _COMMA:
                if len(pieces) == 1 and not (commas or marks or outline.read(start, at).strip()):
                    pieces.clear()
                pieces = None
        elif code == _OPEN_LIST:
            outline.keep(start, at + 1)
            outline.text += b"%d" % len(outline.lists)
            outline.lists.append(pieces := [])
            if len(outline.lists) > _MOST_LISTS:
                outline.text += b"]}"
                return outline
        else:
            break
        start = at + (pieces is not None)
    outline.keep(start, outline.size)
    return outline


def _stops(outline: Outline, depth: int) -> Iterator[tuple[int, int, int, int]]:
    """The position and the byte of each bracket and cut, and last of the end; and what was counted before."""
    state, last = np.zeros(5, np.int64), 0
    for start in range(0, outline.size, _READ_BYTES):
        codes, at = np.frombuffer(outline.read(start, start + _READ_BYTES), np.uint8), 0
        while (at := _next_stop(codes, at, depth, last + PIECE_BYTES - start, state)) < len(codes):
            yield (last := start + at), int(codes[at]), int(state[_COMMAS]), int(state[_MARKS])
            state[_COMMAS:], at = 0, at + 1
    yield outline.size, 0, int(state[_COMMAS]), int(state[_MARKS])


@kernel
def _next_stop(codes: NDArray[np.uint8], start: int, level: int, cut: int, state: Ints) -> int:
    """The next bracket of a list at depth `level`, or the next comma between its items from `cut` on."""
    depth, quoted, commas, marks = state[_DEPTH], state[_QUOTED], state[_COMMAS], state[_MARKS]
    at, end = np.uint64(start), np.uint64(len(codes))
    while at < end:
        code = codes[at]
        if quoted:  # 2 after a backslash.
            quoted = 1 if quoted == 2 else 2 if code == _BACKSLASH else int(code != _QUOTE)
        elif _COMMA < code < _OPEN_LIST:
            pass
        elif code == _COMMA:
            if depth == level + 1 and state[_IN_LIST] and np.int64(at) >= cut:
                break
            commas, marks = commas + (depth == level + 1), marks + 1
        elif code == _OPEN_LIST or code == _OPEN_OBJECT:  # noqa: SIM109  Compiles to less.
            depth += 1
            if depth == level + 1 and code == _OPEN_LIST:
                state[_IN_LIST] = 1
                break
            marks += 1
        elif code == _CLOSE_LIST or code == _CLOSE_OBJECT:  # noqa: SIM109
            depth -= 1
            if depth == level and state[_IN_LIST]:
                state[_IN_LIST] = 0
                break
        elif code == _QUOTE:
            quoted = 1
        at += np.uint64(1)
    state[_DEPTH], state[_QUOTED], state[_COMMAS], state[_MARKS] = depth, quoted, commas, marks
    return int(np.int64(at))
