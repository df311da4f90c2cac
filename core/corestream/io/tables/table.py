"""From the blocks of any table reader to checked items."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import xxhash

from corestream.errors import InvalidInput, shown
from corestream.io.limits import check_table_size, check_tag_size
from corestream.io.options import TableOptions
from corestream.io.rows import Rows, chunk_items, no_rows
from corestream.io.tables.blocks import Block, block_items, missing_cells, set_labels
from corestream.io.tables.layout import Layout, coordinate_names, match_columns, new_stream_columns
from corestream.io.tables.reader import FileReader, Omitted, TableReader
from corestream.io.tables.records import Records
from corestream.settings import Settings


class Table:
    """The one path of every table. Its rows can be read once, by `whole` or by `chunks`."""

    def __init__(self, reader: TableReader, options: TableOptions) -> None:
        self._reader = reader
        self._options = options
        self._omitted = Omitted(options)
        self._ignored: list[str] = []

    @property
    def ignored_columns(self) -> list[str]:
        return [*self._ignored, *self._omitted.late_columns]

    @property
    def skipped_rows(self) -> int:
        return self._omitted.bad_rows + self._omitted.total_rows

    def shape_settings(
        self, kind: str = "points", tags: Sequence[str] = (), booleans: bool = False
    ) -> dict[str, Any]:
        """`columns` or `dim` of a new stream. With `booleans`, such columns count as numeric."""
        columns = self._reader.columns(
            [*(self._options.columns or ()), *self._options.roles().values(), *tags]
        )
        names = new_stream_columns(columns, self._options, kind, booleans, tags)
        return {"columns": names} if any(columns.names) else {"dim": len(names)}

    def whole(self, settings: Settings, limited: bool = True) -> Rows:
        """All items as one batch. If `limited`, it must be within the limits of a request."""
        layout = self._layout(settings)
        blocks = []
        count = 0
        tag_bytes = 0
        for block in self._blocks(layout):
            count += len(block)
            if limited:
                check_table_size(count + self.skipped_rows, len(layout.coordinates))
                tag_bytes += sum(tag.nbytes for tag in block.tags.values())
                check_tag_size(tag_bytes, count, len(layout.coordinates))
            blocks.append(block)
        if not count:
            return no_rows(settings)
        block = Block.joined(blocks)
        blocks.clear()
        return block_items(block, layout)

    def chunks(self, settings: Settings) -> Iterator[Rows]:
        return (rows for rows, _ in self.chunks_with_blocks(settings))

    def chunks_with_blocks(self, settings: Settings) -> Iterator[tuple[Rows, Block]]:
        layout = self._layout(settings)
        finished = _FinishedSets(layout)
        for chunk in _regrouped(self._blocks(layout), chunk_items(settings), settings.set_size or 1):
            finished.add(chunk)
            yield block_items(chunk, layout), chunk

    def records(self, settings: Settings) -> Iterator[Records]:
        """The rows with all their columns, numbered as in the blocks that these settings would give."""
        self._layout(settings)
        assert isinstance(self._reader, FileReader)
        return self._reader.records()

    def _layout(self, settings: Settings) -> Layout:
        options = self._options
        if settings.colored and options.skip_bad_rows:
            raise InvalidInput(
                f"{options.spell('skip_bad_rows')} would change the colours of a set's later points"
            )
        coordinates = options.columns or (coordinate_names(settings) if settings.columns else ())
        tags = (options.reads_tags and settings.tags) or ()
        layout = match_columns(
            settings,
            self._reader.columns([*coordinates, *options.roles().values(), *tags]),
            options,
        )
        self._ignored = layout.ignored
        return layout

    def _blocks(self, layout: Layout) -> Iterator[Block]:
        """The reader's blocks, without the rows that lack a needed value."""
        marks = []
        for text in self._options.missing:
            with suppress(ValueError):
                marks.append(float(text))
        kept = 0
        for block in self._reader.blocks(layout, self._omitted):
            if marks:
                cells = np.where(np.isin(block.coordinates, marks), np.nan, block.coordinates)
                block = replace(block, coordinates=cells)
            if missing := missing_cells(block, layout):
                bad = np.any(list(missing.values()), axis=0)
                row = bad.argmax()
                label = next(label for label, rows in missing.items() if rows[row])
                self._omitted.skip(self._no_value(block.numbers[row], label, layout), int(bad.sum()))
                block = block.take(~bad)
            kept += len(block)
            yield block
        self._omitted.check_share(kept)

    def _no_value(self, row: int, label: str | int, layout: Layout) -> InvalidInput:
        remedy = None
        if layout.settings.kind == "points" and any(
            layout.label(*each) == label for each in layout.coordinates
        ):
            remedy = (
                f"only a stream with {self._options.spell('kind', 'incomplete_points')} takes missing values"
            )
        return InvalidInput("has no value", row=row, column=label, remedy=remedy, code="missing_value")


def _regrouped(blocks: Iterator[Block], items: int, set_size: int) -> Iterator[Block]:
    """The same rows in blocks of `items` items."""
    # A chunk's sets have at most items × set_size rows, so one more row shows where the chunk ends.
    enough = items * set_size + 1
    buffer: list[Block] = []
    count = 0
    ended = False
    while count or not ended:
        if count >= enough or ended:
            chunk, rest = _split(Block.joined(buffer), items, enough)
            buffer = [rest]
            count = len(rest)
            yield chunk
        elif (block := next(blocks, None)) is None:
            ended = True
        else:
            buffer.append(block)
            count += len(block)


def _split(block: Block, items: int, most_rows: int) -> tuple[Block, Block]:
    """The rows of the first `items` items, as far as they are among the first `most_rows`; and the rest."""
    if block.sets is None:
        return block.take(slice(items)), block.take(slice(items, None))
    seen = min(2 * items, most_rows)  # Doubled as needed, since most sets are smaller than set_size.
    while (labels := set_labels(block.sets[:seen])[0]).max() < items and seen < min(most_rows, len(block)):
        seen = min(2 * seen, most_rows)
    first = np.zeros(len(block), bool)
    first[:seen] = labels < items
    return block.take(first), block.take(~first)


class _FinishedSets:
    """Hashes of the sets in earlier chunks. A set that came back would count as two, so it is refused."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._hashes = np.empty(0, np.uint64)

    def add(self, block: Block) -> None:
        if block.sets is None or self._layout.set is None:
            return
        firsts = set_labels(block.sets)[1]
        keys = block.sets[firsts].tolist()
        hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, map(str.encode, map(repr, keys))), np.uint64)
        if len(self._hashes):
            back = self._hashes.take(np.searchsorted(self._hashes, hashes), mode="clip") == hashes
            if back.any():
                raise self._layout.error(
                    block.numbers[firsts[back.argmax()]],
                    self._layout.set,
                    f"is {shown(keys[back.argmax()])}, a set that ended far above",
                    "sort the table by this column",
                )
        self._hashes = np.sort(np.concatenate([self._hashes, np.sort(hashes)]), kind="stable")
