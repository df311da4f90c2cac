"""`corestream export` and `merge`."""

import sys
from pathlib import Path

from corestream_cli import inputs, outputs
from corestream_cli.exits import UsageError
from corestream_cli.options import (
    Arguments,
    Commands,
    add_remote_command,
    add_stream_name,
    connect,
    named_stream,
)
from corestream_cli.terminal import counted, print_json, say, tell


def add_to(commands: Commands) -> None:
    parser = add_remote_command(
        commands, "export", export, "save a stream's whole state, to merge or as a backup"
    )
    add_stream_name(parser)
    parser.add_argument(
        "-o", "--output", default=inputs.STANDARD, metavar="FILE", help="such as NAME.corestream"
    )

    parser = add_remote_command(
        commands,
        "merge",
        merge,
        "fold exports or other streams into a stream",
        "Folds exports or other streams into a stream, which is made with the first one's settings if it "
        "does not exist. A newer state of a source replaces its earlier one, so no row counts twice.",
    )
    add_stream_name(parser)
    parser.add_argument(
        "files", nargs="*", metavar="FILE", help="from `export` or `reduce`; - is standard input"
    )
    parser.add_argument(
        "--from", dest="streams", nargs="+", default=[], metavar="STREAM", help="streams of the service"
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="let a source replace a copy of it that has gone another way"
    )


def export(arguments: Arguments) -> None:
    if arguments.output == inputs.STANDARD and arguments.json:
        raise UsageError("--json and the export both want standard output; add -o FILE")
    if arguments.output.lower().endswith(".gz"):
        raise UsageError(f"merge reads an export as it is; name it like {arguments.name}.{outputs.EXPORT}")
    outputs.check_output(arguments.output, binary=True)
    with named_stream(arguments) as stream:
        size = stream.export_to(
            sys.stdout.buffer if arguments.output == inputs.STANDARD else arguments.output
        )
    if arguments.json:
        print_json({"output": arguments.output, "bytes": size})
    elif arguments.output != inputs.STANDARD:
        say(f"Wrote {arguments.output}: {counted(size, 'byte')}.")


def merge(arguments: Arguments) -> None:
    from corestream import Settings
    from corestream.trees.export_reader import settings_of
    from corestream_client import NotFound, RemoteStream
    from corestream_client.exports import mapped

    paths = inputs.checked_paths(arguments.files) if arguments.files or not arguments.streams else []
    with connect(arguments) as client:
        others = [client.stream(name) for name in arguments.streams]

        def target(settings: Settings) -> RemoteStream:
            try:
                return client.stream(arguments.name)
            except NotFound:
                stream = client.create(arguments.name, **settings.model_dump(exclude_none=True))
                tell(f"Made the stream {stream.name}, with {inputs.columns_of(settings)}.")
                return stream

        receipts = []
        for path in paths:
            with inputs.blamed(path):
                data = mapped(sys.stdin.buffer if path == inputs.STANDARD else Path(path))
                receipts.append(target(settings_of(data)).merge(data, overwrite=arguments.overwrite))
        if others:
            receipts.append(target(others[0].settings).merge(*others, overwrite=arguments.overwrite))
    total = receipts[-1].model_copy(update={"accepted": sum(each.accepted for each in receipts)})
    if arguments.json:
        print_json(total)
    else:
        say(f"Merged {counted(total.accepted, 'item')}. The stream {arguments.name} has {total.count:,}.")
