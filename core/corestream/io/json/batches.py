"""Reading a batch: a short one at once, and a long one a piece at a time."""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from types import GenericAlias
from typing import Any, get_args

import msgspec
import numpy as np
import pyarrow as pa

from corestream.arrays import Floats
from corestream.data.items import Batch
from corestream.errors import InvalidInput, TooLarge, items_from
from corestream.io.json.documents import FAULTS, json_text, repeated_fields
from corestream.io.json.faults import is_cut_off, malformed, mismatch
from corestream.io.json.outline import PIECE_BYTES, Outline, Piece, outline_of
from corestream.io.json.structs import BESIDE_ITEMS, batch_type, outline_type
from corestream.io.limits import MAX_BATCH_ITEMS, check_batch_size
from corestream.kinds import Kind
from corestream.methods.scheme import Scheme
from corestream.settings import Settings

_Locator = Callable[[int], tuple[int, int]]


def read_batch(body: bytearray, scheme: Scheme, time: Any = None) -> Batch:
    settings, kind = scheme.settings, scheme.kind
    if len(body) > PIECE_BYTES:
        fields = LongBatch(outline_of(pa.BufferReader(body)), settings, kind).whole()
        return scheme.batch(fields["items"], fields["weights"], fields["ids"], one_time(fields["time"], time))
    text = json_text(body)

    def locate(at: int) -> tuple[int, int]:
        return Outline(io.BytesIO(text)).line_and_column(at)

    document = _document(text, outline_type(kind.key), settings, kind, locate)
    items = _items(bytes(document.items), settings, kind, locate)
    check_batch_size(len(items), kind)
    return scheme.batch(items, document.weights, document.ids, one_time(document.time, time))


def one_time(own: Any, given: Any) -> Any:
    """A body's own time, or the one that came with it."""
    if own is not None and given is not None:
        raise InvalidInput("time is given both in the body and as a parameter; leave one out")
    return given if own is None else own


class LongBatch:
    def __init__(self, outline: Outline, settings: Settings, kind: Kind, of_coreset: bool = False) -> None:
        self._outline, self._settings, self._kind = outline, settings, kind
        try:
            document = _document(
                outline.text, outline_type(kind.key, of_coreset), settings, kind, self._place
            )
        except InvalidInput:
            self._check_syntax()
            raise
        fields = {name: getattr(document, name) for name in BESIDE_ITEMS}
        fields["items"] = _parsed(bytes(document.items), list[int], settings, kind.key, self._place)
        self._lists = {
            name: outline.lists[int(value[0])] for name, value in fields.items() if isinstance(value, list)
        }
        self.lengths = {name: sum(piece.items for piece in each) for name, each in self._lists.items()}
        """Of the fields that are lists, with the items as `items`."""
        self.time = None if "time" in self._lists else document.time
        """The one time of all items, if they have one."""

    def whole(self) -> dict[str, Any]:
        """The fields, within the limits of one batch."""
        check_batch_size(self.lengths["items"], self._kind)
        for name, length in self.lengths.items():
            if length > MAX_BATCH_ITEMS:
                raise TooLarge(f"{name} has {length} values; a batch has at most {MAX_BATCH_ITEMS} items")
        fields = {"weights": None, "ids": None, "time": self.time}
        for name, length in self.lengths.items():
            values: Any = []
            start = 0
            for part in self.parts(name):
                if isinstance(part, np.ndarray) and not start:
                    values = np.empty((length, *part.shape[1:]))
                values[start : (start := start + len(part))] = part
            fields[name] = values
        return fields

    def parts(self, name: str) -> Iterator[Any]:
        """A list's values, a piece at a time: arrays of items or weights, and otherwise lists."""
        kind, start = self._kind, 0
        label, numbers = (kind.key, math.prod(kind.item_shape)) if name == "items" else (name, 1)
        for piece in self._lists[name]:
            if piece.marks > 2 * PIECE_BYTES + 8 * numbers:  # Only a piece's last item can be long.
                last = start + piece.items - 1
                raise InvalidInput(f"{label}[{last}] has far more values than the {numbers} that it can have")
            text, locate = self._outline.listed(piece), self._locator(piece)
            with items_from(start):
                if name == "items":
                    part = _items(text, self._settings, kind, locate)
                    part = kind.values(part) if isinstance(part, list) else part
                else:
                    part = _parsed(text, BESIDE_ITEMS[name], self._settings, name, locate)
            if not len(part):
                raise InvalidInput(f"the text is not valid JSON: {label}[{start}] has a comma and no value")
            start += len(part)
            yield np.array(part) if name == "weights" else part

    def _place(self, at: int) -> tuple[int, int]:
        return self._outline.line_and_column(self._outline.position(at))

    def _locator(self, piece: Piece) -> _Locator:
        return lambda at: self._outline.line_and_column(piece.start + at - 1)

    def _check_syntax(self) -> None:
        """A stray quote or bracket within a list shows in the outline as a fault much further on."""
        for piece in chain.from_iterable(self._outline.lists):
            end = min(piece.end, piece.start + 4 * PIECE_BYTES)
            text = b"[" + self._outline.read(piece.start, end)
            try:
                _decoder(msgspec.Raw).decode(text)
            except FAULTS as error:
                if not is_cut_off(error, text):
                    fault = malformed(error, text, _decoder(Any), "", self._locator(piece))
                    raise fault from None


def _document(text: bytearray, struct: Any, settings: Settings, kind: Kind, locate: _Locator) -> Any:
    document = _parsed(text, struct, settings, "", locate, batch_type(kind.key, kind.json_type))
    given = sum(value is not None for value in msgspec.structs.astuple(document))
    if text.count(b":") > given + bytes(document.items).count(b":"):
        for name in repeated_fields(text):
            raise InvalidInput(f"the field {name} is given more than once; join its lists")
    return document


def _items(text: bytes, settings: Settings, kind: Kind, locate: _Locator) -> Floats | list[Any]:
    """In a form that `kind.values` takes. Rows of the right length have a quicker way than the rest."""
    if not settings.set_size:
        with suppress(*FAULTS):
            rows = _rows_decoder(kind.json_type, settings.dim).decode(text)
            numbers = np.fromiter(chain.from_iterable(rows), np.float64, len(rows) * settings.dim)
            return numbers.reshape(-1, settings.dim)
    return list(_parsed(text, GenericAlias(list, kind.json_type), settings, kind.key, locate))


def _parsed(
    text: bytes | bytearray, type: Any, settings: Settings, within: str, locate: _Locator, typed: Any = None
) -> Any:
    """`typed` stands in for a `type` that leaves parts as text, to find a place within those."""
    try:
        return _decoder(type).decode(text)
    except msgspec.ValidationError as error:
        raise mismatch(error, settings, within) from None
    except FAULTS as error:
        raise malformed(error, text, _decoder(typed or type), within, locate) from None


@lru_cache(64)
def _decoder(type: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(type)


@lru_cache(64)
def _rows_decoder(item: Any, dim: int) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(GenericAlias(list, GenericAlias(tuple, get_args(item) * dim)))
