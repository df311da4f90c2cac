"""Datasets that are arrays, with no names of columns: npy, npz, a JSON batch and a sparse matrix."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from typing import IO, Any

import numpy as np

from corestream.data.tags import Tags, take_tags
from corestream.errors import InvalidInput, items_from
from corestream.io import npy
from corestream.io.json.batches import LongBatch
from corestream.io.json.outline import outline_of
from corestream.io.npy import ArrayReader
from corestream.io.rows import Rows, check_rows, chunk_items
from corestream.kinds import kind_for
from corestream.settings import Settings

_ITEMS = re.compile(rb'"(?:points|point_sets|line_sets)"\s*:\s*\[(\d+)')
_VECTOR = re.compile(rb"\[([^\[\]{}]*)\]")


class NumpyFile:
    """An npy or npz file."""

    skipped_rows = 0

    def __init__(self, file: IO[bytes], zipped: bool, stack: ExitStack) -> None:
        self._stack = stack
        with npy.refusing_damaged_zip():
            self._archive = stack.enter_context(zipfile.ZipFile(file)) if zipped else None
        self._arrays = {} if zipped else {"items": ArrayReader(file)}
        self.ignored_columns: list[str] = []

    def _open(self, tags: Sequence[str]) -> dict[str, ArrayReader]:
        if self._archive is not None:
            self._arrays, self.ignored_columns = _open_archive(self._archive, tags, self._stack)
        return dict(self._arrays)

    def shape_settings(self, kind: str = "points", tags: Sequence[str] = ()) -> dict[str, Any]:
        shape = self._open(tags)["items"].shape
        if len(shape) < 2:
            raise InvalidInput(f"the array has the shape {shape}; it must have one row per item")
        return {"dim": shape[-1]}

    def chunks(self, settings: Settings) -> Iterator[Rows]:
        step = chunk_items(settings)
        arrays = self._open(settings.tags or ())
        with npy.refusing_damaged_zip():
            time = arrays.pop("time").whole() if "time" in arrays and not arrays["time"].shape else None
            ids = npy.json_ids(arrays.pop("ids_json").whole()) if "ids_json" in arrays else None
            encoded: dict[str, Any] = {
                name: arrays.pop(name).whole() for name in ("tags_json", "tag_codes") if name in arrays
            }
            tags = npy.json_tags(encoded, settings, arrays["items"].length)
            parts: dict[str, Iterator[Any]] = {name: array.slices(step) for name, array in arrays.items()}
            lengths = {name: array.length for name, array in arrays.items()}
            if ids is not None:
                parts["ids"] = iter([ids])
                lengths["ids"] = len(ids)
            yield from _chunks(parts, lengths, time, tags, settings)


class JsonBatchFile:
    """A JSON batch, a coreset as we write it, or with `bare` a list of rows."""

    skipped_rows = 0
    ignored_columns: Sequence[str] = ()

    def __init__(self, file: IO[bytes], bare: bool) -> None:
        self._outline = outline_of(file, 0, b'{"points":') if bare else outline_of(file)
        self._outline.text += b"}" * bare

    def shape_settings(self, kind: str = "points", tags: Sequence[str] = ()) -> dict[str, Any]:
        found = _ITEMS.search(self._outline.text)
        pieces = self._outline.lists[int(found[1])] if found else []
        first = _VECTOR.search(self._outline.listed(pieces[0])) if pieces else None
        if first is None:
            raise InvalidInput("the JSON batch has no points, point_sets or line_sets")
        return {"dim": first[1].count(b",") + 1}

    def chunks(self, settings: Settings) -> Iterator[Rows]:
        batch = LongBatch(self._outline, settings, of_coreset=True)
        parts = {name: batch.parts(name) for name in batch.lengths}
        return _chunks(parts, batch.lengths, batch.time, batch.tags, settings)


class SparseMatrix:
    """One of SciPy's, which is made dense a chunk at a time."""

    skipped_rows = 0
    ignored_columns: Sequence[str] = ()

    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix.tocsr()

    def shape_settings(self, kind: str = "points", tags: Sequence[str] = ()) -> dict[str, Any]:
        return {"dim": self._matrix.shape[-1]}

    def chunks(self, settings: Settings) -> Iterator[Rows]:
        step = chunk_items(settings)
        count = self._matrix.shape[0]
        slices = (self._matrix[start : start + step].toarray() for start in range(0, count, step))
        return _chunks({"items": slices}, {"items": count}, None, {}, settings)


def _chunks(
    parts: dict[str, Iterator[Any]], lengths: dict[str, int], time: Any, tags: Tags, settings: Settings
) -> Iterator[Rows]:
    """From the consecutive parts of each array. `time` is that of all items, if they share one."""
    kind = kind_for(settings)
    step = chunk_items(settings)
    for name, length in lengths.items():
        if length != lengths["items"]:
            raise InvalidInput(f"{name} has {length} values, for {lengths['items']} items")
    for number, slices in enumerate(zip(*(_regrouped(each, step) for each in parts.values()), strict=True)):
        found = {"time": time} | dict(zip(parts, slices, strict=True))
        own_tags = {**take_tags(tags, slice(number * step, (number + 1) * step)), **npy.named_tags(found)}
        with items_from(number * step):
            rows = check_rows(
                kind, found["items"], found.get("weights"), found.get("ids"), found["time"], True, own_tags
            )
        yield rows


def _regrouped(parts: Iterator[Any], step: int) -> Iterator[Any]:
    """Lists or arrays, as ones of `step` values and a shorter last one."""
    buffer = []
    count = 0
    for part in parts:
        start = 0
        while start < len(part):
            buffer.append(some := part[start : start + step - count])
            start += len(some)
            count += len(some)
            if count == step:
                yield _joined(buffer)
                buffer = []
                count = 0
    if buffer:
        yield _joined(buffer)


def _joined(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    return list(chain.from_iterable(parts)) if isinstance(parts[0], list) else np.concatenate(parts)


def _open_archive(
    archive: zipfile.ZipFile, tags: Sequence[str], stack: ExitStack
) -> tuple[dict[str, ArrayReader], list[str]]:
    """The arrays of the batch, and the names of the others."""
    with npy.refusing_damaged_zip():
        found = npy.arrays_in(archive)
        ignored = []
        key = next((key for key in npy.ITEM_KEYS if key in found), "points")

        def has_rows(name: str) -> bool:
            with archive.open(found[name]) as member:
                return len(npy.read_header(member)[0]) > 1

        if (
            key not in found
            and len(tables := [name for name in found if name != "tag_codes" and has_rows(name)]) == 1
        ):  # As X beside y.
            found[key] = found.pop(tables[0])
            ignored = [name for name in found if name not in (key, *npy.BESIDE_ITEMS, *tags)]
        members = npy.batch_members({name: found[name] for name in found if name not in ignored}, key, tags)
        return npy.open_members(archive, members, stack), ignored
