"""A spreadsheet's last row of totals, which would pass for one more item."""

import re

import numpy as np

from corestream import InvalidInput
from corestream.arrays import Floats
from corestream.tables.rows import Block
from corestream.validation import shown
from corestream_service.table_options import TableOptions

_LABEL = re.compile(rb"(?:grand |sub)?totals?|sum|summe|gesamt|totale|average|mean", re.IGNORECASE)
# A sum of this many like rows is so far out that an item hardly equals it by chance.
_LEAST_ROWS = 8


class Totals:
    def __init__(self, options: TableOptions) -> None:
        self._options, self._text, self._row = options, b"", 0
        self._last: Floats = np.zeros(1)
        self._sums: Floats = np.zeros(1)
        self._squares: Floats = np.zeros(1)

    def add(self, block: Block, text: bytes) -> None:
        if len(block):
            cells = block.coordinates
            self._text, self._row, self._last = text, int(block.numbers[-1]), cells[-1].copy()
            with np.errstate(all="ignore"):
                self._sums = self._sums + np.einsum("ij->j", cells)
                self._squares = self._squares + np.einsum("ij,ij->j", cells, cells)

    def check(self, delimiter: str) -> None:
        """Refuses a last row that is labelled as a total, or is the sum of the others."""
        text = self._text.rstrip(b' \t\r\n"' + delimiter.encode())
        start = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        cells = (cell.strip(b' ":') for cell in text[start:].split(delimiter.encode()))
        label, sign = next(filter(None, cells), b""), None
        if _LABEL.fullmatch(label) and not re.search(rb"[\r\n]\W*%s\b" % label, b"\n" + text[:start]):
            sign = f"begins with {shown(label.decode())}"
        with np.errstate(all="ignore"):
            far = (self._last**2 > (_LEAST_ROWS - 1) * (self._squares - self._last**2)).any()
            if far and self._row > _LEAST_ROWS + 1 and np.allclose(self._sums, 2 * self._last, 1e-6, 0):
                sign = "is the sum of the rows above"
        if sign:
            raise InvalidInput(
                f"row {self._row}, the last, {sign}; give {self._options.spell('footer_rows', '1')} to leave "
                f"it out, or {self._options.spell('footer_rows', '0')} if it is an item"
            )
