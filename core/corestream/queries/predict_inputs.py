"""Reading the items that a saved model is to score. The library, the service and the client all do it so."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from typing import Any, TypeVar

from corestream.arrays import Reals
from corestream.errors import InvalidInput
from corestream.io.inputs import Input, is_input, refuse_options
from corestream.io.options import TableOptions, keyword_options
from corestream.io.rows import Rows
from corestream.kinds import kind_for
from corestream.queries.columns import match_columns
from corestream.settings import Settings

T = TypeVar("T")


def table_settings(settings: Settings, columns: list[str] | None) -> Settings:
    """How to read a table for a model with these columns: it needs only those."""
    if settings.columns is None:  # A model with fewer columns then has positions, which are no names.
        has_names = columns is not None and len(columns) == settings.dim
        return settings.model_copy(update={"columns": columns}) if has_names else settings
    match = match_columns(columns, settings)
    return settings if match is None or match.settings.dim == settings.dim else match.settings


def in_either_width(read: Callable[[Settings], T], first: Settings, second: Settings) -> T:
    """What `read` gives for items without names, which have the stream's columns or only the model's."""
    refusals = {}
    for settings in (first, second):
        try:
            return read(settings)
        except InvalidInput as error:
            if error.code != "wrong_width" or first.dim == second.dim:
                raise
            refusals[settings.dim] = error
    raise refusals[max(refusals)].replace(remedy=f"give those, or only the model's {min(refusals)}")


def refuse_skipping(options: TableOptions) -> None:
    if options.skip_bad_rows:
        raise InvalidInput(
            f"{options.spell('skip_bad_rows')} would put the predictions out of step with the rows",
            remedy="drop the bad rows first, or use `corestream predict`, which leaves their cells empty",
        )


def chunks_to_predict(
    items: Any, stream: Settings, model: Settings, sets: str | None, options: Mapping[str, Any]
) -> Iterator[Reals]:
    """Checked values of whatever `add` takes, in one or more chunks. `model` is from `table_settings`."""
    if isinstance(items, Rows):  # A chunk from a reader, which is already checked.
        yield items.values
        return
    if not is_input(items, stream):
        refuse_options(sets, options)
        yield in_either_width(lambda settings: kind_for(settings).values(items), stream, model)
        return
    refuse_skipping(keyword_options(options))

    def start(settings: Settings) -> tuple[Reals, Generator[Rows, None, None]]:
        chunks = iter(Input(items, settings, None, None, None, sets, options, reads_tags=False))
        return next(chunks).values, chunks

    # Only a file of arrays can have the wrong width, and that can be opened again.
    first, chunks = in_either_width(start, model, stream)
    with closing(chunks):
        yield first
        yield from (rows.values for rows in chunks)
