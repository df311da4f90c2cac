"""A request's body as a batch."""

from dataclasses import dataclass, fields
from typing import Any

import pyarrow as pa

from corestream.data.items import Batch
from corestream.errors import InvalidInput
from corestream.io import npy, readers
from corestream.io.formats import MEDIA_TYPES
from corestream.io.json import batches
from corestream.io.options import TableOptions
from corestream.io.signatures import JSON_VALUES, START_BYTES, format_of
from corestream.io.tables.table import Table
from corestream.methods.scheme import Scheme

FORMATS = {media_type: name for name, media_type in MEDIA_TYPES.items()} | {
    "text/tab-separated-values": "csv",
    "application/jsonl": "ndjson",
    "application/vnd.apache.arrow.file": "arrow",
    "application/x-parquet": "parquet",
}
"""By media type."""
TABLES = readers.TABLES

_DEFAULTS = TableOptions()
_UNSET = vars(_DEFAULTS).items()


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
        """The same text for readers that read a body the same way."""
        return repr((self.time, [pair for pair in vars(self.options).items() if pair not in _UNSET]))

    def __call__(self, body: bytearray, scheme: Scheme) -> Batch:
        if self.format == "json":
            return batches.read_batch(body, scheme, self.time)
        if self.format == "npy":
            return npy.read_batch(body, scheme, self.time)
        if self.format == "npz":
            return npy.read_archive(body, scheme, self.time, self.most_bytes)
        table = self._table(body)
        rows = table.whole(scheme.settings)
        batch = scheme.batch(rows.values, rows.weights, rows.ids, batches.one_time(rows.times, self.time))
        remarks: dict[str, Any] = {"ignored_columns": table.ignored_columns}
        if self.options.skip_bad_rows or self.options.total_rows == "skip":
            remarks["skipped_rows"] = table.skipped_rows
        return TableBatch(**{each.name: getattr(batch, each.name) for each in fields(batch)}, remarks=remarks)

    def _table(self, body: bytearray) -> Table:
        start = bytes(body[:START_BYTES])
        found = format_of(start)
        if found == "npz":
            raise InvalidInput("the body is a zip archive, such as a workbook; save the sheet as CSV")
        if found in JSON_VALUES:
            found = "ndjson" if self.format == "ndjson" else "json"
        if found not in (self.format, "csv"):
            raise InvalidInput(
                f"the Content-Type says {self.format}, but the body begins as {found} does; "
                f"send it as {MEDIA_TYPES[found]}"
            )
        file = pa.py_buffer(body) if self.format in ("arrow", "parquet") else pa.BufferReader(body)
        return readers.table_of(file, self.format, start, self.options, self.most_bytes)
