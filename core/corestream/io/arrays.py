"""Files that hold a batch's arrays, with no names of columns: npy, npz and JSON."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from typing import IO, Any

import numpy as np

from corestream.errors import InvalidInput, items_from
from corestream.io import npy
from corestream.io.json.batches import LongBatch
from corestream.io.json.outline import outline_of
from corestream.io.npy import ArrayReader
from corestream.io.tables import Rows
from corestream.io.tables.table import chunk_items
from corestream.kinds import kind_for
from corestream.settings import Settings
from corestream.validation.checks import checked_ids, checked_weights
from corestream.validation.times import checked_times

_ITEMS = re.compile(rb'"(?:points|point_sets|line_sets)"\s*:\s*\[(\d+)')
_VECTOR = re.compile(rb"\[([^\[\]{}]*)\]")


class Arrays:
    """An npy or npz file."""

    skipped_rows = 0

    def __init__(self, file: IO[bytes], zipped: bool, stack: ExitStack) -> None:
        self._arrays, self.ignored_columns = (
            _archived(file, stack) if zipped else ({"items": ArrayReader(file)}, [])
        )

    def shape_settings(self, kind: str = "points") -> dict[str, Any]:
        shape = self._arrays["items"].shape
        if len(shape) < 2:
            raise InvalidInput(f"the array has the shape {shape}; it must have one row per item")
        return {"dim": shape[-1]}

    def chunks(self, settings: Settings) -> Iterator[Rows]:
        step = chunk_items(settings)
        arrays = {"time" if name == "times" else name: array for name, array in self._arrays.items()}
        with npy.refusing_damaged_zip():
            time = arrays.pop("time").single() if "time" in arrays and not arrays["time"].shape else None
            parts: dict[str, Iterator[Any]] = {name: array.slices(step) for name, array in arrays.items()}
            lengths = {name: array.length for name, array in arrays.items() if name != "ids_json"}
            if "ids_json" in arrays:
                ids = npy.json_ids(np.concatenate([np.empty(0, np.uint8), *parts.pop("ids_json")]))
                parts["ids"], lengths["ids"] = iter([ids]), len(ids)
            yield from _chunks(parts, lengths, time, settings)


class Document:
    """A JSON batch, a coreset as we write it, or a bare list of rows."""

    skipped_rows = 0
    ignored_columns: Sequence[str] = ()

    def __init__(self, file: IO[bytes], bare: bool) -> None:
        self._outline = outline_of(file, 0, b'{"points":') if bare else outline_of(file)
        self._outline.text += b"}" * bare

    def shape_settings(self, kind: str = "points") -> dict[str, Any]:
        outline, found = self._outline, _ITEMS.search(self._outline.text)
        pieces = outline.lists[int(found[1])] if found else []
        first = _VECTOR.search(outline.listed(pieces[0])) if pieces else None
        if first is None:
            raise InvalidInput("the JSON batch has no points, point_sets or line_sets")
        return {"dim": first[1].count(b",") + 1}

    def chunks(self, settings: Settings) -> Iterator[Rows]:
        batch = LongBatch(self._outline, settings, kind_for(settings), of_coreset=True)
        return _chunks(
            {name: batch.parts(name) for name in batch.lengths}, batch.lengths, batch.time, settings
        )


def _chunks(
    parts: dict[str, Iterator[Any]], lengths: dict[str, int], time: Any, settings: Settings
) -> Iterator[Rows]:
    """From the consecutive parts of each array. `time` is that of all items, if they share one."""
    kind, step = kind_for(settings), chunk_items(settings)
    for name, length in lengths.items():
        if length != lengths["items"]:
            raise InvalidInput(f"{name} has {length} values, for {lengths['items']} items")
    for number, slices in enumerate(zip(*(_regrouped(each, step) for each in parts.values()), strict=True)):
        found = dict(zip(parts, slices, strict=True))
        with items_from(number * step):
            count = len(values := kind.values(found["items"]))
            weights = checked_weights(found["weights"], count) if "weights" in found else None
            ids, times = checked_ids(found.get("ids"), count), checked_times(found.get("time", time), count)
        yield Rows(values, weights, ids, times)


def _regrouped(parts: Iterator[Any], step: int) -> Iterator[Any]:
    """Lists or arrays, as ones of `step` values and a shorter last one."""
    waiting, count = [], 0
    for part in parts:
        start = 0
        while start < len(part):
            waiting.append(some := part[start : start + step - count])
            start, count = start + len(some), count + len(some)
            if count == step:
                yield _joined(waiting)
                waiting, count = [], 0
    if waiting:
        yield _joined(waiting)


def _joined(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    return list(chain.from_iterable(parts)) if isinstance(parts[0], list) else np.concatenate(parts)


def _archived(file: IO[bytes], stack: ExitStack) -> tuple[dict[str, ArrayReader], list[str]]:
    """The arrays of the batch, and the names of the others."""
    with npy.refusing_damaged_zip():
        archive = stack.enter_context(zipfile.ZipFile(file))
        found, ignored = npy.arrays_in(archive), []
        key = next((key for key in npy.ITEM_KEYS if key in found), "points")

        def has_rows(name: str) -> bool:
            with archive.open(found[name]) as member:
                return len(npy.shape_of(member)) > 1

        if key not in found and len(tables := list(filter(has_rows, found))) == 1:  # As X beside y.
            found[key] = found.pop(tables[0])
            ignored = [name for name in found if name not in (key, *npy.BESIDE_ITEMS)]
        members = npy.members({name: found[name] for name in found if name not in ignored}, key)
        opened = {name: stack.enter_context(archive.open(each)) for name, each in members.items()}
        return {name: ArrayReader(each, name) for name, each in opened.items()}, ignored
