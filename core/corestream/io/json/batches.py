"""A batch as JSON. A short one is parsed at once, and a long one a piece at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from types import GenericAlias
from typing import Any, get_args

import msgspec
import numpy as np

from corestream.arrays import Floats, widened
from corestream.errors import InvalidInput, TooLarge, items_from
from corestream.io.buffers import BufferFile
from corestream.io.json.documents import DECODE_ERRORS, json_text, repeated_fields
from corestream.io.json.messages import is_cut_off, syntax_error, type_error
from corestream.io.json.outline import PIECE_BYTES, Outline, outline_of
from corestream.io.json.structs import BESIDE_ITEMS, OPTIONAL_IDS, batch_type, outline_type
from corestream.io.json.tags import read_tags
from corestream.io.limits import MAX_BATCH_ITEMS, check_batch_size
from corestream.io.rows import Rows, check_rows
from corestream.kinds import Kind, kind_for
from corestream.settings import Settings

_Locator = Callable[[int], tuple[int, int]]
"""Gives the line and the column in the file of a byte of the text that is being parsed."""


def read_batch(body: bytearray, settings: Settings) -> Rows:
    kind = kind_for(settings)
    if len(body) > PIECE_BYTES:
        return LongBatch(outline_of(BufferFile(body)), settings).whole()
    text = json_text(body)

    def locate(at: int) -> tuple[int, int]:
        return Outline(BufferFile(text)).line_and_column(at)

    document = _parse_document(text, outline_type(kind.key), settings, kind, locate)
    items = _parse_items(bytes(document.items), settings, kind, locate)
    check_batch_size(len(items), kind.item_shape)
    tags = read_tags(document.tags, settings, len(items))
    return check_rows(kind, items, document.weights, document.ids, document.time, tags=tags)


class LongBatch:
    """With `of_coreset`, the JSON may be a saved coreset."""

    def __init__(self, outline: Outline, settings: Settings, of_coreset: bool = False) -> None:
        self._outline = outline
        self._settings = settings
        self._kind = kind = kind_for(settings)
        self._types = BESIDE_ITEMS | ({"ids": OPTIONAL_IDS} if of_coreset else {})
        try:
            struct = outline_type(kind.key, of_coreset)
            document = _parse_document(outline.text, struct, settings, kind, self._locate)
        except InvalidInput:
            self._check_syntax()
            raise
        fields = {name: getattr(document, name) for name in BESIDE_ITEMS}
        fields["items"] = _parse(bytes(document.items), list[int], settings, kind.key, self._locate)
        self._lists = {
            name: outline.lists[int(value[0])] for name, value in fields.items() if isinstance(value, list)
        }
        self.lengths = {name: sum(piece.items for piece in each) for name, each in self._lists.items()}
        """Of the fields that are lists, with the items as `items`."""
        self.time = None if "time" in self._lists else document.time
        """The one time of all items, if they have one."""
        self.tags = read_tags(document.tags, settings, self.lengths["items"])

    def whole(self) -> Rows:
        """All items, within the limits of one batch."""
        check_batch_size(self.lengths["items"], self._kind.item_shape)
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
        return check_rows(
            self._kind, fields["items"], fields["weights"], fields["ids"], fields["time"], tags=self.tags
        )

    def parts(self, name: str) -> Iterator[Any]:
        """A list's values, a piece at a time: arrays of items or weights, and otherwise lists."""
        kind = self._kind
        field, numbers = (kind.key, math.prod(kind.item_shape)) if name == "items" else (name, 1)
        start = 0
        for piece in self._lists[name]:
            if piece.tokens > 2 * PIECE_BYTES + 8 * numbers:  # Only a piece's last item can be long.
                last = start + piece.items - 1
                raise InvalidInput(
                    f"has far more values than the {numbers} that it can have", path=(field, last)
                )
            text = self._outline.listed(piece)
            with items_from(start):
                if name == "items":
                    part = _parse_items(text, self._settings, kind, self._outline.locator(piece))
                    part = widened(kind.values(part)) if isinstance(part, list) else part
                else:
                    part = _parse(text, self._types[name], self._settings, name, self._outline.locator(piece))
            if not len(part):
                raise InvalidInput("has a comma and no value, which is not valid JSON", path=(field, start))
            start += len(part)
            yield np.array(part) if name == "weights" else part

    def _locate(self, at: int) -> tuple[int, int]:
        return self._outline.line_and_column(self._outline.position(at))

    def _check_syntax(self) -> None:
        """Looks for a stray quote or bracket within a list, which the outline shows only much further on."""
        for piece in chain.from_iterable(self._outline.lists):
            end = min(piece.end, piece.start + 4 * PIECE_BYTES)
            text = b"[" + self._outline.read(piece.start, end)
            try:
                _decoder(msgspec.Raw).decode(text)
            except DECODE_ERRORS as error:
                if not is_cut_off(error, text):
                    raise syntax_error(error, text, _decoder(Any), "", self._outline.locator(piece)) from None


def _parse_document(text: bytearray, struct: Any, settings: Settings, kind: Kind, locate: _Locator) -> Any:
    document = _parse(text, struct, settings, "", locate, batch_type(kind.key, kind.json_type))
    given = sum(value is not None for value in msgspec.structs.astuple(document))
    if text.count(b":") > given + sum(
        bytes(each or b"").count(b":") for each in (document.items, document.tags)
    ):
        for name in repeated_fields(text):
            raise InvalidInput(f"the field {name} is given more than once; join its lists")
    return document


def _parse_items(text: bytes, settings: Settings, kind: Kind, locate: _Locator) -> Floats | list[Any]:
    """In a form that `kind.values` takes. Tuples of the right length are tried first, for speed."""
    if not settings.set_size:
        with suppress(*DECODE_ERRORS):
            rows = _rows_decoder(kind.json_type, settings.dim).decode(text)
            numbers = np.fromiter(chain.from_iterable(rows), np.float64, len(rows) * settings.dim)
            return numbers.reshape(-1, settings.dim)
    return list(_parse(text, GenericAlias(list, kind.json_type), settings, kind.key, locate))


def _parse(
    text: bytes | bytearray, type: Any, settings: Settings, within: str, locate: _Locator, typed: Any = None
) -> Any:
    """`typed` stands in for a `type` that leaves parts as text, to find a place within those."""
    try:
        return _decoder(type).decode(text)
    except msgspec.ValidationError as error:
        raise type_error(error, settings, within) from None
    except DECODE_ERRORS as error:
        raise syntax_error(error, text, _decoder(typed or type), within, locate) from None


@lru_cache(64)
def _decoder(type: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(type)


@lru_cache(64)
def _rows_decoder(item: Any, dim: int) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(GenericAlias(list, GenericAlias(tuple, get_args(item) * dim)))
