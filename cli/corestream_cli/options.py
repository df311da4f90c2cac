"""Options that several commands share."""

import argparse
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from corestream_client import Client, RemoteStream

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
Arguments = argparse.Namespace

_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}


def add_command(
    commands: Commands, name: str, run: Callable[[Arguments], None], summary: str, description: str = ""
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=description or summary, allow_abbrev=False)
    parser.set_defaults(run=run)
    return parser


def add_remote_command(
    commands: Commands, name: str, run: Callable[[Arguments], None], summary: str, description: str = ""
) -> argparse.ArgumentParser:
    """A command that talks to a service."""
    parser = add_command(commands, name, run, summary, description)
    add_json_flag(parser)
    group = parser.add_argument_group("the service")
    group.add_argument("--url", help="its address (default: CORESTREAM_URL, or http://127.0.0.1:8000)")
    group.add_argument(
        "--token", help="its bearer token (default: CORESTREAM_TOKEN, which others cannot see)"
    )
    group.add_argument(
        "--retry-seconds",
        type=_seconds,
        metavar="N",
        help="how long to outwait a restart (default: 120, or for ever with --follow)",
    )
    return parser


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")


def add_stream_name(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the stream")


def connect(arguments: Arguments, retry_seconds: float = 120) -> "Client":
    """`retry_seconds` is the default of that flag."""
    from corestream_client import Client

    if arguments.retry_seconds is not None:
        retry_seconds = arguments.retry_seconds
    return Client(arguments.url, arguments.token, retry_seconds=retry_seconds)


@contextmanager
def named_stream(arguments: Arguments) -> "Iterator[RemoteStream]":
    with connect(arguments) as client:
        yield client.stream(arguments.name)


def add_range_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--where",
        action="append",
        metavar="TAG:VALUE",
        help="only the items with this value; repeat it for more values, or for more tags that must match",
    )
    group = parser.add_argument_group("for a stream with a window")
    group.add_argument("--since", metavar="TIME", help="such as -1h, 2030-05-01T12:00:00Z or Unix seconds")
    group.add_argument("--until", metavar="TIME", help="the end of the range, which is left out")


def range_from(arguments: Arguments) -> dict[str, Any]:
    from corestream.data.where import parse_terms

    return {"since": arguments.since, "until": arguments.until, "where": parse_terms(arguments.where)}


def add_by_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--by", metavar="TAG", help="also give the cost and the shares for each value of this tag"
    )


def json_value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not JSON: {error}") from None


def _names(text: str) -> list[str]:
    from corestream.io.options import parse_names

    try:
        return list(parse_names(text))
    except ValueError as expected:
        raise argparse.ArgumentTypeError(f"{text!r} is not {expected}") from None


def _seconds(text: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,12})([smhd]?)", text.strip().lower(), re.ASCII)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration such as 90, 15m, 1h or 7d")
    return int(match[1]) * _UNIT_SECONDS[match[2]]


_SWITCH = {"action": "store_const", "const": True}
_SETTINGS: dict[str, tuple[dict[str, Any], str]] = {
    "kind": ({}, "points (the default), incomplete_points, point_sets or line_sets"),
    "tags": ({"type": _names, "metavar": "A,B"}, "further columns that travel with each item, as labels"),
    "size": ({"type": int, "metavar": "N"}, "items in the coreset (default: 2000)"),
    "k": ({"type": int, "metavar": "N"}, "the number of centres that it is tuned for (default: 10)"),
    "method": ({}, "cells (the default), projective, dense, sensitivity or uniform"),
    "epsilon": (
        {"type": float, "metavar": "X"},
        "in place of --size: the relative error to choose sizes for",
    ),
    "delta": ({"type": float, "metavar": "X"}, "with --epsilon: the probability of a larger error"),
    "seed": ({"type": int, "metavar": "N"}, "of the sampling (default: 0)"),
    "set_size": ({"type": int, "metavar": "N"}, "sets: the most lines or points in one"),
    "colored": (_SWITCH, "point-sets: a point's position in its set is its colour"),
    "levels": ({"type": json_value, "metavar": "JSON"}, 'incomplete points: such as {"rooms": [1, 2, 3]}'),
    "metric": ({}, "euclidean (the default), or cosine to scale each row to length 1"),
    "covariance": (
        {"action": argparse.BooleanOptionalAction},
        "keep the exact covariance (default: up to 128 columns)",
    ),
    "retain": (_SWITCH, "keep the raw items, so that items can be deleted"),
}
_WINDOW: dict[str, tuple[dict[str, Any], str]] = {
    "bucket_seconds": (
        {"type": _seconds, "metavar": "N"},
        "keep a window, in buckets this long, as 60 or 1h",
    ),
    "keep_buckets": ({"type": int, "metavar": "N"}, "keep a window of this many buckets"),
}


def add_settings_flags(parser: argparse.ArgumentParser, title: str) -> None:
    group = parser.add_argument_group(title)
    for name, (options, text) in (_SETTINGS | _WINDOW).items():
        group.add_argument(f"--{name.replace('_', '-')}", *["-k"] * (name == "k"), help=text, **options)


def settings_from(arguments: Arguments) -> dict[str, Any]:
    """The settings that were given."""
    window = given(arguments, *_WINDOW)
    # Without a column that names sets, each row is a set.
    lone = arguments.kind in ("line_sets", "point_sets") and vars(arguments).get("set_column", "") is None
    return (
        ({"set_size": 1} if lone else {})
        | given(arguments, *_SETTINGS)
        | ({"window": window} if window else {})
    )


def given(arguments: Arguments, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}
