"""The format that the first bytes of a file or a body show."""

import codecs
import re

from corestream.errors import InvalidInput

START_BYTES = 256
JSON_VALUES = ("json", "rows", "records")

_READ = {
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"\x93NUMPY": "npy",
    b"PK\x03\x04": "npz",
}
_TEXTS = {
    "json": rb'\{[^{}]*"(?:points|point_sets|line_sets)"\s*:\s*\[\s*[\[\]]'
    rb'|\{\s*"(?:weights|ids|time)"\s*:\s*\[',
    "rows": rb"\[\s*\[",
    "records": rb"\[\s*\{",
    "ndjson": rb"\{",
}
_NOT_READ = {
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save the sheet as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz; unpack it, or use gzip",
    b"BZh91AY": "compressed with bzip2; unpack it, or use gzip",
}


def format_of(start: bytes) -> str:
    """One of parquet, arrow, npy, npz (or any zip archive), ndjson and csv; or, for one JSON value, json (a
    batch), rows (a list of lists) or records (a list of objects)."""
    for magic, what in _NOT_READ.items():
        if start.startswith(magic):
            raise InvalidInput(f"this is {what}")
    words = start.removeprefix(codecs.BOM_UTF8).lstrip()
    if words.startswith(b"```"):
        raise InvalidInput("the text begins with Markdown's ```; delete that line, and the one at the end")
    if re.match(rb'(?:(?:#|//).*\n\s*)+(?:\[\s*)?\{\s*"', words):
        raise InvalidInput("line 1 is a comment, which JSON cannot have; delete it")
    text = next((name for name, pattern in _TEXTS.items() if re.match(pattern, words)), "csv")
    return next((name for magic, name in _READ.items() if start.startswith(magic)), text)
