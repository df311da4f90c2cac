"""`corestream predict`."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING

from corestream_cli import inputs, outputs
from corestream_cli.exits import UsageError
from corestream_cli.options import Arguments, Commands, add_remote_command, add_stream_name, named_stream
from corestream_cli.terminal import counted, print_json, progress, say, tell

if TYPE_CHECKING:
    import pyarrow as pa

    from corestream import ModelInfo, Predictions, Settings
    from corestream.io.rows import Rows
    from corestream.io.tables.records import Records
    from corestream_client import RemoteStream

_FORMATS = ("csv", "arrow", "parquet")


def add_to(commands: Commands) -> None:
    parser = add_remote_command(
        commands,
        "predict",
        run,
        "label a file's rows with a saved model",
        "Writes a file's rows again with three more columns: label, score and percentile. "
        "The file may have any length, and nothing is added to the stream.",
    )
    add_stream_name(parser)
    parser.add_argument("model", metavar="MODEL", help="the name of a saved model")
    parser.add_argument(
        "file", nargs="?", metavar="FILE", help="in any format that push reads; none, or -, is standard input"
    )
    outputs.add_output_flags(parser, _FORMATS)
    inputs.add_table_flags(parser)


@dataclass
class _Scorer:
    """Scores a file's chunks, all with one and the same model."""

    stream: "RemoteStream"
    model: "ModelInfo"
    items: int = 0

    def __call__(self, rows: "Rows") -> "Predictions":
        from corestream_client.predictions import ModelReplaced

        predictions = self.stream.predict(self.model.name, rows)
        if predictions.saved_at != self.model.saved_at:
            raise ModelReplaced(self.model.name)
        self.items += len(rows)
        return predictions


def run(arguments: Arguments) -> None:
    (path,) = inputs.checked_paths([arguments.file] if arguments.file else [])
    options = replace(inputs.table_options_from(arguments), reads_tags=False)
    target = arguments.output
    if (format := outputs.chosen_format(arguments) or "csv") not in _FORMATS:
        raise UsageError(f"predict writes {', '.join(_FORMATS)}; name such a file with -o")
    with named_stream(arguments) as stream, ExitStack() as stack:
        scorer = _Scorer(stream, _model_info(stream, arguments.model))
        stored = stack.enter_context(_on_disk(path))
        show = stack.enter_context(progress(inputs.label_of(path), os.path.getsize(stored)))

        def reopen() -> inputs.File:
            return stack.enter_context(inputs.opened(path, options, stack.enter_context(open(stored, "rb"))))

        file, tables = _labelled(reopen, scorer, format, show)
        first = next(tables)
        write = stack.enter_context(outputs.table_output(target, first.schema, format))
        started = time.monotonic()
        rows = 0
        for table in filter(len, chain([first], tables)):
            write(table)
            rows += len(table)
            show(file.position(), f"{counted(rows, 'row')}, {rows / (time.monotonic() - started):,.0f}/s")
    if skipped := file.items.skipped_rows:
        tell(f"{inputs.label_of(path)}: {counted(skipped, 'row')} got no prediction")
    added = first.column_names[-3:]
    if target != inputs.STANDARD and arguments.json:
        print_json(
            {"output": target, "rows": rows, "items": scorer.items, "skipped_rows": skipped, "columns": added}
        )
    elif target != inputs.STANDARD:
        say(f"Wrote {target}: {counted(rows, 'row')}, with the new columns {', '.join(added)}.")


def _model_info(stream: "RemoteStream", name: str) -> "ModelInfo":
    while True:
        for info in stream.models():
            if info.name == name:
                return info
        stream.model(name)  # It raises the service's own refusal.


@contextmanager
def _on_disk(path: str) -> Iterator[str]:
    """The path of a file with the input, which is read more than once."""
    if inputs.is_stored(path):
        yield path
        return
    with tempfile.NamedTemporaryFile() as copy, ExitStack() as stack:
        source = sys.stdin.buffer if path == inputs.STANDARD else stack.enter_context(open(path, "rb"))
        shutil.copyfileobj(source, copy)
        copy.flush()
        yield copy.name


def _labelled(
    reopen: Callable[[], inputs.File], scorer: _Scorer, format: str, show: Callable[[int, str], None]
) -> tuple[inputs.File, "Iterator[pa.Table]"]:
    """The file whose items are being read, and the output in one or more parts."""
    from corestream.io.labelling import labelled_table
    from corestream.io.tables.records import schema_of
    from corestream.io.tables.table import Table
    from corestream.queries.predict_inputs import table_settings

    settings = table_settings(scorer.stream.settings, scorer.model.columns)
    file, survey, copy = reopen(), reopen(), reopen()
    if not (
        isinstance(file.items, Table) and isinstance(survey.items, Table) and isinstance(copy.items, Table)
    ):
        return _labelled_arrays(reopen, scorer, settings, format)

    def surveyed(table: Table) -> "Iterator[Records]":
        for part in table.records(settings):
            show(survey.position(), "finding the types of its columns")
            yield part

    schema = schema_of(surveyed(survey.items), as_text=format == "csv")
    return file, labelled_table(file.items, copy.items.records(settings), schema, settings, scorer)


def _labelled_arrays(
    reopen: Callable[[], inputs.File], scorer: _Scorer, narrow: "Settings", format: str
) -> tuple[inputs.File, "Iterator[pa.Table]"]:
    from corestream.io.labelling import labelled_arrays
    from corestream.io.rows import no_rows
    from corestream.queries.predict_inputs import in_either_width

    def start(settings: "Settings") -> tuple[inputs.File, "Iterator[pa.Table]"]:
        file = reopen()
        chunks = file.items.chunks(settings)
        first = next(chunks, no_rows(settings))
        lists = format != "csv"
        return file, (
            labelled_arrays(rows, scorer.items, settings, scorer, lists) for rows in chain([first], chunks)
        )

    return in_either_width(start, scorer.stream.settings, narrow)
