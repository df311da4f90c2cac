"""Tables as one JSON object per line.

pyarrow parses a block whose rows look like the earlier ones. Any other block is read line by line, to learn
its new fields or to name the cell that is at fault.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corestream.errors import InvalidInput, shown
from corestream.io.arrow.cells import column_type, count_lists, leaf_of, make_block
from corestream.io.arrow.objects import object_block
from corestream.io.buffers import limit_cells, occurrences
from corestream.io.json.columns import object_records
from corestream.io.json.line_parsers import ONE_OBJECT_A_LINE, TWICE, Path, Row, parse_block, parse_lines
from corestream.io.limits import check_width
from corestream.io.tables.blocks import Block
from corestream.io.tables.columns import MISSING, NESTED, CellCounts, Columns
from corestream.io.tables.layout import Layout, folded, split_element
from corestream.io.tables.reader import LookAhead, Omitted
from corestream.io.tables.records import Records

_SAMPLE_ROWS = 100
_SAMPLE_BYTES = 2**16
# Objects that are used as maps have endless field names, so only this many nested ones are listed.
_MOST_NESTED = 1000
_DEEPEST = 8


@dataclass
class _Field:
    path: Path
    """As it was first spelt."""
    type: pa.DataType = field(default_factory=pa.null)
    """Of its first value other than null."""
    counts: CellCounts = field(default_factory=CellCounts)


class JsonLinesReader:
    def __init__(self, texts: Iterator[bytes], row_labels: Collection[str] = ()) -> None:
        """Each of `texts` is whole lines."""
        self._texts = LookAhead(texts, len)
        self._row_labels = row_labels
        self._fields: dict[str, _Field] = {}
        """By folded name."""
        self._top_names: dict[str, None] = {}
        """As they are spelt, in order."""
        self._unseen: dict[str, str] = {}
        """Expected names that no row has had yet, by folded name."""
        self._expected: set[str] = set()
        self._surveyed = False

    def columns(self, expected: Sequence[str]) -> Columns:
        names = {folded(base): base for base in dict.fromkeys(split_element(name)[0] for name in expected)}
        self._expected = set(names)
        preview = self._texts.preview()
        first = next(preview, b"")
        end = first.find(b"\n", _SAMPLE_BYTES) + 1 or len(first)
        sample = first[:end].split(b"\n", _SAMPLE_ROWS)[:_SAMPLE_ROWS]
        has_more = bool(first[sum(map(len, sample)) + len(sample) :].strip() or next(preview, b""))
        errors: list[InvalidInput] = []
        if not self._surveyed:
            self._learn(row for _, row in parse_lines(sample, 1, errors.append))
        if has_more and not (self._fields and (not names or names.keys() & self._present())):
            self._survey()  # The first rows show none of the columns.
        if not self._fields:
            self._texts.raise_fault()
            raise errors[0] if errors else InvalidInput("the table is empty", remedy=ONE_OBJECT_A_LINE)
        # A field may be left out of any number of rows, so only the end shows that a name is misspelt.
        absent = names.keys() - self._present()
        if has_more and len(absent) < len(names):
            self._unseen = {key: name for key, name in names.items() if key in absent}
        return self._columns()

    def blocks(self, layout: Layout, omitted: Omitted) -> Iterator[Block]:
        positions = {folded(layout.names[position]): position for position in layout.used}
        pick = _Picker(positions)
        booleans = {at for at in layout.numeric if layout.columns.type_of(at).holds == "booleans"}
        known = set(map(folded, [*self._top_names, *self._unseen]))
        irregular = False  # Whether ignored fields change their types, so that pyarrow must pass over them.
        row = 1
        for text in limit_cells(self._texts, len(layout.names), _whole_lines_length):
            count = occurrences(text, b"\n")
            cells = self._used_cells(text, layout, positions, booleans, irregular)
            if cells and len(cells[layout.used[0]]) == count:  # Otherwise some line has no row, or two.
                yield make_block(cells, row + np.arange(count), layout, omitted)
            else:
                numbered = list(parse_lines(text.split(b"\n"), row, omitted.skip))
                names_before = len(self._top_names)
                learned = self._learn(
                    each
                    for at, (_, each) in enumerate(numbered)
                    if at < _SAMPLE_ROWS or each.keys() - self._top_names.keys()
                )
                irregular |= not learned and len(numbered) == count
                for name in islice(self._top_names, names_before, None):
                    omitted.late_columns += [name] * (folded(name) not in known)
                    known.add(folded(name))
                yield _object_block(numbered, pick, layout, omitted, booleans)
                self._unseen = {
                    key: name for key, name in self._unseen.items() if positions.get(key) not in pick.seen
                }
            row += count
        if self._unseen:
            raise InvalidInput(f"no row has the field {shown(next(iter(self._unseen.values())))}")

    def records(self) -> Iterator[Records]:
        row = 1
        for text in self._texts:
            yield object_records(list(parse_lines(text.split(b"\n"), row, lambda error: None)))
            row += occurrences(text, b"\n")

    def _columns(self) -> Columns:
        fields = [*self._leaves().values(), *(_Field((name,)) for name in self._unseen.values())]
        return Columns(
            [each.path for each in fields], lambda at: fields[at].counts.type, self._survey, self._row_labels
        )

    def _present(self) -> set[str]:
        """The folded names of the fields so far, and of the lists and objects that they are part of."""
        return {name for key in self._fields for name in (key, split_element(key)[0], *_prefixes(key))}

    def _leaves(self) -> dict[str, _Field]:
        """A field that is null in one row and an object in another is not a column; its own fields are."""
        parents = {
            prefix for key, each in self._fields.items() if len(each.path) > 1 for prefix in _prefixes(key)
        }
        return {key: each for key, each in self._fields.items() if key not in parents or each.counts.filled}

    def _learn(self, rows: Iterable[Row]) -> bool:
        """Notes the rows' fields and counts their values. Returns whether a field or its type is new."""
        learned = False
        for row in rows:
            self._top_names |= dict.fromkeys(row)
            for path, value in _flattened(row):
                key = _folded_path(path)
                if key not in self._fields:
                    if len(path) > 1 and len(self._fields) >= _MOST_NESTED and key not in self._expected:
                        continue
                    self._fields[key] = _Field(path)
                    learned = True
                found = self._fields[key]
                if (
                    value is not None
                    and not found.counts.filled
                    and found.type != (type := _arrow_type(value))
                ):
                    found.type = type
                    learned = True
                found.counts.add_values([value])
            check_width(max(len(self._fields), len(self._top_names)))
        return learned

    def _survey(self) -> Columns:
        if not self._surveyed:
            self._surveyed = True
            for each in self._fields.values():
                each.counts = CellCounts()
            for text in limit_cells(self._texts.preview(), len(self._fields) + 1, _whole_lines_length):
                leaves = self._leaves().values()
                table = parse_block(text, {each.path: each.type for each in leaves}, "error")
                if table is None:
                    self._learn(row for _, row in parse_lines(text.split(b"\n"), 1, lambda error: None))
                else:
                    for each in leaves:
                        _count_column(each.counts, leaf_of(table[each.path[0]], each.path))
                if self._fields and all(
                    each.counts.is_settled(len(self._fields)) for each in self._leaves().values()
                ):
                    break
            self._unseen = {key: name for key, name in self._unseen.items() if key not in self._fields}
        return self._columns()

    def _used_cells(
        self,
        text: bytes,
        layout: Layout,
        positions: Mapping[str, int],
        booleans: Collection[int],
        irregular: bool,
    ) -> dict[int, Any] | None:
        """The used columns as pyarrow parses them, or None if the text must be read line by line."""
        if not positions.keys() <= self._fields.keys() or set(layout.numeric) & set(layout.keys):
            return None
        used = {position: self._fields[key] for key, position in positions.items()}
        types = {}
        for position, each in used.items():
            if position in layout.lengths:
                types[each.path] = pa.list_(pa.float64())
            elif position in layout.numeric:
                types[each.path] = pa.bool_() if position in booleans else pa.float64()
            elif each.type == pa.float64():
                types[each.path] = (
                    pa.int64() if position in (layout.id, layout.set, *layout.tags.values()) else pa.float64()
                )
            elif each.type == pa.bool_() and position in layout.tags.values():
                types[each.path] = pa.bool_()
            else:
                types[each.path] = pa.string()
        table = parse_block(text, types, "ignore") if irregular else None
        # A null may hide a field that is spelt in another way, which only a strict parse would notice.
        if table is None or any(leaf_of(table[path[0]], path).null_count for path in types):
            table = parse_block(
                text, {each.path: each.type for each in self._leaves().values()} | types, "error"
            )
        if table is None:
            return None
        return {position: leaf_of(table[each.path[0]], each.path) for position, each in used.items()}


