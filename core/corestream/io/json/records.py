"""Tables that are saved as one JSON value. Each is turned into one object a line.

They are a list of objects, alone or within an object as in GeoJSON and the replies of web APIs; the layouts
of pandas' `to_json`; an object of columns; and a single row.
"""

import codecs
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec

from corestream.errors import InvalidInput
from corestream.io.buffers import Seekable
from corestream.io.json.documents import DECODE_ERRORS, repeated_fields
from corestream.io.json.lines import JsonLinesReader
from corestream.io.json.messages import syntax_error
from corestream.io.json.outline import Outline, Piece, check_uncut, outline_of
from corestream.io.limits import MAX_COLUMNS, check_row_length
from corestream.io.npy import ITEM_KEYS
from corestream.io.tables.blocks import Block
from corestream.io.tables.columns import Columns
from corestream.io.tables.layout import Layout, folded, listed, split_element
from corestream.io.tables.reader import Omitted
from corestream.io.tables.records import Records

_ROWS = msgspec.json.Decoder(list[msgspec.Raw])
_ROWS_AT_ONCE = 1000
_USUAL_KEYS = ("features", "data")  # GeoJSON's and pandas', for objects that have several lists of objects.
_AS_RECORDS = 'save it as a list of objects, as in [{"x": 1, "y": 2}]'


def read_list(file: Seekable) -> JsonLinesReader:
    outline = outline_of(file, depth=0)
    if outline.text.strip() != b"[0]":
        raise InvalidInput("the JSON list is cut off, has a stray quote or bracket, or goes on after its end")
    return JsonLinesReader(_lines_of_list(outline, outline.lists[0]))


class JsonObjectReader:
    def __init__(self, file: Seekable) -> None:
        self._outline = outline = outline_of(file, most_lists=MAX_COLUMNS)
        # In `_fields`, each list is [n], where n is its position in the outline's lists.
        self._fields: dict[str, Any] = _decode(outline, bytes(outline.text), outline.position)
        self._lines: JsonLinesReader | None = None

    def is_batch(self) -> bool:
        """Whether the object has a list of lists under the name that a batch gives its items."""
        lists = (
            self._outline.lists[each[0]]
            for each in map(self._fields.get, ITEM_KEYS)
            if isinstance(each, list)
        )
        return any(pieces and _first_byte(self._outline, pieces) == b"[" for pieces in lists)

    def columns(self, expected: Sequence[str]) -> Columns:
        self._lines = self._lines or JsonLinesReader(self._texts(expected), self._row_labels())
        return self._lines.columns(expected)

    def blocks(self, layout: Layout, omitted: Omitted) -> Iterator[Block]:
        assert self._lines, "the layout was made from the columns"
        return self._lines.blocks(layout, omitted)

    def records(self) -> Iterator[Records]:
        assert self._lines, "the columns are read first"
        return self._lines.records()

    def _texts(self, expected: Sequence[str]) -> Iterator[bytes]:
        outline = self._outline
        lists = {
            name: outline.lists[value[0]] for name, value in self._fields.items() if isinstance(value, list)
        }
        scalars = {folded(name) for name, value in self._fields.items() if not isinstance(value, list | dict)}
        elements = {folded(base) for base, element in map(split_element, expected) if element is not None}
        is_row = bool(expected) and all(
            folded(split_element(name)[0]) in scalars | elements & set(map(folded, lists))
            for name in expected
        )
        records = [name for name, pieces in lists.items() if pieces and _first_byte(outline, pieces) == b"{"]
        if records and not is_row:
            return _lines_of_list(outline, lists[_only(records)])
        check_uncut(outline.size)
        text = outline.read(0, outline.size).removeprefix(codecs.BOM_UTF8)
        document = _decode(outline, text, lambda at: at + outline.size - len(text))
        rows = None if is_row else _rows_of(document)
        if rows is None:
            return iter([text.replace(b"\n", b" ").replace(b"\r", b" ") + b"\n"])
        for name in repeated_fields(text, nested=True):
            raise InvalidInput(f"the field {listed([name])} is given more than once")
        parts = (rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE))
        return ("".join(f"{json.dumps(row)}\n" for row in part).encode() for part in parts)

    def _row_labels(self) -> list[str]:
        """The index of a frame that pandas saved with `orient="table"`."""
        schema = self._fields.get("schema")
        names = schema.get("primaryKey") if isinstance(schema, dict) else None
        return list(map(str, names)) if isinstance(names, list) else []


