"""Tables as one JSON object per line."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, filterfalse, islice
from typing import Any

import msgspec
import numpy as np

from corestream.errors import InvalidInput
from corestream.io.arrow.cells import stacked
from corestream.io.json.documents import FAULTS, occurrences, repeated_fields
from corestream.io.options import TableOptions
from corestream.io.tables.layout import Layout, folded
from corestream.io.tables.rows import Block
from corestream.io.tables.source import (
    BLOCK_BYTES,
    Columns,
    Readable,
    check_row_length,
    check_width,
    divided,
)
from corestream.validation.checks import shown

_SAMPLE_ROWS = 100
# Past this many, counting all names at once is quicker than a search of the text for each.
_FEW_KEYS = 12
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_NUMBER = msgspec.json.Decoder(float | None)
_KEY = msgspec.json.Decoder(str | int | None)
_TIME = msgspec.json.Decoder(str | float | None)
# A string with an escape, and the colon after it if it is a name.
_ESCAPED = re.compile(rb'("[^"\\]*+(?:\\.[^"\\]*+)+")(\s*:)?')
_NEEDS = {_NUMBER: "a finite number", _KEY: "a string or an integer", _TIME: "a time"}


class NdjsonTable:
    def __init__(self, texts: Iterator[bytes], options: TableOptions) -> None:
        """Each of `texts` is whole lines."""
        self.skipped, self._options = 0, options
        self.late_columns: list[str] = []
        self._texts = texts
        self._start = next(texts, b"").removeprefix(codecs.BOM_UTF8)

    def columns(self, expected: Sequence[str]) -> Columns:
        names: dict[str, str] = {}
        numbered: set[str] = set()  # As they are spelt.
        lines = ((number, line) for number, line in enumerate(self._start.split(b"\n"), 1) if line.strip())
        for number, line in islice(lines, _SAMPLE_ROWS):
            try:
                fields = _fields(line, number)
            except InvalidInput:
                if not self._options.skip_bad_rows:
                    raise
                continue
            for name in filterfalse(numbered.__contains__, fields):
                names.setdefault(folded(name), name)
                numbered.update([name] if memoryview(fields[name])[0] in b"-0123456789" else [])
        numeric = set(map(folded, numbered))
        if not names:
            raise InvalidInput('the table is empty; each line must be an object, such as {"x": 1, "y": 2}')
        # A field may be left out of any number of rows, but one that no row has is a misspelt name.
        self._unseen = {folded(name): name for name in expected if folded(name) not in names}
        if len(self._unseen) < len(expected) and len(self._start.splitlines()) > _SAMPLE_ROWS:
            names |= self._unseen
        return Columns(list(names.values()), lambda: [name in numeric for name in names])

    def blocks(self, layout: Layout) -> Iterator[Block]:
        decoders = dict.fromkeys([*layout.coordinates, layout.weight], _NUMBER)
        decoders |= {layout.time: _TIME} | dict.fromkeys([layout.id, layout.set], _KEY)
        used = {position: decoders[position] for position in layout.used}
        self._positions: dict[str, int | None] = {folded(name): at for at, name in enumerate(layout.names)}
        row, fast = 1, _RegularRows(layout, used)
        texts = chain([self._start], self._texts)
        for text in divided(texts, len(layout.names), lambda part: part.rfind(b"\n") + 1):
            count = occurrences(text, b"\n")
            if not self._unseen and (cells := fast.cells(text, count)) is not None:
                numbers = row + np.arange(count)
            else:
                numbers, cells = self._line_by_line(text, row, layout, used)
            row += count
            yield _block(cells, numbers, layout)
        if self._unseen:
            raise InvalidInput(f"no row has the field {shown(next(iter(self._unseen.values())))}")

    def _line_by_line(
        self, text: bytes, row: int, layout: Layout, used: dict[int, Any]
    ) -> tuple[Any, dict[int, list[Any]]]:
        """For fields that are new or spelt anew, for empty lines, and to find a fault."""
        numbers, rows = [], []
        for number, line in enumerate(text.split(b"\n"), row):
            try:
                if line.strip():
                    rows.append(self._values(line, number, layout, used))
                    numbers.append(number)
            except InvalidInput as error:
                if not self._options.skip_bad_rows:
                    skip = self._options.spell("skip_bad_rows")
                    raise error.replace(remedy=f"{skip} leaves such rows out") from None
                self.skipped += 1
            check_width(len(self._positions))
        return np.array(numbers, np.int64), {at: [values.get(at) for values in rows] for at in used}

    def _values(self, line: bytes, number: int, layout: Layout, used: dict[int, Any]) -> dict[int, Any]:
        values, fields = {}, _fields(line, number)
        repeated = repeated_fields(line) if line.count(b":") > len(fields) else []
        for name, raw in fields.items():
            key = folded(name)
            if key not in self._positions:
                self._positions[key] = None
                self.late_columns.append(name)
            self._unseen.pop(key, None)
            if (at := self._positions[key]) is None or at not in used:
                continue
            if at in values or name in repeated:
                raise InvalidInput(f"{layout.place(number, at)} is given twice")
            try:
                values[at] = used[at].decode(raw)
            except FAULTS:
                cell = bytes(raw)[:40].decode(errors="replace")
                raise InvalidInput(f"{layout.place(number, at)} is {cell}, not {_NEEDS[used[at]]}") from None
        return values


def whole_lines(file: Readable) -> Iterator[bytes]:
    text, row = file.read(BLOCK_BYTES), 1
    while piece := file.read(BLOCK_BYTES):
        if end := text.rfind(b"\n") + 1:
            yield text[:end]
            row += occurrences(text, b"\n")
        text = text[end:]
        check_row_length(len(text), row)
        text += piece
    yield text.rstrip() + b"\n"


def _fields(line: bytes, number: int) -> dict[str, msgspec.Raw]:
    try:
        return _FIELDS.decode(line)
    except FAULTS as error:
        start = shown(line[:50].decode(errors="replace").strip())
        reason = str(error)
        if line.lstrip().startswith(b"["):
            reason = 'write each row on a line of its own, as in {"x": 1, "y": 2}, with no list around them'
        elif b"NaN" in line or b"Infinity" in line:
            reason = "JSON has only finite numbers, and null for a missing value"
        raise InvalidInput(f"row {number} ({start}) is not one JSON object in UTF-8: {reason}") from None


class _RegularRows:
    """Reads rows that have no fields but those of the first rows, spelt the same."""

    def __init__(self, layout: Layout, used: dict[int, Any]) -> None:
        self._width = len(layout.names)
        self._keys = {at: msgspec.json.encode(layout.names[at]) for at in used}
        self._whole, self._partial = _row_decoder(layout, used), _row_decoder(layout, used, msgspec.UNSET)

    def cells(self, text: bytes, count: int) -> dict[int, list[Any]] | None:
        """None unless the text is `count` such rows, in which no used field can have been given twice."""
        whole = _rows(self._whole, text)
        if len(rows := whole or _rows(self._partial, text)) != count:
            return None
        values = list(chain.from_iterable(map(msgspec.structs.astuple, rows)))
        cells = {at: values[at :: self._width] for at in self._keys}
        if whole and occurrences(text, b":") == count * self._width:
            return cells
        respelt = _respelt_names(text)
        quoted = Counter(text.split(b'"')) if len(self._keys) > _FEW_KEYS else None
        for at, key in self._keys.items():
            absent = 0 if whole else cells[at].count(msgspec.UNSET)
            uses = text.count(key) if quoted is None else quoted[key[1:-1]]
            if uses + respelt[key] > count - absent:
                return None
            if absent:
                cells[at] = [None if cell is msgspec.UNSET else cell for cell in cells[at]]
        return cells


def _respelt_names(text: bytes) -> Counter[bytes]:
    """How often each name is written with escapes, by its plain spelling."""
    spellings = Counter(name for name, colon in _ESCAPED.findall(text) if colon) if b"\\" in text else {}
    names: Counter[bytes] = Counter()
    for name, uses in spellings.items():
        with suppress(*FAULTS):
            names[msgspec.json.encode(msgspec.json.decode(name))] += uses
    return names


def _rows(decoder: msgspec.json.Decoder[Any] | None, text: bytes) -> list[Any]:
    try:
        return decoder.decode_lines(text) if decoder else []
    except FAULTS:
        return []


def _row_decoder(layout: Layout, used: dict[int, Any], *default: Any) -> msgspec.json.Decoder[Any] | None:
    """Without a `default`, every field is required."""
    fields: list[Any] = [
        (f"f{at}", used[at].type if at in used else msgspec.Raw, *default) for at in range(len(layout.names))
    ]
    names = {f"f{at}": name for at, name in enumerate(layout.names)}
    try:
        row = msgspec.defstruct("Row", fields, rename=names, forbid_unknown_fields=True, gc=False)
    except ValueError:  # msgspec takes no names with quotes or control characters.
        return None
    return msgspec.json.Decoder(row)


def _block(cells: dict[int, list[Any]], numbers: Any, layout: Layout) -> Block:
    def column(position: int | None, kind: type) -> Any:
        return None if position is None else np.fromiter(cells[position], kind, len(numbers))

    coordinates = stacked([column(position, float) for position in layout.coordinates])
    keys = (column(position, object) for position in (layout.id, layout.set, layout.time))
    return Block(numbers, coordinates, column(layout.weight, float), *keys)
