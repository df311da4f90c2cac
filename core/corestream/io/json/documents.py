"""Settings, queries and other JSON bodies that pydantic goes on to check."""

import codecs
import json
from collections import Counter
from typing import Any

import msgspec
from pydantic_core import from_json

from corestream.errors import InvalidInput, TooLarge
from corestream.io.buffers import occurrences
from corestream.io.limits import check_numbers
from corestream.limits import MAX_DIM, MAX_LEVELS, MAX_QUERY_NUMBERS
from corestream.validation.checks import shown
from corestream.work import Demand, reserve

# Both are above what a valid body can have, and spare a longer one the cost of being parsed.
SETTINGS_VALUES = 2 * (MAX_LEVELS + MAX_DIM)
QUERY_VALUES = MAX_QUERY_NUMBERS + 1_000_000  # The largest field, and room for the others.
# An empty list takes two bytes as text and forty times that as an object. The largest mixture has 220,000.
MAX_LISTS = 500_000

DOCUMENT_VALUE = Demand(3e-7, 100)
"""What a value takes as a Python object in the parsed JSON, in the checked model, and in arrays."""
# Long strings count as a value for every so many bytes.
_BYTES_PER_VALUE = 32

DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
"""What msgspec raises for text that it cannot read."""

_MOST_FIELDS = 100


def json_text(body: bytearray) -> bytearray:
    """The body without the byte order mark that RFC 8259 lets a reader ignore."""
    if not body:
        raise InvalidInput("the text is empty; it must be a JSON object")
    return body[len(codecs.BOM_UTF8) :] if body.startswith(codecs.BOM_UTF8) else body


def repeated_fields(text: bytes | bytearray, nested: bool = False) -> list[str]:
    """The fields that an object has twice, of which msgspec and pydantic would silently keep the last."""
    found: list[list[str]] = [[]]

    def note(pairs: list[tuple[str, Any]]) -> None:
        found.append([name for name, uses in Counter(name for name, _ in pairs).items() if uses > 1])

    try:
        json.loads(text.decode(), object_pairs_hook=note, parse_int=len, parse_float=len)
    except (ValueError, RecursionError):
        return []
    return [name for names in found for name in names] if nested else found[-1]


def _field_count(value: object) -> int:
    return len(value) + sum(map(_field_count, value.values())) if isinstance(value, dict) else 0


def read_document(body: bytearray, most_values: int = QUERY_VALUES) -> dict[str, object]:
    """NaN passes here, so that the check which refuses it can name its place."""
    values = occurrences(body, b",")
    check_numbers(values, most_values)
    if (lists := occurrences(body, b"[") + occurrences(body, b"{")) > MAX_LISTS:
        raise TooLarge(f"the JSON has {lists} lists and objects; the limit is {MAX_LISTS}")
    reserve(DOCUMENT_VALUE * max(values, len(body) / _BYTES_PER_VALUE))
    text = json_text(body)
    try:
        document = from_json(text, allow_inf_nan=True)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise InvalidInput("the JSON nests more than 200 levels") from None
        raise InvalidInput(f"the text is not valid JSON in UTF-8: {error}") from None
    if not isinstance(document, dict):
        raise InvalidInput("the text must be a JSON object, in braces")
    if len(document) > _MOST_FIELDS:
        raise InvalidInput(f"the JSON has {len(document)} fields, which is more than any request takes")
    if occurrences(text, b":") > _field_count(document):
        for name in repeated_fields(text, nested=True):
            raise InvalidInput(f"the field {shown(name)} is given more than once")
    return document
