"""Saving, reading, listing and removing models."""

import time
from collections.abc import Callable

from fastapi import Request, Response

from corestream.engine.formats import read_document
from corestream.engine.reads import AnyQuery, SavedModels, View, Where, model_record
from corestream.engine.runtime import reserve
from corestream.engine.storage import Save, Span, Unsave, save_for
from corestream.results import ModelInfo, ModelList
from corestream_service.context import context_of
from corestream_service.routes.common import Name, json_bytes, json_response, stream_router
from corestream_service.routes.queries import QUERY_BODY, read_query
from corestream_service.routes.ranges import Since, Terms, Until, where_of
from corestream_service.routes.saving import ModelName, commit_removal, commit_save
from corestream_service.store import demands
from corestream_service.store.state import State
from corestream_service.web.admission import claim_of
from corestream_service.web.openapi import schema_of
from corestream_service.web.stalls import while_connected

router = stream_router("Saved models")


@router.put(
    "/{name}/models/{model}",
    status_code=201,
    response_model=ModelInfo,
    responses={200: {"model": ModelInfo, "description": "It replaced a model of that name"}},
    openapi_extra=QUERY_BODY,
)
async def save_model(
    request: Request,
    name: Name,
    model: ModelName,
    since: Since = None,
    until: Until = None,
    where: Terms = None,
) -> Response:
    """Keeps a model for as long as the stream. Its percentiles are from the scores of the range."""
    query = await read_query(request, name)
    span = query.state.span(since, until)
    saved, is_new = await save_with_scores(
        request,
        query.state,
        model,
        lambda: read_document(query.body),
        query.values,
        span,
        where_of(query.state, where),
    )
    return json_response(saved.entry.description, 201 if is_new else 200)


async def save_with_scores(
    request: Request,
    state: State,
    name: str,
    query: Callable[[], object],
    values: int,
    span: Span,
    where: Where,
) -> tuple[Save, bool]:
    """Scores the range with a query of this many values, and commits. Says whether the name was free."""
    context = context_of(request)

    def prepare(_: State, view: View) -> Save:
        size = demands.ReadSize.of(view)
        reserve(size.evaluation(values) + demands.document(values) + size.narrowing() * bool(where))
        return save_for(
            model_record(name, view.saved.query(query()), view.snapshot().where(where), time.time())
        )

    prepared = await while_connected(
        request, context.pools.reads.run(context.trees.read, state.name, span, prepare)
    )
    return prepared, await commit_save(request, state, prepared)


@router.get(
    "/{name}/models/{model}",
    responses={200: {"content": {"application/json": {"schema": schema_of(AnyQuery)}}}},
)
async def get_model(request: Request, name: Name, model: ModelName) -> Response:
    """The model as it was saved. Evaluate takes it as it is."""
    context = context_of(request)
    state = await context.state(name)

    def read(saved: SavedModels) -> bytes:
        reserve(demands.saved_record(saved.entry(model).size))
        return saved.json(model)

    body = await while_connected(
        request, context.pools.reads.run(context.trees.with_saved_models, state, read)
    )
    claim_of(request).hold_reply(body)
    return json_response(body)


@router.get("/{name}/models", response_model=ModelList)
async def list_models(request: Request, name: Name) -> Response:
    """Each with the range and the filter that its percentiles are from."""
    context = context_of(request)
    state = await context.state(name)
    infos = await context.pools.lookups.run(context.trees.with_saved_models, state, SavedModels.infos)
    return json_response(json_bytes(ModelList(models=infos)))


@router.delete("/{name}/models/{model}", status_code=204)
async def delete_model(request: Request, name: Name, model: ModelName) -> Response:
    await commit_removal(request, name, Unsave("model", model))
    return Response(status_code=204)
