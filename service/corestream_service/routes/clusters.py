"""The clusters of a given model."""

from typing import Annotated

from fastapi import Query, Request, Response

from corestream.engine.formats import read_document
from corestream.engine.reads import Clusters, View, checked_size, read_clusters
from corestream_service.routes.answers import answer_to
from corestream_service.routes.common import Name, json_bytes, json_response, stream_router
from corestream_service.routes.queries import QUERY_BODY, read_query
from corestream_service.routes.ranges import Since, Terms, Until, where_of
from corestream_service.scheduling.reads import Question

router = stream_router("Models")


@router.post("/{name}/clusters", response_model=Clusters, openapi_extra=QUERY_BODY)
async def clusters(
    request: Request,
    name: Name,
    size: Annotated[int | None, Query(description="That of the coreset whose items get labels.")] = None,
    since: Since = None,
    until: Until = None,
    where: Terms = None,
) -> Response:
    """What each of a model's clusters holds now, and the cluster of each item of the coreset."""
    query = await read_query(request, name)
    if size is not None:
        checked_size(query.state.scheme, size)

    def compute(view: View) -> bytes:
        return json_bytes(read_clusters(view.snapshot(), read_document(query.body), size))

    question = Question(
        key=("clusters", query.digest, size),
        compute=compute,
        # The reply has about three times the model's numbers.
        demand=lambda read: read.evaluation(4 * query.values) + read.coreset(size, "npz"),
    ).narrowed(where_of(query.state, where))
    answer = await answer_to(request, query.state, query.state.span(since, until), question)
    return json_response(answer.body)
