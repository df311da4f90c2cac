"""The formats: their names, their media types, and the first bytes by which they are known."""

import codecs
import re

from corestream.errors import InvalidInput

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
FORMATS = {media_type: name for name, media_type in MEDIA_TYPES.items()} | {
    "text/tab-separated-values": "csv",
    "application/jsonl": "ndjson",
    "application/vnd.apache.arrow.file": "arrow",
    "application/x-parquet": "parquet",
}
"""By media type."""
TABLES = ("csv", "ndjson", "arrow", "parquet")
JSON_VALUES = ("json", "rows", "records")
"""Texts that are one JSON value: a batch, a list of lists, and a list of objects."""

START_BYTES = 256
ARROW_FILE_MAGIC = b"ARROW1"

_BINARY = {
    "parquet": rb"PAR1(?s:.*)[\x01-\x08\x0e-\x19]",  # A CSV header may begin with PAR1, but is all text.
    "arrow": rb"ARROW1\0\0|\xff\xff\xff\xff",
    "npy": rb"\x93NUMPY",
    "npz": rb"PK\x03\x04",
}
_TEXT = {
    "json": rb'\{[^{}]*"(?:points|point_sets|line_sets)"\s*:\s*\[\s*[\[\]]'
    rb'|\{\s*"(?:weights|ids|time)"\s*:\s*\[',
    "rows": rb"\[\s*[\[\]]",
    "records": rb"\[\s*\{",
    "ndjson": rb"""\{\s*(?:["'}]|\w+\s*:|$)""",
}
_NOT_READ = {
    rb"\xd0\xcf\x11\xe0": ("this is an Excel workbook", "save the sheet as CSV"),
    rb"\x28\xb5\x2f\xfd": ("this is compressed with zstd", "unpack it, or use gzip"),
    rb"\xfd7zXZ": ("this is compressed with xz", "unpack it, or use gzip"),
    rb"BZh[1-9]1AY&SY": ("this is compressed with bzip2", "unpack it, or use gzip"),
    rb"\x89HDF|SQLite format 3\0|\x80[\x02-\x05]": ("this is HDF5, SQLite or a pickle", "save it as Parquet"),
    rb"(?i)<\?xml|<!doctype|<html": ("this is XML or a web page", "save the table itself, as CSV"),
    rb"```": ("the text begins with Markdown's ```", "delete that line, and the one at the end"),
    rb'(?:(?:#|//).*\n\s*)+(?:(?:\[\s*)?\{\s*"|\[\s*\[)': (
        "line 1 is a comment, which JSON cannot have",
        "delete it",
    ),
    rb"\[\s*-?[0-9][-+.0-9eE]*\s*,": (
        "this is JSON, but its numbers are not in rows of one list",
        "write it as in [[1, 2], [3, 4]]",
    ),
}


def format_of(start: bytes) -> str:
    """One of parquet, arrow, npy, npz (or any zip archive), ndjson, csv and `JSON_VALUES`.

    The first bytes cannot tell ndjson from one JSON object; `has_lines` does.
    """
    for name, pattern in _BINARY.items():
        if re.match(pattern, start):
            return name
    text = start.removeprefix(codecs.BOM_UTF8).lstrip()
    for pattern, (reason, remedy) in _NOT_READ.items():
        if re.match(pattern, text):
            raise InvalidInput(reason, remedy=remedy)
    return next((name for name, pattern in _TEXT.items() if re.match(pattern, text)), "csv")


def has_lines(start: bytes) -> bool | None:
    """Whether text that begins with "{" has one object a line. None if this much of it does not tell."""
    line_end = re.search(rb"[\r\n]", start := start.lstrip())
    following = start[line_end.end() :].lstrip()[:1] if line_end else b""
    if not (line_end and following):
        return None
    return start[: line_end.start()].rstrip()[-1] not in b"{[,:" and following not in b',"]}'
