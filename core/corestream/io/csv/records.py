"""The types of a CSV file's columns, for writing them in a format that has types."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from corestream.io.csv.numbers import Numbers

# Codes such as 007, and integers that float64 would round.
_NOT_A_QUANTITY = r"^\s*[-+]?(0[0-9]|[0-9]{16,}\s*$)"
_INTEGER = r"^(0|-?[1-9][0-9]*)$"


def distinct_names(names: Sequence[str]) -> list[str]:
    """A repeated name gets a number. Without a header, the names are those of a stream without any."""
    if not any(names):
        return [f"x{position}" for position in range(len(names))]
    uses: Counter[str] = Counter()
    distinct: dict[str, None] = {}
    for name in names:
        free = name
        while free in distinct:
            uses[name] += 1
            free = f"{name}.{uses[name]}"
        distinct[free] = None
    return list(distinct)


def typed_cells(
    numbers: Numbers, delimiter: str, decimal: str | None, texts: pa.Array, type: pa.DataType | None
) -> pa.Array:
    """A `Convert`: integers, floats, or if any cell has no one meaning as a number, the text as it is."""
    if type == pa.string():
        return pc.if_else(pc.equal(texts, ""), None, texts)
    filled = pc.if_else(pc.is_in(texts, pa.array(numbers.missing)), None, texts)
    if filled.null_count == len(filled):
        return pa.nulls(len(filled), type or pa.null())
    if type != pa.float64() and pc.all(pc.match_substring_regex(filled, _INTEGER)).as_py():
        with suppress(pa.ArrowInvalid):
            return filled.cast(pa.int64())
    if type is None and pc.any(pc.match_substring_regex(filled, _NOT_A_QUANTITY)).as_py():
        return texts
    if decimal is None and (delimiter != "," or pc.any(pc.match_substring(filled, ",")).as_py()):
        decimal, ambiguous = numbers.decimal_of([texts], delimiter)
        if ambiguous.any():
            return texts
    values, bad = numbers.parse(texts, decimal or ".")
    return texts if bad.any() else pa.array(values, from_pandas=True)
