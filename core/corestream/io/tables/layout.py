"""Which of a table's columns gives each coordinate, and which the weight, id, set, time and tags."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from corestream.errors import InvalidInput, shown
from corestream.io.options import TableOptions
from corestream.io.tables.columns import Columns
from corestream.limits import MAX_DIM
from corestream.settings import Settings

DIRECTION = "direction_"

_NAMES_SHOWN = 12
_ELEMENT = re.compile(r"(.+)\[([0-9]{1,9})\]", re.DOTALL)
# What pandas and Dask call the row labels that they write.
_ROW_LABELS = re.compile(r"__index_level_\d+__|__null_dask_index__|Unnamed: 0(\.\d+)*")
# A stream of this many elements may take the start of a longer list, as in [longitude, latitude, altitude].
_POSITION_LENGTH = 3


class Coordinate(NamedTuple):
    column: int
    element: int | None = None
    """The position in the column's lists, if it has lists."""


@dataclass(frozen=True)
class Layout:
    """A table's columns, matched to a stream. Columns are given by their position."""

    settings: Settings
    columns: Columns
    coordinates: list[Coordinate]
    """For lines, the point's and then the direction's."""
    lengths: Mapping[int, int]
    """The length of the lists in each list column that is used."""
    weight: int | None = None
    id: int | None = None
    set: int | None = None
    time: int | None = None
    ids_optional: bool = False
    """True for a coreset that we wrote, in which items that were sent without an id have none."""
    tags: Mapping[str, int] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return self.columns.names

    @cached_property
    def numeric(self) -> list[int]:
        """The columns that are read as numbers, or lists of numbers."""
        return _distinct([*(each.column for each in self.coordinates), self.weight])

    @cached_property
    def keys(self) -> list[int]:
        """The columns of ids, sets, times and tags."""
        return _distinct([self.id, self.set, self.time, *self.tags.values()])

    @cached_property
    def used(self) -> list[int]:
        return sorted({*self.numeric, *self.keys})

    @property
    def cells_per_row(self) -> int:
        return len(self.used) + sum(self.lengths.values())

    @property
    def ignored(self) -> list[str]:
        """A struct of which no field is used is named once."""
        paths = self.columns.paths
        used = set(self.used)
        opened = {paths[column][0] for column in used}
        names = [
            self.names[column] if path[0] in opened else path[0]
            for column, path in enumerate(paths)
            if column not in used
        ]
        taken = set(self.coordinates)
        for column, length in self.lengths.items():
            rest = (Coordinate(column, element) for element in range(length))
            names += [str(self.label(*each)) for each in rest if each not in taken]
        return list(dict.fromkeys(filter(None, names)))

    def label(self, column: int, element: int | None = None) -> str | int:
        """The column as an error names it."""
        name = self.names[column]
        return (name or column + 1) if element is None else f"{name}[{element}]"

    def error(self, row: Any, column: int, reason: str, remedy: str | None = None) -> InvalidInput:
        """The refusal of one cell."""
        return InvalidInput(reason, row=row, column=self.label(column), remedy=remedy)


def folded(name: str) -> str:
    """A name without differences of letter case, spacing or Unicode form."""
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()


def listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return (", ".join(map(shown, names[:_NAMES_SHOWN])) or "none") + (f" and {more} more" if more > 0 else "")


def split_element(name: str) -> tuple[str, int | None]:
    """`("v", 3)` for "v[3]", and `(name, None)` for any other name."""
    found = _ELEMENT.fullmatch(name.strip()) if "]" in name else None
    return (found[1], int(found[2])) if found else (name, None)


def coordinate_names(settings: Settings) -> list[str]:
    """The columns of a table of this stream's items."""
    names = settings.columns or [f"x{position}" for position in range(settings.dim)]
    return [*names, *(DIRECTION + name for name in names)] if settings.kind == "line_sets" else names


def match_columns(settings: Settings, columns: Columns, options: TableOptions) -> Layout:
    """The layout of a table for an existing stream."""
    spell = options.spell
    if options.set_column is not None and settings.set_size is None:
        given = spell("set_column", options.set_column)
        raise InvalidInput(f"{given} is for line_sets and point_sets, but the stream holds {settings.kind}")
    if options.set_column is None and (settings.set_size or 1) > 1:
        raise InvalidInput(
            f"a table of {settings.kind} has one row per element",
            remedy=f"name the column that tells each row's set, with {spell('set_column', 'NAME')}",
        )
    matcher = _Matcher(columns, options, settings.tags or ())
    coordinates = matcher.for_stream(settings)
    roles = {
        option.removesuffix("_column"): matcher.position(name, f"{spell(option, name)} names")
        for option, name in options.roles().items()
    }
    names = (options.reads_tags and settings.tags) or ()
    tags = {name: matcher.position(name, "the stream needs as a tag") for name in names}
    return Layout(
        settings,
        matcher.columns,
        coordinates,
        matcher.lengths,
        **roles,
        ids_optional=matcher.is_coreset(),
        tags=tags,
    )


