"""`corestream save-model`, `models`, `delete-model` and `outliers`."""

import json
from collections.abc import Sequence

from corestream_cli import outputs
from corestream_cli.exits import UsageError
from corestream_cli.options import (
    Arguments,
    Commands,
    add_range_flags,
    add_remote_command,
    add_stream_name,
    given,
    named_stream,
    range_from,
)
from corestream_cli.queries import add_query_argument, query_from
from corestream_cli.terminal import counted, print_json, print_table, say


def add_to(commands: Commands) -> None:
    parser = add_remote_command(
        commands,
        "outliers",
        outliers,
        "list the items that cost a model most",
        "Shows the first of them on a terminal, worst first, and writes all of them to a file or a pipe.",
    )
    add_stream_name(parser)
    add_query_argument(parser)
    parser.add_argument("--top", type=int, metavar="N", help="how many (default: 100)")
    outputs.add_output_flags(parser)
    add_range_flags(parser)

    parser = add_remote_command(
        commands,
        "save-model",
        save_model,
        "keep a model with a stream",
        "Keeps a model with a stream, with the percentiles of its scores on the range. "
        "`corestream fit --save MODEL` fits and saves in one step.",
    )
    add_stream_name(parser)
    parser.add_argument("model", metavar="MODEL", help="the name to save it under")
    add_query_argument(parser)
    add_range_flags(parser)

    parser = add_remote_command(
        commands, "models", models, "list a stream's saved models, or print one as JSON"
    )
    add_stream_name(parser)
    parser.add_argument("model", nargs="?", metavar="MODEL", help="the one to print")

    parser = add_remote_command(commands, "delete-model", delete_model, "remove a saved model")
    add_stream_name(parser)
    parser.add_argument("model", metavar="MODEL", help="its name")


def outliers(arguments: Arguments) -> None:
    if (format := outputs.chosen_format(arguments)) == outputs.EXPORT:
        raise UsageError(f"a .{outputs.EXPORT} file holds a stream's whole state; name a table with -o")
    query = query_from(arguments)
    with named_stream(arguments) as stream:
        found = stream.outliers(query, **given(arguments, "top"), **range_from(arguments))
    outputs.deliver(found, stream.settings, format, arguments)


def save_model(arguments: Arguments) -> None:
    query = query_from(arguments)
    with named_stream(arguments) as stream:
        info = stream.save_model(arguments.model, query, **range_from(arguments))
    if arguments.json:
        print_json(info)
    else:
        say(f"Saved the model {info.name}, with percentiles from {counted(info.count, 'item')}.")


def models(arguments: Arguments) -> None:
    with named_stream(arguments) as stream:
        if arguments.model is not None:
            return print_json(stream.model(arguments.model))
        infos = stream.models()
    if arguments.json:
        return print_json({"models": infos})
    if not infos:
        return say("The stream has no saved models. `corestream fit --save MODEL` makes one.")
    columns: dict[str, Sequence[object]] = {
        "model": [each.name for each in infos],
        "type": [each.type for each in infos],
        "saved at": [each.saved_at.replace(microsecond=0) for each in infos],
        "items": [each.count for each in infos],
        "since": [each.since for each in infos],
        "until": [each.until for each in infos],
        "where": [each.where and json.dumps(each.where, ensure_ascii=False) for each in infos],
    }
    filled = {title: cells for title, cells in columns.items() if any(cell is not None for cell in cells)}
    return print_table(list(filled), zip(*filled.values(), strict=True))


def delete_model(arguments: Arguments) -> None:
    with named_stream(arguments) as stream:
        stream.delete_model(arguments.model)
    if arguments.json:
        print_json({"deleted": arguments.model})
    else:
        say(f"Deleted the model {arguments.model}.")
