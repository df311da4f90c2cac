"""From JSON lines to Arrow tables or Python objects."""

import codecs
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from corestream.errors import InvalidInput, TooLarge, shown
from corestream.io.buffers import Readable, occurrences
from corestream.io.json.documents import DECODE_ERRORS, MAX_LISTS
from corestream.io.limits import check_row_length

_BLOCK_BYTES = 2**21
ONE_OBJECT_A_LINE = 'write each row as an object on a line of its own, as in {"x": 1, "y": 2}'
TWICE = object()
"""The value of a field that its object has twice."""

Path = tuple[str, ...]
Row = dict[str, Any]


def whole_lines(file: Readable) -> Iterator[bytes]:
    """The file in blocks that each end with a line feed."""
    text = file.read(_BLOCK_BYTES).removeprefix(codecs.BOM_UTF8)
    row = 1
    while True:
        if b"\n" not in text and b"\r" in text[:-1]:  # Lines end with a carriage return alone.
            text = text.replace(b"\r", b"\n")
        if not (piece := file.read(_BLOCK_BYTES)):
            break
        if end := text.rfind(b"\n") + 1:
            yield text[:end]
            row += occurrences(text, b"\n")
        text = text[end:]
        check_row_length(len(text), row)
        text += piece
    yield text.rstrip() + b"\n"


def parse_block(text: bytes, types: Mapping[Path, pa.DataType], other_fields: str) -> pa.Table | None:
    """None unless every row fits the types. pyarrow also refuses a field that is given twice."""
    codes = np.frombuffer(text, np.uint8)
    line_starts = np.append(0, np.flatnonzero(codes[:-1] == ord("\n")) + 1)
    if not text or (codes[line_starts] != ord("{")).any():  # Some releases of pyarrow take null for a row.
        return None
    if all(len(path) == 1 and type == pa.float64() for path, type in types.items()):
        with suppress(ValueError, *DECODE_ERRORS):
            return _parse_numbers(text, tuple(name for (name,) in types))
    with suppress(pa.ArrowException, UnicodeError):
        if text.isascii() or text.decode():
            return arrow_json.read_json(
                pa.BufferReader(text),
                arrow_json.ReadOptions(use_threads=False, block_size=len(text) + 1),
                arrow_json.ParseOptions(
                    pa.schema(_arrow_fields(types)), unexpected_field_behavior=other_fields
                ),
            )
    return None


def _parse_numbers(text: bytes, names: tuple[str, ...]) -> pa.Table:
    """Rows that have these numbers and nothing else, which msgspec parses faster. Others raise ValueError."""
    rows = _numbers_decoder(names).decode_lines(text)
    cells = len(rows) * len(names)
    if not cells or occurrences(text, b":") != cells:  # One colon more may be a field that is given twice.
        raise ValueError
    values = np.fromiter(chain.from_iterable(map(msgspec.structs.astuple, rows)), np.float64, cells)
    return pa.Table.from_arrays(list(values.reshape(len(rows), -1).T.copy()), names)


@lru_cache(8)
def _numbers_decoder(names: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    fields = {f"field{position}": name for position, name in enumerate(names)}
    row = msgspec.defstruct("Row", [(each, float) for each in fields], rename=fields, gc=False)
    return msgspec.json.Decoder(row)


def _arrow_fields(types: Mapping[Path, pa.DataType]) -> list[tuple[str, pa.DataType]]:
    groups: dict[str, dict[Path, pa.DataType]] = {}
    for path, type in types.items():
        groups.setdefault(path[0], {})[path[1:]] = type
    if any(() in group and len(group) > 1 for group in groups.values()):
        raise pa.ArrowInvalid("a field is an object in some rows and a value in others")
    return [
        (name, group[()] if () in group else pa.struct(_arrow_fields(group)))
        for name, group in groups.items()
    ]


def parse_lines(
    lines: Iterable[bytes], first: int, refuse: Callable[[InvalidInput], object]
) -> Iterator[tuple[int, Row]]:
    """The objects, with their row numbers. NaN is read, as pyarrow reads it and as Python writes it."""
    for number, line in enumerate(lines, first):
        if not line.strip():
            continue
        if len(line) > MAX_LISTS and occurrences(line, b"[") + occurrences(line, b"{") > MAX_LISTS:
            raise TooLarge(f"has more than {MAX_LISTS} lists and objects", row=number)
        try:
            row = _DECODER.decode(line.decode())
            cause = None if isinstance(row, dict) else ONE_OBJECT_A_LINE
        except (ValueError, RecursionError) as error:
            cause = (
                f"{error.msg} at character {error.pos + 1}"
                if isinstance(error, json.JSONDecodeError)
                else str(error)
            )
        if cause is None:
            yield number, row
        else:
            start = shown(line[:50].decode(errors="replace").strip())
            refuse(InvalidInput(f"({start}) is not one JSON object in UTF-8: {cause}", row=number))


def _object(pairs: list[tuple[str, Any]]) -> Row:
    row: Row = dict(pairs)
    if len(row) < len(pairs):
        row = {}
        for name, value in pairs:
            row[name] = TWICE if name in row else value
    return row


_DECODER = json.JSONDecoder(object_pairs_hook=_object)
