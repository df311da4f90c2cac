"""msgspec's errors, in words that name the place in the batch."""

import re
from collections.abc import Callable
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


def type_error(error: msgspec.ValidationError, settings: Settings, within: str) -> InvalidInput:
    """For JSON of another type than the field `within`, or the batch, must have."""
    text, steps = _located(error)
    path = (within, *steps) if within else steps
    code = "missing_value" if text.endswith("got `null`") else None
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", text, re.DOTALL):
        text = f"has the unknown field {shown(unknown[1])}"
    elif absent := re.fullmatch(r"Object missing required field `(.*)`", text):
        text = f"is missing the required field {absent[1]}"
    elif types := re.fullmatch(r"Expected `(.*?)`, got `(.*?)`", text):
        text = f"is {_type_names(types[2])}; it must be {_type_names(types[1])}"
    else:
        text = f"cannot be read: {text[0].lower()}{text[1:]}"
    if path:
        return InvalidInput(text, path=path, code=code)
    return InvalidInput(
        f"the JSON {text}",
        remedy=f"the stream's kind is {settings.kind}, so a batch is an object with "
        f'"{kind_for(settings).key}" and, optionally, "weights", "ids", "time" and "tags"',
    )


def syntax_error(
    error: Exception,
    text: bytes | bytearray,
    typed: msgspec.json.Decoder[Any],
    within: str,
    locate: Callable[[int], tuple[int, int]],
) -> InvalidInput:
    """For text that is not JSON. `locate` gives the line and the column of one of its bytes."""
    if isinstance(error, RecursionError):
        return InvalidInput("the JSON's lists or objects are nested too deeply")
    if isinstance(error, UnicodeDecodeError):
        return InvalidInput("the text is not valid UTF-8, which JSON must be")
    if is_cut_off(error, text):
        return InvalidInput("the JSON is cut off: it ends inside a value")
    if (found := _MALFORMED.fullmatch(str(error))) is None:
        return InvalidInput(f"the text is not valid JSON in UTF-8: {error}")
    at = int(found[2])
    at -= text[at - 1 : at] == b"-"
    place = "line {}, column {}".format(*locate(at))
    if word := _NOT_FINITE.match(text, at):
        reason = f"is {word[0].decode()}; JSON has only finite numbers"
        if steps := _path(text[:at], typed):
            return InvalidInput(reason, path=(within, *steps) if within else steps)
        return InvalidInput(f"{place} {reason}")
    near = text[max(0, at - 12) : at + 12].decode(errors="replace")
    return InvalidInput(f"the text is not valid JSON in UTF-8: {found[1]} at {place}, near {near!r}")


def is_cut_off(error: Exception, text: bytes | bytearray) -> bool:
    found = _MALFORMED.fullmatch(str(error))
    return found[1] == "invalid number" and int(found[2]) >= len(text) if found else "truncated" in str(error)


def _located(error: msgspec.ValidationError) -> tuple[str, tuple[str | int, ...]]:
    """The text and the path of a message such as "Expected `float`, got `str` - at `$.points[0][1]`"."""
    found = re.fullmatch(r"(.*) - at `\$(.*)`", str(error), re.DOTALL)
    if found is None:
        return str(error), ()
    return found[1], tuple(int(step) if step.isdecimal() else step for step in re.findall(r"\w+", found[2]))


def _type_names(union: str) -> str:
    return " or ".join(_TYPE_NAMES.get(name, name) for name in union.split(" | "))


def _path(before: bytes | bytearray, typed: msgspec.json.Decoder[Any]) -> tuple[str | int, ...] | None:
    """The path of the value that follows this text. With `true` in its place, msgspec reports the path."""
    for text in (before, before + b"true"):
        try:
            typed.decode(text)
        except msgspec.ValidationError as error:
            return None if text is before else _located(error)[1]
        except (msgspec.DecodeError, UnicodeDecodeError):
            continue
    return None
