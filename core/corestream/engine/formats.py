"""The formats of request bodies and replies, and the kinds of item that they carry."""

from corestream.io.bodies import BodyReader, TableBatch
from corestream.io.buffers import occurrences
from corestream.io.compression import GZIP_MAGIC, Gunzipped, gzipped
from corestream.io.formats import FORMATS, JSON, MEDIA_TYPES, TABLES
from corestream.io.json.documents import DOCUMENT_VALUE, QUERY_VALUES, SETTINGS_VALUES, read_document
from corestream.io.json.structs import batch_type, coreset_type
from corestream.io.limits import check_numbers
from corestream.io.options import OPTIONS, parse_table_options
from corestream.io.outputs import OUTPUTS, write_coreset
from corestream.io.predictions import PredictionsJson, write_predictions
from corestream.kinds import KINDS, holds_points

__all__ = [
    "DOCUMENT_VALUE",
    "FORMATS",
    "GZIP_MAGIC",
    "JSON",
    "KINDS",
    "MEDIA_TYPES",
    "OPTIONS",
    "OUTPUTS",
    "QUERY_VALUES",
    "SETTINGS_VALUES",
    "TABLES",
    "BodyReader",
    "Gunzipped",
    "PredictionsJson",
    "TableBatch",
    "batch_type",
    "check_numbers",
    "coreset_type",
    "gzipped",
    "holds_points",
    "occurrences",
    "parse_table_options",
    "read_document",
    "write_coreset",
    "write_predictions",
]
