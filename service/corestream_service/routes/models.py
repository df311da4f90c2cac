"""Evaluating a model on a stream, and fitting one."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

from fastapi import Query, Request, Response
from pydantic_core import from_json

from corestream import Evaluation, Trend
from corestream.engine.formats import read_document
from corestream.engine.reads import (
    FITS,
    QUERIES,
    AnyFit,
    Fit,
    Fitted,
    SavedModels,
    SumQuery,
    View,
    parse_fit,
)
from corestream.engine.runtime import Watcher, reserve, watched_by
from corestream.engine.validation import checked_name
from corestream.results import Reply
from corestream_service.context import context_of
from corestream_service.routes.answers import answer_to
from corestream_service.routes.common import Name, NameText, json_bytes, json_response, stream_router
from corestream_service.routes.events import EVENT_STREAM
from corestream_service.routes.progress import reply_with_progress
from corestream_service.routes.queries import (
    QUERY_BODY,
    QUERY_EXAMPLES,
    QUERY_SCHEMA,
    read_model_body,
    read_query,
    scan,
)
from corestream_service.routes.ranges import By, Since, Terms, Until, where_of
from corestream_service.routes.saved_models import save_with_scores
from corestream_service.scheduling.reads import Question
from corestream_service.store import demands
from corestream_service.web.openapi import request_body, schema_of
from corestream_service.web.stalls import while_connected

router = stream_router("Models")

_SUMS = {
    name: fields for name, fields in QUERY_EXAMPLES.items() if issubclass(QUERIES.classes[name], SumQuery)
}
_FITS = {name: {"type": name, "k": 2} for name in FITS.classes}


@router.post("/{name}/evaluate", response_model=Evaluation, openapi_extra=QUERY_BODY)
async def evaluate(
    request: Request, name: Name, since: Since = None, until: Until = None, where: Terms = None, by: By = None
) -> Response:
    """The cost of a model on the whole stream, from every retained node."""
    return await _evaluate(request, name, since, until, where, by, _evaluation)


@router.post("/{name}/trend", response_model=Trend, openapi_extra=request_body(QUERY_SCHEMA, _SUMS))
async def trend(
    request: Request, name: Name, since: Since = None, until: Until = None, where: Terms = None, by: By = None
) -> Response:
    """The cost of one model on each bucket of the stream's window, which shows drift."""
    return await _evaluate(request, name, since, until, where, by, View.trend)


def _evaluation(view: View, query: object, by: str | None) -> Evaluation:
    return view.snapshot().evaluate(query, by)


async def _evaluate(
    request: Request,
    name: str,
    since: Since,
    until: Until,
    where: Terms,
    by: By,
    read: Callable[[View, object, By], Reply],
) -> Response:
    query = await read_query(request, name)
    question = Question(
        key=(read, query.digest, by),
        compute=lambda view: json_bytes(read(view, read_document(query.body), by)),
        demand=lambda size: size.evaluation(query.values, by_bucket=read is View.trend and by is None),
    ).narrowed(where_of(query.state, where))
    return json_response(
        (await answer_to(request, query.state, query.state.span(since, until), question)).body
    )


@router.post(
    "/{name}/fit",
    response_model=Fitted,
    responses={200: {"content": {EVENT_STREAM: {}}}},
    openapi_extra=request_body(schema_of(AnyFit), _FITS),
)
async def fit(
    request: Request,
    name: Name,
    since: Since = None,
    until: Until = None,
    where: Terms = None,
    by: By = None,
    save: Annotated[NameText | None, Query(description="A name under which to save the model.")] = None,
) -> Response:
    """The best of several starts, with its cost. Evaluate takes the `model` as it is.

    The fit stops if the connection closes. With `Accept: text/event-stream`, `progress` events come first,
    and then a `result` or an `error`.
    """
    context = context_of(request)
    if save is not None:
        checked_name("model", save)
    body = await read_model_body(request)
    state = await context.state(name)
    digest, values = await scan(request, body)
    matching = where_of(state, where)
    parsing = demands.document(values)

    def parse(saved: SavedModels) -> Fit:
        reserve(parsing)
        return parse_fit(saved.with_start(read_document(body)))

    # Checked first, so that a bad request does not wait in line behind other fits.
    wanted = await while_connected(
        request, context.pools.reads.run(context.trees.with_saved_models, state, parse)
    )
    span = state.span(since, until)

    def compute(watcher: Watcher, view: View) -> bytes:
        with watched_by(watcher):
            return json_bytes(view.snapshot().fit(wanted, by=by))

    async def answer(watcher: Watcher) -> bytes:
        question = Question(
            key=("fit", digest, by, state.head.saved),  # `init` may have named a saved model.
            compute=partial(compute, watcher),
            demand=lambda size: size.fit(wanted),
        ).narrowed(matching)
        with context.budget.holding(int(parsing.memory)):
            fitted = (await answer_to(request, state, span, question)).body
        if save is not None:
            values = demands.values_in(len(fitted))
            await save_with_scores(
                request, state, save, lambda: from_json(fitted)["model"], values, span, matching
            )
        return fitted

    return await reply_with_progress(request, answer)
