"""Batches and coresets as JSON."""

import math
import re
from datetime import datetime
from functools import cache, lru_cache
from itertools import chain
from types import GenericAlias
from typing import Any, get_args

import msgspec
import numpy as np

from corestream import Coreset, InvalidInput, Settings, TooLarge
from corestream.arrays import Floats
from corestream.items import Batch
from corestream.kinds import Kind, kind_for
from corestream.scheme import Scheme
from corestream.validation import shown
from corestream_service.formats.json_documents import json_text, occurrences
from corestream_service.formats.json_lists import most_marks, pieces
from corestream_service.formats.limits import MAX_BATCH_ITEMS, check_batch_size, check_numbers

# Items become Python objects this much text at a time. That bounds their memory, and lets other threads
# have the GIL in between.
_SLICE_BYTES = 65_536
_BETWEEN_ROWS = re.compile(rb"\]\s*+,")

_NOT_FINITE = re.compile(rb"-?(?:nan|inf(?:inity)?)\b", re.IGNORECASE)
_TYPE_NAMES = {"float": "a number", "int": "an integer", "str": "a string", "bool": "a boolean"}
_TYPE_NAMES |= {"array": "a list", "object": "an object"}


def read_batch(body: bytearray, scheme: Scheme, time: Any = None) -> Batch:
    values, weights, ids, own_time = read_fields(body, scheme.settings, scheme.kind)
    return scheme.batch(values, weights, ids, one_time(own_time, time))


def read_fields(body: bytearray, settings: Settings, kind: Kind) -> tuple[Any, Any, Any, Any]:
    """The items, weights, ids and time, in forms that `Scheme.batch` takes."""
    text = json_text(body)
    check_numbers(commas := occurrences(text, b","))
    if commas > MAX_BATCH_ITEMS:
        _check_side_lists(text, settings, kind)
    document = _document(text, _document_decoder(kind.key), settings, kind)
    _check_no_repeats(text, document)
    values = None if settings.set_size else _rows(document.items, kind)
    if values is None:
        values = _values(document.items, settings, kind)
    return values, document.weights, document.ids, document.time


def one_time(own: Any, given: Any) -> Any:
    """A body's own time, or the one that came with it."""
    if own is not None and given is not None:
        raise InvalidInput("time is given both in the body and as a parameter; leave one out")
    return given if own is None else own


def _document(text: bytearray, decoder: msgspec.json.Decoder[Any], settings: Settings, kind: Kind) -> Any:
    try:
        return decoder.decode(text)
    except msgspec.ValidationError as error:
        raise InvalidInput(_mismatch(error, settings, kind)) from None
    except msgspec.DecodeError as error:
        raise InvalidInput(_malformed(error, text, kind)) from None
    except UnicodeDecodeError:
        raise InvalidInput("the body is not valid UTF-8, which JSON must be") from None
    except RecursionError:
        raise InvalidInput("the body's lists or objects are nested too deeply") from None


def _rows(items: msgspec.Raw, kind: Kind) -> Floats | None:
    """A list of rows of the right length as an array, or None for anything else, which `_values` names."""
    text, (dim,), (cell,) = memoryview(items), kind.item_shape, get_args(kind.json_type)
    count = occurrences(text, b"[") - 1
    if text[0] != ord("[") or not 0 < count <= len(text) // (2 * dim):
        return None
    check_batch_size(count, kind)
    numbers, done, start, decode = np.empty(count * dim), 0, 1, _rows_decoder(cell, dim).decode
    while start < len(text):
        gap = _BETWEEN_ROWS.search(text, start + _SLICE_BYTES)
        end = gap.end() - 1 if gap else len(text) - 1
        try:
            rows = decode(b"[%s]" % text[start:end])
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None
        size, start = len(rows) * dim, end + 1
        numbers[done : done + size] = np.fromiter(chain.from_iterable(rows), np.float64, size)
        done += size
    return numbers.reshape(count, dim)


def write_coreset(coreset: Coreset, settings: Settings) -> bytes:
    kind = kind_for(settings)
    reply = coreset_type(kind.key, kind.json_type)(
        version=coreset.version,
        count=coreset.count,
        total_weight=coreset.total_weight,
        exact=coreset.exact,
        items=kind.plain(coreset.values),
        weights=coreset.weights.tolist(),
        indices=coreset.indices.tolist(),
        ids=coreset.ids,
        since=coreset.since,
        until=coreset.until,
    )
    return msgspec.json.encode(reply)


@cache
def coreset_type(key: str, item: Any) -> Any:
    fields: list[Any] = [
        ("version", int),
        ("count", int),
        ("total_weight", float),
        ("exact", bool),
        ("items", list[item]),
        ("weights", list[float]),
        ("indices", list[int]),
        ("ids", list[str | int | None] | None, None),
        ("since", datetime | None, None),
        ("until", datetime | None, None),
    ]
    return msgspec.defstruct("Coreset", fields, rename={"items": key}, omit_defaults=True)


@cache
def batch_type(key: str, item: Any) -> Any:
    return _batch_struct(key, list[item])


def _batch_struct(key: str, items: Any) -> Any:
    fields: list[Any] = [
        ("items", items),
        ("weights", list[float] | None, None),
        ("ids", list[str | int] | None, None),
        ("time", str | float | list[str | float] | None, None),
    ]
    return msgspec.defstruct("Batch", fields, rename={"items": key}, forbid_unknown_fields=True)


@cache
def _document_decoder(key: str) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(_batch_struct(key, msgspec.Raw))


