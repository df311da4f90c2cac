"""A spreadsheet's rows of totals and subtotals, which would pass for more items."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corestream.arrays import Floats, Ints
from corestream.errors import InvalidInput
from corestream.io.options import TableOptions
from corestream.io.tables.rows import Block
from corestream.validation.checks import shown

_WORDS = "(?:sub-?)?total[se]?|(?:zwischen|gesamt)?summe|sum|gesamt"
_ANYWHERE = "(?i)total|sum|gesamt"
_LABEL = rf"(?i)^\W*(?:{_WORDS})\b|\b(?:{_WORDS})\W*$"  # Such as "Total, 2030" and "East total".
_CERTAIN = re.compile(rf"\W*(?=[A-Z]|sub|grand)(?i:(?:grand |sub )?(?:{_WORDS}))\W*")
_LAST_LABEL = re.compile(rf"(?:grand )?(?:{_WORDS})|average|mean".encode(), re.IGNORECASE)
# A sum of this many like rows is so far out that an item hardly equals it by chance.
_LEAST_ROWS = 8
_EARLY_ROWS = 1000  # Among these, a subtotal is looked for even without a label.

Texts = Callable[[], tuple[list[pa.Array], Ints]]
"""The cells of a block's columns that hold no numbers, and the numbers of their rows."""


class Totals:
    """Refuses such rows, or leaves them out where the user has asked for that."""

    def __init__(self, options: TableOptions) -> None:
        self._options, self._text, self._row, self._count = options, b"", 0, 0
        self._last: Floats = np.zeros(1)
        self._sums: Floats = np.zeros(1)
        self._squares: Floats = np.zeros(1)

    @np.errstate(all="ignore")
    def items(self, block: Block, text: bytes, texts: Texts | None) -> Block:
        labels = _labels(texts) if texts and _mentions_totals(text) else {}
        if labels and self._options.total_rows == "skip":
            block = block.take(~np.isin(block.numbers, list(labels)))
        elif labels:
            self._check_labelled(block, labels)
        if len(block):
            cells = block.coordinates
            self._check_early(block.take(slice(max(0, _EARLY_ROWS - self._count))))
            self._text, self._row, self._last = text, int(block.numbers[-1]), cells[-1].copy()
            self._sums = self._sums + np.einsum("ij->j", cells)
            self._squares = self._squares + np.einsum("ij,ij->j", cells, cells)
            self._count += len(block)
        return block

    @np.errstate(all="ignore")
    def check_last(self, delimiter: str) -> None:
        """Refuses a last row that is labelled as a total or a mean, or is the sum of the others."""
        text = self._text.rstrip(b' \t\r\n"' + delimiter.encode())
        start = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        cells = (cell.strip(b' ":') for cell in text[start:].split(delimiter.encode()))
        label, sign = next(filter(None, cells), b""), None
        if _LAST_LABEL.fullmatch(label) and not re.search(rb"[\r\n]\W*%s\b" % label, b"\n" + text[:start]):
            skipped = self._options.total_rows == "skip" and re.search(_ANYWHERE, label.decode())
            sign = None if skipped else f"begins with {shown(label.decode())}"
        if self._count > _LEAST_ROWS and _is_sum(self._last, self._sums, self._squares):
            sign = "is the sum of the rows above"
        if sign:
            raise InvalidInput(
                f"row {self._row}, the last, {sign}; give {self._options.spell('footer_rows', '1')} to leave "
                f"it out, or {self._options.spell('total_rows', 'keep')} if it is an item"
            )

    def _check_labelled(self, block: Block, labels: dict[int, str]) -> None:
        """A label such as "Total Recall" counts only beside a sum."""
        rows = np.flatnonzero(np.isin(block.numbers, list(labels)))
        cells, sums = block.coordinates[rows], (self._sums + block.coordinates.cumsum(axis=0))[rows]
        equal = np.isclose(sums, 2 * cells, 1e-6, 0)
        summed = (equal & (cells != 0)).mean(axis=1) >= 0.5
        summed &= (self._count + rows > 1) | equal.all(axis=1)  # Any two items may share a value.
        for row, is_sum in zip(block.numbers[rows].tolist(), summed, strict=True):
            if is_sum or _CERTAIN.fullmatch(labels[row]):
                spell = self._options.spell
                raise InvalidInput(
                    f"row {row} is labelled {shown(labels[row])}; give {spell('total_rows', 'skip')} to "
                    f"leave out totals and subtotals, or {spell('total_rows', 'keep')} if they are items"
                )

    def _check_early(self, block: Block) -> None:
        cells = block.coordinates[:-1]  # The last row of all has its own advice.
        # Few rows pass this test on one column, which spares the others.
        first = self._sums[0] + cells[:, 0].cumsum()
        likely = np.abs(first - 2 * cells[:, 0]) <= 1e-6 * np.abs(first)
        if likely[max(0, _LEAST_ROWS - self._count) :].any():
            found = _is_sum(
                cells, self._sums + cells.cumsum(axis=0), self._squares + (cells**2).cumsum(axis=0)
            )
            found[: max(0, _LEAST_ROWS - self._count)] = False
            if found.any():
                raise InvalidInput(
                    f"row {block.numbers[found.argmax()]} is the sum of the rows above; delete the rows of "
                    f"subtotals, or give {self._options.spell('total_rows', 'keep')} if it is an item"
                )


def _is_sum(rows: Floats, sums: Floats, squares: Floats) -> np.ndarray:
    """Whether each row is the sum of those above it, from sums that include it."""
    far = (rows**2 > (_LEAST_ROWS - 1) * (squares - rows**2)).any(axis=-1)
    return np.asarray(far & (np.abs(sums - 2 * rows) <= 2e-6 * np.abs(rows)).all(axis=-1))


def _mentions_totals(text: bytes) -> bool:
    return bool(pc.match_substring_regex(pa.scalar(text), _ANYWHERE).as_py())


def _labels(texts: Texts) -> dict[int, str]:
    """By the number of their row."""
    columns, numbers = texts()
    labels: dict[int, str] = {}
    for column in columns:
        found = pc.match_substring_regex(column, _LABEL)
        labels |= zip(numbers[found.to_numpy(False)].tolist(), column.filter(found).to_pylist(), strict=True)
    return labels
