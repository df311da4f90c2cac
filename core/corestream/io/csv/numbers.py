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

MISSING = ("", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NAN", "null", "NULL", "None", "\\N")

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
_DEBITS = (r"^\((.+)\)$", r"^(.*[0-9])-$")


class Numbers:
    def __init__(self, options: TableOptions) -> None:
        self.missing = [*MISSING, *options.missing]
        self._around, self._accounting = _BLANKS + options.strip, options.accounting

    def is_missing(self, cell: str) -> bool:
        return cell.strip(_BLANKS) in self.missing

    def is_number(self, cell: str) -> bool:
        """With either decimal mark."""
        return bool(_ANY_NUMBER.match(cell.strip(self._around))) or (self._accounting and self.is_debit(cell))

    def is_debit(self, cell: str) -> bool:
        """Whether this is a negative number as accounts have it: (5) or 5-."""
        found = (re.match(form, cell.strip(self._around)) for form in _DEBITS)
        return any(each and _ANY_NUMBER.match(each[1].strip(self._around)) for each in found)

    def is_numeric(self, cells: Iterable[str]) -> bool:
        """Whether a column is meant to hold numbers: a stray word must not get it ignored."""
        filled = [cell for cell in cells if not self.is_missing(cell)]
        marks = list(filterfalse(self.is_number, filled))
        return len(marks) < len(filled) and (2 * len(marks) <= len(filled) or len(set(marks)) == 1)

    def decimal_of(self, columns: Sequence[pa.Array], delimiter: str) -> tuple[str | None, NDArray[np.bool_]]:
        """The decimal mark if the cells show it, and the cells (column, row) that stay in doubt."""
        texts, shape = self._trimmed(pa.concat_arrays(columns)), (len(columns), -1)
        fits = {mark: _matches(texts, _GRAMMARS[mark]).reshape(shape) for mark in ".,"}
        has = {mark: _matches(texts, re.escape(mark)).reshape(shape) for mark in ".,"}
        only = {mark: fits[mark] & ~fits[other] for mark, other in OTHER_MARK.items()}
        either = {mark: fits["."] & fits[","] & has[mark] for mark in ".,"}
        mark = max(only, key=lambda mark: int(only[mark].sum()))
        if only[mark].any():
            # One stray 1,5 must not turn every 1.234 into a thousand; a cell such as 1.234,5 may.
            grouped, proven = either[OTHER_MARK[mark]], (only[mark] & has[OTHER_MARK[mark]]).any()
            outweighs = mark != delimiter and only[mark].sum() >= grouped.sum()
            return mark, grouped & (not (proven or outweighs))
        # Where commas separate cells, a point is a decimal point. Where semicolons do, it seldom is.
        doubts = either[","] | (either["."] & (delimiter == ";"))
        if delimiter != ",":  # As in a column of 950 and 1.234.
            doubts |= either["."] & (fits["."] & ~has["."]).any(axis=1, keepdims=True)
        return "." if either["."].any() else None, doubts

    def parsed(self, column: pa.Array, decimal: str) -> tuple[Floats, NDArray[np.bool_]]:
        """The values, with NaN where there is none, and which cells are neither a number nor missing."""
        absent = pc.is_in(pc.utf8_trim(column, _BLANKS), pa.array(self.missing)).to_numpy(False)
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

    def _trimmed(self, texts: pa.Array) -> pa.Array:
        for form in _DEBITS if self._accounting else ():
            texts = pc.replace_substring_regex(pc.utf8_trim(texts, self._around), form, "-\\1")
        if self._around != _BLANKS:  # As in -$5.
            inner = "".join(f"\\x{{{ord(character):x}}}" for character in self._around)
            texts = pc.replace_substring_regex(texts, f"^([-+{_MINUS}])[{inner}]+", "\\1")
        return pc.utf8_trim(texts, self._around)


def _matches(texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False))
