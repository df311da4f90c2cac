"""The forms in which batches come in and coresets go out. Nothing here knows HTTP or Redis."""

from collections.abc import Callable
from dataclasses import dataclass

from corestream import Coreset
from corestream.items import Batch
from corestream.kinds import Kind
from corestream.scheme import Scheme
from corestream_service.formats import json_batches, numpy_files

JSON = "application/json"
NPY = "application/x-npy"

READERS: dict[str, Callable[[bytearray, Scheme], Batch]] = {
    JSON: json_batches.read_batch,
    NPY: numpy_files.read_batch,
}
"""By media type."""


@dataclass(frozen=True)
class Output:
    media_type: str
    write: Callable[[Coreset, Kind], bytes]


OUTPUTS = {
    "json": Output(JSON, json_batches.write_coreset),
    "npz": Output("application/x-npz", numpy_files.write_coreset),
}
"""By name. The first is the default."""
