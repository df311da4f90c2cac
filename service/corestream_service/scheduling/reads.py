"""Single flight for reads: clients that ask the same question share one computation, and its cached answer.

A question is computed by one thread at a time. Requests that find it being computed for an older revision all
wait for the next run, so each sees every batch that was acknowledged before it came.
"""

import asyncio
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from corestream.engine.reads import View, Where
from corestream.engine.runtime import Cache, Demand, reserve
from corestream.engine.storage import Span
from corestream_service.scheduling.pools import Pool
from corestream_service.store.demands import ReadSize
from corestream_service.store.state import State
from corestream_service.store.trees import Outdated, Trees

_Key = tuple[str, Span, Hashable]  # A stream, a range and a question's key.
OnAnswer = Callable[[bytes], None]


@dataclass(frozen=True)
class Question:
    key: Hashable
    """Questions with equal keys must have equal answers."""
    compute: Callable[[View], bytes]
    demand: Callable[[ReadSize], Demand]

    def narrowed(self, where: Where) -> "Question":
        """The same question about the items that match. A key that is text stays text, for an ETag."""
        if not where:
            return self
        return Question(
            f"{self.key}.{where.digest}" if isinstance(self.key, str) else (self.key, where.digest),
            lambda view: self.compute(replace(view, where=where)),
            lambda size: self.demand(size) + size.narrowing(),
        )


@dataclass(frozen=True)
class Answer:
    revision: bytes
    body: bytes


@dataclass(eq=False)
class _Run:
    """One computation of a question."""

    task: asyncio.Task[Answer] = field(init=False)
    revisions: set[bytes] = field(default_factory=set)
    """Those that its requests saw. It reads a state that is no older than any of them."""
    begun: bool = False
    waiters: list[OnAnswer] = field(default_factory=list)


@dataclass(eq=False)
class _Flight:
    """The runs of one question that requests wait for. They take the lock in turn."""

    runs: list[_Run] = field(default_factory=list)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Reads:
    def __init__(self, trees: Trees, pool: Pool, cache_bytes: int) -> None:
        self._trees = trees
        self._pool = pool
        self._flights: dict[_Key, _Flight] = {}
        self.cache: Cache[_Key, Answer] = Cache(cache_bytes)

    def cached(self, state: State, span: Span, question: Question) -> Answer | None:
        answer = self.cache.get((state.name, span, question.key))
        return answer if answer is not None and answer.revision == state.revision else None

    async def answer(self, state: State, span: Span, question: Question, on_answer: OnAnswer) -> Answer:
        """The answer for this state or a later one. The computation stops if all its callers are cancelled.

        `on_answer` gets the body while the computation's memory is still reserved, to take over that part.
        """
        key = (state.name, span, question.key)
        flight = self._flights.setdefault(key, _Flight())
        run = next((each for each in flight.runs if state.revision in each.revisions or not each.begun), None)
        if run is None:
            run = _Run()
            run.task = asyncio.create_task(self._run(flight, run, state, key, question))
            flight.runs.append(run)
        run.revisions.add(state.revision)
        run.waiters.append(on_answer)
        try:
            return await asyncio.shield(run.task)
        finally:
            run.waiters.remove(on_answer)
            if not run.waiters:
                run.task.cancel()
                flight.runs.remove(run)
                if not flight.runs:
                    del self._flights[key]

    def forget(self, name: str) -> None:
        self.cache.drop(lambda key: key[0] == name)

    async def _run(self, flight: _Flight, run: _Run, state: State, key: _Key, question: Question) -> Answer:
        async with flight.lock:
            answer = self.cache.get(key)
            run.begun = True
            if answer is None or run.revisions != {answer.revision}:
                answer = await self._pool.run(self._compute, state, key, question)
            for on_answer in run.waiters:
                on_answer(answer.body)
            return answer

    def _compute(self, seen: State, key: _Key, question: Question) -> Answer:
        name, span, _ = key
        with suppress(Outdated):  # Reserving first keeps a read that has to wait from holding any items.
            reserve(question.demand(ReadSize.of(self._trees.view(seen, span))))

        def answer_from(state: State, view: View) -> Answer:
            if (answer := self.cached(state, span, question)) is None:
                if state.revision != seen.revision:
                    reserve(question.demand(ReadSize.of(view)))
                body = question.compute(view)
                answer = Answer(state.revision, body)
                self.cache.put(key, answer, len(body))
            return answer

        return self._trees.read(name, span, answer_from)
