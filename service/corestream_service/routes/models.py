"""Evaluating a model on a stream, and fitting one."""

from collections.abc import Callable

import xxhash
from fastapi import Request, Response

from corestream import Evaluation, Trend
from corestream.engine.formats import QUERY_VALUES, check_numbers, occurrences, read_document
from corestream.engine.reads import FITS, QUERIES, AnyFit, AnyQuery, Fit, Fitted, SumQuery, View, parse_fit
from corestream.engine.runtime import reserve
from corestream.results import Reply
from corestream_service.context import context_of
from corestream_service.routes.answers import answer_to
from corestream_service.routes.common import Name, json_bytes, json_response, stream_router
from corestream_service.routes.ranges import Since, Until
from corestream_service.scheduling.reads import Question
from corestream_service.store import demands
from corestream_service.web.bodies import read_body
from corestream_service.web.media import body_type
from corestream_service.web.openapi import request_body, schema_of
from corestream_service.web.stalls import while_connected

router = stream_router("Models")

_SCANNED_ON_THE_LOOP = 2**18  # Bytes.
_QUERIES = {name: {"type": name, **query.example} for name, query in QUERIES.classes.items()}
_SUMS = {name: fields for name, fields in _QUERIES.items() if issubclass(QUERIES.classes[name], SumQuery)}
_FITS = {name: {"type": name, "k": 2} for name in FITS.classes}


@router.post(
    "/{name}/evaluate", response_model=Evaluation, openapi_extra=request_body(schema_of(AnyQuery), _QUERIES)
)
async def evaluate(request: Request, name: Name, since: Since = None, until: Until = None) -> Response:
    """The cost of a model on the whole stream, from every retained node."""
    return await _evaluate(request, name, since, until, _evaluation)


@router.post("/{name}/trend", response_model=Trend, openapi_extra=request_body(schema_of(AnyQuery), _SUMS))
async def trend(request: Request, name: Name, since: Since = None, until: Until = None) -> Response:
    """The cost of one model on each bucket of the stream's window, which shows drift."""
    return await _evaluate(request, name, since, until, View.trend)


def _evaluation(view: View, query: object) -> Evaluation:
    return view.snapshot().evaluate(query)


async def _evaluate(
    request: Request, name: str, since: Since, until: Until, read: Callable[[View, object], Reply]
) -> Response:
    body_type(request)
    body = await read_body(request)
    state = await context_of(request).state(name)
    digest, values = await _scan(request, body)
    question = Question(
        key=(read, digest),
        compute=lambda view: json_bytes(read(view, read_document(body))),
        demand=lambda size: size.evaluation(values, by_bucket=read is View.trend),
    )
    return json_response((await answer_to(request, state, state.span(since, until), question)).body)


@router.post("/{name}/fit", response_model=Fitted, openapi_extra=request_body(schema_of(AnyFit), _FITS))
async def fit(request: Request, name: Name, since: Since = None, until: Until = None) -> Response:
    """The best of several starts, with its cost. Evaluate takes the `model` as it is.

    The fit stops if the connection closes.
    """
    context = context_of(request)
    body_type(request)
    body = await read_body(request)
    state = await context.state(name)
    digest, values = await _scan(request, body)
    parsing = demands.document(values)

    def parse() -> Fit:
        reserve(parsing)
        return parse_fit(read_document(body))

    # Checked first, so that a bad request does not wait in line behind other fits.
    wanted = await while_connected(request, context.pools.reads.run(parse))
    question = Question(
        key=("fit", digest),
        compute=lambda view: json_bytes(view.snapshot().fit(wanted)),
        demand=lambda size: size.fit(wanted),
    )
    with context.budget.holding(int(parsing.memory)):
        return json_response((await answer_to(request, state, state.span(since, until), question)).body)


async def _scan(request: Request, body: bytearray) -> tuple[bytes, int]:
    """A JSON body's digest, and about how many values it has."""

    def scan() -> tuple[bytes, int]:
        values = occurrences(body, b",")
        check_numbers(values, QUERY_VALUES)
        return xxhash.xxh3_128_digest(body), values + 1

    return scan() if len(body) <= _SCANNED_ON_THE_LOOP else await context_of(request).pools.reads.run(scan)
