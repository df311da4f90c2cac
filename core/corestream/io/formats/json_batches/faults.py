"""msgspec's errors, in words that name the place in the batch."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from corestream.errors import InvalidInput
from corestream.kinds import kind_for
from corestream.settings import Settings
from corestream.validation.checks import shown

_MALFORMED = re.compile(r"JSON is malformed: (.*) \(byte (\d+)\)")
_NOT_FINITE = re.compile(rb"-?(?:nan|inf(?:inity)?)\b", re.IGNORECASE)
_TYPE_NAMES = {"float": "a number", "int": "an integer", "str": "a string", "bool": "a boolean"}
_TYPE_NAMES |= {"array": "a list", "object": "an object"}


@contextmanager
def renumbering(start: int) -> Iterator[None]:
    """Makes a refusal about an item of a slice speak of the whole, in which the slice begins at `start`."""
    try:
        yield
    except InvalidInput as error:
        message = re.sub(r"(?<=\w\[)\d+", lambda index: str(int(index[0]) + start), str(error), count=1)
        raise type(error)(message) from None


def mismatch(error: msgspec.ValidationError, settings: Settings, within: str) -> str:
    """For JSON of another type than the field `within`, or the batch, must have."""
    text, place = _located(error)
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", text, re.DOTALL):
        text = f"unknown field {shown(unknown[1])}"
    else:
        text = re.sub(r"`(.*?)`", _type_names, text[0].lower() + text[1:])
    if within or place:
        return f"{within}{place}: {text}"
    return (
        f"{text}; the stream's kind is {settings.kind}, so a batch is an object with "
        f'"{kind_for(settings).key}" and, optionally, "weights", "ids" and "time"'
    )


def malformed(
    error: Exception,
    text: bytes | bytearray,
    typed: msgspec.json.Decoder[Any],
    within: str,
    locate: Callable[[int], tuple[int, int]],
) -> str:
    """For text that is not JSON. `locate` gives the line and the column of one of its bytes."""
    if isinstance(error, RecursionError):
        return "the body's lists or objects are nested too deeply"
    if isinstance(error, UnicodeDecodeError):
        return "the body is not valid UTF-8, which JSON must be"
    if is_cut_off(error, text):
        return "the JSON is cut off: it ends inside a value"
    if (found := _MALFORMED.fullmatch(str(error))) is None:
        return f"the body is not valid JSON in UTF-8: {error}"
    at = int(found[2])
    at -= text[at - 1 : at] == b"-"
    place = "line {}, column {}".format(*locate(at))
    if word := _NOT_FINITE.match(text, at):
        path = _path(text[:at], typed)
        return f"{within + path if path else place} is {word[0].decode()}; JSON has only finite numbers"
    near = text[max(0, at - 12) : at + 12].decode(errors="replace")
    return f"the body is not valid JSON in UTF-8: {found[1]} at {place}, near {near!r}"


def is_cut_off(error: Exception, text: bytes | bytearray) -> bool:
    found = _MALFORMED.fullmatch(str(error))
    return found[1] == "invalid number" and int(found[2]) >= len(text) if found else "truncated" in str(error)


def _located(error: msgspec.ValidationError) -> tuple[str, str]:
    """The text and the place of a message such as "Expected `float`, got `str` - at `$.points[0][1]`"."""
    found = re.fullmatch(r"(.*) - at `\$\.?(.*)`", str(error), re.DOTALL)
    return (found[1], found[2]) if found else (str(error), "")


def _type_names(union: re.Match[str]) -> str:
    return " or ".join(_TYPE_NAMES.get(name, name) for name in union[1].split(" | "))


def _path(before: bytes | bytearray, typed: msgspec.json.Decoder[Any]) -> str | None:
    """The place of the value that follows this text, found by putting one there that fits nowhere."""
    for text in (before, before + b"true"):
        try:
            typed.decode(text)
        except msgspec.ValidationError as error:
            return None if text is before else _located(error)[1]
        except (msgspec.DecodeError, UnicodeDecodeError):
            continue
    return None
