"""The forms in which batches come in and coresets go out. Nothing here knows HTTP or Redis."""

from collections.abc import Callable
from dataclasses import dataclass

from corestream.io.formats import json_batches, numpy_files
from corestream.io.formats.tables import outputs
from corestream.results import Coreset
from corestream.settings import Settings

JSON = "application/json"
NPY = "application/x-npy"

MEDIA_TYPES = {
    "json": JSON,
    "npy": NPY,
    "npz": "application/x-npz",
    "csv": "text/csv",
    "ndjson": "application/x-ndjson",
    "arrow": "application/vnd.apache.arrow.stream",
    "parquet": "application/vnd.apache.parquet",
}


@dataclass(frozen=True)
class Output:
    media_type: str
    write: Callable[[Coreset, Settings], bytes]


OUTPUTS = {
    name: Output(MEDIA_TYPES[name], write)
    for name, write in (
        ("json", json_batches.write_coreset),
        ("npz", numpy_files.write_coreset),
        ("csv", outputs.write_csv),
        ("arrow", outputs.write_arrow),
        ("parquet", outputs.write_parquet),
    )
}
"""By name. The first is the default."""