def _decode(outline: Outline, text: bytes, position: Callable[[int], int]) -> Any:
    """`position` gives the place in the file of a byte of `text`. NaN is read, as in JSON lines."""
    try:
        return json.loads(text.decode())
    except json.JSONDecodeError as error:
        at = len(error.doc[: error.pos].encode())
        if at >= len(text.rstrip()):
            raise InvalidInput("the JSON is cut off, or has a stray quote or bracket") from None
        line, column = outline.line_and_column(position(at))
        remedy = (
            "write each object on one line, with nothing between them" if error.msg == "Extra data" else None
        )
        reason = f"the text is not valid JSON: {error.msg} at line {line}, column {column}"
        raise InvalidInput(reason, remedy=remedy) from None
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"the text is not valid JSON in UTF-8: {error}") from None


def _first_byte(outline: Outline, pieces: list[Piece]) -> bytes:
    return outline.read(pieces[0].start, pieces[0].start + 1024).lstrip()[:1]


def _only(names: list[str]) -> str:
    usual = [name for name in names if name in _USUAL_KEYS] or names
    if len(usual) > 1:
        raise InvalidInput(f"the JSON has several lists of objects ({listed(names)})", remedy="save just one")
    return usual[0]


def _lines_of_list(outline: Outline, pieces: list[Piece]) -> Iterator[bytes]:
    row = 1
    for piece in pieces:
        check_row_length(piece.end - piece.start, row)
        text = outline.listed(piece).replace(b"\n", b" ").replace(b"\r", b" ")
        try:
            rows = _ROWS.decode(text)
        except DECODE_ERRORS as error:
            raise syntax_error(error, text, _ROWS, "", outline.locator(piece)) from None
        row += len(rows)
        yield b"\n".join([*rows, b""])


def _rows_of(document: dict[str, Any]) -> list[Any] | None:
    """The rows of a table that is not a top-level list of objects. None if the object is itself one row."""
    if nested := dict(_lists_of_objects(document)):
        return nested[_only(list(nested))]
    values = list(document.values())
    if values and all(isinstance(value, list) for value in values):
        if {"columns", "data"} <= document.keys() <= {"columns", "index", "data"}:
            return _zipped(document["columns"], document["data"])
        if len(values) > 1 and len(set(map(len, values))) == 1:
            return _zipped(list(document), [list(row) for row in zip(*values, strict=True)])
        raise InvalidInput(
            "the JSON object's lists may be columns or one row's embeddings", remedy=_AS_RECORDS
        )
    if values and all(isinstance(value, dict) for value in values):
        # pandas labels rows with whole numbers by default, in the inner objects or in the outer one.
        inner = all(label.isdecimal() for value in values for label in value)
        if inner == all(map(str.isdecimal, document)):
            raise InvalidInput("the JSON object's objects may be columns or rows", remedy=_AS_RECORDS)
        if not inner:
            return values
        labels = dict.fromkeys(label for value in values for label in value)
        return [{name: cells.get(label) for name, cells in document.items()} for label in labels]
    return None


def _zipped(names: list[Any], rows: list[Any]) -> list[dict[str, Any]]:
    if len(set(map(str, names))) < len(names):
        raise InvalidInput("two of the table's columns have the same name", remedy="rename one")
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list) or len(row) != len(names):
            raise InvalidInput(f"is not a list of {len(names)} values, one for each column", row=number)
    return [dict(zip(map(str, names), row, strict=True)) for row in rows]


def _lists_of_objects(document: dict[str, Any], parent: str = "") -> Iterator[tuple[str, list[Any]]]:
    for name, value in document.items():
        if isinstance(value, dict) and parent.count(".") < 4:
            yield from _lists_of_objects(value, f"{parent}{name}.")
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            yield parent + name, value
