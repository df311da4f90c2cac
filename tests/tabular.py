"""Tables written in each format, and read back by the product."""

import io
import json

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from corestream.io.files import open_table
from corestream.io.options import parse_table_options
from corestream.settings import parse_settings

FORMATS = ("csv", "ndjson", "arrow", "parquet")


def written(columns, format, **options):
    table, file = pa.table(columns), io.BytesIO()
    if format == "ndjson":
        return "".join(json.dumps(row) + "\n" for row in table.to_pylist()).encode()
    if format in ("arrow", "feather"):
        new = pa.ipc.new_stream if format == "arrow" else pa.ipc.new_file
        with new(file, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(table)
    else:
        (csv.write_csv if format == "csv" else parquet.write_table)(table, file, **options)
    return file.getvalue()


class Pipe(io.RawIOBase):
    """Cannot seek, and gives a few bytes at a time."""

    def __init__(self, data):
        self._data = io.BytesIO(data)

    def read(self, size):
        return self._data.read(min(size, 4099))


class Read:
    """All that a file gives. Without `dim` or `columns`, the file's own columns are taken."""

    def __init__(self, data, settings=None, **options):
        data, settings = data.encode() if isinstance(data, str) else data, settings or {}
        with open_table(Pipe(data), parse_table_options((k, str(v)) for k, v in options.items())) as file:
            if not {"dim", "columns"} & settings.keys():
                settings = settings | file.items.shape_settings(
                    settings.get("kind", "points"), settings.get("tags", ())
                )
            self.settings = parse_settings(settings)
            self.chunks = list(file.items.chunks(self.settings))
            self.ignored, self.skipped = file.items.ignored_columns, file.items.skipped_rows

    def __getattr__(self, name):
        return np.concatenate([getattr(chunk, name) for chunk in self.chunks]).tolist()
