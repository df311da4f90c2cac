"""`corestream push`."""

from contextlib import suppress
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
    from corestream_client import Client, RemoteStream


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
    inputs.add_table_flags(parser)
    add_settings_flags(parser, "settings of a new stream")


def run(arguments: Arguments) -> None:
    if "." in arguments.name and inputs.is_stored(name := arguments.name):
        raise UsageError(f"{name} is a file; give the stream's name first: corestream push NAME {name}")
    paths = inputs.checked_paths(arguments.files)
    options = inputs.table_options_from(arguments)
    with connect(arguments) as client:
        pusher = _Pusher(client, arguments.name, settings_from(arguments), options)
        files = []
        for path in paths:
            label = arguments.source and (
                f"{arguments.source}/{path}" if len(paths) > 1 else arguments.source
            )
            files.append(pushed := pusher.push(path, label))
            if not arguments.json:
                say(f"{inputs.label_of(path)}: {_outcome(pushed)}")
        info = client.stream(arguments.name).info()
    if arguments.json:
        print_json({**dict(info), "added": sum(each["added"] for each in files), "files": files})
    else:
        say(f"The stream {arguments.name} has {counted(info.count, 'item')}.")


def _outcome(pushed: dict[str, Any]) -> str:
    added = counted(pushed["added"], "item")
    earlier = pushed["items"] - pushed["added"]
    if not earlier:
        return f"added {added}"
    if pushed["added"]:
        return f"added {added} after the {earlier:,} of an earlier push"
    return "added nothing, as it was pushed before; --source LABEL adds it again"


class _Pusher:
    def __init__(self, client: "Client", name: str, chosen: dict[str, Any], options: TableOptions) -> None:
        from corestream_client import NotFound

        self._client = client
        self._name = name
        self._chosen = chosen
        self._options = options
        self._stream: RemoteStream | None = None
        with suppress(NotFound):
            self._stream = client.stream(name)
        if self._stream is not None and chosen:  # The service names a setting that differs.
            stored = self._stream.settings.model_dump(exclude_none=True)
            if "window" in chosen:
                chosen = chosen | {"window": stored.get("window", {}) | chosen["window"]}
            client.create(name, **(stored | chosen))

    def push(self, path: str, label: str | None) -> dict[str, Any]:
        from corestream import InvalidInput
        from corestream_cli.growing import settled_part, without_last_item
        from corestream_cli.uploads import Upload

        options = self._options
        with settled_part(path, options) as part, inputs.opened(path, options, part.file) as file:
            settings = self._stream.settings if self._stream else inputs.settings_for(file, self._chosen)
            chunks = file.items.chunks(settings)
            if part.growing and options.set_column is not None:
                chunks = without_last_item(chunks)
            # A file that needs other options mostly fails here, and so leaves no stream with wrong columns.
            first = list(islice(chunks, 1))
            if self._stream is None:
                self._stream = self._client.create(self._name, **settings.model_dump(exclude_none=True))
                tell(f"Made the stream {self._name}, with {inputs.columns_of(settings)}.")
            upload = Upload(self._stream, path, label, skip_late=options.skip_bad_rows)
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
