"""Scoring items with a saved model. Nothing is stored."""

from fastapi import Request, Response

from corestream.engine.formats import (
    MEDIA_TYPES,
    TABLES,
    BodyReader,
    write_predictions,
)
from corestream.engine.reads import Predictor, refuse_skipping
from corestream.engine.runtime import reserve
from corestream_service.context import context_of
from corestream_service.routes.batches import BATCH_BODY, TABLE_PARAMETERS, body_reader
from corestream_service.routes.common import Name, stream_router
from corestream_service.routes.formats import PREDICTIONS_CONTENT, Format
from corestream_service.routes.saving import ModelName
from corestream_service.store import demands
from corestream_service.web.admission import claim_of
from corestream_service.web.bodies import read_body
from corestream_service.web.media import output_name
from corestream_service.web.stalls import while_connected

router = stream_router("Saved models")

# A hand-over to a thread would cost more than a prediction of this size, which takes at most a millisecond.
_LOOP_BYTES = 16_384
_LOOP_WORK = 2e6
_LOOP_FORMATS = ("json", "npy")


@router.post(
    "/{name}/models/{model}/predict",
    responses={200: {"content": PREDICTIONS_CONTENT}},
    openapi_extra={"parameters": TABLE_PARAMETERS, **BATCH_BODY},
)
async def predict(request: Request, name: Name, model: ModelName, format: Format = None) -> Response:
    """Each item's label, score and percentile, in the order of the batch. A table's columns go by name."""
    context = context_of(request)
    format = output_name(request, format)
    reader = body_reader(request, ignored="format")
    refuse_skipping(reader.options)
    body = await read_body(request)
    state = await context.state(name)
    ready = context.trees.saved_models(state).ready_predictor(model)

    def answer() -> bytes:
        predictor = ready or context.trees.with_saved_models(state, lambda saved: saved.predictor(model))
        reserve(demands.parsing(len(body)))
        if reader.format in TABLES:
            values = reader.rows(body, predictor.table_settings).values
        else:
            values = predictor.read_array(lambda settings: reader.rows(body, settings).values)
        reserve(demands.predicting(state.scheme, len(values), predictor.work_per_item, format))
        return write_predictions(predictor.predict(values), format)

    if ready and format == "json" and _is_instant(ready, reader, len(body)):
        reply = answer()
    else:
        reply = await while_connected(request, context.pools.reads.run(answer))
        claim_of(request).hold_reply(reply)
    return Response(reply, media_type=MEDIA_TYPES[format])


def _is_instant(predictor: Predictor, reader: BodyReader, size: int) -> bool:
    most_items = size / predictor.table_settings.dim  # A number takes at least a byte.
    is_small = size <= _LOOP_BYTES and most_items * predictor.work_per_item <= _LOOP_WORK
    return is_small and predictor.is_compiled and reader.format in _LOOP_FORMATS
