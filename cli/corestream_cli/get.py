"""`corestream get`."""

from corestream_cli.exits import UsageError
from corestream_cli.options import (
    Arguments,
    Commands,
    add_range_flags,
    add_remote_command,
    add_stream_name,
    named_stream,
    range_from,
)
from corestream_cli.outputs import EXPORT, add_output_flags, chosen_format, deliver


def add_to(commands: Commands) -> None:
    parser = add_remote_command(
        commands,
        "get",
        run,
        "show or save a stream's coreset",
        "Shows the first rows of a stream's coreset on a terminal, and writes all of it to a file or a pipe.",
    )
    add_stream_name(parser)
    parser.add_argument("--size", type=int, metavar="N", help="the most items (default: the stream's size)")
    add_output_flags(parser)
    add_range_flags(parser)


def run(arguments: Arguments) -> None:
    if (format := chosen_format(arguments)) == EXPORT:
        raise UsageError(f"a .{EXPORT} file holds a stream's whole state; write it with `corestream export`")
    with named_stream(arguments) as stream:
        deliver(stream.coreset(arguments.size, **range_from(arguments)), stream.settings, format, arguments)
