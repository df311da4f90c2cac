"""The one reader of tables, for request bodies and for files."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import xxhash

from corestream.errors import InvalidInput
from corestream.io.limits import check_table_size
from corestream.io.options import TableOptions
from corestream.io.tables.layout import (
    DIRECTION,
    Layout,
    Roles,
    coordinate_names,
    folded,
    free_numeric,
    layout_for,
    positions_of,
)
from corestream.io.tables.rows import Block, Rows, gaps, refuse_gaps, rows_of, set_labels
from corestream.io.tables.source import Source
from corestream.kinds import kind_for
from corestream.settings import Settings
from corestream.validation.checks import shown

_CHUNK_NUMBERS = 2**21
_CHUNK_ITEMS = 2**18


def chunk_items(settings: Settings) -> int:
    return max(1, min(_CHUNK_ITEMS, _CHUNK_NUMBERS // math.prod(kind_for(settings).item_shape)))


class Table:
    """Its rows can be read once, by `whole` or by `chunks`."""

    def __init__(self, source: Source, options: TableOptions) -> None:
        self._source, self._options, self._gaps = source, options, 0
        self._ignored: list[str] = []
        named = (options.weight_column, options.id_column, options.set_column, options.time_column)
        self._roles = Roles(options.columns, *named, options.spell)

    @property
    def ignored_columns(self) -> list[str]:
        return [*self._ignored, *self._source.late_columns]

    @property
    def skipped_rows(self) -> int:
        return self._source.skipped + self._gaps

    def _numeric_columns(self) -> list[str]:
        """Those that the options name, or else all that have no other role. Without a header, empty names."""
        chosen = self._roles.columns
        columns = self._source.columns([*(chosen or ()), *self._roles.named().values()])
        if chosen is None:
            positions = free_numeric(columns.names, columns.numeric(), self._roles)
        else:
            positions = positions_of(chosen, columns.names, f"{self._options.spell('columns', '…')} names")
        return [columns.names[position] for position in positions]

    def shape_settings(self, kind: str = "points") -> dict[str, Any]:
        """`columns` or `dim` of a new stream for this table."""
        names, spell = self._numeric_columns(), self._options.spell
        if not names:
            raise InvalidInput(
                f"no column holds numbers: the table has no rows, or its numbers are text; name the columns "
                f"with {spell('columns', 'A,B,…')}, or give the right {spell('delimiter', 'MARK')} or "
                f"{spell('header_row', 'N')}"
            )
        if kind == "line_sets":
            present = set(map(folded, names))
            points = [name for name in names if folded(DIRECTION + name) in present]
            if not points and (len(names) % 2 or (any(names) and self._roles.columns is None)):
                raise InvalidInput(
                    f"a line with the column x needs the column {DIRECTION}x; or name the point's columns "
                    f"and then the direction's, with {spell('columns', 'X,Y,DX,DY')}"
                )
            names = points or names[: len(names) // 2]
        return {"columns": names} if any(names) else {"dim": len(names)}

    def whole(self, settings: Settings) -> Rows:
        """All items as one batch, within the limits of one."""
        layout, blocks, count = self._layout(settings), [], 0
        for block in self._blocks(layout):
            count += len(block)
            check_table_size(count + self.skipped_rows, layout)
            blocks.append(block)
        if not count:
            return Rows(np.empty((0, *kind_for(settings).item_shape)))
        block = Block.joined(blocks)
        blocks.clear()
        return rows_of(block, layout)

    def chunks(self, settings: Settings) -> Iterator[Rows]:
        """The items in batches whose size depends on the settings alone."""
        layout, items = self._layout(settings), chunk_items(settings)
        # With one row more than a chunk's sets can have, the last set in view is never one of the chunk's.
        enough = items * (settings.set_size or 1) + 1
        waiting: list[Block] = []
        count, passed = 0, _PassedSets(layout)
        for block in self._blocks(layout):
            waiting.append(block)
            count += len(block)
            while count >= enough:
                chunk, rest = _split(Block.joined(waiting), items, enough)
                waiting, count = [rest], len(rest)
                yield rows_of(passed.checked(chunk), layout)
        while count:
            chunk, rest = _split(Block.joined(waiting), items, enough)
            waiting, count = [rest], len(rest)
            yield rows_of(passed.checked(chunk), layout)

    def _layout(self, settings: Settings) -> Layout:
        if settings.colored and self._options.skip_bad_rows:
            raise InvalidInput(
                f"{self._options.spell('skip_bad_rows')} would change the colours of a set's later points"
            )
        coordinates = self._roles.columns or (coordinate_names(settings) if settings.columns else ())
        columns = self._source.columns([*coordinates, *self._roles.named().values()])
        layout = layout_for(settings, columns.names, columns.numeric, self._roles)
        self._ignored = layout.ignored
        return layout

    def _blocks(self, layout: Layout) -> Iterator[Block]:
        marks = []
        for text in self._options.missing:
            with suppress(ValueError):
                marks.append(float(text))
        for block in self._source.blocks(layout):
            if marks:
                cells = np.where(np.isin(block.coordinates, marks), np.nan, block.coordinates)
                block = replace(block, coordinates=cells)
            if not self._options.skip_bad_rows:
                spell = self._options.spell
                kinds = f"only a stream with {spell('kind', 'incomplete_points')} takes missing values"
                refuse_gaps(block, layout, f"{spell('skip_bad_rows')} leaves such rows out", kinds)
            elif found := gaps(block, layout):
                bad = np.any(list(found.values()), axis=0)
                block, self._gaps = block.take(~bad), self._gaps + int(bad.sum())
            yield block


def _split(block: Block, items: int, view: int) -> tuple[Block, Block]:
    """The rows of the first items, as far as they are among the first `view` rows, and the other rows."""
    if block.sets is None:
        return block.take(slice(items)), block.take(slice(items, None))
    seen = min(2 * items, view)  # Enough where sets are far smaller than they may be.
    while (labels := set_labels(block.sets[:seen])[0]).max() < items and seen < min(view, len(block)):
        seen = min(2 * seen, view)
    first = np.zeros(len(block), bool)
    first[:seen] = labels < items
    return block.take(first), block.take(~first)


class _PassedSets:
    """Hashes of the sets in earlier chunks, since a set that came back would count as two."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._hashes = layout, np.empty(0, np.uint64)

    def checked(self, block: Block) -> Block:
        if block.sets is None or self._layout.set is None:
            return block
        firsts = set_labels(block.sets)[1]
        keys = block.sets[firsts].tolist()
        hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, map(str.encode, map(repr, keys))), np.uint64)
        if len(self._hashes):
            back = self._hashes.take(np.searchsorted(self._hashes, hashes), mode="clip") == hashes
            if back.any():
                raise InvalidInput(
                    f"{self._layout.place(block.numbers[firsts[back.argmax()]], self._layout.set)} is "
                    f"{shown(keys[back.argmax()])}, a set that ended far above; sort the table by this column"
                )
        self._hashes = np.sort(np.concatenate([self._hashes, np.sort(hashes)]), kind="stable")
        return block
