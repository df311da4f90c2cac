"""Reads that are computed once for each revision of a stream, however many clients ask."""

import asyncio
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from corestream.snapshot import Snapshot
from corestream_service.cache import Cache
from corestream_service.pools import Pool
from corestream_service.store.state import State
from corestream_service.store.trees import Trees


@dataclass(frozen=True)
class Answer:
    revision: bytes
    body: bytes


class Reads:
    def __init__(self, trees: Trees, pool: Pool, budget: int) -> None:
        self._trees, self._pool = trees, pool
        self._answers: Cache[tuple[str, Hashable], Answer] = Cache(budget)
        self._running: dict[tuple[bytes, Hashable], asyncio.Task[Answer]] = {}

    async def answer(self, state: State, question: Hashable, compute: Callable[[Snapshot], bytes]) -> Answer:
        """What `compute` gives for this state or a later one. Equal questions must have equal answers."""
        known = self._answers.get((state.name, question))
        if known is not None and known.revision == state.revision:
            return known
        key = (state.revision, question)
        if key not in self._running:
            task = asyncio.create_task(self._pool.run(self._computed, state.name, question, compute))
            task.add_done_callback(lambda _: self._running.pop(key))
            self._running[key] = task
        return await asyncio.shield(self._running[key])

    def forget(self, name: str) -> None:
        self._answers.drop(lambda key: key[0] == name)

    def _computed(self, name: str, question: Hashable, compute: Callable[[Snapshot], bytes]) -> Answer:
        revision, snapshot = self._trees.snapshot(name)
        # Requests that queued up under different revisions all arrive at the newest one here.
        answer = self._answers.get((name, question))
        if answer is None or answer.revision != revision:
            answer = Answer(revision, compute(snapshot))
            self._answers.put((name, question), answer, len(answer.body))
        return answer
