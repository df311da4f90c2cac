"""Numbers as people and spreadsheets write them."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import filterfalse

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from corestream.arrays import Floats
from corestream.io.arrow.cells import floats
from corestream.io.options import TableOptions
from corestream.io.tables.columns import MISSING, NESTED, CellCounts

_BLANKS = " \t\u00a0\u202f"
_MINUS = "\u2212"


def _grammar(decimal: str, other: str) -> str:
    """Thousands come in threes, or as in India, so that 1,5 is never read as 15."""
    marks = (re.escape(other), "[ \u00a0\u202f]", "['’]")
    groups = "|".join(f"(?:{mark}[0-9]{{3}})+" for mark in marks)
    grouped = f"[1-9][0-9]{{0,2}}(?:{groups})|[1-9][0-9]?(?:{marks[0]}[0-9]{{2}})+{marks[0]}[0-9]{{3}}"
    point = re.escape(decimal)
    plain = f"(?:[0-9]+(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][-+]?[0-9]+)?"
    return f"^[-+{_MINUS}]?(?:{plain}|(?:{grouped})(?:{point}[0-9]*)?)$"


OTHER_MARK = {".": ",", ",": "."}
_GRAMMARS = {mark: _grammar(mark, other) for mark, other in OTHER_MARK.items()}
_ANY_NUMBER = re.compile("|".join([*_GRAMMARS.values(), "^[-+]?(?i:inf|infinity)$"]))
# A list as Python, NumPy or PostgreSQL writes it: "[1, 2]", "[1. 2.]" or "{1,2}". Its first element tells.
_NUMPY_SCALAR = r"np\.(?:float|int)[0-9]+\("
_LIST = re.compile(rf"^[\[{{]\s*(?:[-+]?\.?[0-9]|{_NUMPY_SCALAR}|(?i:nan|none|null)\b)[^\[{{:]*[\]}}]$")
_NESTED_LIST = re.compile(r"^\[[\[\s]*\[\s*[-+]?\.?[0-9]")
_BOOLEANS = ("false", "true")
_DEBITS = (r"^\((.+)\)$", r"^(.*[0-9])-$")


class Numbers:
    def __init__(self, options: TableOptions) -> None:
        self.missing = [*MISSING, *options.missing]
        self._around = _BLANKS + options.strip
        self._accounting = options.accounting

    def is_missing(self, cell: str) -> bool:
        return cell.strip(_BLANKS) in self.missing

    def is_number(self, cell: str) -> bool:
        """With either decimal mark."""
        return bool(_ANY_NUMBER.match(cell.strip(self._around))) or (self._accounting and self.is_debit(cell))

    def is_debit(self, cell: str) -> bool:
        """Whether this is a negative number as accounts have it: (5) or 5-."""
        found = (re.match(form, cell.strip(self._around)) for form in _DEBITS)
        return any(each and _ANY_NUMBER.match(each[1].strip(self._around)) for each in found)

    def has_numbers(self, cell: str) -> bool:
        """Whether this is a number or a list of numbers."""
        return self.is_number(cell) or bool(_LIST.match(cell.strip()))

    def is_numeric(self, cells: Iterable[str]) -> bool:
        return self.count_cells(CellCounts(), cells).type.holds in ("numbers", "lists")

    def count_cells(self, counts: CellCounts, cells: Iterable[str]) -> CellCounts:
        for cell in map(str.strip, filterfalse(self.is_missing, cells)):
            if self.is_number(cell):
                counts.numbers += 1
            elif cell.lower() in _BOOLEANS:
                counts.booleans += 1
            elif _LIST.match(cell):
                counts.lengths[cell.count(",") + 1 if "," in cell else len(cell[1:-1].split())] += 1
            elif _NESTED_LIST.match(cell):
                counts.lengths[NESTED] += 1
            else:
                counts.add_words(1, [cell])
        return counts

    def count_columns(self, counts: Sequence[CellCounts], columns: Sequence[pa.Array]) -> None:
        """As `count_cells` for each column. Numbers and plain words are counted in bulk."""
        texts = pa.concat_arrays(columns)
        shape = (len(columns), -1)
        filled = ~self._absent(texts).reshape(shape)
        numbers = _matches(self._trimmed(texts), _ANY_NUMBER.pattern).reshape(shape) & filled
        for each, column, is_number, is_filled in zip(counts, columns, numbers, filled, strict=True):
            each.numbers += int(is_number.sum())
            if (is_other := is_filled & ~is_number).any():
                others = column.filter(pa.array(is_other))
                special = pc.match_substring_regex(others, r"(?i)^\s*(?:[\[{]|(?:true|false)\s*$)")
                self.count_cells(each, others.filter(special).to_pylist())
                words = others.filter(pc.invert(special))
                each.add_words(len(words), words.unique()[:2].to_pylist())

    def decimal_of(self, columns: Sequence[pa.Array], delimiter: str) -> tuple[str | None, NDArray[np.bool_]]:
        """The decimal mark if the cells show it, and which cells (column, row) are ambiguous."""
        texts = self._trimmed(pa.concat_arrays(columns))
        shape = (len(columns), -1)
        fits = {mark: _matches(texts, _GRAMMARS[mark]).reshape(shape) for mark in ".,"}
        has = {mark: _matches(texts, re.escape(mark)).reshape(shape) for mark in ".,"}
        only = {mark: fits[mark] & ~fits[other] for mark, other in OTHER_MARK.items()}
        either = {mark: fits["."] & fits[","] & has[mark] for mark in ".,"}
        mark = max(only, key=lambda mark: int(only[mark].sum()))
        if only[mark].any():
            # One stray 1,5 must not turn every 1.234 into a thousand; a cell such as 1.234,5 may.
            grouped = either[OTHER_MARK[mark]]
            proven = (only[mark] & has[OTHER_MARK[mark]]).any()
            outweighs = mark != delimiter and only[mark].sum() >= grouped.sum()
            return mark, grouped & (not (proven or outweighs))
        # Where commas separate cells, a point is a decimal point. Where semicolons do, it seldom is.
        ambiguous = either[","] | (either["."] & (delimiter == ";"))
        if delimiter != ",":  # As in a column of 950 and 1.234.
            ambiguous |= either["."] & (fits["."] & ~has["."]).any(axis=1, keepdims=True)
        return "." if either["."].any() else None, ambiguous

    def parse(self, column: pa.Array, decimal: str) -> tuple[Floats, NDArray[np.bool_]]:
        """The values, with NaN where there is none, and which cells are neither a number nor missing."""
        absent = self._absent(column)
        texts = self._trimmed(column)
        with suppress(pa.ArrowInvalid):  # Most columns are plain, beside the one that is not.
            if decimal == ".":
                plain = pc.if_else(pa.array(absent), None, texts)
                plain.slice(0, 100).cast(pa.float64())  # A cast that fails is slow.
                return floats(plain.cast(pa.float64())), np.zeros(len(column), bool)
        sound = _matches(texts, _GRAMMARS[decimal]) & ~absent
        texts = pc.if_else(pa.array(sound), texts, None)
        texts = pc.replace_substring_regex(texts, f"[^-0-9eE{_MINUS}{decimal}]", "")
        texts = pc.replace_substring(pc.replace_substring(texts, _MINUS, "-"), ",", ".")
        return floats(texts.cast(pa.float64())), ~sound & ~absent

    def parse_booleans(self, column: pa.Array) -> tuple[Floats, NDArray[np.bool_]]:
        """As `parse`, for a column of true and false in any letter case."""
        found = pc.index_in(pc.ascii_lower(pc.utf8_trim(column, _BLANKS)), pa.array(_BOOLEANS))
        values = floats(found)
        return values, np.isnan(values) & ~self._absent(column)

    def parse_lists(self, column: pa.Array) -> tuple[pa.Array, NDArray[np.bool_]]:
        """As `parse`, for a column of lists. Their decimal mark is a point."""
        texts = pc.utf8_trim(column, _BLANKS)
        sound = _matches(texts, _LIST.pattern)
        inner = pc.ascii_trim_whitespace(pc.ascii_trim(pc.if_else(pa.array(sound), texts, None), "[]{}"))
        if pc.any(pc.starts_with(inner, "np.")).as_py():
            inner = pc.replace_substring_regex(inner, rf"{_NUMPY_SCALAR}|\)", "")
        has_commas = pc.any(pc.match_substring(inner, ",")).as_py()
        lists = pc.split_pattern(inner, ",") if has_commas else pc.ascii_split_whitespace(inner)
        values, bad = self.parse(pc.ascii_trim_whitespace(lists.flatten()), ".")
        sound[pc.list_parent_indices(lists).to_numpy()[bad]] = False
        lists = pa.ListArray.from_arrays(lists.offsets, pa.array(values), mask=pa.array(~sound))
        return lists, ~sound & ~self._absent(column)

    def _absent(self, column: pa.Array) -> NDArray[np.bool_]:
        return np.asarray(pc.is_in(pc.utf8_trim(column, _BLANKS), pa.array(self.missing)).to_numpy(False))

    def _trimmed(self, texts: pa.Array) -> pa.Array:
        for form in _DEBITS if self._accounting else ():
            texts = pc.replace_substring_regex(pc.utf8_trim(texts, self._around), form, "-\\1")
        if self._around != _BLANKS:  # As in -$5.
            inner = "".join(f"\\x{{{ord(character):x}}}" for character in self._around)
            texts = pc.replace_substring_regex(texts, f"^([-+{_MINUS}])[{inner}]+", "\\1")
        return pc.utf8_trim(texts, self._around)


def _matches(texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return np.array(pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False))