@cache
def _outline_decoder() -> msgspec.json.Decoder[Any]:
    fields = [(name, msgspec.Raw, msgspec.Raw()) for name in ("weights", "ids", "time")]
    return msgspec.json.Decoder(msgspec.defstruct("Outline", fields))


@lru_cache(64)
def _rows_decoder(cell: Any, dim: int) -> msgspec.json.Decoder[Any]:
    row: Any = GenericAlias(tuple, (cell,) * dim)
    return msgspec.json.Decoder(list[row])


@cache
def _batch_decoder(key: str, item: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(batch_type(key, item))


@cache
def _items_decoder(item: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(list[item])


def _check_no_repeats(text: bytearray, document: Any) -> None:
    """The parser keeps the last value of a repeated field, which would drop items silently."""
    if occurrences(text, b":") == sum(value is not None for value in msgspec.structs.astuple(document)):
        return
    for field in document.__struct_encode_fields__:
        if len(re.findall(rb'"%s"\s*:' % field.encode(), text)) > 1:
            raise InvalidInput(f"the field {field} is given more than once; join its lists")


def _values(items: msgspec.Raw, settings: Settings, kind: Kind) -> Any:
    """The items in a form that `scheme.batch` takes."""
    text, numbers = memoryview(items), math.prod(kind.item_shape)
    if len(text) <= _SLICE_BYTES or text[0] != ord("["):
        values = _decoded(text, settings, kind)
        check_batch_size(len(values), kind)
        return values
    cut = list(pieces(text))
    check_batch_size(count := sum(piece.items for piece in cut), kind)
    values, start = np.empty((count, *kind.item_shape)), 0
    for piece in cut:
        if piece.marks > most_marks(numbers):
            raise InvalidInput(
                f"{kind.key}[{start}] has far more values than the {numbers} of one of this stream's items"
            )
        try:
            some = _decoded(b"[%s]" % piece.text, settings, kind)
            if len(cut) == 1:
                return some
            values[start : start + piece.items] = kind.values(some)
        except InvalidInput as error:
            raise type(error)(renumbered(str(error), start)) from None
        start += piece.items
    return values


def _decoded(text: bytes | memoryview, settings: Settings, kind: Kind) -> Any:
    try:
        return _items_decoder(kind.json_type).decode(text)
    except msgspec.ValidationError as error:
        raise InvalidInput(_mismatch(error, settings, kind, kind.key)) from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise InvalidInput(f"{kind.key} holds text that is not a number, or not valid Unicode") from None


def _check_side_lists(text: bytearray, settings: Settings, kind: Kind) -> None:
    """Refuses more weights, ids or times than any batch has items, before they become objects."""
    outline = _document(text, _outline_decoder(), settings, kind)
    for name, values in msgspec.structs.asdict(outline).items():
        if (count := occurrences(memoryview(values), b",") + 1) > MAX_BATCH_ITEMS:
            raise TooLarge(f"{name} has {count} values; a batch has at most {MAX_BATCH_ITEMS} items")


def renumbered(message: str, start: int) -> str:
    """A message about an item of a slice, for the whole in which the slice begins at `start`."""
    return re.sub(r"(?<=\w\[)\d+", lambda index: str(int(index[0]) + start), message, count=1)


def _located(error: msgspec.ValidationError) -> tuple[str, str]:
    """The text and the place of a message such as "Expected `float`, got `str` - at `$.points[0][1]`"."""
    found = re.fullmatch(r"(.*) - at `\$\.?(.*)`", str(error), re.DOTALL)
    return (found[1], found[2]) if found else (str(error), "")


def _mismatch(error: msgspec.ValidationError, settings: Settings, kind: Kind, within: str = "") -> str:
    text, place = _located(error)
    place = within + place
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", text, re.DOTALL):
        text = f"unknown field {shown(unknown[1])}"
    else:
        text = re.sub(r"`(.*?)`", _type_names, text[0].lower() + text[1:])
    if place:
        return f"{place}: {text}"
    return (
        f"{text}; the stream's kind is {settings.kind}, so a batch is an object with "
        f'"{kind.key}" and, optionally, "weights", "ids" and "time"'
    )


def _type_names(union: re.Match[str]) -> str:
    return " or ".join(_TYPE_NAMES.get(name, name) for name in union[1].split(" | "))


def _malformed(error: msgspec.DecodeError, text: bytearray, kind: Kind) -> str:
    found = re.fullmatch(r"JSON is malformed: (.*) \(byte (\d+)\)", str(error))
    if found is None:
        if "truncated" in str(error):
            return f"the JSON is cut off: it ends after {len(text)} bytes, inside a value"
        return f"the body is not valid JSON in UTF-8: {error}"
    at = int(found[2])
    at -= text[at - 1 : at] == b"-"
    line, column = text.count(b"\n", 0, at) + 1, at - text.rfind(b"\n", 0, at)
    place = f"line {line}, column {column}"
    if word := _NOT_FINITE.match(text, at):
        return f"{_path(text[:at], kind) or place} is {word[0].decode()}; JSON has only finite numbers"
    near = text[max(0, at - 12) : at + 12].decode(errors="replace")
    return f"the body is not valid JSON in UTF-8: {found[1]} at {place}, near {near!r}"


def _path(before: bytearray, kind: Kind) -> str | None:
    """The place of the value that follows this text, found by putting one there that fits nowhere."""
    decoder = _batch_decoder(kind.key, kind.json_type)
    for text in (before, before + b"true"):
        try:
            decoder.decode(text)
        except msgspec.ValidationError as error:
            return None if text is before else _located(error)[1]
        except (msgspec.DecodeError, UnicodeDecodeError):
            continue
    return None
