"""Settings, queries and other JSON bodies that pydantic goes on to check."""

import codecs

from pydantic_core import from_json

from corestream import InvalidInput
from corestream.limits import MAX_QUERY_NUMBERS
from corestream_service.formats.limits import check_numbers

# A mixture may have this many numbers in its means, and again in its covariances.
_MOST_VALUES = 3 * MAX_QUERY_NUMBERS


def json_text(body: bytearray) -> bytearray:
    """The body without the byte order mark that RFC 8259 lets a reader ignore."""
    if not body:
        raise InvalidInput("the body is empty; it must be a JSON object")
    return body[len(codecs.BOM_UTF8) :] if body.startswith(codecs.BOM_UTF8) else body


def read_document(body: bytearray) -> dict[str, object]:
    """NaN passes here, so that the check which refuses it can name its place."""
    check_numbers(body.count(b","), _MOST_VALUES)
    try:
        document = from_json(json_text(body), allow_inf_nan=True)
    except InvalidInput:
        raise
    except ValueError as error:
        raise InvalidInput(f"the body is not valid JSON in UTF-8: {error}") from None
    if not isinstance(document, dict):
        raise InvalidInput("the body must be a JSON object, in braces")
    return document
