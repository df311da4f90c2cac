"""The pure step that every store applies: (state, writes, time) to a change."""

from collections.abc import Sequence
from typing import Protocol

from corestream.results import Receipt
from corestream.scheme import Scheme
from corestream.trees.forest import Change, Draft
from corestream.trees.head import Head
from corestream.trees.parts import Source
from corestream.trees.windows import tidy


class Write(Protocol):
    """A batch, a merge or a deletion that has been checked, so that applying it cannot be refused."""

    def apply(self, draft: Draft) -> Receipt: ...


class Idle:
    """The write of nothing, for a step that only sees to old buckets."""

    def apply(self, draft: Draft) -> Receipt:
        return draft.receipt(0, changed=False)


def step(scheme: Scheme, head: Head, source: Source, writes: Sequence[Write], now: float) -> Change:
    """The change that makes these writes in order. Taking them one at a time gives the same trees."""
    draft = Draft(scheme, head, source, now)
    tidy(draft)
    return draft.change([write.apply(draft) for write in writes])
