"""Files that hold a batch's arrays, with no names of columns: npy, npz and JSON."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any

import numpy as np

from corestream import InvalidInput, Settings, TooLarge
from corestream.kinds import Kind, kind_for
from corestream.tables import Rows
from corestream.times import checked_times
from corestream.validation import checked_ids, checked_weights
from corestream_service.formats import json_batches, numpy_files
from corestream_service.formats.numpy_files import ArrayReader
from corestream_service.formats.tables import chunk_items

_MOST_JSON_BYTES = 2**28
_FIRST_VECTOR = re.compile(rb'"(?:points|point_sets|line_sets)"\s*:.*?\[([^\[\]{}]*)\]', re.DOTALL)


class Arrays:
    """An npy or npz file, read a slice at a time."""

    def __init__(self, file: IO[bytes], zipped: bool, stack: ExitStack) -> None:
        self._arrays = _archived(file, stack) if zipped else {"items": ArrayReader(file)}

    def numeric_columns(self) -> list[str]:
        return [""] * self._arrays["items"].shape[-1]

    def shape_settings(self, kind: str = "points") -> dict[str, Any]:
        shape = self._arrays["items"].shape
        if len(shape) < 2:
            raise InvalidInput(f"the array has the shape {shape}; it must have one row per item")
        return {"dim": shape[-1]}

    def chunks(self, settings: Settings) -> Iterator[Rows]:
        kind, step, arrays = kind_for(settings), chunk_items(settings), self._arrays
        with numpy_files.refusing_damaged_zip():
            lengths = {name: array.shape[0] for name, array in arrays.items()}
            parts: dict[str, Iterator[Any]] = {name: array.slices(step) for name, array in arrays.items()}
            if "ids_json" in arrays:
                ids = numpy_files.json_ids(np.concatenate([np.empty(0, np.uint8), *parts.pop("ids_json")]))
                parts["ids"] = (ids[start : start + step] for start in range(0, len(ids), step))
                lengths["ids"] = len(ids)
            for name in parts:
                if lengths[name] != lengths["items"]:
                    raise InvalidInput(f"{name} has {lengths[name]} values, for {lengths['items']} items")
            for number, slices in enumerate(zip(*parts.values(), strict=True)):
                found = dict(zip(parts, slices, strict=True))
                time = found.get("time", found.get("times"))
                try:
                    rows = _checked(kind, found["items"], found.get("weights"), found.get("ids"), time)
                except InvalidInput as error:
                    raise type(error)(json_batches.renumbered(str(error), number * step)) from None
                yield rows


class Document:
    """A JSON batch, which is read whole."""

    def __init__(self, file: IO[bytes]) -> None:
        self._text = bytearray()
        while piece := file.read(2**22):
            self._text += piece
            if len(self._text) > _MOST_JSON_BYTES:
                raise TooLarge(
                    f"a JSON batch may have {_MOST_JSON_BYTES >> 20} MB; write NDJSON, a row a line"
                )

    def numeric_columns(self) -> list[str]:
        first = _FIRST_VECTOR.search(self._text)
        if first is None:
            raise InvalidInput("the JSON batch has no points, point_sets or line_sets")
        return [""] * (first[1].count(b",") + 1)

    def shape_settings(self, kind: str = "points") -> dict[str, Any]:
        return {"dim": len(self.numeric_columns())}

    def chunks(self, settings: Settings) -> Iterator[Rows]:
        kind, step = kind_for(settings), chunk_items(settings)
        rows = _checked(kind, *json_batches.read_fields(self._text, settings, kind))
        for start in range(0, len(rows), step):
            parts: list[Any] = [rows.values, rows.weights, rows.ids, rows.times]
            parts = [None if part is None else part[start : start + step] for part in parts]
            yield Rows(*parts)


def _checked(kind: Kind, items: Any, weights: Any, ids: Any, time: Any) -> Rows:
    values = kind.values(items)
    weights = None if weights is None else checked_weights(weights, len(values))
    return Rows(values, weights, checked_ids(ids, len(values)), checked_times(time, len(values)))


def _archived(file: IO[bytes], stack: ExitStack) -> dict[str, ArrayReader]:
    with numpy_files.refusing_damaged_zip():
        archive = stack.enter_context(zipfile.ZipFile(file))
        key = next((key for key in numpy_files.ITEM_KEYS if f"{key}.npy" in archive.namelist()), "points")
        members = numpy_files.members(archive, key).items()
        return {name: ArrayReader(stack.enter_context(archive.open(each)), name) for name, each in members}
