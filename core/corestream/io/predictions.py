"""Predictions in each format of a reply. A table has a row for each item, in the batch's order."""

import io
from datetime import datetime
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from corestream.results import Predictions
from corestream.validation.times import rfc3339
from corestream.work import checkpoint

PREDICTED_COLUMNS = ("label", "score", "percentile")

# All numbers at once would hold the GIL for seconds.
_NUMBERS_PER_BLOCK = 2**15


class PredictionsJson(msgspec.Struct):
    """What a saved model says of each item. `percentiles` is null if the stream was empty at `saved_at`."""

    labels: list[int]
    scores: list[float]
    percentiles: list[float] | None
    saved_at: datetime


def write_predictions(predictions: Predictions, format: str) -> bytes:
    if format == "json":
        percentiles = predictions.percentiles
        reply = PredictionsJson(
            _json_list(predictions.labels),
            _json_list(predictions.scores),
            None if percentiles is None else _json_list(percentiles),
            predictions.saved_at,
        )
        return msgspec.json.encode(reply)
    saved_at = rfc3339(predictions.saved_at)
    if format == "npz":
        fields: dict[str, Any] = vars(predictions) | {"saved_at": saved_at}
        np.savez(file := io.BytesIO(), **{name: each for name, each in fields.items() if each is not None})
        return file.getvalue()

    import pyarrow as pa

    from corestream.io.arrow.table_writer import table_writer

    table = pa.table(predicted_columns(predictions), PREDICTED_COLUMNS, metadata={"saved_at": saved_at})
    with table_writer(file := io.BytesIO(), table.schema, format) as write:
        write(table)
    return file.getvalue()


def read_predictions(body: bytes) -> Predictions:
    """From npz."""
    with np.load(io.BytesIO(body), allow_pickle=False) as arrays:
        saved_at = datetime.fromisoformat(arrays["saved_at"].item())
        return Predictions(arrays["labels"], arrays["scores"], arrays.get("percentiles"), saved_at)


def joined_predictions(parts: list[Predictions]) -> Predictions:
    """Of one or more batches, by the same model."""
    if len(parts) == 1:
        return parts[0]
    percentiles = [part.percentiles for part in parts if part.percentiles is not None]
    return Predictions(
        np.concatenate([part.labels for part in parts]),
        np.concatenate([part.scores for part in parts]),
        np.concatenate(percentiles) if percentiles else None,
        parts[0].saved_at,
    )


def predicted_columns(predictions: Predictions) -> list[Any]:
    """Arrow arrays, in the order of PREDICTED_COLUMNS."""
    import pyarrow as pa

    percentiles = predictions.percentiles
    last = pa.nulls(len(predictions), pa.float64()) if percentiles is None else pa.array(percentiles)
    return [pa.array(predictions.labels, pa.int64()), pa.array(predictions.scores), last]


def _json_list(numbers: NDArray[Any]) -> list[Any]:
    """A long list has, in place of its numbers, the JSON of a block of them at a time."""
    if len(numbers) <= _NUMBERS_PER_BLOCK:
        return list(numbers.tolist())
    blocks = []
    for start in range(0, len(numbers), _NUMBERS_PER_BLOCK):
        checkpoint()
        blocks.append(
            msgspec.Raw(msgspec.json.encode(numbers[start : start + _NUMBERS_PER_BLOCK].tolist())[1:-1])
        )
    return blocks
