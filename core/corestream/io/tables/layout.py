"""Which of a table's columns gives what."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from corestream.errors import InvalidInput
from corestream.settings import Settings
from corestream.validation.checks import shown

DIRECTION = "direction_"

_NAMES_SHOWN = 12
_ARGUMENTS = {"weight_column": "weights", "id_column": "ids", "set_column": "sets", "time_column": "time"}


def _argument(option: str, value: str) -> str:
    return f"{_ARGUMENTS[option]}={value}" if option in _ARGUMENTS else "a table of just those columns"


@dataclass(frozen=True)
class Roles:
    """The columns that the user has named."""

    columns: Sequence[str] | None = None
    weight: str | None = None
    id: str | None = None
    set: str | None = None
    time: str | None = None
    spell: Callable[[str, str], str] = _argument
    """An option and its value, as the user would give them."""

    def named(self) -> dict[str, str]:
        """All but the coordinates, by option."""
        names = zip(_ARGUMENTS, (self.weight, self.id, self.set, self.time), strict=True)
        return {option: name for option, name in names if name is not None}


@dataclass(frozen=True)
class Layout:
    """Positions in `names`."""

    settings: Settings
    names: Sequence[str]
    coordinates: list[int]
    """For lines, the point's and then the direction's."""
    weight: int | None = None
    id: int | None = None
    set: int | None = None
    time: int | None = None

    @property
    def used(self) -> list[int]:
        others = (self.weight, self.id, self.set, self.time)
        return sorted({*self.coordinates, *(each for each in others if each is not None)})

    @property
    def ignored(self) -> list[str]:
        used = set(self.used)
        return [name for position, name in enumerate(self.names) if position not in used and name]

    def place(self, row: int, column: int) -> str:
        name = self.names[column]
        return f"row {row}, column {shown(name) if name else column + 1}"


def folded(name: str) -> str:
    """What two spellings of one name have in common."""
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()


def listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return (", ".join(map(shown, names[:_NAMES_SHOWN])) or "none") + (f" and {more} more" if more > 0 else "")


def coordinate_names(settings: Settings) -> list[str]:
    """The columns of a table of this stream's items."""
    names = settings.columns or [f"x{position}" for position in range(settings.dim)]
    return [*names, *(DIRECTION + name for name in names)] if settings.kind == "line_sets" else names


def positions_of(wanted: Sequence[str], names: Sequence[str], reason: str) -> list[int]:
    """Where each wanted name stands. `reason` says who wants them."""
    positions = defaultdict(list)
    for position, name in enumerate(names):
        positions[folded(name)].append(position)
    if absent := [name for name in wanted if folded(name) not in positions]:
        present = listed([name for name in names if name])
        raise InvalidInput(f"the table has no column {listed(absent)}, which {reason}; it has {present}")
    for name in wanted:
        if len(found := positions[folded(name)]) > 1:
            raise InvalidInput(
                f"columns {found[0] + 1} and {found[1] + 1} are both named {shown(name)}, "
                "apart from letter case; rename one"
            )
    return [positions[folded(name)][0] for name in wanted]


def free_numeric(names: Sequence[str], numeric: Sequence[bool], roles: Roles) -> list[int]:
    """The numeric columns that have no other role. One that alone has no name holds row labels."""
    taken = set(map(folded, roles.named().values())) | ({""} if any(names) else set())
    return [
        position for position, name in enumerate(names) if numeric[position] and folded(name) not in taken
    ]


def layout_for(
    settings: Settings, names: Sequence[str], numeric: Callable[[], Sequence[bool]], roles: Roles
) -> Layout:
    """`numeric` tells which columns hold numbers, and is called only if names do not settle the matter."""
    if roles.set is not None and settings.set_size is None:
        given = roles.spell("set_column", roles.set)
        raise InvalidInput(f"{given} is for line_sets and point_sets, but the stream holds {settings.kind}")
    if roles.set is None and (settings.set_size or 1) > 1:
        raise InvalidInput(
            f"a table of {settings.kind} has one row per element; name the column that tells which set a "
            f"row belongs to, with {roles.spell('set_column', 'NAME')}"
        )
    found = {
        option: positions_of([name], names, f"{roles.spell(option, name)} names")[0]
        for option, name in roles.named().items()
    }
    return Layout(settings, names, _coordinates(settings, names, numeric, roles), *map(found.get, _ARGUMENTS))


def _coordinates(
    settings: Settings, names: Sequence[str], numeric: Callable[[], Sequence[bool]], roles: Roles
) -> list[int]:
    wanted = coordinate_names(settings)
    needs = f"the stream needs {len(wanted)}"
    needs += ", the point's and then the direction's" if settings.kind == "line_sets" else ""
    if roles.columns is not None:
        option = roles.spell("columns", "…")
        if len(roles.columns) != len(wanted):
            raise InvalidInput(f"{option} names {len(roles.columns)} columns; {needs}")
        return positions_of(roles.columns, names, f"{option} names")
    if settings.columns and any(names):
        return positions_of(wanted, names, "the stream needs")
    if set(wanted) <= set(map(folded, names)) and f"x{settings.dim}" not in map(folded, names):
        return positions_of(wanted, names, "the stream needs")
    if not any(names) and len(names) == len(wanted):
        return list(range(len(names)))
    free = free_numeric(names, numeric(), roles)
    if len(free) != len(wanted):
        # A column with no value yet, or with a stray word, is the reader's to judge.
        free = min(free, free_numeric(names, [True] * len(names), roles), key=lambda f: len(f) != len(wanted))
    if len(free) != len(wanted):
        which = f" ({listed([names[position] for position in free])})" if free and any(names) else ""
        choose = f"; choose them with {roles.spell('columns', 'A,B,…')}" if len(free) > len(wanted) else ""
        raise InvalidInput(f"the table has {len(free)} numeric columns{which}, and {needs}{choose}")
    return free
