"""Evaluating a model on a stream, and fitting one."""

import asyncio
import threading

import xxhash
from fastapi import Request, Response

from corestream import Evaluation
from corestream.errors import Stopped
from corestream.fits import AnyFit, Fitted, parse_fit
from corestream.queries import AnyQuery
from corestream.snapshot import Snapshot
from corestream_service.context import context_of
from corestream_service.formats.json_documents import read_document
from corestream_service.routes.common import Name, json_bytes, json_response, stream_router
from corestream_service.web.admission import read_body
from corestream_service.web.media import body_type
from corestream_service.web.openapi import request_body, schema_of

router = stream_router("Models")

_CENTERS = [[0.5, 0.5], [9.5, 9]]
_QUERIES = {
    "Gaussian mixture": {
        "type": "gmm",
        "weights": [0.5, 0.5],
        "means": _CENTERS,
        "covariances": [[[1, 0], [0, 1]], [[2, 0.5], [0.5, 1]]],
    },
    "k-means": {"type": "kmeans", "centers": _CENTERS},
    "k-center": {"type": "kcenter", "centers": _CENTERS},
}
_FITS = {
    "Gaussian mixture": {"type": "gmm", "k": 2},
    "k-means": {"type": "kmeans", "k": 2},
    "k-center": {"type": "kcenter", "k": 2},
}


@router.post(
    "/{name}/evaluate", response_model=Evaluation, openapi_extra=request_body(schema_of(AnyQuery), _QUERIES)
)
async def evaluate(request: Request, name: Name) -> Response:
    """The cost of a model on the whole stream, from every retained node."""
    context = context_of(request)
    body_type(request)
    body = await read_body(request)

    def compute(snapshot: Snapshot) -> bytes:
        return json_bytes(snapshot.evaluate(read_document(body)))

    answer = await context.reads.answer(await context.state(name), xxhash.xxh3_128_digest(body), compute)
    return json_response(answer.body)


@router.post("/{name}/fit", response_model=Fitted, openapi_extra=request_body(schema_of(AnyFit), _FITS))
async def fit(request: Request, name: Name) -> Response:
    """The best of several starts, with its cost. Evaluate takes the `model` as it is.

    The fit stops if the connection closes.
    """
    context, stop = context_of(request), threading.Event()
    body_type(request)
    body = await read_body(request)
    await context.state(name)  # Like a bad request, an unknown stream is refused without waiting in line.
    wanted = await context.pools.reads.run(lambda: parse_fit(read_document(body)))

    def compute() -> bytes:
        if stop.is_set():
            raise Stopped("the client went away before the fit began")
        return json_bytes(context.trees.snapshot(name)[1].fit(wanted, stop))

    # After the body, the only message that can come is that the client has gone.
    gone = asyncio.ensure_future(request.receive())
    gone.add_done_callback(lambda _: stop.set())
    try:
        return json_response(await context.pools.fits.run(compute))
    finally:
        gone.cancel()
