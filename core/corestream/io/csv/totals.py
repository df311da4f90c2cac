"""A spreadsheet's rows of totals and subtotals, which would pass for more items."""

import re
from collections import deque
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from corestream.arrays import Floats, Ints, widened
from corestream.errors import InvalidInput
from corestream.io.options import TableOptions
from corestream.io.tables.blocks import Block
from corestream.validation.checks import shown

_WORDS = "(?:sub-?)?total[se]?|(?:zwischen|gesamt)?summe|sum|gesamt"
_ANYWHERE = "(?i)total|sum|gesamt"
_LABEL = rf"(?i)^\W*(?:{_WORDS})\b|\b(?:{_WORDS})\W*$"  # Such as "Total, 2030" and "East total".
_CERTAIN = re.compile(rf"\W*(?=[A-Z]|sub|grand)(?i:(?:grand |sub )?(?:{_WORDS}))\W*")
_LAST_LABEL = re.compile(rf"(?:grand )?(?:{_WORDS})|average|mean".encode(), re.IGNORECASE)
# A sum of this many similar rows is so large that an item hardly equals it by chance.
_LEAST_ROWS = 8
_EARLY_ROWS = 1000  # Among these, a subtotal is looked for even without a label.
_SECTIONS_KEPT = 64
_ROUNDING = 1e-3  # A saved total may differ this much from the sum of the saved, rounded items.

Texts = Callable[[], tuple[list[pa.Array], Ints]]
"""The cells of a block's columns that hold no numbers, and the numbers of their rows."""


class Totals:
    """Refuses such rows, or leaves them out where the user has asked for that."""

    def __init__(self, options: TableOptions) -> None:
        self._options = options
        self._count = 0
        self._sums: Floats = np.zeros(1)
        self._squares: Floats = np.zeros(1)
        self._last_text = b""
        self._last_row = 0
        self._last_cells: Floats = np.zeros(1)
        # A total is the sum of the items since the start or since an earlier total: (count, sums) at each.
        self._sections: deque[tuple[int, Floats]] = deque(maxlen=_SECTIONS_KEPT)

    @np.errstate(all="ignore")
    def items(self, block: Block, text: bytes, texts: Texts | None) -> Block:
        """The block without its totals. `text` is the block as the file has it."""
        if texts and _mentions_totals(text) and (labels := _labels(texts)):
            found = self._find_labelled(block, labels)
            block = block.take(~found)
            if found[-1:].any():  # Its last line is no longer its last item.
                text = self._last_text = b""
        if len(block):
            cells = _zero_filled(widened(block.coordinates))
            self._check_early(cells[: max(0, _EARLY_ROWS - self._count)], block.numbers)
            self._last_text = text
            self._last_row = int(block.numbers[-1])
            self._last_cells = cells[-1].copy()
            self._sums = self._sums + np.einsum("ij->j", cells)
            self._squares = self._squares + np.einsum("ij,ij->j", cells, cells)
            self._count += len(block)
        return block

    @np.errstate(all="ignore")
    def check_last(self, delimiter: str) -> None:
        """Refuses a last row that is labelled as a total or a mean, or is the sum of the others."""
        text = self._last_text.rstrip(b' \t\r\n"' + delimiter.encode())
        start = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        cells = (cell.strip(b' ":') for cell in text[start:].split(delimiter.encode()))
        label = next(filter(None, cells), b"")
        sign = None
        if _LAST_LABEL.fullmatch(label) and not re.search(rb"[\r\n]\W*%s\b" % label, b"\n" + text[:start]):
            sign = f"begins with {shown(label.decode())}"
        if self._count > _LEAST_ROWS and _is_sum(self._last_cells, self._sums, self._squares):
            sign = "is the sum of the rows above"
        if sign:
            spell = self._options.spell
            raise InvalidInput(
                f"is the last, and {sign}",
                row=self._last_row,
                remedy=f"give {spell('footer_rows', '1')} to leave it out, or "
                f"{spell('total_rows', 'keep')} if it is an item",
            )

    def _find_labelled(self, block: Block, labels: dict[int, str]) -> NDArray[np.bool_]:
        """Which rows are totals. A label such as "Total Recall" counts only if the row is also a sum."""
        skipping = self._options.total_rows == "skip"
        cells = _zero_filled(widened(block.coordinates))
        labelled = np.flatnonzero(np.isin(block.numbers, list(labels))).tolist()
        found = np.zeros(len(block), bool)
        count = self._count
        sums = self._sums + np.zeros(cells.shape[1])
        start = 0
        for row, following in zip(labelled, [*labelled[1:], len(block)], strict=False):
            count += row - start
            sums = sums + cells[start:row].sum(axis=0)
            runs = [(count - before, sums - earlier) for before, earlier in [(0, 0), *self._sections]]
            # Pivot tables put a total above its items.
            runs.append((following - row - 1, cells[row + 1 : following].sum(axis=0)))
            label = labels[int(block.numbers[row])]
            found[row] = _CERTAIN.fullmatch(label.capitalize() if skipping else label) or _equals_a_run(
                cells[row], runs
            )
            if found[row] and not skipping:
                spell = self._options.spell
                raise InvalidInput(
                    f"is labelled {shown(label)}",
                    row=block.numbers[row],
                    remedy=f"give {spell('total_rows', 'skip')} to leave out totals and subtotals, or "
                    f"{spell('total_rows', 'keep')} if they are items",
                )
            if found[row]:
                self._sections.append((count, sums))
            start = row + int(found[row])
        return found

    def _check_early(self, cells: Floats, numbers: Ints) -> None:
        """Refuses a row without a label that is the sum of all rows above it."""
        cells = cells[:-1]  # The last row of all has its own advice.
        too_early = max(0, _LEAST_ROWS - self._count)
        # Few rows pass this test on the first column, which spares testing the others.
        first = self._sums[0] + cells[:, 0].cumsum()
        likely = np.abs(first - 2 * cells[:, 0]) <= 1e-6 * np.abs(first)
        if likely[too_early:].any():
            found = _is_sum(
                cells, self._sums + cells.cumsum(axis=0), self._squares + (cells**2).cumsum(axis=0)
            )
            found[:too_early] = False
            if found.any():
                raise InvalidInput(
                    "is the sum of the rows above",
                    row=numbers[found.argmax()],
                    remedy=f"delete the rows of subtotals, or give "
                    f"{self._options.spell('total_rows', 'keep')} if it is an item",
                )


def _zero_filled(cells: Floats) -> Floats:
    """A spreadsheet's sum passes over empty cells."""
    return np.nan_to_num(cells) if np.isnan(cells.min(initial=0)) else cells


def _equals_a_run(row: Floats, runs: list[tuple[int, Floats]]) -> bool:
    """Whether half of the row's cells other than 0 are the sums of one of these (count, sums).

    A run of one item must match in every cell, since any two items may share a value.
    """
    counts = np.array([count for count, _ in runs])
    sums = np.array([each for _, each in runs])[:, row != 0]
    cells = row[row != 0]
    rounded = np.isclose(sums, cells, _ROUNDING, 0).sum(axis=1)
    exact = np.isclose(sums, cells, 1e-9, 0).all(axis=1)
    return bool(len(cells) and np.where(counts > 1, 2 * rounded >= len(cells), exact & (counts == 1)).any())


def _is_sum(rows: Floats, sums: Floats, squares: Floats) -> np.ndarray:
    """Whether each row is the sum of those above it, and far larger than they are. The sums include it."""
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
