"""`corestream push`."""

import math
from dataclasses import asdict
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from corestream.io.options import TableOptions
from corestream_cli import inputs
from corestream_cli.exits import UsageError
from corestream_cli.options import (
    Arguments,
    Commands,
    add_remote_command,
    add_settings_flags,
    add_stream_name,
    connect,
    settings_from,
)
from corestream_cli.terminal import counted, print_json, say, tell

if TYPE_CHECKING:
    from corestream_cli.uploads import Destination


def add_to(commands: Commands) -> None:
    parser = add_remote_command(
        commands,
        "push",
        run,
        "add files to a stream",
        "Adds files to a stream, which is made from the first file's numeric columns if it does not exist. "
        "The stream remembers how much of each file it has, so the same command adds no row twice: it "
        "finishes an interrupted push, and adds only the new rows of a file that has grown.",
    )
    add_stream_name(parser)
    inputs.add_files(parser)
    parser.add_argument(
        "--source",
        metavar="LABEL",
        help="remember the input by this label, not by its path; under a new label, all its rows are new",
    )
    parser.add_argument(
        "-f",
        "--follow",
        action="store_true",
        help="keep sending, each second, the new lines of one growing CSV or NDJSON file, or of a slow pipe",
    )
    inputs.add_table_flags(parser)
    add_settings_flags(parser, "settings of a new stream")


def run(arguments: Arguments) -> None:
    if "." in arguments.name and inputs.is_stored(name := arguments.name):
        raise UsageError(f"{name} is a file; give the stream's name first: corestream push NAME {name}")
    paths = inputs.checked_paths(arguments.files)
    options = inputs.table_options_from(arguments)
    if arguments.follow:
        return _follow(arguments, paths, options)

    from corestream_cli.uploads import Destination

    with connect(arguments) as client:
        destination = Destination(client, arguments.name, settings_from(arguments))
        files = []
        for path in paths:
            label = arguments.source and (
                f"{arguments.source}/{path}" if len(paths) > 1 else arguments.source
            )
            files.append(pushed := _push(destination, path, label, options))
            if not arguments.json:
                say(f"{inputs.label_of(path)}: {_outcome(pushed)}")
        info = client.stream(arguments.name).info()
    if arguments.json:
        return print_json({**dict(info), "added": sum(each["added"] for each in files), "files": files})
    return say(f"The stream {arguments.name} has {counted(info.count, 'item')}.")


def _follow(arguments: Arguments, paths: list[str], options: TableOptions) -> None:
    from corestream_cli.follow import FileFollower, PipeFollower
    from corestream_cli.uploads import Destination

    path, *others = paths
    is_file = inputs.is_stored(path)
    if others:
        raise UsageError("--follow takes one input; run one command for each")
    if arguments.source and not is_file:
        raise UsageError("--follow keeps no record of a pipe, which cannot be read again; leave out --source")
    if options.footer_rows:
        raise UsageError("an input that is followed has no end; leave out --footer-rows")
    with connect(arguments, retry_seconds=math.inf) as client:
        destination = Destination(client, arguments.name, settings_from(arguments))
        follower = (FileFollower if is_file else PipeFollower)(destination, path, arguments.source, options)
        try:
            follower.run()
        except BaseException as error:
            resume = " The same command goes on from there." * is_file
            error.add_note(f"Added {counted(follower.added, 'item')} from {inputs.label_of(path)}.{resume}")
            raise
        info = dict(destination.stream.info()) if destination.stream else {}
    if arguments.json:
        print_json({**info, "added": follower.added})
    else:
        say(f"{inputs.label_of(path)}: added {counted(follower.added, 'item')}")


def _outcome(pushed: dict[str, Any]) -> str:
    added = counted(pushed["added"], "item")
    earlier = pushed["items"] - pushed["added"]
    if not earlier:
        return f"added {added}"
    if pushed["added"]:
        return f"added {added} after the {earlier:,} of an earlier push"
    return "added nothing, as it was pushed before; --source LABEL adds it again"


def _push(destination: "Destination", path: str, label: str | None, options: TableOptions) -> dict[str, Any]:
    from corestream import InvalidInput
    from corestream_cli.growing import settled_part, without_last_item
    from corestream_cli.uploads import Upload

    with settled_part(path, options) as part, inputs.opened(path, options, part.file) as file:
        settings = destination.settings_for(file)
        chunks = file.items.chunks(settings)
        if part.growing and options.set_column is not None:
            chunks = without_last_item(chunks)
        # A file that needs other options mostly fails here, and so leaves no stream with wrong columns.
        first = list(islice(chunks, 1))
        upload = Upload(destination.create(settings), path, label, skip_late=options.skip_bad_rows)
        try:
            report = inputs.consume(path, file, chain(first, chunks), upload.take)
        except BaseException as error:
            if upload.added:
                error.add_note(
                    f"The stream has at least {counted(upload.passed - upload.skipped, 'item')} of "
                    f"{inputs.label_of(path)}. The same command adds the rest, and none twice."
                )
            raise
        if part.growing:
            tell(f"{inputs.label_of(path)}: is still growing, so its end is left for the next push")
        else:
            upload.finish()
        if upload.skipped:
            if upload.skipped == report.items:
                raise InvalidInput("every item is older than the stream's window, so none was added")
            tell(f"{inputs.label_of(path)}: skipped {counted(upload.skipped, 'late item')}")
    report.items -= upload.skipped
    report.skipped_rows += upload.skipped
    return asdict(report) | {"added": upload.added}
