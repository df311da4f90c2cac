"""The filter `where`: values of one tag are alternatives, and different tags must all match."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from corestream.data.items import Items
from corestream.data.tag_input import check_tag_name, checked_value
from corestream.data.tags import text_of
from corestream.errors import InvalidInput, shown
from corestream.settings import Settings


@dataclass(frozen=True)
class Where:
    """Equal filters are equal, in whatever order they were written. One without conditions is false."""

    conditions: tuple[tuple[str, frozenset[str]], ...] = ()
    """Each tag's name and the texts that match, in order of name."""

    def __bool__(self) -> bool:
        return bool(self.conditions)

    def __and__(self, other: "Where") -> "Where":
        ours = dict(self.conditions)
        both = ours | {name: texts & ours.get(name, texts) for name, texts in other.conditions}
        return Where(tuple(sorted(both.items())))

    def matches(self, items: Items) -> NDArray[np.bool_]:
        found = np.ones(len(items), bool)
        for name, texts in self.conditions:
            found &= items.tag(name).is_in(texts)
        return found

    def mapping(self) -> dict[str, list[str]]:
        """As the library and a JSON body take it."""
        return {name: sorted(texts) for name, texts in self.conditions}

    def terms(self) -> list[str]:
        """As a URL and the command line take it."""
        return [f"{name}:{text}" for name, texts in self.mapping().items() for text in texts]

    @property
    def digest(self) -> str:
        """Stands for the filter in keys and ETags, where its own text must not. Empty without conditions."""
        return xxhash.xxh3_128_hexdigest(msgspec.json.encode(self.mapping())) if self else ""


Filter = Where | Mapping[str, Any] | None
"""What users give: each tag's name, with one value or a list of them."""

EVERYTHING = Where()


def checked_where(data: object, settings: Settings) -> Where:
    if data is None:
        return EVERYTHING
    given = data.mapping() if isinstance(data, Where) else data
    if not isinstance(given, Mapping):
        raise InvalidInput(
            f'where is {shown(data)}; it must map tags to values, as in {{"carrier": ["UA", "DL"]}}'
        )
    for name in given:
        check_tag_name(name, settings.tags)
    return Where(tuple((name, _texts(name, given[name])) for name in sorted(given)))


def _texts(name: str, given: Any) -> frozenset[str]:
    is_list = isinstance(given, Collection) and not isinstance(given, str | bytes | Mapping)
    try:
        values = list(given) if is_list and getattr(given, "ndim", None) != 0 else [given]
        if not values:
            raise InvalidInput("is an empty list", remedy="give at least one value")
        return frozenset(text_of(checked_value(value)) for value in values)
    except InvalidInput as error:
        raise error.replace(path=("where", name)) from None


def parse_terms(terms: Iterable[str] | None) -> dict[str, list[str]]:
    """The mapping for terms such as "carrier:UA"."""
    values: dict[str, list[str]] = {}
    for term in terms or ():
        name, colon, text = term.partition(":")
        if not colon:
            raise InvalidInput(
                f"where is {shown(term)}; it must be a tag, a colon and a value, as in carrier:UA"
            )
        values.setdefault(name, []).append(text)
    return values