class _Picker:
    """Takes the used cells from rows, whatever their names' letter case."""

    def __init__(self, positions: Mapping[str, int]) -> None:
        self._positions = positions
        self._parents = {prefix for key in positions for prefix in _prefixes(key)}
        self.seen: set[int] = set()

    def cells(self, row: Row, found: dict[int, Any], parent: Path = ()) -> dict[int, Any]:
        for name, value in row.items():
            key = _folded_path((*parent, name))
            if (position := self._positions.get(key)) is not None:
                found[position] = TWICE if position in found else value
                self.seen.add(position)
            elif key in self._parents and isinstance(value, dict):
                self.cells(value, found, (*parent, name))
            elif key in self._parents and value is TWICE:
                found |= {at: TWICE for each, at in self._positions.items() if each.startswith(f"{key}.")}
        return found


def _whole_lines_length(text: bytes) -> int:
    return text.rfind(b"\n") + 1


def _object_block(
    numbered: list[tuple[int, Row]],
    pick: _Picker,
    layout: Layout,
    omitted: Omitted,
    booleans: Collection[int],
) -> Block:
    numbers = []
    rows = []
    keys = [at for at in (layout.id, layout.set, layout.time) if at is not None]
    for number, row in numbered:
        cells = pick.cells(row, {})
        if twice := [position for position, value in cells.items() if value is TWICE]:
            omitted.skip(layout.error(number, twice[0], "is given twice"))
        elif wrong := [at for at in keys if not _is_key(cells.get(at), at in (layout.id, layout.set))]:
            needs = "a string or an integer" if wrong[0] in (layout.id, layout.set) else "a time"
            omitted.skip(layout.error(number, wrong[0], f"is {_as_json(cells[wrong[0]])}, not {needs}"))
        else:
            numbers.append(number)
            rows.append(cells)
    columns = {at: np.fromiter((row.get(at) for row in rows), object, len(rows)) for at in layout.used}
    return object_block(columns, np.array(numbers, np.int64), layout, omitted, booleans, _as_json)


