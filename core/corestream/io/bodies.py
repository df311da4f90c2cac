"""A request's body as a batch."""

from dataclasses import dataclass, fields, replace
from typing import Any, Protocol

from corestream.data.items import Batch
from corestream.errors import InvalidInput
from corestream.io import npy
from corestream.io.formats import JSON_VALUES, MEDIA_TYPES, START_BYTES, TABLES, format_of
from corestream.io.json.batches import read_batch
from corestream.io.options import TableOptions
from corestream.io.rows import Rows, remarks_on
from corestream.io.tables.table import Table
from corestream.settings import Settings, parse_settings

_DEFAULTS = TableOptions()
_UNSET = vars(_DEFAULTS).items()


class HasSettings(Protocol):
    @property
    def settings(self) -> Settings: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class TableBatch(Batch):
    remarks: dict[str, Any]
    """What the receipt says about the table."""


@dataclass(frozen=True)
class BodyReader:
    format: str
    most_bytes: int
    """Of what a body may unpack to."""
    options: TableOptions = _DEFAULTS
    time: str | None = None

    @property
    def manner(self) -> str:
        """The parameters as text. Stored records of idempotency keys hash it, so its form must not change."""
        return repr((self.time, [pair for pair in vars(self.options).items() if pair not in _UNSET]))

    def __call__(self, body: bytearray, stream: HasSettings) -> Batch:
        settings = stream.settings
        if self.format not in TABLES:
            return self.rows(body, settings).at_time(self.time).batch(settings)
        table = self._table(body)
        batch = table.whole(settings).at_time(self.time).batch(settings)
        parts = {each.name: getattr(batch, each.name) for each in fields(batch)}
        return TableBatch(**parts, remarks=remarks_on(table, self.options))

    def rows(self, body: bytearray, settings: Settings) -> Rows:
        """Every item of the body, with those of weight 0. A table need not have the stream's tags."""
        if self.format == "json":
            return read_batch(body, settings)
        if self.format == "npy":
            return npy.read_array(body, settings)
        if self.format == "npz":
            return npy.read_archive(body, settings, self.most_bytes)
        return replace(self, options=replace(self.options, reads_tags=False))._table(body).whole(settings)

    def columns(self, body: bytearray) -> tuple[dict[str, Any], list[str]]:
        """The `columns` or `dim` of a new stream for a table, and the names of its other columns."""
        shape = self._table(body).shape_settings()
        table = self._table(body)
        # As incomplete points, so that an empty cell is no fault yet.
        next(table.chunks(parse_settings(shape | {"kind": "incomplete_points"})), None)
        return shape, table.ignored_columns

    def _table(self, body: bytearray) -> Table:
        import pyarrow as pa

        from corestream.io.readers import table_reader

        start = bytes(body[:START_BYTES])
        found = format_of(start)
        if found == "npz":
            raise InvalidInput(
                "the body is a zip archive, such as a workbook", remedy="save the sheet as CSV"
            )
        if found in JSON_VALUES:
            found = "ndjson" if self.format == "ndjson" else "json"
        if found not in (self.format, "csv"):
            raise InvalidInput(
                f"the Content-Type says {self.format}, but the body begins as {found} does",
                remedy=f"send it as {MEDIA_TYPES[found]}",
            )
        file = pa.py_buffer(body) if self.format in ("arrow", "parquet") else pa.BufferReader(body)
        return Table(table_reader(file, self.format, start, self.options, self.most_bytes), self.options)
