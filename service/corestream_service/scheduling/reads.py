"""Reads that clients share.

A question is computed by one thread at a time. Requests that find it being computed for an older revision all
wait for the next run, so each sees every batch that was acknowledged before it came.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from corestream.cache import Cache
from corestream.reads.view import View
from corestream.trees.windows import Span
from corestream_service.scheduling.pacing import Pacing
from corestream_service.scheduling.pools import Pool
from corestream_service.store.state import State
from corestream_service.store.trees import Trees

Compute = Callable[[View], bytes]
_Key = tuple[str, Span, Hashable]  # A stream, a range and a question.


@dataclass(frozen=True)
class Answer:
    revision: bytes
    body: bytes
    next_start: float
    """Before this time, the question is not computed again while writes keep coming."""


@dataclass(eq=False)
class _Run:
    stop: threading.Event | None
    task: asyncio.Task[Answer] = field(init=False)
    revisions: set[bytes] = field(default_factory=set)
    """Those that its requests saw. It reads a state that is no older than any of them."""
    begun: bool = False
    waiters: int = 0


@dataclass(eq=False)
class _Line:
    runs: list[_Run] = field(default_factory=list)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


class Reads:
    def __init__(self, trees: Trees, pacing: Pacing, budget: int) -> None:
        self._trees, self._pacing = trees, pacing
        self._answers: Cache[_Key, Answer] = Cache(budget)
        self._lines: dict[_Key, _Line] = {}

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
        key = (state.name, span, question)
        known = self._answers.get(key)
        if known is not None and known.revision == state.revision:
            return known
        line = self._lines.setdefault(key, _Line())
        run = next((each for each in line.runs if state.revision in each.revisions or not each.begun), None)
        if run is None:
            line.runs.append(run := _Run(stop))
            run.task = asyncio.create_task(self._in_turn(pool, line, run, key, compute))
        run.revisions.add(state.revision)
        run.waiters += 1
        try:
            return await asyncio.shield(run.task)
        finally:
            run.waiters -= 1
            if not run.waiters:
                line.runs.remove(run)
                if not line.runs:
                    del self._lines[key]
                run.task.cancel()
                if run.stop is not None:
                    run.stop.set()

    def forget(self, name: str) -> None:
        self._answers.drop(lambda key: key[0] == name)

    async def _in_turn(self, pool: Pool, line: _Line, run: _Run, key: _Key, compute: Compute) -> Answer:
        async with line.turn:
            last = self._answers.get(key)
            if last is not None and run.revisions != {last.revision}:
                await self._pacing.rest(last.next_start)
            run.begun = True
            if last is not None and run.revisions == {last.revision}:
                return last
            return await pool.run(self._computed, key, compute)

    def _computed(self, key: _Key, compute: Compute) -> Answer:
        started = time.monotonic()

        def answered(state: State, view: View) -> Answer:
            answer = self._answers.get(key)
            if answer is None or answer.revision != state.revision:
                body = compute(view)
                again = self._pacing.next_start(started, len(self._lines))
                self._answers.put(key, answer := Answer(state.revision, body, again), len(body))
            return answer

        return self._trees.read(key[0], key[1], answered)
