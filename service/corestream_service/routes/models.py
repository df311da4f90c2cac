"""Evaluating a model on a stream, and fitting one."""

import asyncio
import threading
from collections.abc import Awaitable, Callable

import xxhash
from fastapi import Request, Response
from starlette.requests import ClientDisconnect

from corestream import Evaluation, Trend
from corestream.io.json.documents import read_document
from corestream.queries import FITS, QUERIES, Fitted, parse_fit
from corestream.queries.base import AnyQuery, SumQuery
from corestream.queries.fit import AnyFit
from corestream.reads.view import View
from corestream.results import Reply
from corestream_service.context import context_of
from corestream_service.routes.common import Name, json_bytes, json_response, stream_router
from corestream_service.routes.ranges import Since, Until
from corestream_service.scheduling.reads import Answer
from corestream_service.web.admission import read_body
from corestream_service.web.media import body_type
from corestream_service.web.openapi import request_body, schema_of

router = stream_router("Models")

_QUERIES = {name: {"type": name, **query.example} for name, query in QUERIES.classes.items()}
_SUMS = {name: fields for name, fields in _QUERIES.items() if issubclass(QUERIES.classes[name], SumQuery)}
_FITS = {name: {"type": name, "k": 2} for name in FITS.classes}


@router.post(
    "/{name}/evaluate", response_model=Evaluation, openapi_extra=request_body(schema_of(AnyQuery), _QUERIES)
)
async def evaluate(request: Request, name: Name, since: Since = None, until: Until = None) -> Response:
    """The cost of a model on the whole stream, from every retained node."""
    return await _priced(request, name, since, until, _evaluation)


@router.post("/{name}/trend", response_model=Trend, openapi_extra=request_body(schema_of(AnyQuery), _SUMS))
async def trend(request: Request, name: Name, since: Since = None, until: Until = None) -> Response:
    """The cost of one model on each bucket of the stream's window, which shows drift."""
    return await _priced(request, name, since, until, View.trend)


def _evaluation(view: View, query: object) -> Evaluation:
    return view.snapshot().evaluate(query)


async def _priced(
    request: Request, name: str, since: Since, until: Until, price: Callable[[View, object], Reply]
) -> Response:
    context = context_of(request)
    body_type(request)
    body = await read_body(request)

    def compute(view: View) -> bytes:
        return json_bytes(price(view, read_document(body)))

    state, question = await context.state(name), (price, xxhash.xxh3_128_digest(body))
    answer = await context.reads.answer(
        context.pools.reads, state, state.span(since, until), question, compute
    )
    return json_response(answer.body)


@router.post("/{name}/fit", response_model=Fitted, openapi_extra=request_body(schema_of(AnyFit), _FITS))
async def fit(request: Request, name: Name, since: Since = None, until: Until = None) -> Response:
    """The best of several starts, with its cost. Evaluate takes the `model` as it is.

    The fit stops if the connection closes.
    """
    context, stop = context_of(request), threading.Event()
    body_type(request)
    body = await read_body(request)
    state = await context.state(name)
    # Checked here, so that a bad request does not wait in line behind other fits.
    wanted = await context.pools.reads.run(lambda: parse_fit(read_document(body)))

    def compute(view: View) -> bytes:
        return json_bytes(view.snapshot().fit(wanted, stop))

    question = ("fit", xxhash.xxh3_128_digest(body))
    fitting = context.reads.answer(
        context.pools.fits, state, state.span(since, until), question, compute, stop
    )
    return json_response((await _while_connected(request, fitting)).body)


async def _while_connected(request: Request, work: Awaitable[Answer]) -> Answer:
    """Cancels the work if the client hangs up, which is the only message that can follow a body."""
    working, gone = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, gone], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        gone.cancel()
