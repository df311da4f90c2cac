"""Batches and coresets as JSON."""

import math
import re
from functools import cache
from typing import Any

import msgspec
import numpy as np

from corestream import Coreset, InvalidInput, Settings
from corestream.items import Batch
from corestream.kinds import Kind, kind_for
from corestream.scheme import Scheme
from corestream.validation import shown
from corestream_service.formats.json_documents import json_text, occurrences
from corestream_service.formats.limits import check_batch_size, check_numbers

# Items become Python objects this many numbers at a time. That bounds their memory, and lets other threads
# have the GIL in between.
_SLICE_NUMBERS = 16_384

_NOT_FINITE = re.compile(rb"-?(?:nan|inf(?:inity)?)\b", re.IGNORECASE)
_TYPE_NAMES = {"float": "a number", "int": "an integer", "str": "a string", "bool": "a boolean"}
_TYPE_NAMES |= {"array": "a list", "object": "an object"}


def read_batch(body: bytearray, scheme: Scheme, time: Any = None) -> Batch:
    kind, text = scheme.kind, json_text(body)
    check_numbers(occurrences(text, b","))
    try:
        document = _batch_decoder(kind.key, msgspec.Raw).decode(text)
    except msgspec.ValidationError as error:
        raise InvalidInput(_mismatch(error, scheme)) from None
    except msgspec.DecodeError as error:
        raise InvalidInput(_malformed(error, text, kind)) from None
    except UnicodeDecodeError:
        raise InvalidInput("the body is not valid UTF-8, which JSON must be") from None
    except RecursionError:
        raise InvalidInput("the body's lists or objects are nested too deeply") from None
    _check_no_repeats(text, document)
    check_batch_size(len(document.items), kind)
    return scheme.batch(_values(document.items, scheme), document.weights, document.ids)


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
    ]
    return msgspec.defstruct("Coreset", fields, rename={"items": key}, omit_defaults=True)


@cache
def batch_type(key: str, item: Any) -> Any:
    fields: list[Any] = [
        ("items", list[item]),
        ("weights", list[float] | None, None),
        ("ids", list[str | int] | None, None),
    ]
    return msgspec.defstruct("Batch", fields, rename={"items": key}, forbid_unknown_fields=True)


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


def _values(items: list[msgspec.Raw], scheme: Scheme) -> Any:
    """The items in a form that `scheme.batch` takes."""
    kind = scheme.kind
    step = max(1, _SLICE_NUMBERS // math.prod(kind.item_shape))
    if len(items) <= step:
        return _decoded(items, scheme)
    values = np.empty((len(items), *kind.item_shape))
    for start in range(0, len(items), step):
        try:
            values[start : start + step] = kind.values(_decoded(items[start : start + step], scheme))
        except InvalidInput as error:
            raise type(error)(renumbered(str(error), start)) from None
    return values


def _decoded(items: list[msgspec.Raw], scheme: Scheme) -> Any:
    try:
        return _items_decoder(scheme.kind.json_type).decode(b"[%s]" % b",".join(items))
    except msgspec.ValidationError as error:
        raise InvalidInput(_mismatch(error, scheme, scheme.kind.key)) from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise InvalidInput(f"{scheme.kind.key} holds text that is not valid Unicode") from None


def renumbered(message: str, start: int) -> str:
    """A message about an item of a slice, for the whole in which the slice begins at `start`."""
    return re.sub(r"(?<=\w\[)\d+", lambda index: str(int(index[0]) + start), message, count=1)


def _located(error: msgspec.ValidationError) -> tuple[str, str]:
    """The text and the place of a message such as "Expected `float`, got `str` - at `$.points[0][1]`"."""
    found = re.fullmatch(r"(.*) - at `\$\.?(.*)`", str(error), re.DOTALL)
    return (found[1], found[2]) if found else (str(error), "")


def _mismatch(error: msgspec.ValidationError, scheme: Scheme, within: str = "") -> str:
    text, place = _located(error)
    place = within + place
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", text, re.DOTALL):
        text = f"unknown field {shown(unknown[1])}"
    else:
        text = re.sub(r"`(.*?)`", _type_names, text[0].lower() + text[1:])
    if place:
        return f"{place}: {text}"
    return (
        f"{text}; the stream's kind is {scheme.settings.kind}, so a batch is an object with "
        f'"{scheme.kind.key}" and, optionally, "weights" and "ids"'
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
