"""The pure function that every store applies: from a state, some writes and the time, to a change."""

from collections.abc import Sequence
from typing import Protocol

from corestream.methods.scheme import Scheme
from corestream.results import Receipt
from corestream.trees.clock import Reading, untrusted_jump
from corestream.trees.head import Head
from corestream.trees.lineage import record_write
from corestream.trees.maintenance import expire_and_compact
from corestream.trees.parts import Source
from corestream.trees.transaction import Change, Transaction


class Write(Protocol):
    """A checked batch, merge or deletion. Only a merge can still be refused, with Incompatible."""

    def apply(self, transaction: Transaction) -> Receipt: ...


class Idle:
    """The write of nothing, for a step that only expires and compacts."""

    def apply(self, transaction: Transaction) -> Receipt:
        return transaction.receipt(0, changed=False)


def step(
    scheme: Scheme, head: Head, source: Source, writes: Sequence[Write], reading: Reading, branch: bytes = b""
) -> Change:
    """The change that makes these writes in order. Taking them one at a time gives the same trees.

    `branch` must be new whenever the store may have been copied or rolled back; see lineage.py.
    """
    transaction = Transaction(scheme, head, source, reading)
    expire_and_compact(transaction)
    receipts = [write.apply(transaction) for write in writes]
    new = transaction.head
    if new.stamp != head.stamp:
        transaction.update(lineage=record_write(head.lineage, branch, new.stamp, new.next_index))
    jump = untrusted_jump(head, reading)
    # The passing of time alone is not worth a commit.
    if scheme.settings.window is not None and (new != head or jump != head.jump):
        transaction.update(clock=transaction.trusted_time, jump=jump)
    return transaction.finish(receipts)
