"""The way from a read's route to its answer."""

from starlette.requests import Request

from corestream.engine.storage import Span
from corestream_service.context import context_of
from corestream_service.scheduling.reads import Answer, Question
from corestream_service.store.state import State
from corestream_service.web.admission import claim_of
from corestream_service.web.stalls import while_connected


async def answer_to(request: Request, state: State, span: Span, question: Question) -> Answer:
    """The cached answer, or one that is computed for as long as some client waits for it."""
    reads = context_of(request).reads
    hold_reply = claim_of(request).hold_reply
    if (answer := reads.cached(state, span, question)) is not None:
        hold_reply(answer.body)
        return answer
    return await while_connected(request, reads.answer(state, span, question, hold_reply))
