"""`corestream reduce`."""

import os
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

from corestream.io.options import TableOptions
from corestream_cli import inputs, outputs
from corestream_cli.exits import UsageError
from corestream_cli.options import (
    Arguments,
    Commands,
    add_command,
    add_json_flag,
    add_settings_flags,
    settings_from,
)
from corestream_cli.terminal import counted, print_json, progress, say, tell

if TYPE_CHECKING:
    from corestream import Stream
    from corestream.data.items import Batch
    from corestream.io.rows import Rows
    from corestream.methods.scheme import Scheme


def add_to(commands: Commands) -> None:
    parser = add_command(
        commands,
        "reduce",
        run,
        "turn files into a coreset file, with no service",
        "Turns files of any size into one coreset, in a fixed amount of memory and with no service. The "
        f"first file's numeric columns are the coordinates. An output named *.{outputs.EXPORT} holds the "
        "whole summary, which `corestream merge` adds to a stream.",
    )
    inputs.add_files(parser)
    outputs.add_output_flags(parser, (*outputs.FORMATS, outputs.EXPORT))
    add_json_flag(parser)
    parser.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="reduce each file on a worker of this Dask cluster, which must see it",
    )
    inputs.add_table_flags(parser)
    add_settings_flags(parser, "settings")


def run(arguments: Arguments) -> None:
    paths = inputs.checked_paths(arguments.files)
    options = inputs.table_options_from(arguments)
    format = outputs.chosen_format(arguments)
    output = arguments.output
    chosen = settings_from(arguments)
    if inputs.is_stored(output) and any(
        inputs.is_stored(path) and os.path.samefile(path, output) for path in paths
    ):
        raise UsageError(f"{output} is an input, and the coreset would replace it")
    if arguments.scheduler:
        stream = _reduce_on_cluster(arguments.scheduler, paths, options, chosen)
        more = {}
    else:
        stream, reports = _reduce_here(paths, options, chosen)
        more = {"files": list(map(asdict, reports))}
    if format != outputs.EXPORT:
        return outputs.deliver(stream.coreset(), stream.settings, format, arguments, **more)
    outputs.write(output, stream.export())
    if output != inputs.STANDARD and arguments.json:
        print_json({"output": output, **dict(stream.info()), **more})
    elif output != inputs.STANDARD:
        say(f"Wrote {output}: the summary of {counted(stream.info().count, 'item')}.")
    return None


def _new_stream(file: inputs.File, chosen: dict[str, Any]) -> "Stream":
    from corestream import Stream

    settings = inputs.settings_for(file, chosen)
    tell(f"Reducing {inputs.columns_of(settings)}.")
    return Stream(**settings.model_dump(exclude_none=True))


def _reduce_here(
    paths: list[str], options: TableOptions, chosen: dict[str, Any]
) -> "tuple[Stream, list[inputs.Report]]":
    stream = None
    reports = []
    for path in paths:
        with inputs.opened(path, options) as file:
            stream = stream or _new_stream(file, chosen)
            reports.append(
                inputs.consume(path, file, file.items.chunks(stream.settings), partial(_add, stream))
            )
    assert stream is not None, "there is at least one path"
    return stream, reports


def _add(stream: "Stream", rows: "Rows") -> None:
    stream.add(rows)


def _reduce_on_cluster(
    address: str, paths: list[str], options: TableOptions, chosen: dict[str, Any]
) -> "Stream":
    if not all(map(inputs.is_stored, paths)):
        raise UsageError("--scheduler needs files, as a worker cannot read a pipe of this process")
    try:
        from distributed import Client

        from corestream.dask import reduce_parts
    except ImportError:
        raise UsageError("--scheduler needs Dask: pip install 'corestream[dask]'") from None
    with inputs.opened(paths[0], options) as file:
        settings = _new_stream(file, chosen).settings
    readers = [partial(_batches, os.path.abspath(path), options) for path in paths]
    try:
        cluster = Client(address, set_as_default=False)
    except ValueError as error:
        raise UsageError(
            f"--scheduler is {address!r}, not an address like tcp://host:8786: {error}"
        ) from None
    with cluster, progress(counted(len(paths), "file")):
        return reduce_parts(readers, settings, cluster)


def _batches(path: str, options: TableOptions, scheme: "Scheme") -> "Iterator[Batch]":
    with inputs.opened(path, options) as file:
        for rows in file.items.chunks(scheme.settings):
            yield rows.batch(scheme.settings)