def new_stream_columns(
    columns: Columns, options: TableOptions, kind: str, booleans: bool, tags: Sequence[str]
) -> list[str]:
    """The names of the coordinates of a new stream for this table. Without a header they are empty."""
    matcher = _Matcher(columns, options, tags)
    chosen = matcher.chosen() if options.columns is not None else matcher.for_new_stream(kind, booleans)
    names = [matcher.name(each) for each in chosen]
    if kind != "line_sets":
        return names
    present = set(map(folded, names))
    points = [name for name in names if folded(DIRECTION + name) in present]
    if not points and (len(names) % 2 or (any(names) and options.columns is None)):
        raise InvalidInput(
            f"a line with the column x needs the column {DIRECTION}x; or name the point's columns "
            f"and then the direction's, with {options.spell('columns', 'X,Y,DX,DY')}"
        )
    return points or names[: len(names) // 2]


class _Matcher:
    """Finds columns by name or by type, and records the lengths of the lists among them."""

    def __init__(self, columns: Columns, options: TableOptions, tags: Sequence[str]) -> None:
        self._options = options
        self._tags = tags
        self._choose = f"choose them with {options.spell('columns', 'A,B,…')}"
        self.lengths: dict[int, int] = {}
        self._index(columns)

    def _index(self, columns: Columns) -> None:
        self.columns = columns
        self._positions: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(columns.names):
            self._positions[folded(name)].append(position)

    def name(self, coordinate: Coordinate) -> str:
        name = self.columns.names[coordinate.column]
        return name if coordinate.element is None else f"{name}[{coordinate.element}]"

    def is_coreset(self) -> bool:
        """Whether the table ends with the columns that we write, and its weights are read as such."""
        last = [name.removeprefix("coreset_") for name in self.columns.names[-3:]]
        ours = last == ["weight", "index", "id"] or last[-2:] == ["weight", "index"]
        return ours and folded(self._options.weight_column or "").removeprefix("coreset_") == "weight"

    def position(self, name: str, wanted_by: str) -> int:
        found = self._positions.get(folded(name))
        if not found:
            raise self._absent([name], wanted_by)
        if len(found) > 1:
            raise InvalidInput(
                f"columns {found[0] + 1} and {found[1] + 1} are both named {shown(name)}, case aside",
                remedy="rename one",
            )
        return found[0]

    def for_stream(self, settings: Settings) -> list[Coordinate]:
        wanted = coordinate_names(settings)
        needs = f"the stream needs {len(wanted)}"
        needs += ", the point's and then the direction's" if settings.kind == "line_sets" else ""
        if self._options.columns is not None:
            if len(chosen := self.chosen()) != len(wanted):
                raise InvalidInput(
                    f"{self._options.spell('columns', '…')} names {len(chosen)} columns; {needs}"
                )
            return chosen
        if settings.columns and any(self.columns.names):
            found = self._named(wanted, "the stream needs")
            self._refuse_longer_lists(found)
            return found
        if set(wanted) <= self._positions.keys() and f"x{settings.dim}" not in self._positions:
            return self._named(wanted, "the stream needs")
        return self._by_type(len(wanted), needs)

    def chosen(self) -> list[Coordinate]:
        """The coordinates that the option `columns` names."""
        names = [each for name in self._options.columns or () for each in self._expanded(name)]
        return self._named(names, f"{self._options.spell('columns', '…')} names")

    def for_new_stream(self, kind: str, booleans: bool) -> list[Coordinate]:
        self._index(self.columns.surveyed())
        lists = self._free("lists", "nested lists")
        if len(lists) > (2 if kind == "line_sets" else 1):
            names = listed([self.columns.names[column] for column in lists])
            raise InvalidInput(f"the table has several columns of lists ({names})", remedy=self._choose)
        if lists:
            return [each for column in lists for each in self._elements(column)]
        types = ("numbers", "booleans") if booleans else ("numbers",)
        if scalars := self._top_level(self._free(*types)):
            return list(map(Coordinate, scalars))
        spell = self._options.spell
        raise InvalidInput(
            "no column holds numbers: the table has no rows, or its numbers are text",
            remedy=f"name the columns with {spell('columns', 'A,B,…')}, or for CSV give the right "
            f"{spell('delimiter', 'MARK')} or {spell('header_row', 'N')}",
        )

    def _by_type(self, count: int, needs: str) -> list[Coordinate]:
        """For a stream without names: the first of these choices that gives `count` coordinates."""
        free = self._top_level(self._free())
        if len(free) == count and not any(self.columns.type_of(column).length for column in free):
            return list(map(Coordinate, free))  # The reader reports any cell that is not a number.
        self._index(self.columns.surveyed())
        lengths = {column: self.columns.type_of(column).length for column in self._free("lists")}
        fitting = [column for column, length in lengths.items() if length == count]
        if len(fitting) == 1:
            return self._elements(fitting[0])
        numbers = self._top_level(self._free("numbers"))
        for scalars in (numbers, self._top_level(self._free("numbers", "booleans"))):
            if len(scalars) == count and not fitting:
                return list(map(Coordinate, scalars))
        names = self.columns.names
        has = f"{len(numbers)} numeric columns"
        has += f" ({listed([names[column] for column in numbers])})" if numbers and any(names) else ""
        for column in list(lengths)[:_NAMES_SHOWN]:
            has += f", lists of {lengths[column]} in {shown(names[column])}"
        remedy = self._choose if fitting or len(numbers) > count else None
        raise InvalidInput(f"the table has {has}, and {needs}", remedy=remedy)

    def _free(self, *types: str) -> list[int]:
        """The columns of these types, or of any, that are not row labels and have no other role."""
        names = self.columns.names
        taken = set(map(folded, [*self._options.roles().values(), *self._tags, *self.columns.row_labels]))
        taken |= {""} if any(names) else set()
        if self.is_coreset():
            taken |= set(names[-2:])
        return [
            column
            for column, name in enumerate(names)
            if folded(name) not in taken
            and not _ROW_LABELS.fullmatch(name)
            and (not types or self.columns.type_of(column).holds in types)
        ]

    def _top_level(self, columns: list[int]) -> list[int]:
        """Fields of structs are taken unasked only if nothing else is there."""
        return [column for column in columns if len(self.columns.paths[column]) == 1] or columns

    def _elements(self, column: int) -> list[Coordinate]:
        holds, length = self.columns.type_of(column)
        if holds != "lists" or length > 2 * MAX_DIM:
            has = f"lists of {length} numbers, past the limit of {MAX_DIM}" if length else "lists of lists"
            remedy = f"name other columns with {self._options.spell('columns', 'A,B,…')}"
            raise InvalidInput(f"holds {has}", column=self.columns.names[column] or column + 1, remedy=remedy)
        self.lengths[column] = length
        return [Coordinate(column, element) for element in range(length)]

    def _expanded(self, name: str) -> list[str]:
        """The name of a list stands for all its elements, and that of a struct for its numeric fields."""
        key = folded(name)
        if found := self._positions.get(key):
            is_list = self.columns.type_of(found[0]).length
            return [self.name(each) for each in self._elements(found[0])] if is_list else [name]
        parts = [
            each
            for column, each in enumerate(self.columns.names)
            if folded(split_element(each)[0]) == key
            or (folded(each).startswith(f"{key}.") and self.columns.type_of(column).holds == "numbers")
        ]
        return parts or [name]

    def _named(self, names: Sequence[str], wanted_by: str) -> list[Coordinate]:
        parts = [(name, None) if folded(name) in self._positions else split_element(name) for name in names]
        bases = dict.fromkeys(base for base, _ in parts)
        if absent := [base for base in bases if folded(base) not in self._positions]:
            raise self._absent(absent, wanted_by)
        positions = {base: self.position(base, wanted_by) for base in bases}
        needed: dict[str, int] = {}
        for base, element in parts:
            if element is not None:
                needed[base] = max(needed.get(base, 0), element + 1)
        for base, least in needed.items():
            holds, length = self.columns.type_of(positions[base])
            if holds == "lists" and len(self._elements(positions[base])) < least:
                raise InvalidInput(f"has lists of {length} numbers, and {wanted_by} {least}", column=base)
            if least > 2 * MAX_DIM:
                raise self._absent([f"{base}[{least - 1}]"], wanted_by)
            self.lengths[positions[base]] = max(length, least)
        return [Coordinate(positions[base], element) for base, element in parts]

    def _refuse_longer_lists(self, coordinates: list[Coordinate]) -> None:
        """Longer embeddings come from another model, and their first elements mean something else."""
        for column, length in self.lengths.items():
            taken = [each.element for each in coordinates if each.column == column]
            if _POSITION_LENGTH < len(taken) < length and taken == list(range(len(taken))):
                raise InvalidInput(
                    f"has lists of {length} numbers, and the stream needs {len(taken)}",
                    column=self.columns.names[column],
                    remedy=f"to take only some, {self._choose}",
                )

    def _absent(self, names: Sequence[str], wanted_by: str) -> InvalidInput:
        present = listed([name for name in self.columns.names if name])
        return InvalidInput(f"the table has no column {listed(names)}, which {wanted_by}; it has {present}")


def _distinct(columns: Sequence[int | None]) -> list[int]:
    return [column for column in dict.fromkeys(columns) if column is not None]
