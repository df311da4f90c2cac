"""Items as the bytes of a request, and coresets from the bytes of a reply."""

import io
import math
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from itertools import chain, islice
from typing import Any

import msgspec
import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from corestream import Coreset, Settings
from corestream.data.tag_input import check_tag_names, checked_tags
from corestream.data.tags import Tags, joined_tags, take_tags
from corestream.errors import items_from
from corestream.io.inputs import Input, is_input, refuse_options
from corestream.io.rows import Rows, concatenated
from corestream.kinds import Kind, kind_for
from corestream.limits import WIDE_BATCH_NUMBERS
from corestream.validation.checks import checked_weights, compact_ids
from corestream.validation.times import checked_times
from corestream_client.session import Buffer

NPY = "application/x-npy"
NPZ = "application/x-npz"

# Numbers in one request, 32 MB of doubles: a commit's fixed cost is small beside that, and a repeat is cheap.
PART_NUMBERS = WIDE_BATCH_NUMBERS

_ENDS = ("since", "until")


def items_per_part(kind: Kind) -> int:
    return max(1, PART_NUMBERS // math.prod(kind.item_shape))


def select_rows(rows: Rows, which: slice | NDArray[np.bool_]) -> Rows:
    arrays: dict[str, Any] = {
        name: each[which] for name, each in vars(rows).items() if isinstance(each, np.ndarray)
    }
    return replace(rows, **arrays, tags=take_tags(rows.tags, which))


def checked_rows(
    settings: Settings,
    items: Any,
    weights: Any = None,
    ids: Any = None,
    time: Any = None,
    sets: str | None = None,
    options: dict[str, Any] | None = None,
    tags: Any = None,
) -> tuple[Rows, dict[str, Any]]:
    """The items, and fields for their receipt. All are checked first, so that a late fault stores nothing."""
    options = options or {}
    if is_input(items, settings):
        source = Input(items, settings, weights, ids, time, sets, options, tags)
        with closing(iter(source)) as chunks:
            return spooled(chunks), source.remarks
    refuse_options(sets, options)
    values = _checked_values(kind_for(settings), items)
    count = len(values)
    weights = None if weights is None else checked_weights(weights, count)
    rows = Rows(
        values, weights, compact_ids(ids, count), checked_times(time, count), checked_tags(tags, count)
    )
    if count:
        check_tag_names(rows.tags, settings.tags)
    return rows, {}


def spooled(chunks: Iterator[Rows]) -> Rows:
    """The chunks as one. If there are several, their coordinates are kept in a temporary file."""
    first = list(islice(chunks, 2))
    if len(first) == 1:
        return first[0]
    parts: dict[str, list[Any]] = {"weights": [], "ids": [], "times": []}
    tags = []
    with tempfile.TemporaryFile() as file:
        for rows in chain(first, chunks):
            file.write(rows.values.data)
            tags.append(rows.tags)
            for name, arrays in parts.items():
                arrays.append(getattr(rows, name))
        file.flush()
        values = np.memmap(file, first[0].values.dtype, "r").reshape(-1, *first[0].values.shape[1:])
    return Rows(
        values, **{name: concatenated(arrays) for name, arrays in parts.items()}, tags=joined_tags(tags)
    )


def _checked_values(kind: Kind, items: Any) -> Any:
    """An array goes as it is, so that one which is narrow or lies on disk is never copied whole."""
    if not (type(items) in (np.ndarray, np.memmap) and items.ndim > 1 and items.dtype.kind in "fiu"):
        return kind.values(items)
    step = items_per_part(kind)
    for start in range(0, len(items) or 1, step):
        with items_from(start):
            kind.values(items[start : start + step])
    return items


def body_of(rows: Rows, kind: Kind) -> tuple[str, Sequence[Buffer]]:
    """The media type and the bytes. Equal rows give equal bytes, as a repeated key requires."""
    extras = {"weights": rows.weights, "ids": rows.ids, "time": rows.times}
    if rows.ids is not None and rows.ids.dtype == object:
        extras |= {"ids": None, "ids_json": np.frombuffer(msgspec.json.encode(rows.ids.tolist()), np.uint8)}
    arrays: dict[str, Any] = {name: array for name, array in extras.items() if array is not None}
    arrays |= _tag_arrays(rows.tags)
    if not arrays:
        return NPY, _npy(rows.values)
    with zipfile.ZipFile(body := _Pieces(), "w") as archive:
        for name, array in (arrays | {kind.key: rows.values}).items():
            with archive.open(f"{name}.npy", "w") as member:
                member.writelines(_npy(array))
    return NPZ, body.pieces


def _tag_arrays(tags: Tags) -> dict[str, NDArray[Any]]:
    """Each tag's distinct values as JSON, and each item's codes."""
    if not tags:
        return {}
    compact = {name: tags[name].compacted() for name in sorted(tags)}
    values = msgspec.json.encode({name: tag.values.tolist() for name, tag in compact.items()})
    width = np.min_scalar_type(max(len(tag.values) for tag in compact.values()))
    codes = np.array([tag.codes for tag in compact.values()]).astype(width)
    return {"tags_json": np.frombuffer(values, np.uint8), "tag_codes": codes}


def _npy(array: NDArray[Any]) -> list[Buffer]:
    array = np.ascontiguousarray(array)
    header = io.BytesIO()
    npy.write_array_header_1_0(header, npy.header_data_from_array_1_0(array))
    return [header.getvalue(), array.reshape(-1).view(np.uint8).data]


class _Pieces:
    """A file that keeps what is written to it without a copy, where `numpy.savez` would make two."""

    def __init__(self) -> None:
        self.pieces: list[Buffer] = []

    def write(self, data: Buffer) -> int:
        self.pieces.append(data)
        return len(data)

    def flush(self) -> None: ...

    def close(self) -> None: ...


def read_coreset(body: bytes, settings: Settings) -> Coreset:
    kind = kind_for(settings)
    with np.load(io.BytesIO(body), allow_pickle=False) as arrays:
        ids = arrays["ids"].tolist() if "ids" in arrays else None
        ends: dict[str, Any] = {
            end: datetime.fromisoformat(arrays[end].item()) for end in _ENDS if end in arrays
        }
        return Coreset(
            **{name: arrays[name].item() for name in ("version", "count", "total_weight", "exact")},
            **ends,
            key=kind.key,
            values=arrays[kind.key],
            weights=arrays["weights"],
            indices=arrays["indices"],
            scores=arrays.get("scores"),
            ids=msgspec.json.decode(arrays["ids_json"].data) if "ids_json" in arrays else ids,
            tags=msgspec.json.decode(arrays["tags_json"].data) if "tags_json" in arrays else None,
            estimates=arrays["estimates"].tolist() if "estimates" in arrays else None,
            settings=settings,
        )
