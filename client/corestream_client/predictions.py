"""Items on their way to a saved model, as one request or several."""

import math
from collections.abc import Mapping
from typing import Any

from corestream import Predictions, Settings, TooLarge
from corestream.errors import shown
from corestream.io.inputs import is_input
from corestream.io.predictions import joined_predictions, read_predictions
from corestream.io.rows import Rows
from corestream.results import ModelInfo, ModelList
from corestream.validation.names import checked_name
from corestream_client.bodies import body_of, items_per_part, select_rows, spooled
from corestream_client.errors import Conflict
from corestream_client.links import StreamLink, path_step
from corestream_client.session import Call


class ModelReplaced(Conflict):
    """The model was replaced between two requests of one prediction."""

    def __init__(self, model: str) -> None:
        super().__init__(
            f"the model {shown(model)} was replaced during the prediction", remedy="run it again"
        )


async def predict(
    link: StreamLink, model: str, items: Any, sets: str | None, options: Mapping[str, Any]
) -> Predictions:
    """All items are checked first, and one and the same model scores them all."""
    from corestream.queries.predict_inputs import chunks_to_predict, table_settings
    from corestream.queries.references import saved_name

    model = saved_name(model) or checked_name("model", model)
    stream = link.settings
    # Only the model can say which columns a table needs, or whether a narrow array will do.
    info = await model_info(link, model) if is_input(items, stream) or not _has_width(items, stream) else None
    settings = table_settings(stream, info.columns if info else None)
    rows = await link.session.runtime.compute(
        lambda: spooled(map(Rows, chunks_to_predict(items, stream, settings, sets, options)))
    )
    while True:
        try:
            found = await predict_rows(link, model, rows)
        except ModelReplaced:
            continue
        if (
            info
            and found.saved_at != info.saved_at
            and (await model_info(link, model)).columns != info.columns
        ):
            raise ModelReplaced(model)
        return found


async def model_info(link: StreamLink, model: str) -> ModelInfo:
    while True:
        for info in (await link.ask(Call("GET", f"{link.path}/models"), ModelList)).models:
            if info.name == model:
                return info
        await link.send(Call("GET", model_path(link, model)))  # It raises the service's own refusal.


async def predict_rows(link: StreamLink, model: str, rows: Rows) -> Predictions:
    """Sends checked rows in parts that fit the service's limits."""
    step = items_per_part(link.kind)
    parts: list[Predictions] = []
    done = 0
    while done < len(rows) or not parts:
        part = select_rows(rows, slice(done, done + step))
        media_type, body = body_of(Rows(part.values), link.kind)
        path = f"{model_path(link, model)}/predict"
        try:
            response = await link.send(
                Call("POST", path, {"format": "npz"}, body=body, media_type=media_type)
            )
        except TooLarge:
            if len(part) <= 1:
                raise
            step = math.ceil(len(part) / 2)
            continue
        parts.append(read_predictions(response.content))
        if parts[-1].saved_at != parts[0].saved_at:
            raise ModelReplaced(model)
        done += len(part)
    return joined_predictions(parts)


def model_path(link: StreamLink, model: str) -> str:
    return f"{link.path}/models/{path_step(model)}"


def _has_width(items: Any, settings: Settings) -> bool:
    """Whether this is plainly an array, or a list of rows, with all the stream's columns; or is checked."""
    if isinstance(items, Rows):
        return True
    if isinstance(items, list | tuple) and items and settings.set_size is None:
        return isinstance(items[0], list | tuple) and len(items[0]) == settings.dim
    return bool(getattr(items, "shape", ())[-1:] == (settings.dim,))
