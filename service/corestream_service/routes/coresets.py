"""The coreset and the summary. Both carry an ETag, so that polling an unchanged stream costs one look-up."""

from typing import Annotated, Any

from fastapi import Query, Request, Response

from corestream import Summary
from corestream.engine.formats import JSON, MEDIA_TYPES, gzipped, write_coreset
from corestream.engine.reads import View, checked_size
from corestream.engine.storage import Span
from corestream_service.context import context_of
from corestream_service.routes.answers import answer_to
from corestream_service.routes.common import Name, json_bytes, stream_router
from corestream_service.routes.formats import CORESET_CONTENT, Format
from corestream_service.routes.ranges import Since, Terms, Until, where_of
from corestream_service.scheduling.reads import Question
from corestream_service.store.demands import ReadSize
from corestream_service.store.state import State
from corestream_service.web.media import is_unchanged, output_name, takes_gzip

router = stream_router("Read")

_UNCHANGED: dict[int | str, dict[str, Any]] = {304: {"description": "If-None-Match has the current ETag"}}
_WORTH_PACKING = ("json", "csv")  # Binary floats hardly shrink.


@router.get("/{name}/coreset", responses={200: {"content": CORESET_CONTENT}, **_UNCHANGED})
async def get_coreset(
    request: Request,
    name: Name,
    size: Annotated[
        int | None, Query(description="The most items. The default is the stream's size.")
    ] = None,
    format: Format = None,
    since: Since = None,
    until: Until = None,
    where: Terms = None,
) -> Response:
    """Real items of the stream, with weights that sum to its total weight."""
    format = output_name(request, format)
    state = await context_of(request).state(name)
    if size is not None:
        checked_size(state.scheme, size)

    packed = format in _WORTH_PACKING and takes_gzip(request)

    def compute(view: View) -> bytes:
        body = write_coreset(view.snapshot().coreset(size), view.forest.scheme.settings, format)
        return gzipped(body) if packed else body

    key = f"{size or 'all'}.{format}{'.gz' * packed}"
    question = Question(key, compute, lambda read: read.coreset(size, format))
    response = await _conditional_read(
        request,
        state,
        state.span(since, until),
        question.narrowed(where_of(state, where)),
        MEDIA_TYPES[format],
    )
    if packed and response.status_code == 200:
        response.headers["Content-Encoding"] = "gzip"
    return response


@router.get("/{name}/summary", response_model=Summary, responses=_UNCHANGED)
async def get_summary(
    request: Request, name: Name, since: Since = None, until: Until = None, where: Terms = None
) -> Response:
    """Exact statistics of the whole stream, and the nodes of its tree."""

    def compute(view: View) -> bytes:
        return json_bytes(view.snapshot().summary(), exclude_none=False)

    state = await context_of(request).state(name)
    question = Question("summary", compute, ReadSize.summary)
    return await _conditional_read(
        request, state, state.span(since, until), question.narrowed(where_of(state, where)), JSON
    )


async def _conditional_read(
    request: Request, state: State, span: Span, question: Question, media_type: str
) -> Response:
    """The answer with its ETag, or a 304 if the client has it."""

    def headers(revision: bytes) -> dict[str, str]:
        return {
            "ETag": f'"{revision.decode()}-{question.key}{span.tag}"',
            "Cache-Control": "no-cache",
            "Vary": "Accept, Accept-Encoding",
        }

    current = headers(state.revision)
    if is_unchanged(request, current["ETag"]):
        return Response(status_code=304, headers=current)
    answer = await answer_to(request, state, span, question)
    return Response(answer.body, headers=headers(answer.revision), media_type=media_type)
