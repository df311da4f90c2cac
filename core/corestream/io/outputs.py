"""The formats in which a coreset is written."""

import os
from pathlib import Path

from corestream.errors import InvalidInput
from corestream.io import npy
from corestream.io.json import structs
from corestream.results import Coreset
from corestream.settings import Settings

OUTPUTS = ("json", "npz", "csv", "arrow", "parquet")
"""The first is the default."""

_SUFFIXES = {name: name for name in OUTPUTS} | {"arrows": "arrow", "feather": "arrow", "pq": "parquet"}


def write_coreset(coreset: Coreset, settings: Settings, format: str, path: str | None = None) -> bytes:
    """With the `path` of a file, Arrow has its file format, unless the suffix .arrows asks for a stream."""
    if format in ("json", "npz"):
        return (structs.write_coreset if format == "json" else npy.write_coreset)(coreset, settings)
    from corestream.io.arrow import writers

    if format == "arrow":
        return writers.write_arrow(coreset, settings, as_file=is_arrow_file(path))
    return (writers.write_csv if format == "csv" else writers.write_parquet)(coreset, settings)


def is_arrow_file(path: str | None) -> bool:
    return path is not None and _suffix(path) != "arrows"


def output_for(path: str | os.PathLike[str]) -> str:
    """The format that a file's suffix stands for."""
    if (format := _SUFFIXES.get(_suffix(path))) is None:
        known = ", ".join(f".{name}" for name in OUTPUTS)
        raise InvalidInput(
            f"the name {os.fspath(path)} tells no format", remedy=f"end it with one of {known}"
        )
    return format


def _suffix(path: str | os.PathLike[str]) -> str:
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix[1:]
