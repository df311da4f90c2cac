"""`corestream list`, `show`, `delete` and `delete-items`."""

import re
import sys
import warnings
from typing import Any

from corestream_cli.exits import UsageError
from corestream_cli.groups import print_tag_counts, tell_estimates
from corestream_cli.options import (
    Arguments,
    Commands,
    add_range_flags,
    add_remote_command,
    add_stream_name,
    connect,
    named_stream,
    range_from,
)
from corestream_cli.terminal import counted, print_fields, print_json, print_table, say, tell


def add_to(commands: Commands) -> None:
    add_remote_command(commands, "list", list_streams, "list the streams")

    parser = add_remote_command(commands, "show", show, "show a stream's settings and exact statistics")
    add_stream_name(parser)
    add_range_flags(parser)

    parser = add_remote_command(commands, "delete", delete, "delete a stream and all its items")
    add_stream_name(parser)
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask, as it would on a terminal")

    parser = add_remote_command(
        commands, "delete-items", delete_items, "delete items of a stream that retains them"
    )
    add_stream_name(parser)
    parser.add_argument("--ids", nargs="+", metavar="ID", help='by id; 7 stands for both 7 and "7"')
    parser.add_argument("--indices", nargs="+", type=int, metavar="N", help="by index, as a coreset gives it")


def list_streams(arguments: Arguments) -> None:
    with connect(arguments) as client, warnings.catch_warnings(record=True, action="always") as remarks:
        streams = client.streams()
    tell(*(f"corestream: {remark.message}" for remark in remarks))
    if arguments.json:
        print_json({"streams": streams})
    elif not streams:
        tell("There are no streams yet. `corestream push NAME FILE` makes one.")
    else:
        print_table(
            ["name", "kind", "columns", "size", "count", "total weight", "version"],
            (
                [
                    each.name,
                    each.settings.kind,
                    each.settings.dim,
                    each.settings.size,
                    each.count,
                    each.total_weight,
                    each.version,
                ]
                for each in streams
            ),
        )


def show(arguments: Arguments) -> None:
    with named_stream(arguments) as stream:
        summary, settings = stream.summary(**range_from(arguments)), stream.settings
    if arguments.json:
        return print_json({"name": stream.name, "settings": settings, **dict(summary)})
    plain = settings.model_dump(exclude={"columns", "dim", "tags"}, exclude_none=True)
    totals = summary.model_dump(include={"version", "count", "total_weight", "since", "until"})
    print_fields(totals | {name: value for name, value in plain.items() if value is not False})
    absent = [None] * settings.dim
    deviation = [None if each is None else each**0.5 for each in summary.variance or absent]
    columns: dict[str, Any] = {
        "mean": summary.mean,
        "deviation": deviation,
        "min": summary.min,
        "max": summary.max,
    }
    columns |= {"known": summary.known} if summary.known else {}
    print()
    print_table(
        ["column", *columns],
        zip(settings.labels, *(each or absent for each in columns.values()), strict=True),
    )
    print_tag_counts(summary)
    return tell_estimates(summary.estimates)


def delete(arguments: Arguments) -> None:
    if not arguments.yes and sys.stdin.isatty() and sys.stderr.isatty():
        print(f"Delete the stream {arguments.name!r} for good? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise KeyboardInterrupt
    with connect(arguments) as client:
        client.delete(arguments.name)
    if arguments.json:
        print_json({"deleted": arguments.name})
    else:
        say(f"Deleted the stream {arguments.name}.")


def delete_items(arguments: Arguments) -> None:
    if (arguments.ids is None) == (arguments.indices is None):
        raise UsageError("give either --ids or --indices")
    ids = arguments.ids and [*arguments.ids, *map(int, filter(_is_integer, arguments.ids))]
    with named_stream(arguments) as stream:
        result = stream.delete_items(ids, arguments.indices)
    if arguments.json:
        print_json(result)
    else:
        say(f"Deleted {counted(result.deleted, 'item')}. The stream {stream.name} has {result.count:,}.")


def _is_integer(text: str) -> bool:
    return bool(re.fullmatch(r"0|-?[1-9][0-9]{0,19}", text)) and -(2**63) <= int(text) < 2**64
