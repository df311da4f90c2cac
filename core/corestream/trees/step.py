"""The pure step that every store applies: (state, writes, time) to a change."""

from collections.abc import Sequence
from typing import Protocol

from msgspec.structs import replace

from corestream.methods.scheme import Scheme
from corestream.results import Receipt
from corestream.trees.forest import Change, Draft
from corestream.trees.head import Head
from corestream.trees.lineage import marked
from corestream.trees.parts import Source
from corestream.trees.windows import tidy


class Write(Protocol):
    """A checked batch, merge or deletion. Only a merge can still be refused, with Incompatible."""

    def apply(self, draft: Draft) -> Receipt: ...


class Idle:
    """The write of nothing, for a step that only sees to old buckets."""

    def apply(self, draft: Draft) -> Receipt:
        return draft.receipt(0, changed=False)


def step(
    scheme: Scheme, head: Head, source: Source, writes: Sequence[Write], now: float, branch: bytes = b""
) -> Change:
    """The change that makes these writes in order. Taking them one at a time gives the same trees.

    `branch` must be new whenever the store may have been copied or rolled back; see lineage.py.
    """
    draft = Draft(scheme, head, source, now)
    tidy(draft)
    receipts = [write.apply(draft) for write in writes]
    if (new := draft.head).stamp != head.stamp:
        draft.head = replace(new, lineage=marked(head.lineage, branch, new.stamp, new.next_index))
    return draft.change(receipts)
