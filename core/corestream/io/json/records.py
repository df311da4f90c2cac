"""A JSON list of objects, as most tools export a table, turned into one object a line."""

from collections.abc import Iterator
from typing import IO

import msgspec

from corestream.errors import InvalidInput
from corestream.io.json.documents import FAULTS
from corestream.io.json.faults import malformed
from corestream.io.json.outline import outline_of
from corestream.io.tables.source import check_row_length

_ROWS = msgspec.json.Decoder(list[msgspec.Raw])


def record_lines(file: IO[bytes]) -> Iterator[bytes]:
    outline, row = outline_of(file, depth=0), 1
    if outline.text.strip() != b"[0]":
        raise InvalidInput("the JSON list is cut off, has a stray quote or bracket, or goes on after its end")
    for piece in outline.lists[0]:
        check_row_length(piece.end - piece.start, row)
        text = outline.listed(piece).replace(b"\n", b" ")
        try:
            rows = _ROWS.decode(text)
        except FAULTS as error:
            before = piece.start - 1
            fault = malformed(error, text, _ROWS, "", lambda at: outline.line_and_column(before + at))  # noqa: B023
            raise fault from None
        row += len(rows)
        yield b"\n".join([*rows, b""])
