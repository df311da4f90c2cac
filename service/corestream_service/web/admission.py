"""Limits on the requests in progress, and on the memory that their bodies and replies take.

Starlette's own body limit answers in plain text, and knows nothing of the other requests.
"""

import asyncio
from contextlib import ExitStack, suppress

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from corestream import TooLarge
from corestream_service.config import MEGABYTE, Config
from corestream_service.errors import Busy
from corestream_service.scheduling.memory import MemoryBudget
from corestream_service.web.access import HEALTH_PATHS
from corestream_service.web.problems import problem
from corestream_service.web.stalls import PROGRESS_BYTES

BODIES_AT_ONCE = 2  # Of the largest size.
# The number of requests bounds bodies and replies up to this size, so large ones cannot lock them out.
_UNCOUNTED_BYTES = 65_536

# Past this share of the budget, a body over a megabyte is refused unless it is alone. Computing needs room.
_BODY_SHARE = 1 / 3
_CLAIM = "corestream.claim"


class Admission:
    def __init__(self, app: ASGIApp, config: Config, budget: MemoryBudget) -> None:
        self._app = app
        self._max_requests = config.max_requests
        self._requests = 0
        self.budget = budget
        self.largest_body = config.max_body_mb * MEGABYTE
        self.body_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in HEALTH_PATHS:
            return await self._app(scope, receive, send)
        if self._requests >= self._max_requests:
            self.budget.note_shortage()
            refusal = problem(429, f"{self._requests} requests are in progress, which is the limit")
            return await refusal(scope, receive, send)

        async def send_in_pieces(message: Message) -> None:
            """The connection then buffers one piece, and a slow reader is seen to make progress."""
            body = message.get("body", b"")
            last = max(len(body) - 1, 0) // PROGRESS_BYTES * PROGRESS_BYTES
            for start in range(0, last, PROGRESS_BYTES):
                await send({**message, "body": body[start : start + PROGRESS_BYTES], "more_body": True})
                await asyncio.sleep(0)  # A fast reader would otherwise keep the event loop to itself.
            await send({**message, "body": body[last:]} if last else message)

        claim = scope[_CLAIM] = Claim(self)
        self._requests += 1
        try:
            return await self._app(scope, receive, send_in_pieces)
        except asyncio.CancelledError:  # At shutdown. Uvicorn would say 500, which clients do not retry.
            with suppress(RuntimeError):  # The reply has begun.
                await problem(503, "the service stopped before it could answer")(scope, receive, send)
        finally:
            self._requests -= 1
            claim.release()


class Claim:
    """One request's reservation for its body and its reply. It lasts until the reply has been sent."""

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._replies: ExitStack | None = None
        self.budget = admission.budget
        self.largest_body = admission.largest_body
        self.body_bytes = 0

    def check_body(self, size: int, when: str = "") -> None:
        if size > self.largest_body:
            raise TooLarge(
                f"the body is larger than the limit of {self.largest_body / MEGABYTE:g} MB{when}",
                remedy="split it, or raise --max-body-mb",
            )

    def hold_body(self, size: int) -> None:
        """Grows the reservation to `size` bytes, or refuses the request."""
        if size <= max(self.body_bytes, _UNCOUNTED_BYTES):
            return
        admission = self._admission
        self.budget.check_possible(size, "the body")
        others = admission.body_bytes - self.body_bytes
        limit: float = BODIES_AT_ONCE * self.largest_body
        if others and size > MEGABYTE:
            limit = min(limit, _BODY_SHARE * self.budget.capacity)
        if others + size > limit or not self.budget.try_reserve(size, self.body_bytes):
            self.budget.note_shortage()
            raise Busy("other requests are using all the memory that is set aside for bodies")
        admission.body_bytes = others + size
        self.body_bytes = size

    def hold_reply(self, reply: bytes) -> None:
        if len(reply) > _UNCOUNTED_BYTES:
            self._replies = self._replies or ExitStack()
            self._replies.enter_context(self.budget.sending(reply))

    def release(self) -> None:
        self._admission.body_bytes -= self.body_bytes
        self.budget.release(self.body_bytes)
        if self._replies is not None:
            self._replies.close()


def claim_of(request: Request) -> Claim:
    claim: Claim = request.scope[_CLAIM]
    return claim
