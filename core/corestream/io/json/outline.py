"""The outline of a long JSON text: where its lists are, and where they can be cut between items.

Each piece is then parsed by itself. That bounds the memory of its Python objects, and lets other threads
have the GIL in between.
"""

import codecs
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from corestream.arrays import Ints
from corestream.errors import TooLarge
from corestream.io.buffers import Seekable, occurrences

PIECE_BYTES = 2**16
MAX_UNCUT_BYTES = 2**26
"""Of JSON that has to be parsed at once, because it is not within a list that can be cut."""
_READ_BYTES = 2**18  # Its punctuation stays in the processor's cache.
_MOST_LISTS = 32  # More than a batch has fields.

_QUOTE, _COMMA, _OPEN_LIST = b'",['
_STEPS = np.array([(code in b"[{") - (code in b"]}") for code in range(256)], np.int8)
"""By byte, the change of depth."""


@dataclass(frozen=True)
class Piece:
    """Whole items, with the commas between them."""

    start: int
    end: int
    items: int
    tokens: int
    """Its opening brackets and commas, which bound the objects that parsing makes."""


@dataclass
class Outline:
    file: Seekable
    text: bytearray = field(default_factory=bytearray)
    """The file, in which the items of each list are replaced by the list's position in `lists`."""
    lists: list[list[Piece]] = field(default_factory=list)
    size: int = 0
    _starts: list[tuple[int, int]] = field(default_factory=list)
    """Where each stretch of `text` begins, there and in the file."""

    def keep(self, start: int, end: int) -> None:
        check_uncut(len(self.text) + end - start)
        self._starts.append((len(self.text), start))
        self.text += self.read(start, end)

    def read(self, start: int, end: int) -> bytes:
        self.file.seek(start)
        return bytes(self.file.read(end - start))

    def listed(self, piece: Piece) -> bytes:
        return b"[%s]" % self.read(piece.start, piece.end)

    def locator(self, piece: Piece) -> Callable[[int], tuple[int, int]]:
        """Gives the line and the column in the file of a byte of `listed(piece)`."""
        return lambda at: self.line_and_column(piece.start + at - 1)

    def position(self, at: int) -> int:
        """Where this byte of `text` is in the file."""
        here, there = max(pair for pair in self._starts if pair[0] <= at)
        return there + at - here

    def line_and_column(self, position: int) -> tuple[int, int]:
        line = 1
        last = -1  # The position of the line feed before.
        for start in range(0, position, _READ_BYTES):
            if breaks := occurrences(text := self.read(start, min(position, start + _READ_BYTES)), b"\n"):
                line += breaks
                last = start + text.rfind(b"\n")
        return line, position - last


def check_uncut(size: int) -> None:
    if size > MAX_UNCUT_BYTES:
        raise TooLarge(
            f"the JSON has more than {MAX_UNCUT_BYTES >> 20} MB that are not rows of a list",
            remedy="write it with one object a line",
        )


def outline_of(
    file: Seekable, depth: int = 1, opening: bytes = b"", most_lists: int = _MOST_LISTS
) -> Outline:
    """Of the lists at this depth, which is 1 for the fields of an object. It checks no syntax."""
    outline = Outline(file, bytearray(opening), size=file.seek(0, 2))
    start = len(codecs.BOM_UTF8) * (outline.read(0, 3) == codecs.BOM_UTF8)
    pieces: list[Piece] | None = None  # Of the list that is open.
    for at, code, commas, tokens in _stops(outline, depth):
        if pieces is not None:
            pieces.append(Piece(start, at, commas + 1, tokens))
            if code != _COMMA:
                if len(pieces) == 1 and not (commas or tokens or outline.read(start, at).strip()):
                    pieces.clear()
                pieces = None
        elif code == _OPEN_LIST:
            outline.keep(start, at + 1)
            outline.text += b"%d" % len(outline.lists)
            outline.lists.append(pieces := [])
            if len(outline.lists) > most_lists:
                outline.text += b"]}"
                return outline
        else:
            break
        start = at + (pieces is not None)
    outline.keep(start, outline.size)
    return outline


def _stops(outline: Outline, depth: int) -> Iterator[tuple[int, int, int, int]]:
    """The brackets of the lists at `depth`, the commas at which they are cut, and the end of the file.

    Gives the position, the byte, and the separators of items and the tokens since the stop before.
    """
    in_list = False
    last_stop = commas = tokens = 0
    for positions, codes, depths in _punctuation(outline):
        steps = _STEPS.take(codes)
        opening = steps > 0
        separators = np.flatnonzero((codes == _COMMA) & (depths == depth + 1))
        separator_positions = positions[separators]
        counted = opening | (codes == _COMMA)
        brackets = (codes == _OPEN_LIST) & (depths == depth + 1) | (steps < 0) & (depths == depth)
        done = passed = 0  # Of the punctuation, and of the separators.
        for bracket in [*np.flatnonzero(brackets).tolist(), len(codes)]:
            while True:
                cut = np.searchsorted(separator_positions, last_stop + PIECE_BYTES)
                is_cut = in_list and cut < len(separators) and separators[cut] < bracket
                stop = int(separators[cut]) if is_cut else bracket
                before = int(np.searchsorted(separators, stop))
                commas += before - passed
                tokens += int(np.count_nonzero(counted[done:stop]))
                done = stop + 1
                passed = before + bool(is_cut)
                if stop < len(codes) and (in_list or opening[stop]):
                    last_stop = int(positions[stop])
                    yield last_stop, int(codes[stop]), commas, tokens
                    in_list = bool(is_cut or opening[stop])
                    commas = tokens = 0
                if not is_cut:
                    break
    yield outline.size, 0, commas, tokens


def _punctuation(outline: Outline) -> Iterator[tuple[Ints, NDArray[np.uint8], NDArray[np.int32]]]:
    """For each block of the file, its commas and brackets outside strings: positions, bytes, depths after."""
    depth = 0
    quoted = escaped = False
    for start in range(0, outline.size, _READ_BYTES):
        text = outline.read(start, start + _READ_BYTES)
        text = b"_" + text[1:] if escaped else text
        if b"\\" in text:
            text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        escaped = text.endswith(b"\\")
        codes = np.frombuffer(text, np.uint8)
        braces = codes | 0x20  # Turns [ and ] into { and }.
        wanted = (braces == ord("{")) | (braces == ord("}")) | (codes == _COMMA) | (codes == _QUOTE)
        positions = np.flatnonzero(wanted)
        codes = codes.take(positions)
        if quoted or b'"' in text:
            quotes = codes == _QUOTE
            inside = np.logical_xor.accumulate(quotes) ^ quoted
            quoted = bool(inside[-1]) if len(inside) else quoted
            positions = positions[~(inside | quotes)]
            codes = codes[~(inside | quotes)]
        depths = depth + _STEPS.take(codes).cumsum(dtype=np.int32)
        depth = int(depths[-1]) if len(depths) else depth
        yield start + positions, codes, depths
