"""The items that cost a model most."""

from typing import Annotated

from fastapi import Query, Request, Response

from corestream.engine.formats import MEDIA_TYPES, read_document, write_coreset
from corestream.engine.reads import View, find_outliers
from corestream.limits import DEFAULT_TOP, MAX_OUTLIERS
from corestream_service.routes.answers import answer_to
from corestream_service.routes.common import Name, stream_router
from corestream_service.routes.formats import CORESET_CONTENT, Format
from corestream_service.routes.queries import QUERY_BODY, read_query
from corestream_service.routes.ranges import Since, Terms, Until, where_of
from corestream_service.scheduling.reads import Question
from corestream_service.web.media import output_name

router = stream_router("Models")


@router.post("/{name}/outliers", responses={200: {"content": CORESET_CONTENT}}, openapi_extra=QUERY_BODY)
async def outliers(
    request: Request,
    name: Name,
    top: Annotated[int, Query(ge=1, le=MAX_OUTLIERS, description="How many to list.")] = DEFAULT_TOP,
    format: Format = None,
    since: Since = None,
    until: Until = None,
    where: Terms = None,
) -> Response:
    """The retained items that cost the model most, worst first, as a coreset has them and with `scores`."""
    format = output_name(request, format)
    query = await read_query(request, name)

    def compute(view: View) -> bytes:
        found = find_outliers(view, read_document(query.body), top)
        return write_coreset(found, view.forest.scheme.settings, format)

    key = ("outliers", query.digest, top, format)
    question = Question(key, compute, lambda size: size.outliers(query.values, top, format))
    answer = await answer_to(
        request, query.state, query.state.span(since, until), question.narrowed(where_of(query.state, where))
    )
    return Response(answer.body, media_type=MEDIA_TYPES[format])
