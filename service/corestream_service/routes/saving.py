"""The commits that save and remove models and monitors."""

from dataclasses import dataclass, replace
from typing import Annotated

from fastapi import Request

from corestream import Receipt
from corestream.engine.storage import Save, Transaction, Unsave
from corestream_service.context import context_of
from corestream_service.errors import PreconditionFailed
from corestream_service.routes.common import NameText, name_in_path
from corestream_service.routes.headers import preconditions_of
from corestream_service.store.preconditions import ANY
from corestream_service.store.state import State
from corestream_service.store.write_request import WriteRequest

# A record that waits for its commit is held as it was made, and encoded.
_COPIES = 2


ModelName = Annotated[NameText, name_in_path("baseline")]
MonitorName = Annotated[NameText, name_in_path("fleet")]


@dataclass(frozen=True, eq=False)
class _SaveIfFree(Save):
    def apply(self, transaction: Transaction) -> Receipt:
        if not (receipt := super().apply(transaction)).accepted:
            raise PreconditionFailed(
                f"the {self.entry.sort} {self.entry.name} exists, and If-None-Match is *"
            )
        return receipt


async def commit_save(request: Request, state: State, save: Save) -> bool:
    """Returns whether the name was free. It was made for this stream, so it goes to no later one."""
    context = context_of(request)
    preconditions = preconditions_of(request)
    if preconditions.if_none_match == ANY:  # It is about what is saved, and not about the stream.
        preconditions = replace(preconditions, if_none_match=None)
        save = _SaveIfFree(save.entry, save.made)
    preconditions = replace(preconditions, identity=preconditions.identity or state.identity.decode())
    with context.budget.holding(_COPIES * save.entry.size):
        write = WriteRequest(bytearray(), lambda *_: save, preconditions=preconditions)
        return bool((await context.add(state.name, write)).accepted)


async def commit_removal(request: Request, name: str, removal: Unsave) -> None:
    write = WriteRequest(bytearray(), lambda *_: removal, preconditions=preconditions_of(request))
    await context_of(request).add(name, write)
