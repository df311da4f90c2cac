"""Reads that are computed once for each revision of a stream, however many clients ask."""

import asyncio
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from corestream.cache import Cache
from corestream.trees.view import View
from corestream.trees.windows import Span
from corestream_service.pools import Pool
from corestream_service.store.state import State
from corestream_service.store.trees import Trees

Compute = Callable[[View], bytes]


@dataclass(frozen=True)
class Answer:
    revision: bytes
    body: bytes


@dataclass
class _Job:
    task: asyncio.Task[Answer]
    stop: threading.Event | None
    waiters: int = 0


class Reads:
    def __init__(self, trees: Trees, budget: int) -> None:
        self._trees = trees
        self._answers: Cache[tuple[str, Hashable], Answer] = Cache(budget)
        self._jobs: dict[tuple[bytes, Hashable], _Job] = {}

    async def answer(
        self,
        pool: Pool,
        state: State,
        span: Span,
        question: Hashable,
        compute: Compute,
        stop: threading.Event | None = None,
    ) -> Answer:
        """What `compute` gives for this state or a later one. Equal questions must have equal answers.

        `stop` is set once nobody waits for `compute` any more.
        """
        question = (question, span)
        known = self._answers.get((state.name, question))
        if known is not None and known.revision == state.revision:
            return known
        key = (state.revision, question)
        if key not in self._jobs:
            task = asyncio.create_task(pool.run(self._computed, state.name, span, question, compute))
            self._jobs[key] = _Job(task, stop)
        job = self._jobs[key]
        job.waiters += 1
        try:
            return await asyncio.shield(job.task)
        finally:
            job.waiters -= 1
            if not job.waiters:
                del self._jobs[key]
                job.task.cancel()
                if job.stop is not None:
                    job.stop.set()

    def forget(self, name: str) -> None:
        self._answers.drop(lambda key: key[0] == name)

    def _computed(self, name: str, span: Span, question: Hashable, compute: Compute) -> Answer:
        def answered(state: State, view: View) -> Answer:
            # Requests that queued up under different revisions all arrive at the newest one here.
            answer = self._answers.get((name, question))
            if answer is None or answer.revision != state.revision:
                answer = Answer(state.revision, compute(view))
                self._answers.put((name, question), answer, len(answer.body))
            return answer

        return self._trees.read(name, span, answered)