def _is_key(value: object, is_id: bool) -> bool:
    return value is None or type(value) in (str, int) or (type(value) is float and not is_id)


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=lambda _: "…")[:40]


def _arrow_type(value: object, depth: int = _DEEPEST) -> pa.DataType:
    if isinstance(value, list) and depth:
        return pa.list_(_arrow_type(value[0], depth - 1) if value else pa.null())
    simple = {str: pa.string(), bool: pa.bool_(), int: pa.float64(), float: pa.float64()}
    return simple.get(type(value), pa.null())


def _count_column(counts: CellCounts, column: pa.ChunkedArray) -> None:
    if column.type == pa.float64():
        counts.numbers += int(np.count_nonzero(~np.isnan(column.to_numpy())))
        return
    column = column.drop_null()
    holds = column_type(column.type, ()).holds
    if holds == "booleans":
        counts.booleans += len(column)
    elif holds == "nested lists":
        counts.lengths[NESTED] += len(column)
    elif holds == "nothing" and len(column):
        count_lists(counts, column)
    elif column.type == pa.string():
        words = column.filter(pc.invert(pc.is_in(column, pa.array(MISSING))))
        counts.add_words(len(words), words.unique()[:2].to_pylist())
    else:
        counts.others += len(column)


def _flattened(row: Row, parent: Path = ()) -> Iterator[tuple[Path, Any]]:
    for name, value in row.items():
        if isinstance(value, dict) and value and len(parent) < _DEEPEST:
            yield from _flattened(value, (*parent, name))
        else:
            yield (*parent, name), None if value is TWICE or value == {} else value


def _folded_path(path: Path) -> str:
    name = ".".join(path)
    return _cached_folded(name) if len(name) < 100 else folded(name)


_cached_folded = lru_cache(2**13)(folded)


def _prefixes(name: str) -> list[str]:
    """`["a", "a.b"]` for "a.b.c"."""
    steps = name.split(".", _DEEPEST)
    return [".".join(steps[:end]) for end in range(1, len(steps))]
