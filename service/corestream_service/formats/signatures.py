"""The format that the first bytes of a file or a body show."""

import codecs
import re

from corestream import InvalidInput

START_BYTES = 256

_READ = {
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"\x93NUMPY": "npy",
    b"PK\x03\x04": "npz",
}
_JSON_BATCH = re.compile(
    rb'\s*\{(?:[^{}]*"(?:points|point_sets|line_sets)"\s*:\s*\[\s*\[|\s*"(?:weights|ids)"\s*:\s*\[)'
)
_NOT_READ = {
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save the sheet as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz; unpack it, or use gzip",
    b"BZh91AY": "compressed with bzip2; unpack it, or use gzip",
}


def format_of(start: bytes) -> str:
    """One of parquet, arrow, npy, npz (or any zip archive), json (a batch), ndjson and csv."""
    for magic, what in _NOT_READ.items():
        if start.startswith(magic):
            raise InvalidInput(f"this is {what}")
    start = start.removeprefix(codecs.BOM_UTF8)
    text = "json" if _JSON_BATCH.match(start) else "ndjson" if start.lstrip().startswith(b"{") else "csv"
    return next((name for magic, name in _READ.items() if start.startswith(magic)), text)
